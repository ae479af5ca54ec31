"""Reads the values of a dynamic-graph model without communication."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..layout import Layout, Mesh, Piece
from ..recorder import Recorder


def pieces(recorder: Recorder, tensors: Mapping[str, Any]) -> dict[str, Piece]:
    """What this rank holds. Rank 0 alone reports ordinary tensors, which every rank has."""
    held = {}
    for name, tensor in tensors.items():
        if not tensor._is_initialized():
            continue
        if not tensor.is_dist():
            if recorder.rank == 0:
                held[name] = Piece(np.array(tensor.numpy()))
            continue
        mapping = [-1] * len(tensor.shape)
        for axis, placement in enumerate(tensor.placements):
            if placement.is_shard():
                mapping[placement.get_dim()] = axis
        layout = Layout(Mesh.of(tensor.process_mesh), tuple(mapping))
        if recorder.rank in layout.mesh.ranks and (recorder.built_as_this_rank or not layout.split_axes()):
            held[name] = Piece(np.array(tensor._local_value().numpy()), layout)
    return held

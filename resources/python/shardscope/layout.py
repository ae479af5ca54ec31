"""Meshes, how a tensor lies on one, and putting the ranks' pieces together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Mesh:
    """Axis names do not count in comparisons, since Paddle's passes drop them."""

    shape: tuple[int, ...]
    ranks: tuple[int, ...]
    axes: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, mesh: Any) -> Mesh:
        """From one of Paddle's ProcessMesh classes."""
        return cls(tuple(map(int, mesh.shape)), tuple(map(int, mesh.process_ids)), tuple(mesh.dim_names))

    def nested(self) -> Any:
        return np.reshape(self.ranks, self.shape).tolist()

    def axis_names(self) -> list[str]:
        if len(set(self.axes)) == len(self.shape):
            return list(self.axes)
        return [f"d{axis}" for axis in range(len(self.shape))]


@dataclass(frozen=True)
class Layout:
    mesh: Mesh
    dims_mapping: tuple[int, ...]  # for each tensor axis, the mesh axis that splits it, or -1
    mean_over: tuple[int, ...] = ()  # mesh axes along which the whole value is the ranks' mean
    partial: tuple[tuple[int, str], ...] = ()  # (mesh axis, "sum" or "avg"), as PIR states it

    @classmethod
    def of(cls, dist_attr: Any) -> Layout:
        return cls(Mesh.of(dist_attr.process_mesh), tuple(dist_attr.dims_mapping))

    def split_axes(self) -> list[tuple[int, int]]:
        """(tensor axis, mesh axis) wherever the tensor is really cut."""
        return [(dim, axis) for dim, axis in enumerate(self.dims_mapping) if axis >= 0 and self.mesh.shape[axis] > 1]


@dataclass(frozen=True)
class Piece:
    """What one rank holds of a value. Without a layout it is the whole."""

    values: Array
    layout: Layout | None = None


def assemble(pieces: Mapping[int, Piece]) -> Array | None:
    """The whole value from the pieces by rank, or None if a part is missing. Among replicas the first rank wins."""
    layouts = [piece.layout for piece in pieces.values() if piece.layout and piece.layout.split_axes()]
    if len(layouts) < len(pieces) or not pieces:
        return next((p.values for _, p in sorted(pieces.items()) if not (p.layout and p.layout.split_axes())), None)

    def join(ranks: Array, splits: list[tuple[int, int]]) -> Array:
        if not splits:
            return pieces[min((int(rank) for rank in ranks.flat if rank in pieces), default=-1)].values
        dim, axis = splits[0]
        return np.concatenate([join(part, splits[1:]) for part in np.split(ranks, ranks.shape[axis], axis)], dim)

    try:
        return join(np.array(layouts[0].mesh.nested()), layouts[0].split_axes())
    except (KeyError, ValueError):
        return None

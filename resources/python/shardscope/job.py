"""Joins the ranks' records into one job, with whole values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .errors import CaptureError
from .layout import Array, Layout, Mesh, Piece, assemble
from .records import RankRecord, Samples


@dataclass(frozen=True)
class Summary:
    """What a capture wrote."""

    folder: Path
    kind: str
    paddle: str
    ranks: int
    steps: int
    has_rank_programs: bool
    notes: tuple[str, ...]  # where the scenario differs from the real job


@dataclass
class Job:
    records: Sequence[RankRecord]
    layouts: dict[str, Layout]
    parameters: dict[str, Array]
    feeds: dict[str, Array]  # the first axis is the step
    steps: int
    notes: list[str]
    samples: Sequence[Samples] = ()  # each trainer's, in place of feeds

    @property
    def has_rank_programs(self) -> bool:
        return all(record.programs for record in self.records)


def join_records(
    records: Sequence[RankRecord],
    steps: int,
    batches: Sequence[Mapping[str, Array]] = (),
    parameters: Mapping[str, Array] | None = None,
) -> Job:
    """`batches` and `parameters` are whole values that take the place of recorded ones."""
    notes = list(dict.fromkeys(note for record in records for note in record.notes))
    names = list(dict.fromkeys(name for record in records for name in record.parameter_names))
    unknown = sorted(set(parameters or ()) - set(names))
    if unknown:
        raise CaptureError(f"The job has no parameter named {unknown[0]}. Its parameters are {_some(names)}.")
    values = {**_wholes([record.parameters for record in records]), **(parameters or {})}
    missing = [name for name in names if name not in values]
    if missing:
        notes.append(f"No whole value was found for {_some(missing)}; the startup program decides how they start.")
    samples = [] if batches else _samples(records, notes)
    if samples:
        count = min(-(-len(own.lines) // own.batch_size) for own in samples)
        return Job(records, {}, values, {}, count, notes, samples)
    batches = batches or [_wholes(step) for step in zip(*(record.batches for record in records))]
    feeds = _stack(batches[:steps], notes)
    count = len(next(iter(feeds.values()))) if feeds else steps
    job = Job(records, _layouts(records), values, feeds, count, notes)
    if records[0].whole is None and not job.has_rank_programs:
        raise CaptureError(" ".join(["No program could be captured.", *notes]))
    return job


def _samples(records: Sequence[RankRecord], notes: list[str]) -> list[Samples]:
    """Nothing unless every trainer has some."""
    samples = [record.served.samples for record in records if record.served and record.served.samples]
    idle = [str(rank) for rank, own in enumerate(samples) if not own.lines]
    if idle and len(samples) == len(records):
        notes.append(f"The dataset of trainer {_some(idle)} is empty, as when there are fewer files than trainers.")
    return samples if len(samples) == len(records) and not idle else []


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _wholes(by_rank: Sequence[Mapping[str, Piece]]) -> dict[str, Array]:
    wholes = {}
    for name in dict.fromkeys(name for held in by_rank for name in held):
        whole = assemble({rank: held[name] for rank, held in enumerate(by_rank) if name in held})
        if whole is not None:
            wholes[name] = whole
    return wholes


def _stack(batches: Sequence[Mapping[str, Array]], notes: list[str]) -> dict[str, Array]:
    """Keeps the leading batches that are shaped like the first, as an array needs."""
    if not batches or not batches[0]:
        notes.append("No batch was fed, so Shardscope will draw seeded inputs.")
        return {}
    shapes = [{name: value.shape for name, value in batch.items()} for batch in batches]
    count = next((step for step, shape in enumerate(shapes) if shape != shapes[0]), len(shapes))
    if count < len(batches):
        notes.append(f"Batch {count + 1} is shaped differently from the first, so the scenario ends before it.")
    return {name: np.stack([batch[name] for batch in batches[:count]]) for name in batches[0]}


def _layouts(records: Sequence[RankRecord]) -> dict[str, Layout]:
    layouts: dict[str, Layout] = {}
    for record in records:
        for name, layout in record.layouts.items():
            layouts.setdefault(name, layout)
    if records[0].owns_parameters:
        for name, layout in layouts.items():
            owners = tuple(rank for rank, record in enumerate(records) if name in record.parameter_names)
            if 0 < len(owners) < len(records):
                mapping = tuple(min(axis, 0) for axis in layout.dims_mapping)
                layouts[name] = Layout(Mesh((len(owners),), owners, ("owners",)), mapping)
    return layouts

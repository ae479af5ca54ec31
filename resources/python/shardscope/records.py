"""What one run of the script, as one rank, hands back. Plain data, with nothing of Paddle's."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .layout import Layout, Mesh, Piece


@dataclass(frozen=True)
class Options:
    ranks: int
    steps: int = 3
    timeout: float = 600  # seconds for one rank
    verbose: bool = False
    servers: int | None = None  # of a parameter-server job, whose trainers are the ranks
    heter_workers: tuple[int, ...] = ()  # in each stage after the trainers'


@dataclass(frozen=True)
class Programs:
    main: bytes
    startup: bytes
    suffix: str  # ".pdmodel" or ".json"


@dataclass
class Placement:
    """Ops that shard_op pinned to a mesh."""

    block: int
    ops: list[int]
    mesh: Mesh
    specs: dict[str, Layout]


@dataclass
class WholeJob:
    """The program before it is split, and what the user said about splitting it."""

    programs: Programs
    shard: dict[str, Layout] = field(default_factory=dict)
    place: list[Placement] = field(default_factory=list)
    recompute: list[tuple[int, list[int]]] = field(default_factory=list)  # (block, ops) of each segment
    sources: list[tuple[str, int] | None] | None = None  # PIR only; a ProgramDesc carries its own


@dataclass
class Samples:
    """One trainer's first samples, as lines of a slot file."""

    slots: list[str]
    batch_size: int
    lines: list[str]


@dataclass
class ServedJob:
    """What a parameter-server job has beside its one-device program."""

    section: dict[str, Any]  # of the scenario's `ps`
    strategy: bytes  # a text proto
    environment: dict[str, int] = field(default_factory=dict)
    others: list[Programs] = field(default_factory=list)
    inference: bytes | None = None
    threads: int | None = None  # of train_from_dataset; None if the script calls Executor.run
    samples: Samples | None = None  # where arrays cannot hold the batches


@dataclass
class RankRecord:
    paddle: str
    kind: str = ""  # how the job is written, in words; empty until one is found
    whole: WholeJob | None = None  # from rank 0 only
    programs: Programs | None = None
    groups: dict[int, list[int]] = field(default_factory=dict)  # by ring id, in order of creation
    stage: int | None = None
    pipeline: tuple[str, int] | None = None  # schedule and micro-batches
    meshes: list[Mesh] = field(default_factory=list)  # in order of annotation
    layouts: dict[str, Layout] = field(default_factory=dict)  # of feeds, parameters and fetches
    fetch: list[str] = field(default_factory=list)
    parameter_names: list[str] = field(default_factory=list)
    parameters: dict[str, Piece] = field(default_factory=dict)
    owns_parameters: bool = False  # Fleet's sharding: a parameter lives only on the ranks that list it
    batches: list[dict[str, Piece]] = field(default_factory=list)  # one for each step
    served: ServedJob | None = None
    notes: list[str] = field(default_factory=list)

"""The state of one rank while the script runs as that rank."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NoReturn

import numpy as np

from .errors import NEEDS_PEERS, CaptureError, describe
from .layout import Array, Layout, Mesh, Piece
from .records import Options, RankRecord, Samples
from .samples import lines_of_batch

_NO_JOB = (
    "The script ended without starting a job that can be captured: a static program, an Engine, "
    "a dist.to_static model or a static Fleet job."
)


class Recorder:
    def __init__(self, rank: int, options: Options, paddle: str, send: Callable[[object], NoReturn]) -> None:
        self.rank = rank
        self.options = options
        self.record = RankRecord(paddle)
        self.program: object = None  # a run of this program is a step
        self.runs_per_step = 1  # more under gradient merge
        self.feed_shapes: Mapping[str, Sequence[int]] = {}  # whole shapes of the feeds that may come in pieces
        self.before_first_step: Callable[[], None] = lambda: None
        self.skips_runs = False  # whether the executor leaves out even programs that need no other rank
        self.built_as_this_rank = True  # if not, a split eager parameter holds some other rank's piece
        self.withheld: set[str] = set()  # tables that live on servers: a program that reads one cannot run here
        self.next_feed: Callable[[], Mapping[str, object]] | None = None  # of a loader that the program reads itself
        self.reads_per_run = 1  # more where one run takes several micro-batches from that loader
        self._runs: list[Mapping[str, Array]] = []
        self._offsets: list[Mapping[str, Sequence[int]]] = []
        self._send = send

    @property
    def planning_time(self) -> float:
        """Half of the rank's time, so that the rest can still be captured if Paddle's passes never end."""
        return self.options.timeout / 2

    def note(self, sentence: str) -> None:
        self.record.notes.append(sentence)

    def planning_failed(self, error: Exception) -> None:
        traceback.print_exception(type(error), error, error.__traceback__)
        self.note(f"Paddle could not split the job, so there are no per-rank programs. {describe(error)}.")

    def set_meshes(self, meshes: Sequence[Mesh]) -> None:
        self.record.meshes = list(dict.fromkeys(meshes))
        needed = 1 + max((rank for mesh in meshes for rank in mesh.ranks), default=self.options.ranks - 1)
        if needed != self.options.ranks:
            self.fail(f"The job's meshes are for {needed} ranks, not {self.options.ranks}. Ask for {needed} ranks.")

    def add_run(self, feed: Mapping[str, Array], offsets: Mapping[str, Sequence[int]] | None = None) -> None:
        """Notes a run of the program, with its feeds' LoD. The process ends after the last step that is wanted."""
        self._offsets.append(offsets or {})
        if not self.record.batches and not self._runs:
            self.before_first_step()
        self._runs.append(feed)
        if len(self._runs) < self.runs_per_step:
            return
        runs, self._runs = self._runs, []
        batch = feed if len(runs) == 1 else {name: np.concatenate([run[name] for run in runs]) for name in feed}
        self.record.batches.append({name: Piece(value, self._cut(name, value)) for name, value in batch.items()})
        if len(self.record.batches) >= self.options.steps:
            self.finish()

    def _cut(self, name: str, value: Array) -> Layout | None:
        """The layout that a fed value is a piece of, or None if the script fed this rank the whole."""
        layout = self.record.layouts.get(name)
        if layout is None or name not in self.feed_shapes:
            return None
        whole = list(self.feed_shapes[name])
        if whole and self.record.pipeline:
            whole[0] *= self.record.pipeline[1]  # the program is for one micro-batch
        return None if list(value.shape) == whole else layout

    def script_ended(self, error: BaseException | None) -> NoReturn:
        if isinstance(error, SystemExit) and not error.code:
            error = None
        if error is not None:
            traceback.print_exception(type(error), error, error.__traceback__)
            if isinstance(error, CaptureError):
                self.fail(str(error))
            if str(error) == "stoi":  # Paddle's C++ read the port of an endpoint, and ours have none
                self.fail(NEEDS_PEERS)
            if not self.record.batches:
                self.fail(f"The script failed as rank {self.rank}. {describe(error)}.")
            self.note(f"The script failed after batch {len(self.record.batches)}. {describe(error)}.")
        self.finish()

    def finish(self) -> NoReturn:
        if not self.record.kind:
            self.fail(_NO_JOB)
        if not self.record.batches and not self._runs:
            try:
                self.before_first_step()
            except Exception as error:
                self.fail(f"The job's parameters could not be read. {describe(error)}.")
        if any(self._offsets):
            self._keep_sequences()
        self._send(self.record)

    def _keep_sequences(self) -> None:
        """An array has no place for sequence offsets, but a parameter-server job can read slot files instead."""
        record, names = self.record, sorted({name for offsets in self._offsets for name in offsets})
        with contextlib.suppress(CaptureError):
            if record.served is not None:
                batches = [{name: piece.values for name, piece in batch.items()} for batch in record.batches]
                lines = [lines_of_batch(batch, offsets) for batch, offsets in zip(batches, self._offsets)]
                record.served.samples = Samples(list(batches[0]), len(lines[0]), list(chain(*lines)))
                return
        for name in names:
            self.note(f"The sequence offsets (LoD) of {name} are not captured.")

    def fail(self, message: str) -> NoReturn:
        """Ends the process, since an exception could be caught by the script."""
        self._send(CaptureError(message))

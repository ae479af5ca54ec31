"""Batches that do not pass through `feed`: a dataset's files, and a DataLoader that the program reads itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import paddle
from paddle.base import core
from paddle.base.reader import GeneratorLoader

from ..errors import CaptureError
from ..recorder import Recorder
from ..records import Samples
from ..samples import first_lines
from .executor import program_of
from .patching import around, skip

_LOADING = ("load_into_memory", "preload_into_memory", "wait_preload_done", "release_memory", "slots_shuffle")


def install(recorder: Recorder) -> None:
    _install_datasets(recorder)
    _install_loaders(recorder)


def _install_datasets(recorder: Recorder) -> None:
    in_memory = [paddle.distributed.InMemoryDataset, getattr(paddle.base.dataset, "InMemoryDataset", None)]
    for kind in filter(None, in_memory):
        skip(kind, *_LOADING)
        for name in ("local_shuffle", "global_shuffle"):
            around(kind, name)(lambda *_, **__: recorder.note("The dataset is not shuffled in the scenario."))
        for name in ("get_memory_data_size", "get_shuffle_data_size"):
            around(kind, name)(lambda *_, **__: 1)
    skip(paddle.static.Executor, "infer_from_dataset")

    @around(paddle.static.Executor, "train_from_dataset")
    def train(_: Any, executor: Any, program: Any = None, dataset: Any = None, *args: Any, **kwargs: Any) -> None:
        served = recorder.record.served
        if served is not None:
            if program_of({"program": program}) is not recorder.program:
                return
            given = dict(zip(("scope", "thread"), args), **kwargs)
            served.threads = given.get("thread") or dataset.thread_num
            try:
                served.samples = _samples_of(dataset, recorder.options.steps)
            except CaptureError as error:
                recorder.note(str(error))
        recorder.finish()


def _samples_of(dataset: Any, steps: int) -> Samples:
    description = dataset.proto_desc
    lines = first_lines(dataset.filelist, description.pipe_command or "cat", steps * description.batch_size)
    # An instance's id and its content each stand before the slots, as "1 TEXT".
    leading = 2 * sum(bool(getattr(dataset, name, False)) for name in ("parse_ins_id", "parse_content"))
    lines = [line.split(None, leading)[-1] for line in lines]
    return Samples([slot.name for slot in description.multi_slot_desc.slots], description.batch_size, lines)


def _install_loaders(recorder: Recorder) -> None:
    """Only a recorded program's loader is taken over. Any other's is started, and read by the real executor."""

    def feeds_the_job(loader: Any) -> bool:
        return recorder.program is not None and loader._feed_list[0].block.program is recorder.program

    @around(GeneratorLoader, "start")
    def start(real: Any, loader: Any) -> None:
        if not feeds_the_job(loader):
            real(loader)
            return
        batches: Iterator[Any] = iter(loader._tensor_reader())

        def next_feed() -> dict[str, Any]:
            batch = next(batches, None)
            if batch is None:
                raise core.EOFException("There is no next data.")
            return {variable.name: value for variable, value in zip(loader._feed_list, batch)}

        recorder.next_feed = next_feed

    around(GeneratorLoader, "reset")(lambda real, loader: None if feeds_the_job(loader) else real(loader))

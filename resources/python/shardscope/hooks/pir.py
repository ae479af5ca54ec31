"""Paddle 3's programs: the whole job just before it is partitioned, and each rank's dense program."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import paddle
from paddle.base import core
from paddle.distributed.auto_parallel.static import engine as engine_module
from paddle.distributed.auto_parallel.static.helper import ProgramHelper

from ..layout import Layout
from ..processes import time_limit
from ..recorder import Recorder
from ..records import Programs, WholeJob
from ..sources import source_line
from . import desc, eager


def prepare(recorder: Recorder, real: Any, engine: Any, mode: str, wanted: bool) -> None:
    """Runs Engine's own preparation. It keeps no whole-job training program, so that is copied on the way."""
    partition, seen = engine_module.apply_partition_pass, []

    def keep_whole(program: Any) -> None:
        seen.append(program.clone())
        if wanted:
            _record_whole(recorder, engine, seen[0], engine._startup_progs[mode])
        with time_limit(recorder.planning_time, "Its partition pass"):
            partition(program)

    patches = mock.patch.object(engine_module, "apply_partition_pass", keep_whole)
    try:
        with patches, mock.patch.object(ProgramHelper, "init_pir"), mock.patch("paddle.static.Executor") as executor:
            engine._executor = None
            real(engine, mode, False)
    except Exception as error:
        if not seen:
            raise
        if wanted:
            recorder.planning_failed(error)
        # The script goes on with the unsplit program, to hand over its batches.
        engine._pir_dense_main_progs[mode] = engine._pir_dist_main_progs[mode] = seen[0]
        engine._job_plan = None
    else:
        if wanted:
            startup_run = executor.return_value.run.call_args
            _record_rank(recorder, engine, mode, startup_run.args[0] if startup_run else paddle.pir.Program())
    if wanted:
        recorder.program = engine._pir_dense_main_progs[mode]


def adopt_program(recorder: Recorder, main: Any, startup: Any, fetch: Sequence[Any]) -> None:
    """A program that was built in static mode is saved as it stands, with its shard_tensor ops."""
    record = recorder.record
    record.kind = "a static program"
    recorder.note("Paddle 3 splits only what dist.to_static or Engine builds, so there are no per-rank programs.")
    with paddle.static.program_guard(main, startup):
        for index, item in enumerate(fetch):
            if not isinstance(item, str):  # a value has no name until an op gives it one
                paddle._C_ops.set_persistable_value(item, f"fetch_{index}")
            record.fetch.append(item if isinstance(item, str) else f"fetch_{index}")
    record.parameter_names = [value.name for value in main.global_block().all_parameters()]
    if recorder.rank == 0:
        record.whole = _whole(main, startup)
        record.parameters = desc.initial_values(record.parameter_names, startup, paddle.static.global_scope())
    recorder.program = main


def _record_whole(recorder: Recorder, engine: Any, main: Any, startup: Any) -> None:
    record, named = recorder.record, _named_values(main)
    tensors, values = engine.concrete_program.parameters
    model = {value.name: tensor for tensor, value in zip(tensors, values)}
    record.parameter_names, record.fetch = [name for name in model if name in named], list(engine._loss_names)
    with paddle.base.dygraph.guard():
        record.parameters = eager.pieces(recorder, {name: model[name] for name in record.parameter_names})
    feeds = [spec.name for spec in [*engine._inputs_spec, *(engine._labels_spec or [])] if spec.name in named]
    recorder.feed_shapes = {name: named[name].shape for name in feeds}
    for name in [*feeds, *record.parameter_names, *record.fetch]:
        if name in named and named[name].is_dist():
            attr = named[name].dist_attr()
            partial = tuple((axis, kind.name[len("kRed") :].lower()) for axis, kind in attr.partial_status.items())
            record.layouts[name] = dataclasses.replace(Layout.of(attr), partial=tuple(sorted(partial)))
    results = [result for op in _walk(main.global_block()) for result in op.results() if result.initialized()]
    recorder.set_meshes([Layout.of(r.dist_attr()).mesh for r in results if r.is_dist_dense_tensor_type()])
    if recorder.rank == 0:
        record.whole = _whole(main, startup)


def _record_rank(recorder: Recorder, engine: Any, mode: str, startup: Any) -> None:
    if engine._job_plan is not None:
        recorder.note("Paddle 3 cannot save the jobs of a micro-batched step, so there are no per-rank programs.")
        return
    main = engine._pir_dense_main_progs[mode]
    ops = [op for program in (main, startup) for op in _walk(program.global_block())]
    rings = {op.int_attr("ring_id") for op in ops if op.has_attr("ring_id")}
    recorder.record.groups = desc.used_groups(recorder.rank, rings)
    recorder.record.programs = _serialize(main, startup)


def _whole(main: Any, startup: Any) -> WholeJob:
    stacks: list[list[str]] = [op.callstack if op.has_attr("op_callstack") else [] for op in _walk(main.global_block())]
    return WholeJob(_serialize(main, startup), sources=[source_line(stack) for stack in stacks])


def _walk(block: Any) -> Iterator[Any]:
    """In the order of the JSON file, where an op comes before the ops of its blocks."""
    for op in block.ops:
        yield op
        for nested in op.blocks():
            yield from _walk(nested)


def _named_values(program: Any) -> dict[str, Any]:
    ops = program.global_block().ops
    named = {op.result(0).name: op.result(0) for op in ops if op.name() in ("pd_op.data", "builtin.parameter")}
    outputs = [op for op in ops if op.name() == "builtin.shadow_output"]
    return {**named, **{op.str_attr("output_name"): op.operand_source(0) for op in outputs}}


def _serialize(main: Any, startup: Any) -> Programs:
    # Without the flag, the writer drops the stack ops that the gradients of if, while and pylayer read.
    paddle.set_flags({"FLAGS_save_cf_stack_op": True})
    return Programs(_json(main), _json(startup), ".json")


def _json(program: Any) -> bytes:
    copy = program.clone()
    for op in copy.global_block().ops:
        if op.name() == "builtin.parameter" and op.has_attr("chunk_id"):
            op.erase_attr("chunk_id")  # the writer refuses it
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        core.serialize_pir_program(copy, str(path))
        return path.read_bytes()

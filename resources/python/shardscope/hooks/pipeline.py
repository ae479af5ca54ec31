"""A static Fleet pipeline, whose stages are `device_guard("gpu:N")` blocks. They become meshes and pinned ops."""

from __future__ import annotations

from typing import Any

import paddle

from ..layout import Layout, Mesh
from ..recorder import Recorder
from ..records import Placement, WholeJob
from . import desc

_FORWARD_ROLES = (0, 256)


def adopt(recorder: Recorder, strategy: Any, main: Any, startup: Any) -> None:
    """Call after the plain optimizer's `minimize`. As in Fleet, each pipeline has neighbouring ranks."""
    record, block, count = recorder.record, main.global_block(), recorder.options.ranks
    stages = _stages_of_ops(block)
    depth = max(stages.values(), default=0) + 1
    if count % depth:
        recorder.fail(f"The pipeline has {depth} stages, so its ranks are a multiple of {depth}, not {count}.")
    meshes = [Mesh((count // depth,), tuple(range(stage, count, depth)), ("dp",)) for stage in range(depth)]
    place = [Placement(0, [i for i in stages if stages[i] == stage], meshes[stage], {}) for stage in range(depth)]
    configs = strategy.pipeline_configs
    micro_batches, rows = configs["accumulate_steps"], configs["micro_batch_size"]
    record.kind, record.meshes = "a static Fleet pipeline", meshes
    record.pipeline = ("1F1B" if configs["schedule_mode"] == "1F1B" else "FThenB", micro_batches)
    record.parameter_names = desc.parameter_names(main)
    recorder.reads_per_run = recorder.runs_per_step = micro_batches if _has_loader(block) else 1
    recorder.note("Fleet splits a pipeline only in a GPU build, so Engine's passes split it here.")

    # The scenario's program holds one micro-batch of all pipelines together.
    whole = main.clone()
    for name in desc.feed_names(main):
        stage = next((stages[i] for i in stages if name in block.ops[i].input_arg_names), 0)
        feed = whole.global_block().var(name)
        record.layouts[name] = Layout(meshes[stage], (0, *[-1] * (len(feed.shape) - 1)))
        recorder.feed_shapes = {**recorder.feed_shapes, name: [-1]}  # always this pipeline's own batch
        feed.desc.set_shape([(rows if feed.shape[0] < 0 else feed.shape[0]) * (count // depth), *feed.shape[1:]])
    for op in whole.global_block().ops:
        if op.type != "read" and "reader" not in op.type:
            op.desc.infer_shape(whole.global_block().desc)

    def before_first_step() -> None:
        if recorder.rank == 0:
            record.whole = WholeJob(desc.serialize(whole, startup), dict(record.layouts), place)
            record.parameters = desc.initial_values(record.parameter_names, startup, paddle.static.global_scope())

    recorder.program, recorder.before_first_step = main, before_first_step


def _has_loader(block: Any) -> bool:
    return any(op.type == "read" for op in block.ops)


def _stages_of_ops(block: Any) -> dict[int, int]:
    """By index, for the forward ops that name one."""
    stages = {}
    for index, op in enumerate(block.ops):
        number = op.attr("op_device").partition(":")[2] if op.has_attr("op_device") else ""
        if number.isdigit() and op.attr("op_role") in _FORWARD_ROLES and op.type != "read" and "reader" not in op.type:
            stages[index] = int(number)
    return stages

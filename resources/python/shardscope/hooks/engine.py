"""Engine, which is also what dist.to_static builds: it prepares its rank's programs, but opens and runs nothing."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.distributed.auto_parallel.static.engine import Engine

from ..layout import Piece
from ..processes import aside, time_limit
from ..recorder import Recorder
from ..records import WholeJob
from . import desc, eager, pir
from .patching import around
from .static import note_schedule


def install(recorder: Recorder) -> None:
    @around(Engine, "_prepare_program")
    def prepare(real: Any, engine: Any, mode: str, *_: Any, **__: Any) -> None:
        trains = engine._optimizer is not None and engine._loss is not None
        wanted = not recorder.record.kind and (mode == "train" or not trains)
        in_pir = getattr(engine, "_in_pir_mode", False)
        if wanted:
            recorder.record.kind = "a dist.to_static model" if in_pir else "an Engine"
            _read_strategy(recorder, engine, mode, in_pir)
        if in_pir:
            pir.prepare(recorder, real, engine, mode, wanted)
        else:
            _prepare_desc(recorder, engine, mode, wanted)
        recorder.skips_runs = True
        engine._place = paddle.CPUPlace()
        engine._executor = paddle.static.Executor(engine._place)
        engine._has_prepared[mode] = True

    @around(Engine, "load")
    def load(*_: Any, **__: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        recorder.note("Engine.load is skipped, so the parameters have their initial values.")
        return {}, {}


def _read_strategy(recorder: Recorder, engine: Any, mode: str, in_pir: bool) -> None:
    strategy, record = engine._strategy, recorder.record
    note_schedule(recorder, engine._optimizer)
    if strategy.pipeline.enable:
        schedule = strategy.pipeline.schedule_mode
        if schedule not in ("1F1B", "FThenB"):
            recorder.note(f"A scenario has no {schedule} schedule; 1F1B stands in for it.")
        record.pipeline = ("FThenB" if schedule == "FThenB" else "1F1B", strategy.pipeline.accumulate_steps)
    elif strategy.gradient_merge.enable and strategy.gradient_merge.k_steps > 1 and mode == "train":
        record.pipeline = ("FThenB", strategy.gradient_merge.k_steps)  # the same sums, in a pipeline of one stage
        recorder.runs_per_step = 1 if in_pir else strategy.gradient_merge.k_steps
        if not strategy.gradient_merge.avg:
            recorder.note("Gradient merge adds micro-batches up here, but the one-device scenario averages them.")
    for name in () if in_pir else ("amp", "sharding", "qat"):
        if getattr(strategy, name).enable:
            recorder.note(f"strategy.{name} is applied in the per-rank programs only.")


def _prepare_desc(recorder: Recorder, engine: Any, mode: str, wanted: bool) -> None:
    engine._build(mode)
    context, record = engine._dist_contexts[mode], recorder.record
    main, startup = context._original_serial_main_program, context._original_serial_startup_program
    if wanted:
        recorder.set_meshes(desc.annotated_meshes(main))
        results = context._original_serial_fetch_vars["outputs" if mode == "predict" else "loss"]
        record.fetch, record.parameter_names = [result.name for result in results], desc.parameter_names(main)
        if engine._dygraph_mode:
            values = engine.concrete_program.parameters
            record.parameter_names = [value.name for value in values]
            record.parameters = eager.pieces(recorder, {value.name: value for value in values})
        if recorder.rank == 0:
            record.whole, initial = aside(
                lambda: _one_device(recorder, engine, mode), "The one-device program", recorder.options.timeout
            )
            record.parameters.update(initial)
    shapes = {name: main.global_block().var(name).shape for name in desc.feed_names(main)}
    unsplit = main.clone()
    try:
        with time_limit(recorder.planning_time, "Its planning"):
            engine._plan(mode)
            engine._parallel(mode)
        if wanted:
            desc.record_rank(recorder, context)
            recorder.feed_shapes = shapes
    except Exception as error:
        if wanted:
            recorder.planning_failed(error)
        # The script goes on as one device, to hand over its batches.
        engine._dp_world_sizes, engine._dp_ranks = [1] * len(shapes), [0] * len(shapes)
        context.dist_main_programs[recorder.rank], context.dist_startup_programs[recorder.rank] = unsplit, startup
    if wanted:
        recorder.program = context.dist_main_programs[recorder.rank]


def _one_device(recorder: Recorder, engine: Any, mode: str) -> tuple[WholeJob, dict[str, Piece]]:
    context, strategy = engine._dist_contexts[mode], engine._strategy
    main, startup = context._original_serial_main_program, context._original_serial_startup_program
    whole = desc.annotate(main, startup)
    dropped = strategy.recompute.no_recompute_segments
    whole.recompute = [ops for i, ops in enumerate(whole.recompute) if strategy.recompute.enable and i not in dropped]
    if mode == "train" and engine._optimizer is not None:
        with paddle.static.program_guard(main, startup):
            engine._optimizer.minimize(engine._losses[0], parameters=engine._parameter_list)
    whole.programs = desc.serialize(main, startup)
    if strategy.seed:
        paddle.seed(strategy.seed)
    recorder.skips_runs = False
    missing = [] if engine._dygraph_mode and not engine.program_helper.lazy_init else recorder.record.parameter_names
    return whole, desc.initial_values(missing, startup, paddle.static.global_scope())

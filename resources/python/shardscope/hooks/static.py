"""A static program that is annotated with shard_tensor and shard_op, and run by a plain executor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.distributed.auto_parallel.static.dist_context import DistributedContext
from paddle.distributed.auto_parallel.static.parallelizer_v2 import Parallelizer
from paddle.distributed.auto_parallel.static.planner_v2 import Planner
from paddle.distributed.auto_parallel.static.utils import validate_opt
from paddle.distributed.fleet import auto

from ..processes import aside, time_limit
from ..recorder import Recorder
from ..records import RankRecord
from . import desc, pir
from .executor import as_list, before_run
from .patching import around

_LOSS_ROLE = 256


def install(recorder: Recorder) -> None:
    @around(paddle.optimizer.Optimizer, "minimize")
    def minimize(real: Any, optimizer: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        if recorder.record.kind or not isinstance(loss, paddle.base.framework.Variable) or paddle.in_dynamic_mode():
            return real(optimizer, loss, *args, **kwargs)
        given = dict(zip(("startup_program", "parameters"), args), **kwargs)
        main, startup = loss.block.program, given.get("startup_program") or paddle.static.default_startup_program()
        _adopt(recorder, main, startup, [loss], optimizer, given.get("parameters"))
        return real(optimizer, loss, *args, **kwargs)

    def run(program: Any, call: dict[str, Any]) -> None:
        if not recorder.record.kind and call.get("feed"):
            adopt_program(recorder, program, as_list(call.get("fetch_list")))

    before_run(run)


def adopt_program(recorder: Recorder, main: Any, fetch: Sequence[Any]) -> None:
    """A program whose `minimize` was not seen: it has none, or the call came before the capture."""
    startup = paddle.static.default_startup_program()
    if not desc.is_desc(main):
        pir.adopt_program(recorder, main, startup, fetch)
        return
    block = main.global_block()
    for name in fetch:
        if isinstance(name, str) and not block.has_var(name):
            recorder.fail(f"The program has no variable named {name} to fetch.")
    losses = [op.output_arg_names[0] for op in block.ops if op.attr("op_role") == _LOSS_ROLE]
    results = [block.var(item) if isinstance(item, str) else item for item in fetch or losses]
    _adopt(recorder, main, startup, results, None, None, can_split=not losses)


def _adopt(
    recorder: Recorder, main: Any, startup: Any, fetch: list[Any], optimizer: Any, trained: Any, can_split: bool = True
) -> None:
    record = recorder.record
    record.kind, record.fetch = "a static program", [variable.name for variable in fetch]
    record.parameter_names = desc.parameter_names(main)
    recorder.set_meshes(desc.annotated_meshes(main))
    if desc.rings(main):
        recorder.fail(
            "The program has communication ops but no Fleet optimizer, so its groups are unknown. "
            "Minimize with fleet.distributed_optimizer, or list the programs under `ranks` in a scenario."
        )
    whole = desc.annotate(main, startup)
    if not record.meshes:
        recorder.note("The program has no shard_tensor or shard_op annotation, so it is captured for one device.")
    elif not can_split:
        recorder.note("Paddle splits a program only before `minimize`, so there are no per-rank programs.")
    else:
        try:
            split = aside(
                lambda: _split(recorder, main, startup, fetch, optimizer, trained), "Paddle", recorder.options.timeout
            )
            record.programs, record.groups, record.layouts = split.programs, split.groups, split.layouts
        except Exception as error:
            recorder.planning_failed(error)
    if optimizer is not None:
        note_schedule(recorder, optimizer)

    def before_first_step() -> None:
        if recorder.rank == 0:
            whole.programs, record.whole = desc.serialize(main, startup), whole
            record.parameters = desc.initial_values(record.parameter_names, startup, paddle.static.global_scope())

    recorder.program, recorder.before_first_step = main, before_first_step


def note_schedule(recorder: Recorder, optimizer: Any) -> None:
    if isinstance(getattr(optimizer, "_learning_rate", None), paddle.optimizer.lr.LRScheduler):
        recorder.note("The learning rate's schedule runs in Python; the scenario keeps its first value.")


def _split(recorder: Recorder, main: Any, startup: Any, fetch: list[Any], optimizer: Any, trained: Any) -> RankRecord:
    """The passes that Engine would run. They change the program."""
    paddle.set_flags({"FLAGS_new_executor_sequential_run": 1})  # Engine's setting, which the passes read
    strategy = auto.Strategy()
    strategy.auto_mode = "semi"
    strategy.recompute.enable = bool(desc.segments(main))
    trained = trained or getattr(optimizer, "_parameter_list", None)
    groups = [item["params"] if isinstance(item, dict) else [item] for item in trained or ()]
    names = [getattr(item, "name", item) for group in groups for item in group] or None
    feeds = {"inputs": [main.global_block().var(name) for name in desc.feed_names(main)], "labels": []}
    mode, losses = ("predict" if optimizer is None else "train"), fetch[:1]
    context = DistributedContext(
        main, startup, validate_opt(optimizer), losses, feeds, {"loss": losses}, None, strategy
    )
    with time_limit(recorder.planning_time, "Its planning"):
        planner = Planner(mode, context)
        planner.plan()
        Parallelizer(mode, planner.completer, context).parallel(recorder.rank, names)
    desc.record_rank(recorder, context)
    return recorder.record

"""A Fleet parameter-server job, also a heter or a federated one. The script runs as each trainer.

Shardscope makes the tables and splits the program itself, so Fleet's passes are left out and no server is started.
"""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Sequence
from typing import Any

import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet.base.role_maker import PaddleCloudRoleMaker, Role, UserDefinedRoleMaker
from paddle.distributed.fleet.utils.ps_util import DistributedInfer

from ..layout import Layout, Mesh
from ..recorder import Recorder
from ..records import ServedJob, WholeJob
from ..roles import set_trainer_environment
from . import desc
from .patching import around, skip

_RUNTIME = (
    *("init_worker", "init_server", "run_server", "stop_worker", "init_coordinator", "get_fl_client", "shrink"),
    *("save_cache_model", "save_cache_table", "save_one_table", "save_dense_params", "check_save_pre_patch_done"),
    *("set_date", "print_table_stat"),
)
_LOADS = ("load_model", "load_one_table", "load_inference_model")
_LOOKUPS = ("lookup_table", "lookup_table_v2")
_FORWARD_ROLES = (0, 256)
_KNOWN_SCHEDULERS = (
    *("ExponentialDecay", "NaturalExpDecay", "InverseTimeDecay", "StepDecay", "MultiStepDecay", "PiecewiseDecay"),
    *("PolynomialDecay", "CosineAnnealingDecay", "NoamDecay", "LinearWarmup"),
)
_LISTED_RATES = 1000


def install(recorder: Recorder) -> None:
    inference: list[bytes] = []
    _install_roles(recorder)
    skip(fleet.Fleet, *_RUNTIME)
    for name in _LOADS:
        around(fleet.Fleet, name)(lambda *_, **__: recorder.note("Saved tables are not loaded: see `initial_rows`."))
    skip(DistributedInfer, "init_distributed_infer_env")
    around(DistributedInfer, "get_dist_infer_program")(lambda _, self: self.origin_main_program)

    @around(DistributedInfer, "__init__")
    def infer(real: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        real(self, *args, **kwargs)
        if desc.is_desc(self.origin_main_program) and not recorder.record.kind:
            inference[:] = [self.origin_main_program.desc.serialize_to_string()]

    @around(fleet.Fleet, "minimize")
    def minimize(real: Any, self: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_collective:
            return real(self, loss, *args, **kwargs)
        given = dict(zip(("startup_program", "parameter_list", "no_grad_set"), args), **kwargs)
        return _minimize(recorder, self, loss, given, inference)


def _install_roles(recorder: Recorder) -> None:
    skip(PaddleCloudRoleMaker, "_gloo_init", "_barrier")
    around(PaddleCloudRoleMaker, "_all_reduce")(lambda _, self, input, *__, **___: input)
    around(PaddleCloudRoleMaker, "_all_gather")(lambda _, self, input, *__, **___: [input] * recorder.options.ranks)

    @around(PaddleCloudRoleMaker, "_ps_env")
    def from_environment(real: Any, self: Any) -> None:
        set_trainer_environment(recorder.rank, recorder.options)
        real(self)

    @around(UserDefinedRoleMaker, "_user_defined_ps_env")
    def from_arguments(real: Any, self: Any) -> None:
        self._kwargs.update(role=Role.WORKER, current_id=recorder.rank)
        real(self)
        counts = (
            ("trainers", self._trainers_num, recorder.options.ranks),
            ("servers", len(self._server_endpoints), recorder.options.servers),
        )
        for what, stated, asked in counts:
            if asked not in (None, stated):
                recorder.fail(f"The script's role maker has {stated} {what}, not {asked}. Ask for {stated} {what}.")


def _minimize(recorder: Recorder, runtime: Any, loss: Any, given: dict[str, Any], inference: list[bytes]) -> Any:
    """The plain optimizer's work, which is what Fleet's passes start from."""
    several = isinstance(loss, list)
    losses = loss if several else [loss]
    if not all(isinstance(one, paddle.base.framework.Variable) for one in losses):
        recorder.fail("A parameter-server job needs a ProgramDesc. Use Paddle 2.6, or 3.0 with FLAGS_enable_pir_api=0.")
    if recorder.record.kind:
        recorder.fail("The script minimizes twice. To train several programs, give `minimize` a list of losses.")
    startups, trained = given.get("startup_program"), given.get("parameter_list")
    startups = startups if several and startups else [startups or paddle.static.default_startup_program()]
    trained = (trained or [None] * len(losses)) if several else [trained]
    optimizer, strategy, record = runtime.user_defined_optimizer, runtime._user_defined_strategy, recorder.record
    record.kind, record.fetch = "a parameter-server job", [losses[0].name]
    results = [optimizer.minimize(*part, given.get("no_grad_set")) for part in zip(losses, startups, trained)]
    mains = [one.block.program for one in losses]
    for program in mains:
        program._fleet_opt = program._fleet_opt or {}  # scripts add the fields to dump
    programs = [desc.serialize(main, startup) for main, startup in zip(mains, startups)]

    served = record.served = ServedJob(_section(recorder, runtime, mains[0]), _strategy_text(strategy))
    served.others, served.inference = programs[1:], next(iter(inference), None)
    if "heter" in served.section:
        record.kind = "a federated job" if strategy.is_fl_ps_mode else "a heter job"
    recorder.withheld = _leave_tables_out(mains, startups, served.section.get("mode") == "geo")
    main, startup = mains[0], startups[0]
    record.parameter_names = [name for name in desc.parameter_names(main) if name not in recorder.withheld]
    trainers = Mesh((recorder.options.ranks,), tuple(range(recorder.options.ranks)))
    for name in desc.feed_names(main):
        record.layouts[name] = Layout(trainers, (0,))
        recorder.feed_shapes = {**recorder.feed_shapes, name: [-1]}  # always this trainer's own batch

    def before_first_step() -> None:
        names = [name for name in os.environ if name == "CPU_NUM" or name.startswith("FLAGS_communicator_")]
        served.environment = {name: int(os.environ[name]) for name in sorted(names) if os.environ[name].isdigit()}
        if recorder.rank == 0:
            record.whole = WholeJob(programs[0])
            record.parameters = desc.initial_values(record.parameter_names, startup, paddle.static.global_scope())

    recorder.program, recorder.before_first_step = main, before_first_step
    return (None, None) if several else results[0]


def _section(recorder: Recorder, runtime: Any, main: Any) -> dict[str, Any]:
    strategy, options = runtime._user_defined_strategy, recorder.options
    configs = strategy.a_sync_configs
    mode = "sync" if not strategy.a_sync else "geo" if configs["k_steps"] > 0 else "async"
    section: dict[str, Any] = {"mode": "fl" if strategy.is_fl_ps_mode else mode, "trainers": options.ranks}
    if strategy.auto and configs["k_steps"] < 0 and not strategy.is_fl_ps_mode:
        del section["mode"]  # the saved strategy chooses
    section["servers"] = runtime._role_maker._server_num()
    if options.servers is None and not isinstance(runtime._role_maker, UserDefinedRoleMaker):
        recorder.note("The number of servers comes from the launcher, so one is taken. Give it with --servers.")

    stages = 1 if strategy.is_fl_ps_mode else 0 if configs["use_ps_gpu"] else _later_stages(main)
    workers = list(options.heter_workers)
    if workers and len(workers) != stages:
        recorder.fail(f"--heter-workers has {len(workers)} numbers, but the stages after the trainers' are {stages}.")
    if stages and not workers:
        workers = [options.ranks] * stages
        recorder.note("Each later stage is taken to have a worker for each trainer. Give them with --heter-workers.")
    if workers:
        section["heter"] = {"workers": workers}
    if strategy.is_fl_ps_mode and strategy.is_with_coordinator:
        section["coordinator"] = {"steps_per_round": 1}
        recorder.note("The coordinator's own code is not captured. Describe its rounds under `coordinator`.")

    schedule = getattr(runtime.user_defined_optimizer, "_learning_rate", None)
    if isinstance(schedule, paddle.optimizer.lr.LRScheduler):
        section["lr_scheduler"] = _scheduler(recorder, schedule)
    return section


def _scheduler(recorder: Recorder, schedule: Any) -> dict[str, Any]:
    """One whose rates come from the script's own code, or from a formula that a run lacks, is stepped on a copy."""
    name = type(schedule).__name__
    if name in _KNOWN_SCHEDULERS and type(schedule) is getattr(paddle.optimizer.lr, name):
        described = {"class": name, **_arguments(schedule)}
        if name == "LinearWarmup":
            later = schedule.learning_rate
            nested = isinstance(later, paddle.optimizer.lr.LRScheduler)
            described["learning_rate"] = _scheduler(recorder, later) if nested else later
        return described
    if isinstance(schedule, paddle.optimizer.lr.ReduceOnPlateau):
        recorder.note("ReduceOnPlateau follows a metric of the script, so its first rate is kept.")
        return {"class": name, "rates": [float(schedule())]}
    stepped, rates = copy.deepcopy(schedule), [float(schedule())]
    stepped.verbose = False
    with contextlib.suppress(ValueError, LookupError, ArithmeticError):  # a schedule may have a last step
        while len(rates) < _LISTED_RATES:
            stepped.step()
            rates.append(float(stepped()))
    while len(rates) > 1 and rates[-1] == rates[-2]:
        rates.pop()
    if len(rates) == _LISTED_RATES:
        recorder.note(f"The rates of {name} are listed for {_LISTED_RATES} steps. A longer run keeps the last.")
    return {"class": name, "rates": rates}


def _arguments(schedule: Any) -> dict[str, Any]:
    """A scheduler keeps its arguments under their own names, but for the first rate."""
    held = {**vars(schedule), "learning_rate": schedule.base_lr}
    for name in ("base_lr", "last_lr", "last_epoch", "verbose"):
        held.pop(name, None)
    numbers = {name: value for name, value in held.items() if type(value) in (bool, int, float)}
    lists = {name: list(value) for name, value in held.items() if isinstance(value, (list, tuple))}
    return {**numbers, **{name: one for name, one in lists.items() if all(type(x) in (int, float) for x in one)}}


def _later_stages(main: Any) -> int:
    """A stage is a run of forward ops on one device. Only exactly "gpu" and "xpu" are not the CPU."""
    devices = ["cpu"]
    for op in main.global_block().ops:
        label = op.attr("op_device") if op.has_attr("op_device") else ""
        device = label if label in ("gpu", "xpu") else "cpu"
        if op.attr("op_role") in _FORWARD_ROLES and device != devices[-1]:
            devices.append(device)
    return len(devices) - 1


def _strategy_text(strategy: Any) -> bytes:
    """What `save_to_prototxt` writes, without the file system's password."""
    message = type(strategy.strategy)()
    message.CopyFrom(strategy.strategy)
    if message.HasField("fs_client_param"):
        message.fs_client_param.ClearField("passwd")
    message.a_sync = strategy.a_sync
    return str(message).encode()


def _leave_tables_out(mains: Sequence[Any], startups: Sequence[Any], is_geo: bool) -> set[str]:
    """Takes the servers' tables, which may be declared far larger than memory, out of the script's startup programs."""
    marks = ("is_distributed",) if is_geo else ("is_distributed", "remote_prefetch")
    ops = [op for main in mains for block in main.blocks for op in block.ops]
    lookups = [op for op in ops if op.type in _LOOKUPS and any(op.has_attr(m) and op.attr(m) for m in marks)]
    tables = {op.input("W")[0] for op in lookups}
    updates = [op for op in ops if "Param" in op.input_names and tables.intersection(op.input("Param"))]
    state = tables.union(*(op.output_arg_names for op in updates))
    for block in (startup.global_block() for startup in startups):
        for index, op in reversed(list(enumerate(block.ops))):
            if state.intersection(op.output_arg_names):
                block._remove_op(index)
    return tables

"""A static Fleet collective job, whose optimizer rewrites the script's own program for its rank."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.distributed import fleet
from paddle.distributed.auto_parallel.static import utils
from paddle.distributed.fleet.base import private_helper_function
from paddle.distributed.fleet.meta_optimizers.common import CollectiveHelper
from paddle.distributed.fleet.meta_optimizers.sharding_optimizer import ShardingOptimizer

from ..errors import CaptureError
from ..layout import Layout, Mesh, Piece
from ..processes import aside
from ..recorder import Recorder
from ..records import WholeJob
from . import desc, pipeline
from .patching import around, skip
from .static import note_schedule

_DATA_AXIS, _MODEL_AXIS = 0, 1
_TRACES = "Record profiler traces and open them with `shardscope trace`."
_CHANGE_VALUES = ("amp", "gradient_merge", "lamb", "lars", "dgc", "localsgd", "adaptive_localsgd", "fp16_allreduce")


def install(recorder: Recorder) -> None:
    groups: dict[int, list[int]] = {}
    skip(private_helper_function, "wait_server_ready")
    skip(utils, "make_data_unshard")
    skip(ShardingOptimizer, "_wait", "_dump_program_for_debug")

    @around(paddle, "get_flags")
    def get_flags(real: Any, flags: Any) -> Any:
        """Sharding reads a flag that only a GPU build has."""
        return {flags: False} if flags == "FLAGS_dynamic_static_unified_comm" else real(flags)

    @around(CollectiveHelper, "_init_communicator")
    def open_ring(
        _: Any, helper: Any, program: Any, current_endpoint: Any, endpoints: Any, *args: Any, **kw: Any
    ) -> None:
        """The ops that open a ring exist only in a GPU build. The scenario's `groups` takes their place."""
        if current_endpoint is not None:
            everyone = helper.role_maker._get_trainer_endpoints()
            ring = dict(zip(("rank", "ring_id"), args), **kw)["ring_id"]
            groups[ring] = [everyone.index(endpoint) for endpoint in endpoints]

    @around(fleet.Fleet, "minimize")
    def minimize(real: Any, self: Any, loss: Any, startup_program: Any = None, *args: Any, **kwargs: Any) -> Any:
        if recorder.record.kind:
            return real(self, loss, startup_program, *args, **kwargs)
        strategy, record = self._user_defined_strategy, recorder.record
        _check(recorder, strategy, loss)
        main, startup = loss.block.program, startup_program or paddle.static.default_startup_program()
        if strategy.semi_auto or strategy.auto_search:
            # The plain optimizer's hook records the annotations. The script goes on with its one-device programs.
            recorder.note("Engine's passes split the annotations here, in place of Fleet's older ones.")
            return (*self.user_defined_optimizer.minimize(loss, startup, *args, **kwargs), startup, main)
        record.kind, record.fetch = "a static Fleet job", [loss.name]
        note_schedule(recorder, self.user_defined_optimizer)
        if strategy.pipeline:
            result = self.user_defined_optimizer.minimize(loss, startup, *args, **kwargs)
            pipeline.adopt(recorder, strategy, main, startup)
            return result
        _record_layouts(recorder, strategy, main, loss)
        if recorder.rank == 0:
            record.whole = _twin(
                recorder,
                strategy,
                main,
                startup,
                lambda: self.user_defined_optimizer.minimize(loss, startup, *args, **kwargs),
            )
        result = real(self, loss, startup_program, *args, **kwargs)
        recorder.program = main
        recorder.before_first_step = lambda: _record_rank(recorder, main, startup, groups)
        return result


def _check(recorder: Recorder, strategy: Any, loss: Any) -> None:
    if not isinstance(loss, paddle.base.framework.Variable):
        recorder.fail("Fleet's static optimizers need a ProgramDesc. Capture this job with Paddle 2.6.")
    if strategy.pipeline and (strategy.sharding or strategy.tensor_parallel):
        recorder.fail(f"A Fleet pipeline with sharding or tensor parallelism cannot be captured. {_TRACES}")


def _record_layouts(recorder: Recorder, strategy: Any, main: Any, loss: Any) -> None:
    """Fleet states no layouts. Neighbouring ranks share a model, and each such group has its own part of the batch."""
    record, count, degree = recorder.record, recorder.options.ranks, 1
    if strategy.sharding:
        degree = strategy.sharding_configs["mp_degree"]
    elif strategy.tensor_parallel:
        degree = strategy.tensor_parallel_configs["tensor_parallel_degree"]
    mesh = Mesh((count // degree, degree), tuple(range(count)), ("dp", "mp"))
    if degree == 1:
        mesh = Mesh((count,), mesh.ranks, ("dp",))
    record.meshes, record.owns_parameters = [mesh], strategy.sharding
    block = main.global_block()

    def layout(variable: Any, dim: int | None, axis: int) -> Layout:
        return Layout(mesh, tuple(axis if index == dim else -1 for index in range(len(variable.shape))))

    for name in desc.feed_names(main):
        record.layouts[name] = layout(block.var(name), 0, _DATA_AXIS)
        recorder.feed_shapes = {**recorder.feed_shapes, name: [-1]}  # always this rank's own batch
    for parameter in main.all_parameters():
        dim = _split_dim(block, parameter) if degree > 1 and parameter.is_distributed else None
        record.layouts[parameter.name] = layout(parameter, dim, _MODEL_AXIS)
    record.layouts[loss.name] = Layout(mesh, (-1,) * len(loss.shape), mean_over=(_DATA_AXIS,))


def _split_dim(block: Any, parameter: Any) -> int:
    """A weight is split by columns if its layer's input comes through c_identity; anything else, on its first axis."""
    shared = {name for op in block.ops if op.type == "c_identity" for name in op.output_arg_names}
    readers = [op for op in block.ops if parameter.name in op.input_arg_names]
    return len(parameter.shape) - 1 if any(shared.intersection(op.input_arg_names) for op in readers) else 0


def _twin(recorder: Recorder, strategy: Any, main: Any, startup: Any, minimize: Any) -> WholeJob | None:
    """The script's program with the plain optimizer, for the batches of all ranks together."""
    if desc.rings(main):
        recorder.note("The script splits its own layers, so there is no one-device program.")
        return None
    layouts, block = recorder.record.layouts, main.global_block()

    def build() -> WholeJob:
        feeds = [block.var(name) for name in desc.feed_names(main)]
        fixed = [feed for feed in feeds if feed.shape and feed.shape[0] > 0]
        for feed in fixed:
            feed.desc.set_shape([feed.shape[0] * recorder.record.meshes[0].shape[_DATA_AXIS], *feed.shape[1:]])
        for op in block.ops if fixed else ():
            op.desc.infer_shape(block.desc)
        minimize()
        return WholeJob(desc.serialize(main, startup), {feed.name: layouts[feed.name] for feed in feeds})

    try:
        whole = aside(build, "The one-device program", recorder.options.timeout)
    except CaptureError as error:
        recorder.note(f"The program does not take all ranks' batches at once, so there is no one-device one. {error}")
        return None
    for name in _CHANGE_VALUES:
        if getattr(strategy, name, False):
            recorder.note(f"strategy.{name} is applied in the per-rank programs only.")
    return whole


def _record_rank(recorder: Recorder, main: Any, startup: Any, groups: dict[int, list[int]]) -> None:
    record, used = recorder.record, desc.rings(main, startup)
    record.programs = desc.serialize(main, startup)
    record.groups = {ring: ranks for ring, ranks in groups.items() if ring in used}
    for ring in sorted(used - set(groups)):
        recorder.note(f"Fleet never opens ring {ring}, which the program uses.")
    record.parameter_names = desc.parameter_names(main)
    for name, piece in desc.initial_values(record.parameter_names, startup, paddle.static.global_scope()).items():
        record.parameters[name] = Piece(piece.values, record.layouts.get(name))

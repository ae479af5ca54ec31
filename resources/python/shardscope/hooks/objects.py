"""Makes an object that was passed to `capture` do what a script would have done with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.distributed.auto_parallel.static.engine import Engine

from ..errors import DYNAMIC_GRAPH, CaptureError
from ..recorder import Recorder
from . import desc, static


def driver(obj: Any, optimizer: Any, fetch: Sequence[Any], data: Any, batch_size: int) -> Callable[[Recorder], object]:
    """What to call as each rank."""
    engine = _engine_of(obj)
    if engine is not None:
        if any(engine._has_prepared.values()):
            raise CaptureError("The model has already been prepared for one rank. Capture it before it first runs.")
        if data is None and not engine._inputs_spec:
            raise CaptureError("An Engine needs its input shapes. Pass data= and batch_size=, as for Engine.fit.")
        return lambda recorder: _drive_engine(recorder, engine, data, batch_size)
    program = _program_of(obj)
    if program is obj:
        if optimizer is not None:
            raise CaptureError("With an optimizer, pass the loss variable instead of its program.")
        return lambda recorder: static.adopt_program(recorder, program, fetch)
    if program is not None:
        return lambda recorder: _drive_loss(recorder, program, obj, optimizer)
    if isinstance(obj, paddle.nn.Layer):
        raise CaptureError(f"A Layer alone cannot be captured. {DYNAMIC_GRAPH}")
    if callable(obj):
        return lambda _: obj()
    raise CaptureError(
        f"A {type(obj).__name__} cannot be captured. "
        "Pass a function, a static program, a loss variable, an Engine or a dist.to_static model."
    )


def ranks_needed(obj: Any) -> int:
    engine, program = _engine_of(obj), _program_of(obj)
    ranks = []
    if program is not None:
        meshes = desc.annotated_meshes(program) if desc.is_desc(program) else []
        ranks = [0, *(rank for mesh in meshes for rank in mesh.ranks)]
    elif engine is not None and isinstance(engine._model, paddle.nn.Layer):
        split = [p for p in engine._model.parameters() if isinstance(p, paddle.Tensor) and p.is_dist()]
        ranks = [rank for parameter in split for rank in parameter.process_mesh.process_ids]
    if not ranks:
        raise CaptureError("The size of the job is not known yet. Pass ranks=.")
    return int(max(ranks)) + 1


def _engine_of(obj: Any) -> Any:
    engine = getattr(obj, "_engine", obj)
    return engine if isinstance(engine, Engine) else None


def _program_of(obj: Any) -> Any:
    if desc.is_desc(obj) or isinstance(obj, paddle.pir.Program):
        return obj
    if type(obj) is paddle.base.framework.Variable:
        return obj.block.program
    return obj.get_defining_op().get_parent_block().program if isinstance(obj, paddle.pir.Value) else None


def _drive_loss(recorder: Recorder, program: Any, loss: Any, optimizer: Any) -> None:
    if optimizer is not None:
        with paddle.static.program_guard(program, paddle.static.default_startup_program()):
            optimizer.minimize(loss)
    if not recorder.record.kind:
        static.adopt_program(recorder, program, [loss])


def _drive_engine(recorder: Recorder, engine: Any, data: Any, batch_size: int) -> None:
    recorder.built_as_this_rank = False
    engine._cur_rank, engine._nranks = recorder.rank, recorder.options.ranks
    mode = "predict" if engine._loss is None else "eval" if engine._optimizer is None else "train"
    if data is None:
        engine._prepare_program(mode)
    else:
        run = {"train": engine.fit, "eval": engine.evaluate, "predict": engine.predict}[mode]
        run(data, batch_size=batch_size, verbose=0)

"""Turns the executor's training steps into recorded batches."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.base.data_feeder import convert_dtype

from ..layout import Array
from ..recorder import Recorder
from . import desc
from .patching import around


def before_run(hook: Callable[[Any, dict[str, Any]], None]) -> None:
    """Calls the hook with the program and the arguments of each run, ahead of hooks that were installed earlier."""
    signature = inspect.signature(paddle.static.Executor.run)

    @around(paddle.static.Executor, "run")
    def run(real: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        hook(program_of(call), call)
        return real(*args, **kwargs)


def install(recorder: Recorder) -> None:
    signature = inspect.signature(paddle.static.Executor.run)
    around(paddle.static.Executor, "__init__")(lambda real, self, place=None: real(self, paddle.CPUPlace()))

    @around(paddle.static.Executor, "run")
    def run(real: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        program = program_of(call)
        if program is recorder.program:
            loader = None if call.get("feed") else recorder.next_feed
            for feed in [loader() for _ in range(recorder.reads_per_run)] if loader else [call.get("feed")]:
                recorder.add_run(_arrays(recorder, feed), _offsets(feed))
        elif not recorder.skips_runs and not _reads_any(program, recorder.withheld):
            if not desc.is_desc(program) or not desc.rings(program):
                return real(*args, **kwargs)
            if not call.get("feed") and not call.get("fetch_list"):  # a startup program
                return real(**{**call, "program": desc.without_communication(program)})
        return [_placeholder(program, item) for item in as_list(call.get("fetch_list"))]


def as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, (list, tuple)) else [items]


def program_of(call: dict[str, Any]) -> Any:
    program = call.get("program")
    if program is None:
        return paddle.static.default_main_program()
    return program._program if isinstance(program, paddle.static.CompiledProgram) else program


def _arrays(recorder: Recorder, feed: Any) -> dict[str, Array]:
    arrays = {}
    for part in as_list(feed):  # a DataLoader gives a list with one mapping
        for name, value in part.items():
            if value is None or (hasattr(value, "_is_initialized") and not value._is_initialized()):
                continue  # it belongs to another stage
            arrays[name] = np.array(value, dtype=_declared_dtype(recorder.program, name, value))
    return arrays


def _offsets(feed: Any) -> dict[str, list[int]]:
    values = {name: value for part in as_list(feed) for name, value in part.items()}
    return {name: value.lod()[-1] for name, value in values.items() if hasattr(value, "lod") and value.lod()}


def _reads_any(program: Any, names: set[str]) -> bool:
    ops = [op for block in program.blocks for op in block.ops] if names and desc.is_desc(program) else []
    return any(names.intersection(op.input_arg_names) for op in ops)


def _declared_dtype(program: Any, name: str, value: Any) -> str | None:
    """The executor converts a Python list or number to the variable's type."""
    if isinstance(value, (list, int, float)) and desc.is_desc(program) and program.global_block().has_var(name):
        return str(convert_dtype(program.global_block().var(name).dtype))
    return None


def _placeholder(program: Any, item: Any) -> Array:
    """Ones, which let a script print, divide by and compare a result that was never computed."""
    if isinstance(item, str):
        item = program.global_block().vars.get(item) if desc.is_desc(program) else None
    if item is None:
        return np.ones([1], "float32")
    return np.ones([max(size, 1) for size in item.shape], convert_dtype(item.dtype))

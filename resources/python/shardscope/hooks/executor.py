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
        hook(_program_of(call), call)
        return real(*args, **kwargs)


def install(recorder: Recorder) -> None:
    signature = inspect.signature(paddle.static.Executor.run)
    around(paddle.static.Executor, "__init__")(lambda real, self, place=None: real(self, paddle.CPUPlace()))
    around(paddle.static.Executor, "train_from_dataset")(lambda *_, **__: recorder.finish())

    @around(paddle.static.Executor, "run")
    def run(real: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        program = _program_of(call)
        if program is recorder.program:
            recorder.add_run(_arrays(recorder, call.get("feed")))
        elif not recorder.skips_runs:
            if not desc.is_desc(program) or not desc.rings(program):
                return real(*args, **kwargs)
            if not call.get("feed") and not call.get("fetch_list"):  # a startup program
                return real(**{**call, "program": desc.without_communication(program)})
        return [_placeholder(program, item) for item in as_list(call.get("fetch_list"))]


def as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, (list, tuple)) else [items]


def _program_of(call: dict[str, Any]) -> Any:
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
            if hasattr(value, "lod") and value.lod():
                recorder.note(f"The sequence offsets (LoD) of {name} are not captured.")
            arrays[name] = np.array(value, dtype=_declared_dtype(recorder.program, name, value))
    return arrays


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

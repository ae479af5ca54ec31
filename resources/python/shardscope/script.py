"""Runs an unchanged script as every rank.

The script starts once, and is forked at the moment that its `import paddle` completes. So Paddle is loaded only once,
and sees any FLAGS_ variables that the script sets above that line.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from .errors import CaptureError, describe
from .ranks import fork_ranks, set_environment
from .recorder import Recorder
from .records import Options, RankRecord


class _Unwind(BaseException):
    """Leaves the script in the parent, once the ranks have run."""

    def __init__(self, outcome: list[RankRecord] | CaptureError) -> None:
        self.outcome = outcome


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(fullname, path) if fullname == self._name else None
        if spec is None or spec.origin is None:
            return None
        finder, action = self, self._action

        class Loader(importlib.machinery.SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                sys.meta_path.remove(finder)
                super().exec_module(module)
                action()

        spec.loader = Loader(fullname, spec.origin)
        return spec


def run_script(script: Path, arguments: Sequence[str], options: Options) -> list[RankRecord]:
    if not script.is_file():
        raise CaptureError(f"There is no script at {script}.")
    recorder: Recorder | None = None

    def paddle_loaded() -> None:
        nonlocal recorder
        try:
            result = fork_ranks(options)
        except CaptureError as error:
            raise _Unwind(error) from None
        if not isinstance(result, Recorder):
            raise _Unwind(result)
        recorder = result

    set_environment(0, options)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    sys.meta_path.insert(0, _AfterImport("paddle", paddle_loaded))
    ending: BaseException | None = None
    try:
        runpy.run_path(str(script.absolute()), run_name="__main__")
    except BaseException as error:
        ending = error
    if recorder is not None:
        recorder.script_ended(ending)
    return _outcome(script, ending)


def _outcome(script: Path, ending: BaseException | None) -> list[RankRecord]:
    if isinstance(ending, _Unwind):
        if isinstance(ending.outcome, CaptureError):
            raise ending.outcome
        return ending.outcome
    if isinstance(ending, KeyboardInterrupt):
        raise ending
    if isinstance(ending, ModuleNotFoundError) and ending.name == "paddle":
        raise CaptureError(f"Paddle is not installed for {sys.executable}. Capture in the job's own environment.")
    if ending is None or (isinstance(ending, SystemExit) and not ending.code):
        raise CaptureError(f"{script} ended without importing Paddle.")
    details = "".join(traceback.format_exception(type(ending), ending, ending.__traceback__))
    raise CaptureError(f"{script} failed before Paddle was loaded. {describe(ending)}.", details)

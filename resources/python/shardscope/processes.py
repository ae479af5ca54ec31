"""Forked processes. Paddle keeps meshes, groups and name counters in globals, so each rank needs its own."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar, cast

from .errors import CaptureError, describe

T = TypeVar("T")


class Fork:
    """Both processes return from the constructor. The child ends with `send`, and the parent calls `receive`."""

    def __init__(self, *, quiet: bool) -> None:
        if not hasattr(os, "fork"):
            raise CaptureError("Capture needs Linux or macOS. On Windows, run it under WSL.")
        self._result = tempfile.TemporaryFile()  # noqa: SIM115 (closed by receive)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        _flush()
        self._pid = os.fork()
        if self.is_child and quiet:
            for stream in (1, 2):
                os.dup2(self._output.fileno(), stream)

    @property
    def is_child(self) -> bool:
        return self._pid == 0

    def send(self, result: object) -> NoReturn:
        """Exits at once, so that none of the script's `finally` blocks or exit handlers runs."""
        try:
            if isinstance(result, CaptureError):
                result = CaptureError(str(result))
            pickle.dump(result, self._result)
            self._result.flush()
            _flush()
            for worker in multiprocessing.active_children():  # a DataLoader's; the parent's are not ours to end
                with contextlib.suppress(AssertionError):
                    if worker.is_alive():
                        worker.kill()
        finally:
            os._exit(0)

    def receive(self, who: str, timeout: float) -> object:
        """What the child sent. Raises it if it is a CaptureError."""
        with self._result, self._output:
            status = self._wait(timeout)
            self._result.seek(0)
            if status is None:
                result = CaptureError(f"{who} did not finish in {timeout:g} seconds. Allow more with --timeout.")
            elif status < 0:
                result = CaptureError(f"{who} was ended by signal {-status} ({signal.strsignal(-status)}).")
            else:
                try:
                    result = pickle.load(self._result)
                except (EOFError, pickle.UnpicklingError):
                    result = CaptureError(f"{who} exited with code {status} before it was captured.")
            if isinstance(result, CaptureError):
                self._output.seek(0)
                raise CaptureError(str(result), self._output.read().decode(errors="replace"))
            return result

    def _wait(self, timeout: float) -> int | None:
        deadline, ended = time.monotonic() + timeout, 0
        try:
            while time.monotonic() < deadline:
                ended, status = os.waitpid(self._pid, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
                time.sleep(0.01)
            return None
        finally:
            if not ended:
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


def aside(function: Callable[[], T], who: str, timeout: float) -> T:
    """Calls the function in a fork, so that whatever it changes is forgotten."""
    fork = Fork(quiet=False)
    if fork.is_child:
        try:
            result: object = function()
        except BaseException as error:
            traceback.print_exc()
            result = CaptureError(describe(error) + ".")
        fork.send(result)
    return cast(T, fork.receive(who, timeout))


@contextlib.contextmanager
def time_limit(seconds: float, what: str) -> Iterator[None]:
    """Interrupts Python code that loops for ever, as Paddle's completion does on some annotations."""

    def expire(*_: object) -> NoReturn:
        raise CaptureError(f"{what} did not end in {seconds:g} seconds.")

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()

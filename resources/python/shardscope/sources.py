"""Finds the user's own line in a Python call stack."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable

_FRAME = re.compile(r'\s*File "(.*)", line (\d+)')


def is_user_file(path: str) -> bool:
    """False for Python's library, Paddle, this package and generated code. Model libraries count as the user's."""
    if path.startswith("<") or "to_static_tmp" in path:
        return False
    packages = [__file__, getattr(sys.modules.get("paddle"), "__file__", None)]
    if any(package and path.startswith(os.path.dirname(package) + os.sep) for package in packages):
        return False
    if path.endswith(("/decorator.py", "/decorator/__init__.py")):  # Paddle wraps many functions with this library
        return False
    return "site-packages" in path or not path.startswith(os.path.dirname(os.__file__) + os.sep)


def source_line(callstack: Iterable[str]) -> tuple[str, int] | None:
    """The innermost frame of the user's in an op's traceback lines."""
    frames = [(match[1], int(match[2])) for match in map(_FRAME.match, callstack) if match]
    return next((frame for frame in reversed(frames) if is_user_file(frame[0])), None)

"""The package's one exception, and plain sentences for other people's."""

from __future__ import annotations

import re
import traceback

from .sources import is_user_file

DYNAMIC_GRAPH = (
    "A dynamic-graph job has no program to capture. Record a trace on each rank with paddle.profiler, and open the "
    "files with `shardscope trace`. An auto-parallel model can also be converted with dist.to_static or Engine."
)
NEEDS_PEERS = (
    "The script communicates between ranks outside its program, for example by printing a split tensor or "
    "computing with one before dist.to_static. That cannot run on one CPU."
)


class CaptureError(Exception):
    """A capture cannot be made. The message is a sentence for the user; `details` is what the script printed."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


def describe(error: BaseException) -> str:
    """One line, such as "KeyError: 'lr' (train.py, line 12)", with the innermost place in the user's code."""
    if isinstance(error, CaptureError):
        return str(error).rstrip(".")
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # Paddle puts call stacks first, and the cause on a line that starts with its kind.
    causes = [line for line in lines if re.match(r"\w+Error: |\(\w+\) ", line)]
    cause = re.sub(r" \(at \S+:\d+\)$", "", (causes[-1:] or lines or [""])[0]).rstrip(".")
    kind = type(error).__name__
    text = f"{kind}: {cause}" if cause and not cause.startswith(kind) else cause or kind
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text

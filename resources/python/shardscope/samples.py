"""Samples as the lines that Paddle's datasets read: for each slot, a count and that many values."""

from __future__ import annotations

import contextlib
import gzip
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import IO

import numpy as np

from .errors import CaptureError
from .layout import Array


def lines_of_batch(batch: Mapping[str, Array], offsets: Mapping[str, Sequence[int]]) -> list[str]:
    """`offsets` has the sequence offsets (LoD) of the feeds that have them."""
    columns = []
    for name, values in batch.items():
        rows = np.atleast_1d(values).astype(np.uint64 if values.dtype.kind in "iub" else values.dtype)
        cuts = offsets.get(name, range(len(rows) + 1))
        columns.append([rows[start:end].ravel() for start, end in zip(cuts, cuts[1:])])
    if len({len(column) for column in columns}) > 1:
        raise CaptureError("Its feeds do not all have the same number of samples.")
    return [" ".join(str(word) for values in sample for word in (len(values), *values)) for sample in zip(*columns)]


def first_lines(files: Sequence[str], command: str, count: int) -> list[str]:
    """The first lines that the dataset's `pipe_command` makes of its files. It is stopped once there are enough."""
    lines: list[str] = []
    for file in files:
        if len(lines) < count:
            lines += _piped(file, command, count - len(lines))
    return lines


def _open(file: str) -> IO[bytes] | gzip.GzipFile:
    try:
        return gzip.open(file) if file.endswith(".gz") else open(file, "rb")
    except OSError as error:
        raise CaptureError(f"The data file {file} cannot be read: {error.strerror}.") from error


def _piped(file: str, command: str, count: int) -> list[str]:
    with _open(file) as source, tempfile.TemporaryFile() as errors:
        reading, writing = os.pipe()
        # A group of its own, so that the whole of a shell pipeline can be ended.
        process = subprocess.Popen(
            command, shell=True, stdin=reading, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        )
        os.close(reading)

        def feed() -> None:
            with contextlib.suppress(OSError, ValueError, EOFError), open(writing, "wb") as pipe:
                pipe.writelines(source)

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        with process:
            assert process.stdout
            lines = list(islice(_filled(process.stdout), count))
            if len(lines) == count:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        feeder.join()
        if len(lines) < count and process.returncode != 0:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().splitlines() or [f"exit code {process.returncode}"]
            raise CaptureError(f"The pipe_command `{command}` failed on {file}: {said[-1].rstrip('.')}.")
        return lines


def _filled(output: IO[bytes]) -> Iterator[str]:
    return (text for line in output if (text := line.decode(errors="replace").strip()))

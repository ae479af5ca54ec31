"""A failure is a plain sentence, and loses nothing."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import shardscope
from shardscope import CaptureError
from shardscope.folder import write_folder
from shardscope.processes import aside, time_limit
from shardscope.scenario import HEADER

EARLIER = {"scenario.yaml": HEADER.encode(), "main.pdmodel": b"old", "ranks/rank7.pdmodel": b"old"}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def earlier(tmp_path):
    write_folder(tmp_path / "job", EARLIER)
    return tmp_path / "job"


def test_a_new_capture_replaces_the_old_and_keeps_added_files(earlier):
    (earlier / "notes.txt").write_bytes(b"mine")
    write_folder(earlier, {"scenario.yaml": b"new"})
    assert contents(earlier.parent) == {"job/scenario.yaml": b"new", "job/notes.txt": b"mine"}


@pytest.mark.parametrize("step", ["write_bytes", "rename"])
def test_a_failed_write_leaves_the_earlier_capture(earlier, monkeypatch, step):
    real = getattr(Path, step)

    def fail(path, argument):
        if "new" in path.relative_to(earlier.parent).parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, argument)

    monkeypatch.setattr(Path, step, fail)
    with pytest.raises(CaptureError, match="cannot be written: No space left on device"):
        write_folder(earlier, {"scenario.yaml": b"new"})
    assert contents(earlier) == EARLIER
    assert list(earlier.parent.iterdir()) == [earlier]


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        ("print('hello')", [], "train.py ended without importing Paddle."),
        ("\n1 / 0", [], "train.py, line 2)."),
        ("import sys; sys.exit(' '.join(sys.argv[1:]))", [], "SystemExit: --ranks 5"),
        (None, [], "There is no script at train.py."),
        ("", ["--steps", "0"], "The number of steps must be at least 1, not 0."),
        ("", ["--out", "."], "has files in it and is not an earlier capture."),
        ("", ["--out", "train.py"], "is a file."),
    ],
)
def test_the_command_explains_a_failure(earlier, script, options, message):
    if script is not None:
        (earlier.parent / "train.py").write_text(script)
    command = ["-m", "shardscope", "capture", "--ranks", "2", "--out", "job", *options, "train.py", "--ranks", "5"]
    environment = {**os.environ, "PYTHONPATH": str(Path(shardscope.__file__).parents[1])}
    result = subprocess.run(
        [sys.executable, *command], cwd=earlier.parent, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert contents(earlier) == EARLIER


def test_a_fork_returns_its_result_and_forgets_its_changes():
    items = [1, 2]
    assert aside(items.pop, "Rank 0", 60) == 2
    assert items == [1, 2]


@pytest.mark.parametrize(
    ("function", "timeout", "message"),
    [
        (lambda: time.sleep(60), 0.05, "Rank 3 did not finish in 0.05 seconds"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 60, "Rank 3 was ended by signal 9"),
        (lambda: os._exit(4), 60, "Rank 3 exited with code 4"),
        (lambda: {}["rate"], 60, "KeyError: 'rate'"),
    ],
)
def test_a_fork_that_fails_is_reported(function, timeout, message):
    with pytest.raises(CaptureError, match=message):
        aside(function, "Rank 3", timeout)


def test_an_endless_pass_is_interrupted():
    with pytest.raises(CaptureError, match="Planning did not end"), time_limit(0.01, "Planning"):
        time.sleep(60)

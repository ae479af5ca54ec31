"""Fixtures for tests that need real Paddle. Mark a test `@pytest.mark.paddle("2.6")` to run it on that release only."""

import functools
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PACKAGE = HERE.parents[1] / "resources" / "python"


def pytest_configure(config):
    config.addinivalue_line("markers", "paddle(release): needs a Paddle whose version starts with this")


def pytest_runtest_setup(item):
    try:
        installed = importlib.metadata.version("paddlepaddle")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("Paddle is not installed")
    for mark in item.iter_markers("paddle"):
        if not installed.startswith(mark.args[0]):
            pytest.skip(f"needs Paddle {mark.args[0]}, not {installed}")


@functools.cache
def without_network():
    """A command prefix for a network namespace that has only `lo`, where the system allows one."""
    prefix = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return prefix if works else []


@pytest.fixture(scope="session")
def python():
    """python(*arguments, cwd=...) runs this environment's Python, off the network, with the package on its path."""

    def run(*arguments, cwd):
        environment = {**os.environ, "PYTHONPATH": str(PACKAGE), "OMP_NUM_THREADS": "1"}
        command = [*without_network(), sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)

    return run


@pytest.fixture(scope="session")
def captured(python, tmp_path_factory):
    """captured(ranks, script, *arguments) is the folder of a capture of scripts/SCRIPT, made once."""

    @functools.cache
    def capture(ranks, script, *arguments):
        home = tmp_path_factory.mktemp("capture")
        options = ["--ranks", ranks, "--out", "job"]
        result = python("-m", "shardscope", "capture", *options, HERE / "scripts" / script, *arguments, cwd=home)
        assert result.returncode == 0, result.stderr
        return home / "job"

    return capture


@pytest.fixture(scope="session")
def one_device_losses(python, tmp_path_factory):
    """one_device_losses(script, *arguments) is what real Paddle computes for the script's first three steps."""

    @functools.cache
    def losses(script, *arguments):
        home = tmp_path_factory.mktemp("one-device")
        result = python(HERE / "one_device.py", HERE / "scripts" / script, *arguments, cwd=home)
        assert result.returncode == 0, result.stderr
        return [float(line.split()[1]) for line in result.stdout.splitlines() if line.startswith("loss ")][:3]

    return losses


@pytest.fixture(scope="session")
def shardscope():
    """shardscope(*arguments) is the JSON of a command that must succeed."""
    executable = os.environ.get("SHARDSCOPE")
    if not executable:
        pytest.skip("set SHARDSCOPE to the executable to compare it with Paddle")

    def run(*arguments):
        result = subprocess.run([executable, *map(str, arguments), "--json"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr + result.stdout
        return json.loads(result.stdout)

    return run

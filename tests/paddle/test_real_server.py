"""Real servers load the shards that a run saved."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from conftest import without_network

HERE = Path(__file__).parent


@pytest.mark.paddle("2.6")
def test_two_real_servers_predict_from_the_shards_of_four(shardscope, tmp_path):
    if not without_network() or not shutil.which("ip"):
        pytest.skip("needs a network namespace of its own, and the ip command")
    job = shutil.copytree(HERE.parents[1] / "samples" / "hot-server", tmp_path / "job")
    shardscope("run", job, "--out", job)

    scenario = yaml.safe_load((job / "scenario.yaml").read_text())
    scenario.update(steps=1, fetch=["fc_1.tmp_2"])
    scenario["ps"].update(trainers=1, actions=[{"after": 0, "do": "load", "path": "checkpoint"}])
    (job / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    ours = [row[0] for row in shardscope("run", job / "scenario.yaml")["fetch"]["fc_1.tmp_2"][0]]

    script = [sys.executable, HERE / "scripts" / "real_server.py", job / "checkpoint", job / "data" / "part-0"]
    result = subprocess.run([*without_network(), "--uts", *script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert max(ours) - min(ours) > 0.2
    assert json.loads((tmp_path / "predictions.json").read_text()) == pytest.approx(ours, abs=1e-5)

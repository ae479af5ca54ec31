"""Real Paddle must load what `plan --out` writes, and find in it the ops that it derives itself."""

from pathlib import Path

import numpy as np
import pytest
import yaml

pytestmark = pytest.mark.paddle("2.6")
LOADER = Path(__file__).parent / "scripts" / "run_written_rank.py"
JOBS = ["static_tagger.py", "engine_autoencoder.py --static --layout pipeline"]


def loaded(python, folder, word):
    result = python(LOADER, folder, cwd=folder)
    assert result.returncode == 0, result.stderr
    return [line.split()[1:] for line in result.stdout.splitlines() if line.startswith(f"{word} ")]


@pytest.mark.parametrize("command", JOBS)
def test_paddle_loads_the_ranks_and_has_the_same_ops(command, captured, shardscope, python, tmp_path):
    job = captured(4, *command.split())
    shardscope("plan", job / "scenario.yaml", "--out", tmp_path)
    ours = loaded(python, tmp_path, "rank")
    assert len(ours) == 4
    assert ours == loaded(python, job / "ranks", "rank")


@pytest.mark.parametrize("command", JOBS)
def test_the_written_scenario_runs_to_the_same_values(command, captured, shardscope, tmp_path):
    scenario = captured(4, *command.split()) / "scenario.yaml"
    shardscope("plan", scenario, "--out", tmp_path)
    whole, split = shardscope("run", scenario), shardscope("run", tmp_path / "scenario.yaml")
    assert split["fetch"] == whole["fetch"]
    assert split["parameters"] == whole["parameters"]


def test_paddle_runs_the_clip_and_gradient_merge_that_we_write(captured, shardscope, python, tmp_path):
    """Paddle cannot communicate on a CPU, so the job is put on one rank."""
    job = captured(4, "static_tagger.py")
    scenario = yaml.safe_load((job / "scenario.yaml").read_text())
    inputs = {key: str(job / scenario[key]) for key in ("program", "startup", "parameters", "feeds")}
    alone = {**inputs, "fetch": scenario["fetch"], "steps": 3, "data_parallel": 1, "accumulate": 2}
    (tmp_path / "alone.yaml").write_text(yaml.safe_dump(alone))

    shardscope("plan", tmp_path / "alone.yaml", "--out", tmp_path / "out")
    paddles = [float(loss) for (loss,) in loaded(python, tmp_path / "out", "loss")]
    np.testing.assert_allclose(
        paddles, shardscope("run", tmp_path / "alone.yaml")["fetch"][scenario["fetch"][0]], rtol=1e-4
    )

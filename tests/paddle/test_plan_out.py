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


@pytest.mark.parametrize("route", ["passes", "direct"])
def test_paddle_loads_the_ranks_of_a_built_in_gpt(route, shardscope, python, tmp_path):
    sizes = {"layers": 2, "hidden": 16, "heads": 4, "sequence": 4, "vocabulary": 12, "global_batch": 4}
    parallel = {"dp": 2, "mp": 2, "pp": 2, "zero": 1, "sequence_parallel": True, "route": route}
    (tmp_path / "gpt.yaml").write_text(yaml.safe_dump({"model": {**sizes, "dtype": "float16"}, "parallel": parallel}))
    shardscope("plan", tmp_path / "gpt.yaml", "--out", tmp_path / "out")
    ranks = loaded(python, tmp_path / "out", "rank")
    assert len(ranks) == 8
    assert {"c_embedding", "c_allgather", "c_reducescatter", "send_v2", "adamw"} <= set(ranks[0])


def test_paddle_trains_the_built_in_recommender_to_our_losses(shardscope, python, tmp_path):
    sizes = {"layers": 1, "hidden": 8, "tables": 4, "vocabulary": 5, "embedding": 4, "global_batch": 8}
    shapes = {
        "features.tables.rows": (20, 4),
        "features.bottom.wide.weight": (13, 8),
        "features.bottom.narrow.weight": (8, 4),
        "features.interaction.linear.weight": (29, 8),
        "layer.0.linear.weight": (8, 8),
        "head.logits.weight": (8, 1),
    }
    draw = np.random.default_rng(0).normal
    np.savez(
        tmp_path / "weights.npz", **{name: draw(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
    )
    job = {"model": {"type": "dlrm", **sizes}, "steps": 3, "train": {"optimizer": "adamw", "learning_rate": 0.05}}
    scenario = tmp_path / "dlrm.yaml"
    scenario.write_text(yaml.safe_dump({**job, "parameters": "weights.npz"}))

    shardscope("plan", scenario, "--out", tmp_path / "out")
    paddles = [float(loss) for (loss,) in loaded(python, tmp_path / "out", "loss")]
    np.testing.assert_allclose(paddles, shardscope("run", scenario)["fetch"]["loss"], rtol=1e-4)

"""Each script is captured unchanged, and the scenarios must give the losses of real Paddle on one device."""

import numpy as np
import pytest
import yaml


def job(release, name, ranks, command):
    return pytest.param(ranks, command.split(), id=name, marks=pytest.mark.paddle(release))


SPLIT = [
    job("2.6", "static", 4, "static_tagger.py"),
    job("2.6", "engine-dynamic-recompute", 4, "engine_autoencoder.py --recompute"),
    job("2.6", "engine-static-pipeline", 4, "engine_autoencoder.py --static --layout pipeline"),
    job("2.6", "engine-unannotated-merge", 2, "engine_autoencoder.py --layout none --merge 2"),
    job("2.6", "fleet", 3, "fleet_regression.py"),
    job("3", "to-static", 4, "to_static_gated.py"),
    job("3", "to-static-stages", 4, "to_static_gated.py --stages"),
    job("3", "to-static-zero", 2, "to_static_gated.py --zero"),
]
ALL = [*SPLIT, job("3", "to-static-1f1b", 4, "to_static_gated.py --stages --micro-batches 2")]


@pytest.mark.parametrize(("ranks", "command"), SPLIT)
def test_the_folder_is_a_complete_scenario(ranks, command, captured):
    folder = captured(ranks, *command)
    whole, split = (yaml.safe_load((path / "scenario.yaml").read_text()) for path in (folder, folder / "ranks"))
    feeds, parameters = np.load(folder / whole["feeds"]), np.load(folder / whole["parameters"])

    assert list(split["ranks"]) == list(range(ranks))
    for rank, entry in split["ranks"].items():
        assert (folder / "ranks" / entry["program"]).stat().st_size > 0
        assert entry["groups"] and all(rank in members for members in entry["groups"].values())
    assert set(split["shard"]) == {*feeds, *parameters, *whole["fetch"]}
    assert {len(values) for values in feeds.values()} == {whole["steps"]} == {3}
    assert command[0] in (folder / whole.get("sources", whole["program"])).read_text(errors="replace")
    assert [path.name for path in folder.parent.iterdir()] == ["job"], "the script must save nothing"


@pytest.mark.paddle("3")
def test_feeds_are_the_scripts_first_batches(captured):
    feeds = np.load(captured(4, "to_static_gated.py", "--stages", "--micro-batches", "2") / "feeds.npz")
    points = np.random.default_rng(4).normal(size=(48, 6)).astype("float32")[:24].reshape(3, 8, 6)
    np.testing.assert_array_equal(feeds["input0"], points)
    np.testing.assert_allclose(feeds["label0"], np.sin(points[..., :2]), rtol=1e-6)


@pytest.mark.paddle("2.6")
def test_fleet_tensor_parallel_parameters_are_joined(captured):
    folder = captured(4, "fleet_regression.py", "--tensor-parallel")
    scenario = yaml.safe_load((folder / "scenario.yaml").read_text())
    shapes = {name: value.shape for name, value in np.load(folder / "parameters.npz").items()}
    assert sorted(shapes.values()) == [(1,), (5, 6), (6,), (6, 1)]
    assert sorted(scenario["ranks"][3]["groups"].values()) == [[1, 3], [2, 3]]
    assert np.load(folder / "feeds.npz")["features"].shape == (3, 12, 5)


@pytest.mark.paddle("2.6")
def test_fleet_sharding_puts_each_parameter_on_its_owner(captured):
    folder = captured(2, "fleet_regression.py", "--sharding")
    scenario = yaml.safe_load((folder / "ranks/scenario.yaml").read_text())
    owners = [
        scenario["meshes"][scenario["shard"][name]["mesh"]]["ranks"] for name in np.load(folder / "parameters.npz")
    ]
    assert len(owners) == 4
    assert {tuple(ranks) for ranks in owners} == {(0,), (1,)}


def check_losses(run, expected):
    (losses,) = run["fetch"].values()
    assert run["outcome"] == "finished"
    assert len(expected) == 3
    assert losses == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("ranks", "command"), ALL)
def test_the_job_gives_paddles_losses(ranks, command, shardscope, captured, one_device_losses):
    check_losses(shardscope("run", captured(ranks, *command) / "scenario.yaml"), one_device_losses(*command))


@pytest.mark.parametrize(("ranks", "command"), SPLIT)
def test_paddles_own_programs_give_paddles_losses(ranks, command, shardscope, captured, one_device_losses):
    check_losses(shardscope("run", captured(ranks, *command) / "ranks/scenario.yaml"), one_device_losses(*command))


@pytest.mark.paddle("2.6")
@pytest.mark.parametrize(("ranks", "arguments"), [(2, ()), (4, ()), (2, ("--semi-auto",))])
def test_fleets_pipeline_and_semi_auto_give_paddles_losses(ranks, arguments, shardscope, captured, one_device_losses):
    run = shardscope("run", captured(ranks, "fleet_stages.py", *arguments) / "scenario.yaml")
    check_losses(run, one_device_losses("fleet_stages.py", "--one-device"))

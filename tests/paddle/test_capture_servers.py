"""Parameter-server, heter and federated scripts are captured unchanged, and Shardscope runs what comes out."""

from pathlib import Path

import numpy as np
import pytest
import yaml

pytestmark = pytest.mark.paddle("2.6")
SCRIPT = Path(__file__).parent / "scripts" / "ps_clicks.py"


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """Two files of 16 samples, with commas that the script's pipe_command turns into blanks."""
    folder, random = tmp_path_factory.mktemp("clicks"), np.random.default_rng(0)
    for part in range(2):
        lines = []
        for _ in range(16):
            ids = random.integers(1, 50, random.integers(1, 4))
            words = [1, random.integers(2), 2, *random.uniform(-1, 1, 2).round(2), len(ids), *ids]
            lines.append(",".join(map(str, words)))
        (folder / f"part-{part}").write_text("\n".join(lines) + "\n")
    return folder


@pytest.fixture
def capture(python, clicks, tmp_path):
    def run(options, *arguments):
        command = ["-m", "shardscope", "capture", *options.split(), "--out", "job", SCRIPT, clicks, *arguments]
        return python(*command, cwd=tmp_path)

    return run


def scenario_of(result, home):
    assert result.returncode == 0, result.stderr
    assert [path.name for path in home.iterdir()] == ["job"], "the script must save nothing"
    return yaml.safe_load((home / "job/scenario.yaml").read_text())


def first_loss(home, file):
    """The tables' rows start at zero, so the first loss follows from the captured dense parameters."""
    weights = np.load(home / "job/parameters.npz")
    samples = np.array([line.split(",")[:5] for line in file.read_text().splitlines()[:4]], float)
    hidden = np.tanh(samples[:, 3:5] @ weights["fc_0.w_0"][5:] + weights["fc_0.b_0"])
    click = 1 / (1 + np.exp(-(hidden @ weights["fc_1.w_0"] + weights["fc_1.b_0"])))[:, 0]
    return np.mean(-samples[:, 1] * np.log(click + 1e-4) - (1 - samples[:, 1]) * np.log(1 - click + 1e-4))


@pytest.mark.parametrize("source", ["--dataset", "--in-memory", "--sequences"])
def test_each_trainers_samples_become_a_slot_file(source, capture, clicks, shardscope, tmp_path):
    scenario = scenario_of(capture("--trainers 2 --servers 3", source), tmp_path)
    assert (scenario["ps"]["mode"], scenario["ps"]["trainers"], scenario["ps"]["servers"]) == ("async", 2, 3)
    assert scenario["ps"]["environment"]["FLAGS_communicator_send_queue_size"] == 4
    assert (scenario["steps"], scenario["data"]["slots"]) == (3, ["label", "price", "item"])
    for trainer, file in enumerate(scenario["data"]["files"]):
        kept = np.array((tmp_path / "job" / file).read_text().split(), float)
        given = ",".join((clicks / f"part-{trainer}").read_text().splitlines()[:12])
        np.testing.assert_array_equal(kept, np.array(given.split(","), float))
    assert "not-for-the-scenario" not in (tmp_path / "job/strategy.prototxt").read_text()

    table = next(table for table in shardscope("plan", tmp_path / "job")["tables"] if table["name"] == "items")
    assert table["shard_num"] == 6
    run = shardscope("run", tmp_path / "job")
    (losses,) = run["trainers"]["0"]["fetch"].values()
    assert (run["outcome"], len(losses)) == ("finished", 3)
    assert losses[0] == pytest.approx(first_loss(tmp_path, clicks / "part-0"), rel=1e-4)


@pytest.mark.parametrize("mode", ["geo", "sync"])
def test_fed_batches_are_joined_across_trainers(mode, capture, clicks, shardscope, tmp_path):
    result = capture("--trainers 2", f"--{mode}")
    assert scenario_of(result, tmp_path)["ps"]["mode"] == mode
    assert "Give it with --servers" in result.stdout
    prices = np.load(tmp_path / "job/feeds.npz")["price"]
    second = (clicks / "part-1").read_text().split(",")[3:5]
    assert prices.shape == (3, 8, 2) and list(prices[0, 4]) == pytest.approx(list(map(float, second)))
    assert ("items" in np.load(tmp_path / "job/parameters.npz")) == (mode == "geo")
    assert shardscope("run", tmp_path / "job")["outcome"] == "finished"


@pytest.mark.parametrize(
    ("options", "arguments", "mode", "workers"),
    [("--heter-workers 2", "--heter --dataset", "async", [2]), ("", "--federated", "fl", [1])],
)
def test_split_jobs_keep_their_stages(options, arguments, mode, workers, capture, clicks, shardscope, tmp_path):
    section = scenario_of(capture(f"--trainers 1 --servers 2 {options}", *arguments.split()), tmp_path)["ps"]
    assert (section["mode"], section["heter"]["workers"]) == (mode, workers)
    assert len(shardscope("plan", tmp_path / "job")["boundaries"]) == 2
    run = shardscope("run", tmp_path / "job")
    (losses,) = run["fetch"].values()
    assert run["outcome"] == "finished"
    assert losses[0] == pytest.approx(first_loss(tmp_path, clicks / "part-0"), rel=1e-4)


def test_a_wrong_number_of_stages_is_named(capture):
    result = capture("--trainers 1 --heter-workers 1,1", "--heter")
    assert result.returncode == 2
    assert "--heter-workers has 2 numbers, but the stages after the trainers' are 1." in result.stderr


def test_a_trainer_without_a_file_is_named(capture, tmp_path):
    result = capture("--trainers 3 --servers 1", "--dataset")
    assert "data" not in scenario_of(result, tmp_path)
    assert "The dataset of trainer 2 is empty" in result.stdout


TWO_PROGRAMS = """
import numpy as np, paddle
from paddle.distributed import fleet
from paddle.static import data, nn
paddle.enable_static()
servers = ["localhost:first", "localhost:second"]
fleet.init(fleet.UserDefinedRoleMaker(current_id=0, role=fleet.Role.SERVER, worker_num=2, server_endpoints=servers))
losses, startups = [], [paddle.static.Program(), paddle.static.Program()]
for startup in startups:
    with paddle.static.program_guard(paddle.static.Program(), startup):
        ids = data("ids", [-1, 1], "int64")
        losses.append(nn.fc(nn.sparse_embedding(ids, [10**11, 9], param_attr="items"), 1).mean())
        if len(losses) == 1:
            loader = paddle.base.io.DataLoader.from_generator([ids], capacity=2, iterable=False)
strategy = fleet.DistributedStrategy()
strategy.a_sync = True
fleet.distributed_optimizer(paddle.optimizer.SGD(), strategy).minimize(losses, startups)
assert fleet.is_worker()
executor = paddle.static.Executor()
executor.run(startups[0])
loader.set_batch_generator(lambda: ([np.full((3, 1), 10 * fleet.worker_index() + step)] for step in (1, 2)))
loader.start()
try:
    while True:
        executor.run(losses[0].block.program)
except paddle.base.core.EOFException:
    loader.reset()
"""


def test_a_role_maker_several_programs_and_a_loader_are_followed(python, shardscope, tmp_path):
    (tmp_path / "train.py").write_text(TWO_PROGRAMS)
    result = python("-m", "shardscope", "capture", "--trainers", 3, "--out", "job", "train.py", cwd=tmp_path)
    assert "role maker has 2 trainers, not 3" in result.stderr
    result = python("-m", "shardscope", "capture", "--trainers", 2, "--out", "job", "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    section = yaml.safe_load((tmp_path / "job/scenario.yaml").read_text())["ps"]
    assert (section["servers"], len(section["other_programs"])) == (2, 1)
    assert np.load(tmp_path / "job/feeds.npz")["ids"][:, ::3, 0].tolist() == [[1, 11], [2, 12]]
    assert shardscope("run", tmp_path / "job")["outcome"] == "finished"


def test_a_federated_client_with_a_coordinator_runs(capture, shardscope, tmp_path):
    result = capture("--trainers 2 --servers 1", "--federated", "--dataset", "--coordinator")
    assert result.returncode == 0, result.stderr
    scenario = yaml.safe_load((tmp_path / "job/scenario.yaml").read_text())
    assert "coordinator" in scenario["ps"] and len(scenario["data"]["files"]) == 2
    assert shardscope("run", tmp_path / "job")["outcome"] == "finished"


def test_an_auto_strategy_chooses_its_mode_and_a_scheduler_keeps_its_arguments(capture, shardscope, tmp_path):
    section = scenario_of(capture("--trainers 1 --servers 2", "--dataset", "--auto"), tmp_path)["ps"]
    assert "mode" not in section
    wanted = {"class": "MultiStepDecay", "learning_rate": 0.5, "milestones": [1, 2], "gamma": 0.25}
    assert section["lr_scheduler"] == wanted
    run = shardscope("run", tmp_path / "job", "--corrected")
    assert run["outcome"] == "finished"
    assert "auto_mode" in [finding["code"] for finding in run["findings"]]

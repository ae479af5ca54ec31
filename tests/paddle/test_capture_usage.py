"""Capture from code, and what a user is told when a job cannot be captured as it is."""

from pathlib import Path

import numpy as np
import pytest
import yaml

SCRIPTS = Path(__file__).parent / "scripts"

STATIC = """
import numpy as np, paddle, shardscope
from paddle.distributed.fleet import auto
paddle.enable_static()
mesh = auto.ProcessMesh([0, 1], dim_names=["mp"])
x = auto.shard_tensor(paddle.static.data("x", [4, 6]), mesh, {x_spec})
layer = paddle.nn.Linear(6, 2)
auto.shard_tensor(layer.weight, mesh, ["mp", None])
loss = paddle.mean(layer(x))
"""

TO_STATIC = """
import numpy as np, paddle, paddle.distributed as dist, shardscope
mesh = dist.ProcessMesh([0, 1], dim_names=["mp"])
layer = paddle.nn.Linear(4, 6, bias_attr=False)
whole = layer.weight.numpy()
layer.weight = dist.shard_tensor(layer.weight, mesh, [dist.Shard(1)])
specs = [[paddle.static.InputSpec([2, size], "float32", name, True)] for size, name in ((4, "input0"), (6, "label0"))]
optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
model = dist.to_static(layer, None, paddle.nn.MSELoss(), optimizer, input_spec=specs)
assert any("No whole value" in note for note in shardscope.capture(model, "job").notes)
shardscope.capture(model, "job", parameters={layer.weight.name: whole})
"""

ENGINE = """
import numpy as np, paddle, shardscope
from paddle.distributed.auto_parallel.static.cluster import Cluster
from paddle.distributed.fleet import auto
class Rows(paddle.io.Dataset):
    def __len__(self): return 10
    def __getitem__(self, i): return np.full(3, i, "float32"), np.ones(2, "float32")
layer, cluster = paddle.nn.Linear(3, 2), Cluster()
cluster.gen_default_config_cluster()
engine = auto.Engine(layer, paddle.nn.MSELoss(), paddle.optimizer.SGD(parameters=layer.parameters()), cluster=cluster)
shardscope.capture(engine, "job", ranks=2, data=Rows(), batch_size=4)
"""


def run_code(python, home, code, *before):
    (home / "train.py").write_text(code)
    return python(*before, "train.py", cwd=home)


def command(ranks, *options):
    return ["-m", "shardscope", "capture", "--ranks", ranks, "--out", "job", *options]


def scenario(path):
    return yaml.safe_load((path / "scenario.yaml").read_text())


@pytest.mark.paddle("2.6")
def test_a_loss_is_captured_from_code_and_left_unchanged(python, tmp_path):
    code = STATIC.format(x_spec=[None, "mp"]) + (
        "before = str(loss.block.program)\n"
        "shardscope.capture(loss, 'job', optimizer=paddle.optimizer.SGD(), feeds=[{'x': np.ones([4, 6], 'float32')}])\n"
        "assert str(loss.block.program) == before\n"
    )
    result = run_code(python, tmp_path, code)
    assert result.returncode == 0, result.stderr
    assert scenario(tmp_path / "job")["shard"]["x"]["spec"] == [None, "mp"]
    assert scenario(tmp_path / "job")["steps"] == 1
    assert b"c_allreduce_sum" in (tmp_path / "job/ranks/rank1.pdmodel").read_bytes()


@pytest.mark.paddle("2.6")
def test_an_engine_is_captured_from_code(python, tmp_path):
    result = run_code(python, tmp_path, ENGINE)
    assert result.returncode == 0, result.stderr
    assert np.load(tmp_path / "job/feeds.npz")["input0"][..., 0].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.paddle("3")
def test_a_dist_model_is_captured_from_code(python, tmp_path):
    result = run_code(python, tmp_path, TO_STATIC)
    assert result.returncode == 0, result.stderr
    assert [value.shape for value in np.load(tmp_path / "job/parameters.npz").values()] == [(4, 6)]
    assert list(scenario(tmp_path / "job/ranks")["ranks"]) == [0, 1]


@pytest.mark.paddle("2.6")
def test_the_job_is_kept_when_paddles_completion_never_ends(python, tmp_path):
    code = STATIC.format(x_spec=["mp", None]) + "paddle.optimizer.SGD().minimize(loss)\n"
    result = run_code(python, tmp_path, code, *command(2, "--timeout", 8))
    assert "Paddle could not split the job" in result.stdout, result.stderr
    assert scenario(tmp_path / "job")["shard"]["x"]["spec"] == ["mp", None]
    assert not (tmp_path / "job/ranks").exists()


def test_a_dynamic_graph_fleet_job_is_pointed_to_traces(python, tmp_path):
    result = python(*command(2), SCRIPTS / "fleet_dynamic.py", cwd=tmp_path)
    assert result.returncode == 2
    assert "`shardscope trace`" in result.stderr
    assert not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("static_tagger.py", marks=pytest.mark.paddle("2.6")),
        pytest.param("to_static_gated.py", marks=pytest.mark.paddle("3")),
    ],
)
def test_a_wrong_number_of_ranks_is_named(python, tmp_path, script):
    result = python(*command(8), SCRIPTS / script, cwd=tmp_path)
    assert result.returncode == 2
    assert "The job's meshes are for 4 ranks, not 8." in result.stderr


def test_a_scripts_own_error_is_a_sentence_with_its_line(python, tmp_path):
    result = run_code(python, tmp_path, "import paddle\n{}['rate']\n", *command(2))
    assert result.returncode == 2
    assert f"failed as rank 0. KeyError: 'rate' ({tmp_path / 'train.py'}, line 2)." in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.paddle("3")
def test_communication_outside_the_program_is_explained(python, tmp_path):
    code = (
        "import paddle, paddle.distributed as dist\n"
        "dist.shard_tensor(paddle.ones([4]), dist.ProcessMesh([0, 1]), [dist.Shard(0)]).numpy()\n"
    )
    result = run_code(python, tmp_path, code, *command(2))
    assert result.returncode == 2
    assert "communicates between ranks outside its program" in result.stderr

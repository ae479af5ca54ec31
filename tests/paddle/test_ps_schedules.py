"""A captured GEO trainer has the rate that Paddle's own scheduler gives, at every step."""

import json

import pytest

pytestmark = pytest.mark.paddle("2.6")

SCRIPT = """
import json, sys
import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.optimizer.lr import *

paddle.enable_static()
fleet.init(fleet.PaddleCloudRoleMaker())
ids = paddle.static.data("ids", [-1, 1], "int64")
loss = paddle.mean(paddle.static.nn.embedding(ids, [9, 2], is_sparse=True))
strategy = fleet.DistributedStrategy()
strategy.a_sync = True
strategy.a_sync_configs = {"k_steps": 2}
schedule = SCHEDULE
fleet.distributed_optimizer(paddle.optimizer.SGD(schedule), strategy).minimize(loss)
executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
fleet.init_worker()
for _ in range(8):
    executor.run(feed={"ids": np.ones((2, 1), "int64")}, fetch_list=[loss])
    schedule.step()
"""
RATES = """
reference, rates = SCHEDULE, []
for _ in range(8):
    rates.append(reference())
    reference.step()
open("rates.json", "w").write(json.dumps(rates))
"""


@pytest.mark.parametrize(
    "schedule",
    [
        "LinearWarmup(PolynomialDecay(0.5, 2, 0.1, power=2, cycle=True), 3, 0, 0.5)",
        "LinearWarmup(LambdaDecay(0.5, lambda step: 0.9**step), 2, 0.1, 0.4)",
        "NoamDecay(16, 3, 2.0)",
    ],
)
def test_the_rates_are_paddles(schedule, python, shardscope, tmp_path):
    script = SCRIPT.replace("paddle.enable_static()", RATES + "paddle.enable_static()")
    (tmp_path / "train.py").write_text(script.replace("SCHEDULE", schedule))
    options = ["--trainers", 1, "--steps", 8, "--out", "job"]
    result = python("-m", "shardscope", "capture", *options, "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    scenario = tmp_path / "job/scenario.yaml"
    scenario.write_text(scenario.read_text().replace("fetch: [", "fetch: [learning_rate_0, "))
    rates = shardscope("run", scenario)["fetch"]["learning_rate_0"]
    assert rates == pytest.approx(json.loads((tmp_path / "rates.json").read_text()), rel=1e-6)

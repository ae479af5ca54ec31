"""Paddle 2.6: a static Fleet job. Each rank feeds its own rows of a batch of 12."""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.distributed import fleet

paddle.enable_static()
paddle.seed(2)
strategy = fleet.DistributedStrategy()
strategy.fuse_all_reduce_ops = False
model_ranks = 2 if "--tensor-parallel" in sys.argv else 1
if model_ranks > 1:
    strategy.tensor_parallel = True
    strategy.tensor_parallel_configs = {"tensor_parallel_degree": model_ranks}
if "--sharding" in sys.argv:
    strategy.sharding = True
    strategy.sharding_configs = {"sharding_degree": 2}
fleet.init(is_collective=True, strategy=strategy)
rows = 12 // (fleet.worker_num() // model_ranks)
start = rows * (fleet.worker_index() // model_ranks)

features = paddle.static.data("features", [rows, 5], "float32")
price = paddle.static.data("price", [rows, 1], "float32")
if model_ranks > 1:
    hidden = paddle.distributed.split(features, (5, 6), "linear", axis=1, num_partitions=2, gather_out=False)
    estimate = paddle.distributed.split(F.relu(hidden), (6, 1), "linear", axis=0, num_partitions=2)
else:
    estimate = nn.Linear(6, 1)(F.relu(nn.Linear(5, 6)(features)))
loss = paddle.mean(paddle.square(estimate - price))
fleet.distributed_optimizer(paddle.optimizer.SGD(0.05)).minimize(loss)

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
random = np.random.default_rng(8)
for _ in range(5):
    mine = random.normal(size=(12, 5)).astype("float32")[start : start + rows]
    (value,) = executor.run(feed={"features": mine, "price": mine.sum(1, keepdims=True)}, fetch_list=[loss])
    print("loss", float(value))

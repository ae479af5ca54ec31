"""Paddle 2.6: a static token tagger, annotated for dp x mp and run by a plain executor."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.distributed.fleet import auto

paddle.enable_static()
paddle.seed(11)
mesh = auto.ProcessMesh([[0, 1], [2, 3]], dim_names=["dp", "mp"])

words = paddle.static.data("words", [4, 5], "int64")
tags = paddle.static.data("tags", [4, 5, 1], "int64")
auto.shard_tensor(words, mesh, ["dp", None])
auto.shard_tensor(tags, mesh, ["dp", None, None])

table, widen, narrow, head = nn.Embedding(14, 8), nn.Linear(8, 12), nn.Linear(12, 8), nn.Linear(8, 3)
auto.shard_tensor(table.weight, mesh, ["mp", None])
auto.shard_tensor(widen.weight, mesh, [None, "mp"])
auto.shard_tensor(narrow.weight, mesh, ["mp", None])

embedded = table(words)
mixed = embedded + narrow(F.gelu(widen(embedded)))
normed = auto.shard_op(nn.LayerNorm(8), mesh, [["dp", None, None]], [["dp", None, None]])(mixed)
loss = paddle.mean(F.softmax_with_cross_entropy(head(normed), tags))
paddle.optimizer.Adam(0.02, epsilon=1e-4).minimize(loss)

executor = paddle.static.Executor()
executor.run(paddle.static.default_startup_program())
random = np.random.default_rng(5)
for _ in range(6):
    batch = random.integers(14, size=(4, 5))
    (value,) = executor.run(feed={"words": batch, "tags": batch[..., None] % 3}, fetch_list=[loss])
    print("loss", float(value))

"""Trains a script on one device, printing "loss X" for each step: one_device.py SCRIPT [ARGUMENTS].

Annotations do nothing, and plain training loops stand in for Engine and dist.to_static.
The capture package is not used.
"""

import runpy
import sys

import paddle
import paddle.distributed as dist
from paddle.distributed.fleet import auto


def eager_step(model, loss_function, optimizer, x, y):
    loss = loss_function(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return float(loss)


class Engine:
    def __init__(self, model, loss, optimizer, strategy):
        self.model, self.loss, self.optimizer = model, loss, optimizer

    def fit(self, data, batch_size, epochs):
        starts = range(0, len(data), batch_size)
        batches = [
            paddle.io.dataloader.collate.default_collate_fn([data[s + i] for i in range(batch_size)]) for s in starts
        ]
        if paddle.in_dynamic_mode():
            for batch in batches:
                print("loss", eager_step(self.model, self.loss, self.optimizer, *map(paddle.to_tensor, batch)))
            return
        x, y = (paddle.static.data(name, value.shape) for name, value in zip("xy", batches[0]))
        loss = self.loss(self.model(x), y)
        self.optimizer.minimize(loss)
        executor = paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        for batch in batches:
            print("loss", float(executor.run(feed=dict(zip("xy", batch)), fetch_list=[loss])[0]))

    def save(self, path):
        """Nothing is kept."""


def to_static(model, loader, loss, optimizer, strategy):
    def step(x, y):
        return eager_step(model, loss, optimizer, x, y)

    step.train = model.train
    return step


def unchanged(first, *_, **__):
    return first


auto.shard_tensor = auto.shard_op = auto.recompute = unchanged
dist.shard_tensor = dist.reshard = dist.shard_optimizer = dist.shard_dataloader = dist.ShardingStage1 = unchanged
auto.Engine, dist.to_static = Engine, to_static
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")

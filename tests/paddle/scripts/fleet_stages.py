"""Paddle 2.6: a static Fleet pipeline of two stages that reads from its own loader.

With --semi-auto it is an annotated job. With --one-device it is a plain loop over the same batches of 12.
"""

import sys

import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet import auto
from paddle.static import data, device_guard, nn

alone, annotated = "--one-device" in sys.argv, "--semi-auto" in sys.argv
paddle.enable_static()
paddle.seed(3)
strategy = fleet.DistributedStrategy()
if not alone:
    fleet.init(is_collective=True)
pipelines, micro_batches = (1, 1) if alone or annotated else (fleet.worker_num() // 2, 3)
rows = 12 // pipelines // micro_batches


def batches():
    random = np.random.default_rng(1)
    for _ in range(5):
        whole = random.normal(size=(pipelines, micro_batches, rows, 5)).astype("float32")
        for part in whole[fleet.worker_index() // 2 if pipelines > 1 else 0]:
            yield part, np.sin(part[:, :1])


with device_guard(None if alone or annotated else "gpu:0"):
    x, y = data("x", [rows, 5]), data("y", [rows, 1])
    if annotated:
        auto.shard_tensor(x, auto.ProcessMesh([0, 1], ["dp"]), ["dp", None])
    else:
        loader = paddle.base.io.DataLoader.from_generator(feed_list=[x, y], capacity=4, iterable=False)
        loader.set_batch_generator(batches)
    hidden = nn.fc(x, 6, activation="tanh")
with device_guard(None if alone or annotated else "gpu:1"):
    loss = paddle.mean(paddle.square(nn.fc(hidden, 1) - y))

optimizer = paddle.optimizer.SGD(0.1)
main, startup = paddle.static.default_main_program(), paddle.static.default_startup_program()
if annotated:
    strategy.semi_auto = True
    _, _, startup, main = fleet.distributed_optimizer(optimizer, strategy).minimize(loss, startup)
else:
    strategy.pipeline = True
    strategy.pipeline_configs = {"accumulate_steps": micro_batches, "micro_batch_size": rows}
    (optimizer if alone else fleet.distributed_optimizer(optimizer, strategy)).minimize(loss)

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(startup)
if not annotated:
    loader.start()
for features, target in list(batches())[:5]:
    feed = {"x": features, "y": target} if annotated else None
    print("loss", float(executor.run(main, feed=feed, fetch_list=[loss])[0]))
if not annotated:
    loader.reset()

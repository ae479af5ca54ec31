"""Paddle 2.6: an autoencoder under Engine, in the mode and layout that its arguments choose."""

import argparse

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.distributed.fleet import auto

parser = argparse.ArgumentParser()
parser.add_argument("--static", action="store_true")
parser.add_argument("--layout", choices=["none", "tensor", "pipeline"], default="tensor")
parser.add_argument("--recompute", action="store_true")
parser.add_argument("--merge", type=int, default=1)
args = parser.parse_args()

if args.layout == "pipeline":
    first, last = auto.ProcessMesh([0, 1], dim_names=["dp"]), auto.ProcessMesh([2, 3], dim_names=["dp"])
elif args.layout == "tensor":
    first = last = auto.ProcessMesh([[0, 1], [2, 3]], dim_names=["dp", "mp"])
else:
    first = last = None
annotated = args.layout != "none"
split = "mp" if args.layout == "tensor" else None


class Signals(paddle.io.Dataset):
    def __init__(self):
        self.clean = np.random.default_rng(3).normal(size=(40, 10)).astype("float32")

    def __len__(self):
        return len(self.clean)

    def __getitem__(self, index):
        return self.clean[index] + np.float32(0.1) * self.clean[index - 1], self.clean[index]


class Half(nn.Layer):
    def __init__(self, sizes, mesh):
        super().__init__()
        self.inner, self.outer, self.mesh = nn.Linear(*sizes[:2]), nn.Linear(*sizes[1:]), mesh

    def forward(self, x):
        if annotated:
            auto.shard_tensor(self.inner.weight, self.mesh, [None, split])
            auto.shard_tensor(self.outer.weight, self.mesh, [split, None])
        return self.outer(F.gelu(self.inner(x)))


class Autoencoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Half([10, 8, 3], first), Half([3, 6, 10], last)

    def forward(self, x):
        if annotated:
            auto.shard_tensor(x, first, ["dp", None])
        encode = auto.recompute(self.encoder) if args.recompute else self.encoder
        return self.decoder(encode(x))


def reconstruction_error(output, clean):
    if annotated:
        auto.shard_tensor(clean, last, ["dp", None])
    return paddle.mean(paddle.square(output - clean))


if args.static:
    paddle.enable_static()
paddle.seed(7)
model = Autoencoder()
strategy = auto.Strategy()
strategy.auto_mode = "semi"
strategy.recompute.enable = args.recompute
if args.layout == "pipeline":
    strategy.pipeline.enable = True
    strategy.pipeline.schedule_mode = "1F1B"
    strategy.pipeline.accumulate_steps = 2
if args.merge > 1:
    strategy.gradient_merge.enable = True
    strategy.gradient_merge.k_steps = args.merge
optimizer = paddle.optimizer.SGD(0.2, parameters=model.parameters())
engine = auto.Engine(model, reconstruction_error, optimizer, strategy=strategy)
engine.fit(Signals(), batch_size=8, epochs=1)
engine.save("autoencoder")

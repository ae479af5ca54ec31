"""Paddle 3: two gated layers under dist.to_static, in the layout that its arguments choose."""

import argparse

import numpy as np
import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
from paddle import nn

parser = argparse.ArgumentParser()
parser.add_argument("--stages", action="store_true")
parser.add_argument("--micro-batches", type=int, default=1)
parser.add_argument("--zero", action="store_true")
args = parser.parse_args()

if args.stages:
    meshes = [dist.ProcessMesh([0, 1], dim_names=["dp"]), dist.ProcessMesh([2, 3], dim_names=["dp"])]
    columns = rows = [dist.Replicate()]
elif args.zero:
    meshes = [dist.ProcessMesh([0, 1], dim_names=["dp"])]
    columns = rows = [dist.Replicate()]
else:
    meshes = [dist.ProcessMesh([[0, 1], [2, 3]], dim_names=["dp", "mp"])]
    columns, rows = [dist.Replicate(), dist.Shard(1)], [dist.Replicate(), dist.Shard(0)]


class Waves(paddle.io.Dataset):
    def __init__(self):
        self.points = np.random.default_rng(4).normal(size=(48, 6)).astype("float32")

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return self.points[index], np.sin(self.points[index, :2])


class Gated(nn.Layer):
    def __init__(self, width, result, mesh):
        super().__init__()
        self.gate, self.value = nn.Linear(width, 8, bias_attr=False), nn.Linear(width, 8, bias_attr=False)
        self.out = nn.Linear(8, result)
        self.gate.weight = dist.shard_tensor(self.gate.weight, mesh, columns)
        self.value.weight = dist.shard_tensor(self.value.weight, mesh, columns)
        self.out.weight = dist.shard_tensor(self.out.weight, mesh, rows)

    def forward(self, x):
        return self.out(F.silu(self.gate(x)) * self.value(x))


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = Gated(6, 4, meshes[0]), Gated(4, 2, meshes[-1])

    def forward(self, x):
        hidden = paddle.tanh(self.first(x))
        if args.stages:
            hidden = dist.reshard(hidden, meshes[1], [dist.Shard(0)])
        return self.second(hidden)


dist.init_parallel_env()
paddle.seed(9)
model = Model()
optimizer = paddle.optimizer.AdamW(0.02, epsilon=1e-4, parameters=model.parameters())
if args.zero:
    optimizer = dist.shard_optimizer(optimizer, dist.ShardingStage1("dp", meshes[0]))
strategy = dist.Strategy()
if args.micro_batches > 1:
    strategy.pipeline.enable = True
    strategy.pipeline.schedule_mode = "1F1B"
    strategy.pipeline.accumulate_steps = args.micro_batches
    strategy.pipeline.pp_degree = len(meshes)
loader = dist.shard_dataloader(paddle.io.DataLoader(Waves(), batch_size=8), meshes, shard_dims="dp")
step = dist.to_static(model, loader, nn.MSELoss(), optimizer, strategy)
step.train()
for points, heights in loader():
    print("loss", np.mean(step(points, heights) or 0))
paddle.save(model.state_dict(), "gated.pdparams")

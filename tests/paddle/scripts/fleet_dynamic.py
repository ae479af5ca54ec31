"""Either release: a dynamic-graph Fleet job, which has no program."""

import paddle
from paddle.distributed import fleet

fleet.init(is_collective=True)
model = fleet.distributed_model(paddle.nn.Linear(4, 2))
optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(0.1, parameters=model.parameters()))
model(paddle.ones([2, 4])).mean().backward()
optimizer.step()

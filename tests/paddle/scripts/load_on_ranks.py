"""Paddle 3: three processes load the float16 [2, 10] tensor "uneven" of FOLDER by columns, and write rankN.json.

Run it in a network namespace of its own, since Paddle's rendezvous listens on every address.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

RANKS = 3


def load(folder):
    import numpy as np
    import paddle
    import paddle.distributed as dist

    paddle.Tensor.cuda = lambda self, *args, **kwargs: self  # the loader moves pieces to a GPU
    dist.init_parallel_env()
    mesh, placements = dist.ProcessMesh(list(range(RANKS)), ["x"]), [dist.Shard(1)]
    # A CPU build cannot split float16, and a cast of an unevenly split tensor replicates it in 3.3. So cast the piece.
    piece = dist.shard_tensor(paddle.zeros([2, 10]), mesh, placements)._local_value().astype("float16")
    tensor = paddle.Tensor(piece, dims=[2, 10], process_mesh=mesh, placements=placements, place=piece.place)
    dist.load_state_dict({"uneven": tensor}, folder)
    values = tensor._local_value().numpy().astype("float64")
    result = {"shape": values.shape, "checksum": values.ravel() @ np.arange(1, values.size + 1)}
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.barrier()


def launch():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    endpoints = [f"127.0.0.1:{21510 + rank}" for rank in range(RANKS)]
    os.environ.update(PADDLE_MASTER="127.0.0.1:21500", PADDLE_DISTRI_BACKEND="gloo", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(PADDLE_TRAINERS_NUM=str(RANKS), PADDLE_TRAINER_ENDPOINTS=",".join(endpoints))
    own = [{"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoints[rank]} for rank in range(RANKS)]
    ranks = [subprocess.Popen([sys.executable, *sys.argv, "--rank"], env={**os.environ, **more}) for more in own]
    try:
        sys.exit(any(rank.wait(240) for rank in ranks))
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    load(sys.argv[1]) if "--rank" in sys.argv else launch()

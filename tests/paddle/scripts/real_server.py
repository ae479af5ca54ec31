"""Loads a saved folder into two real servers, and writes what a real trainer predicts for the first batch.

    python real_server.py FOLDER DATA_FILE

The model is that of samples/hot-server. Paddle's processes listen on more than loopback, so this runs only in a network
namespace that has nothing else.
"""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("refusing to run: the network namespace has more than lo")
socket.sethostname("localhost")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.environ.update(FLAGS_LAUNCH_BARRIER="0", FLAGS_enable_pir_api="0", CPU_NUM="1")

import numpy as np  # noqa: E402
import paddle  # noqa: E402
from paddle.distributed import fleet  # noqa: E402
from paddle.distributed.ps.utils.public import get_the_one_recv_context  # noqa: E402

SLOTS = ["user", "item", "category", "city"]
PORTS = [20000, 20001]


def build(role, port):
    os.environ.update(
        TRAINING_ROLE=role,
        POD_IP="127.0.0.1",
        PADDLE_PORT=str(port),
        PADDLE_PSERVERS_IP_PORT_LIST=",".join(f"127.0.0.1:{one}" for one in PORTS),
        PADDLE_TRAINER_ENDPOINTS="127.0.0.1:20002",
        PADDLE_TRAINERS_NUM="1",
        PADDLE_TRAINER_ID="0",
    )
    paddle.enable_static()
    data, nn = paddle.static.data, paddle.static.nn
    table = paddle.ParamAttr(name="embedding")
    rows = [nn.sparse_embedding(data(slot, [-1, 1], "int64"), [100000, 4], param_attr=table) for slot in SLOTS]
    x = nn.fc(paddle.concat(rows, axis=1), 16, weight_attr="hidden.w", bias_attr="hidden.b", activation="tanh")
    x = nn.fc(x, 1, weight_attr="output.w", bias_attr="output.b", activation="sigmoid")
    loss = paddle.mean(paddle.nn.functional.log_loss(x, data("label", [-1, 1], "float32")))
    fleet.init()
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    prefix = "table_parameters.embedding.accessor"
    strategy.sparse_table_configs = {
        "embedding": {f"{prefix}.{part}_sgd_param.name": "SparseAdaGradSGDRule" for part in ("embed", "embedx")}
    }
    fleet.distributed_optimizer(paddle.optimizer.SGD(0.05), strategy).minimize(loss)
    return x


def serve(port):
    build("PSERVER", port)
    fleet.init_server()
    fleet.run_server()


def predict(folder, data_file):
    prediction = build("TRAINER", 20002)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    fleet.load_model(folder, 0)
    runtime = fleet.fleet._runtime_handle
    runtime._pull_all_dense(
        [paddle.static.global_scope()], runtime._send_ctx, get_the_one_recv_context(runtime.context)
    )
    columns = np.loadtxt(data_file, dtype="int64", max_rows=32)[:, 1::2]
    feed = {slot: columns[:, [index]] for index, slot in enumerate(SLOTS, 1)}
    feed["label"] = columns[:, [0]].astype("float32")
    (values,) = executor.run(prediction.block.program, feed=feed, fetch_list=[prediction.name])
    Path("predictions.json").write_text(json.dumps(values.ravel().tolist()))
    os._exit(0)


def wait_for(port, server):
    while server.is_alive():
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit("a server ended before it listened")


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    servers = [fork.Process(target=serve, args=(port,)) for port in PORTS]
    trainer = fork.Process(target=predict, args=sys.argv[1:])
    try:
        for port, server in zip(PORTS, servers, strict=True):
            server.start()
            wait_for(port, server)
        trainer.start()
        trainer.join(300)
        sys.exit(0 if trainer.exitcode == 0 else 1)
    finally:
        for process in [*servers, trainer]:
            if process.is_alive():
                process.kill()

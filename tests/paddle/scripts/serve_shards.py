"""`describe DIR` saves a small click-through model. `load DIR SERVERS` has real servers load DIR/out/saved.

Paddle's client listens on whatever the host name resolves to. So `load` starts again in network and host-name
namespaces of its own, and refuses to go on if it can see any interface but loopback.
"""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

os.environ.update(CPU_NUM="1", FLAGS_enable_pir_api="0", FLAGS_LAUNCH_BARRIER="0")
if sys.argv[1] == "load":
    if "SHARDSCOPE_ISOLATED" not in os.environ:
        os.environ["SHARDSCOPE_ISOLATED"] = "1"
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", "--uts", *as_root, sys.executable, *sys.argv])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the network namespace has more than lo")
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.distributed.ps.utils.public import get_the_one_recv_context

FOLDER = Path(sys.argv[2])
TABLE = {"sparse_shard_num": 7, "sparse_embedx_dim": 3, "sparse_embedx_threshold": 1, "sparse_initial_range": 0.3}


def build():
    paddle.enable_static()
    label = paddle.static.data("label", [-1, 1], "float32")
    ids = paddle.static.data("ids", [-1, 1], "int64")
    rows = paddle.static.nn.sparse_embedding(ids, [1000, 4], param_attr=paddle.ParamAttr(name="emb"))
    # A server with exactly one weight loads only what such a server saved, so the dense table must not be too small.
    hidden = paddle.static.nn.fc(rows, 8, weight_attr="hidden.w", bias_attr="hidden.b", activation="tanh")
    prediction = paddle.static.nn.fc(hidden, 1, weight_attr="w", bias_attr="b", activation="sigmoid")
    loss = paddle.mean(paddle.nn.functional.log_loss(prediction, label))
    fleet.init()
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.fleet_desc_configs = {"emb": TABLE, "use_cvm": False}
    fleet.distributed_optimizer(paddle.optimizer.SGD(0.5), strategy).minimize(loss)
    return prediction


def describe():
    print("prediction", build().name)
    (FOLDER / "main.pdmodel").write_bytes(paddle.static.default_main_program().desc.serialize_to_string())
    (FOLDER / "startup.pdmodel").write_bytes(paddle.static.default_startup_program().desc.serialize_to_string())


def serve():
    build()
    fleet.init_server()
    fleet.run_server()


def predict():
    prediction = build()
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    fleet.load_model(str(FOLDER / "out" / "saved"), 0)
    runtime = fleet.fleet._runtime_handle
    runtime._pull_all_dense(
        [paddle.static.global_scope()], runtime._send_ctx, get_the_one_recv_context(runtime.context)
    )
    fleet.save_persistables(executor, str(FOLDER / "again"), mode=0)
    feed = {name: values[0] for name, values in np.load(FOLDER / "test.npz").items()}
    np.save(
        FOLDER / "predicted.npy", executor.run(prediction.block.program, feed=feed, fetch_list=[prediction.name])[0]
    )


def start(work, **environment):
    def main():
        os.environ.update(environment)
        work()
        os._exit(0)

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    return process


def wait_until_listening(port, server):
    while server.is_alive():
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit(f"a server ended with {server.exitcode}")


def load(count):
    ports = range(20000, 20000 + count)
    os.environ.update(
        PADDLE_PSERVERS_IP_PORT_LIST=",".join(f"127.0.0.1:{port}" for port in ports),
        PADDLE_TRAINER_ENDPOINTS="127.0.0.1:21000",
        PADDLE_TRAINERS_NUM="1",
        POD_IP="127.0.0.1",
    )
    processes = [start(serve, TRAINING_ROLE="PSERVER", PADDLE_PORT=str(port)) for port in ports]
    try:
        for port, server in zip(ports, processes, strict=True):
            wait_until_listening(port, server)
        processes.append(start(predict, TRAINING_ROLE="TRAINER", PADDLE_PORT="21000", PADDLE_TRAINER_ID="0"))
        processes[-1].join(60)
        status = processes[-1].exitcode
    finally:
        for process in processes:
            process.kill()
            process.join()
    sys.exit(0 if status == 0 else f"the trainer ended with {status}")


describe() if sys.argv[1] == "describe" else load(int(sys.argv[3]))

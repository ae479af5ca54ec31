"""Paddle 2.6: a click model on parameter servers, as a launcher would start it. Its data is in FOLDER/part-N.

ps_clicks.py FOLDER [--dataset | --in-memory | --sequences] [--geo | --sync] [--heter | --federated [--coordinator]]
"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet.utils.ps_util import DistributedInfer
from paddle.distributed.ps.coordinator import FLClient
from paddle.static import data, nn

BATCH = 4
geo, federated = "--geo" in sys.argv, "--federated" in sys.argv
split = federated or "--heter" in sys.argv
ragged = bool({"--dataset", "--in-memory", "--sequences"} & set(sys.argv))
os.environ.update(FLAGS_communicator_send_queue_size="4")
paddle.enable_static()
paddle.seed(5)
role = fleet.PaddleCloudRoleMaker()
fleet.init(role)


def on(heter_device, party):
    return paddle.static.device_guard(party if federated else heter_device) if split else contextlib.nullcontext()


with on("cpu", "gpu:0"):
    inputs = [data("label", [-1, 1]), data("price", [-1, 2]), data("item", [-1, 1], "int64", lod_level=int(ragged))]
    if geo:
        rows = nn.embedding(inputs[2], [50, 5], is_sparse=True, param_attr="items")
    else:
        rows = nn.sparse_embedding(inputs[2], [10**11, 5], param_attr="items")
    rows = nn.sequence_pool(rows, "sum") if ragged else paddle.reshape(rows, [-1, 5])
    joined = nn.fc(paddle.concat([rows, inputs[1]], 1), 6, activation="tanh")
with on("cpu", "gpu:2"):
    sent = paddle.assign(joined)
with on("gpu", "gpu:3"):
    received = paddle.assign(sent)
with on("gpu", "gpu:1"):
    click = nn.fc(received, 1, activation="sigmoid")
    loss = paddle.mean(paddle.nn.functional.log_loss(click, inputs[0]))

strategy = fleet.DistributedStrategy()
if "--auto" in sys.argv:
    strategy.auto = True
else:
    strategy.a_sync = "--sync" not in sys.argv
strategy.is_fl_ps_mode = federated
strategy.is_with_coordinator = "--coordinator" in sys.argv
strategy.fs_client_param = {"uri": "hdfs://store", "user": "clicks", "passwd": "not-for-the-scenario"}
if geo:
    strategy.a_sync_configs = {"k_steps": 2}
else:
    accessor = "table_parameters.items.accessor."
    strategy.sparse_table_configs = {
        "items": {
            "table_parameters.items.shard_num": 6,
            **{f"{accessor}{part}_sgd_param.name": "SparseNaiveSGDRule" for part in ("embed", "embedx")},
            **{f"{accessor}{part}_sgd_param.naive.initial_range": 0.0 for part in ("embed", "embedx")},
        }
    }
inference = None if split or geo else DistributedInfer()
rate = paddle.optimizer.lr.MultiStepDecay(0.5, [1, 2], 0.25) if "--auto" in sys.argv else 0.5
fleet.distributed_optimizer(paddle.optimizer.SGD(rate), strategy).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
fleet.init_worker()
files = fleet.util.get_file_shard(sorted(map(str, Path(sys.argv[1]).glob("part-*"))))
if "--dataset" in sys.argv or "--in-memory" in sys.argv:
    dataset = paddle.distributed.QueueDataset() if "--dataset" in sys.argv else paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=1, pipe_command="tr , ' '", use_var=inputs)
    dataset.set_filelist(files)
    if "--in-memory" in sys.argv:
        dataset.load_into_memory()
        dataset.global_shuffle(fleet)
    if "--coordinator" in sys.argv:
        client = FLClient()
        settings = {"runner.epochs": 2, "runner.use_gpu": 0, "runner.print_interval": 1}
        client.set_basic_config(role, settings, {"loss": loss})
        client.set_train_dataset_info(dataset, files)
        client.run()
    else:
        executor.train_from_dataset(paddle.static.default_main_program(), dataset, fetch_list=[loss])
else:
    samples = [line.split(",") for file in files for line in Path(file).read_text().splitlines()]
    for start in range(0, len(samples), BATCH):
        batch = samples[start : start + BATCH]
        ids = [[int(word) for word in sample[6 : None if ragged else 7]] for sample in batch]
        item = np.concatenate(ids).reshape(-1, 1)
        feed = {
            "label": np.array([sample[1:2] for sample in batch], "float32"),
            "price": np.array([sample[3:5] for sample in batch], "float32"),
            "item": paddle.base.create_lod_tensor(item, [list(map(len, ids))], paddle.CPUPlace()) if ragged else item,
        }
        print("loss", float(executor.run(feed=feed, fetch_list=[loss])[0]))
fleet.barrier_worker()
if fleet.is_first_worker():
    fleet.save_persistables(executor, "saved")
fleet.stop_worker()

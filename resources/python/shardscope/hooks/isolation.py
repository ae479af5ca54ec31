"""Keeps the script on one CPU, away from the network, and from saving values that were never computed."""

from __future__ import annotations

from typing import Any, NoReturn

import paddle
import paddle.distributed as dist
from paddle.base import core
from paddle.distributed import collective, fleet, parallel
from paddle.distributed.auto_parallel.static import cluster, engine, process_group

from ..errors import DYNAMIC_GRAPH
from ..recorder import Recorder
from .patching import around, skip


def install(recorder: Recorder) -> None:
    parallel._global_parallel_env = None  # both cache the rank
    collective._global_env = None
    paddle.set_device("cpu")
    around(paddle.device, "set_device")(lambda real, *_, **__: real("cpu"))

    skip(dist, "init_parallel_env", "barrier")
    skip(process_group.ProcessGroup, "instantiate")
    skip(fleet.Fleet, "_init_hybrid_parallel_env", "barrier_worker")

    skip(paddle, "save")
    skip(paddle.jit, "save")
    skip(paddle.static, "save", "save_inference_model")
    skip(dist, "save_state_dict")
    skip(dist.io, "save_persistables")
    skip(engine.Engine, "save")
    skip(fleet.Fleet, "save", "save_persistables", "save_inference_model")

    @around(cluster, "get_default_cluster")
    def default_cluster(*_: Any, **__: Any) -> Any:
        """The real one asks the GPU for its model."""
        result, count = cluster.Cluster(), recorder.options.ranks
        result.gen_default_config_cluster(node_count=-(-count // 8), device_count=min(count, 8))
        return result

    def rendezvous(*_: Any, **__: Any) -> NoReturn:
        recorder.fail(f"The script opens its own connections between ranks. {DYNAMIC_GRAPH}")

    core.TCPStore = core.create_or_get_global_tcp_store = rendezvous
    for name in ("gloo_init_parallel_env", "spawn"):
        around(dist, name)(rendezvous)
    _refuse_dynamic_graphs(recorder)


def _refuse_dynamic_graphs(recorder: Recorder) -> None:
    def refuse(owner: Any, name: str, shown: str) -> None:
        @around(owner, name)
        def hook(real: Any, *args: Any, **kwargs: Any) -> Any:
            if paddle.in_dynamic_mode():
                recorder.fail(f"The script calls {shown} in dynamic-graph mode. {DYNAMIC_GRAPH}")
            return real(*args, **kwargs)

    refuse(fleet, "distributed_model", "fleet.distributed_model")
    refuse(fleet, "distributed_optimizer", "fleet.distributed_optimizer")
    refuse(fleet.Fleet, "get_hybrid_communicate_group", "fleet.get_hybrid_communicate_group")
    refuse(paddle.DataParallel, "__init__", "paddle.DataParallel")
    refuse(paddle.Tensor, "backward", "backward()")
    for name in ("new_group", "all_reduce", "all_gather", "broadcast", "send", "recv"):
        refuse(dist, name, f"paddle.distributed.{name}")

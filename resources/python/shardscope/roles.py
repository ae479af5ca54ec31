"""The environment that Paddle's launcher gives a parameter-server job's trainer. No endpoint has a real port."""

from __future__ import annotations

import os

from .records import Options

_HETER = "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST"


def _endpoints(role: str, count: int) -> str:
    return ",".join(f"localhost:{role}{index}" for index in range(count))


def set_trainer_environment(rank: int, options: Options) -> None:
    for name in (_HETER, "PADDLE_COORDINATOR_ENDPOINTS", "PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST"):
        os.environ.pop(name, None)
    os.environ.update(
        TRAINING_ROLE="TRAINER",
        PADDLE_TRAINING_ROLE="TRAINER",
        PADDLE_PSERVERS_IP_PORT_LIST=_endpoints("server", options.servers or 1),
        PADDLE_PSERVER_NUMS=str(options.servers or 1),
        POD_IP="localhost",
        PADDLE_PORT=f"rank{rank}",
    )
    stages = [_endpoints(f"stage{stage}worker", count) for stage, count in enumerate(options.heter_workers, 1)]
    if stages:
        os.environ.update(
            {_HETER: ",".join(stages)},
            PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST=stages[0],
            PADDLE_STAGE_TRAINERS_NUM=str([options.ranks, *options.heter_workers]),
            STAGE_ID="1",
            STAGE_NUM=str(len(stages) + 1),
            HETER_DEVICE_TYPE="cpu",
        )

"""Everything that touches Paddle. The hooks are installed only in forked processes, and are never removed."""

import paddle

from ..recorder import Recorder
from . import data, engine, executor, fleet, isolation, servers, static


def paddle_version() -> str:
    return str(paddle.__version__)


def install(recorder: Recorder) -> None:
    isolation.install(recorder)
    executor.install(recorder)
    static.install(recorder)
    engine.install(recorder)
    fleet.install(recorder)
    servers.install(recorder)
    data.install(recorder)

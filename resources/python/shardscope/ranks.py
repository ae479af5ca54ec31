"""Runs the same code once as each rank, one process after another."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import cast

from .errors import NEEDS_PEERS, CaptureError
from .processes import Fork
from .recorder import Recorder
from .records import Options, RankRecord
from .roles import set_trainer_environment

_CLUSTER_VARIABLES = ("PADDLE_MASTER", "MASTER_ADDR", "MASTER_PORT", "POD_NAME", "PADDLE_WITH_GLOO")


def check_options(options: Options) -> None:
    servers = [] if options.servers is None else [("number of servers", options.servers)]
    workers = [("number of a stage's workers", count) for count in options.heter_workers]
    for name, value in (("number of ranks", options.ranks), ("number of steps", options.steps), *servers, *workers):
        if value < 1:
            raise CaptureError(f"The {name} must be at least 1, not {value}.")
    if not 0 < options.timeout < 1e8:
        raise CaptureError(f"The timeout must be a positive number of seconds, not {options.timeout:g}.")


def set_environment(rank: int, options: Options) -> None:
    """What Paddle's launcher would set. No endpoint has a port, so nothing can listen on one or connect to one."""
    for name in _CLUSTER_VARIABLES:
        os.environ.pop(name, None)
    count = options.ranks
    endpoints = [f"localhost:rank{index}" for index in range(count)]
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(count),
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank],
        PADDLE_RANK_IN_NODE=str(rank),
    )
    if options.servers or options.heter_workers:
        set_trainer_environment(rank, options)


def fork_ranks(options: Options) -> Recorder | list[RankRecord]:
    """Returns a Recorder in each child, with the hooks in place, and then all the records in the parent."""
    from . import hooks  # imports Paddle

    records: list[RankRecord] = []
    for rank in range(options.ranks):
        fork = Fork(quiet=not options.verbose)
        if fork.is_child:
            set_environment(rank, options)
            recorder = Recorder(rank, options, hooks.paddle_version(), fork.send)
            try:
                hooks.install(recorder)
            except Exception as error:
                recorder.fail(f"Paddle {recorder.record.paddle} cannot be captured ({error}). Use 2.6 or 3.3.")
            return recorder
        try:
            records.append(cast(RankRecord, fork.receive(f"Rank {rank}", options.timeout)))
        except CaptureError as error:
            if "what():  stoi" in error.details:  # Paddle's C++ aborted on an endpoint with no port
                raise CaptureError(NEEDS_PEERS, error.details) from None
            raise
        if _is_complete_alone(records[0]):
            break
    return records


def run_as_ranks(job: Callable[[Recorder], object], options: Options) -> list[RankRecord]:
    result = fork_ranks(options)
    if not isinstance(result, Recorder):
        return result
    try:
        job(result)
    except BaseException as error:
        result.script_ended(error)
    result.script_ended(None)


def _is_complete_alone(first: RankRecord) -> bool:
    """Whether the other ranks have nothing to add: Paddle made no per-rank program, and all values are whole."""
    pieces = [piece for held in (first.parameters, *first.batches) for piece in held.values()]
    in_one_process = first.whole is not None and first.whole.sources is None
    alone = in_one_process and first.programs is None and first.served is None
    return alone and not any(piece.layout for piece in pieces)

"""Capture from code."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .errors import CaptureError
from .folder import check_destination, write_folder
from .job import Job, Summary, join_records
from .ranks import check_options, run_as_ranks
from .records import Options
from .scenario import scenario_files


def capture(
    obj: object,
    folder: str | os.PathLike[str],
    *,
    ranks: int | None = None,
    steps: int = Options.steps,
    feeds: Iterable[Mapping[str, ArrayLike]] = (),
    parameters: Mapping[str, ArrayLike] | None = None,
    optimizer: Any = None,
    fetch: Sequence[Any] = (),
    data: Any = None,
    batch_size: int = 1,
    timeout: float = Options.timeout,
    servers: int | None = None,
    heter_workers: Sequence[int] = (),
) -> Summary:
    """Writes `obj` as a scenario folder, or raises CaptureError. The work is done in forks, so `obj` is not changed.

    Args:
        obj: A function that builds and trains a job, as a script would; a static program or its loss variable;
            or an Engine or dist.to_static model that has not been prepared or trained yet.
        folder: A new or empty folder, or an earlier capture.
        ranks: The size of the real job. By default, what the meshes need.
        steps: How many batches to keep.
        feeds: Whole batches by variable name, one mapping for each step. They replace recorded ones.
        parameters: Whole values by parameter name. They replace recorded ones.
        optimizer: With a loss variable, the optimizer that would minimize it.
        fetch: With a program, the variables to report.
        data: With an Engine, the dataset that `fit` would get.
        batch_size: With an Engine, the batch size that `fit` would get.
        timeout: Seconds allowed for each rank.
        servers: With a parameter-server job, whose trainers are the ranks, how many servers it has.
        heter_workers: With a heter or federated job, the workers of each stage after the trainers'.
    """
    destination = Path(folder).resolve()
    check_destination(destination)
    if importlib.util.find_spec("paddle") is None:
        raise CaptureError("Paddle is not installed. Capture in the job's own environment.")
    from .hooks import objects

    job = objects.driver(obj, optimizer, fetch, data, batch_size)
    count = objects.ranks_needed(obj) if ranks is None else ranks
    options = Options(count, steps, timeout, servers=servers, heter_workers=tuple(heter_workers))
    check_options(options)
    batches = [{name: np.asarray(value) for name, value in batch.items()} for batch in islice(feeds, steps)]
    values = {name: np.asarray(value) for name, value in (parameters or {}).items()}
    return save(join_records(run_as_ranks(job, options), steps, batches, values), destination, options)


def save(job: Job, folder: Path, options: Options) -> Summary:
    write_folder(folder, scenario_files(job))
    first = job.records[0]
    return Summary(folder, first.kind, first.paddle, options.ranks, job.steps, job.has_rank_programs, tuple(job.notes))

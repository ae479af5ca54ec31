"""Times the planning of a GPT on a dp x mp x pp mesh: real Paddle 2.6 for one rank, then Shardscope for all ranks.

    python plan_gpt.py PATH/TO/shardscope [--layers 48 --dp 4 --mp 8 --pp 4]

Both plan the same program with the same annotations, and the communication that they give rank 0 must agree. The exit
code is 1 if it does not, or if Shardscope is the slower.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import paddle
from paddle.distributed.auto_parallel.static.dist_context import DistributedContext
from paddle.distributed.auto_parallel.static.parallelizer_v2 import Parallelizer
from paddle.distributed.auto_parallel.static.planner_v2 import Planner
from paddle.distributed.fleet import auto
from paddle_gpt import Gpt, optimizer, write_job

MICRO_BATCH, MICRO_BATCHES = 8, 8


def plan_with_paddle(model: Gpt, world: int) -> tuple[float, int]:
    """The CPU seconds that rank 0 needs, and the communication ops that it gets."""
    os.environ.update(PADDLE_TRAINER_ID="0", PADDLE_TRAINERS_NUM=str(world))
    paddle.set_flags({"FLAGS_new_executor_sequential_run": 1})
    strategy = auto.Strategy()
    strategy.pipeline.enable = True
    strategy.pipeline.schedule_mode = "1F1B"
    strategy.pipeline.accumulate_steps = MICRO_BATCHES
    programs = paddle.static.default_main_program(), paddle.static.default_startup_program()
    feeds, fetches = {"inputs": model.feeds, "labels": []}, {"loss": [model.loss]}
    start = time.process_time()
    context = DistributedContext(*programs, optimizer(), [model.loss], feeds, fetches, None, strategy)
    planner = Planner("train", context)
    planner.plan()
    Parallelizer("train", planner.completer, context).parallel(0)
    seconds = time.process_time() - start
    return seconds, sum(op.has_attr("ring_id") for block in context.dist_main_programs[0].blocks for op in block.ops)


def plan_with_shardscope(executable: Path, folder: Path) -> tuple[float, dict[str, Any]]:
    """The CPU seconds of the whole command, reading and printing included, and its ranks."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [str(executable), "plan", str(folder / "scenario.yaml"), "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, json.loads(output)["ranks"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("executable", type=Path)
    for name, default in (("layers", 48), ("dp", 4), ("mp", 8), ("pp", 4)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="write the job to this folder, and leave it there")
    options = parser.parse_args()

    paddle.enable_static()
    logging.disable(logging.INFO)
    sizes = {"width": 1024, "rows": MICRO_BATCH * options.dp, "micro_batches": MICRO_BATCHES}
    model = Gpt(options.layers, options.dp, options.mp, options.pp, **sizes)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_job(model, folder)
        theirs, calls = plan_with_paddle(model, options.dp * options.mp * options.pp)
        ours, ranks = plan_with_shardscope(options.executable, folder)
    our_calls = len(ranks["0"]["communication"])
    print(f"Paddle {paddle.__version__}, rank 0: {theirs:.2f} s of CPU, {calls} communication ops")
    print(f"Shardscope, all {len(ranks)} ranks: {ours:.2f} s of CPU, {our_calls} communication ops on rank 0")
    print(f"ratio: {ours / theirs:.3f} (target: below 1)")
    return 0 if ours < theirs and calls == our_calls else 1


if __name__ == "__main__":
    sys.exit(main())

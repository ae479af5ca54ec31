"""Times the training of a 4-layer GPT of width 512: on Paddle's CPU executor, on one virtual device, and on 8 ranks.

    python values_gpt.py PATH/TO/shardscope [--steps 2 --threads 2]

All three start from Paddle's parameters and get the same batches, and their losses must agree. Shardscope's times are
those of its whole process; Paddle's is that of its steps alone. The exit code is 1 if a loss or a target is missed.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle_gpt import LENGTH, VOCABULARY, Gpt, optimizer, write_job

ROWS = 8


class Times(NamedTuple):
    """In seconds. The system's share is mostly the mapping of fresh memory, which virtual machines can make slow."""

    wall: float
    user: float
    system: float

    @staticmethod
    def now(who: int) -> Times:
        usage = resource.getrusage(who)
        return Times(time.perf_counter(), usage.ru_utime, usage.ru_stime)

    def until_now(self, who: int) -> Times:
        return Times(*(end - start for start, end in zip(self, Times.now(who))))

    def __str__(self) -> str:
        return f"{self.wall:.2f} s (CPU: {self.user:.2f} user, {self.system:.2f} system)"


def train_with_paddle(model: Gpt, folder: Path, steps: int) -> tuple[Times, list[float]]:
    """The times and the losses. It leaves the first parameters and the batches in `folder`."""
    optimizer().minimize(model.loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    names = [parameter.name for parameter in paddle.static.default_main_program().all_parameters()]
    batches = np.random.default_rng(1).integers(VOCABULARY, size=(2, steps, ROWS, LENGTH))
    feeds: dict[str, Any] = {"tokens": batches[0], "labels": batches[1][..., None]}
    np.savez(folder / "feeds.npz", **feeds)
    executor.run(paddle.static.default_startup_program())
    first: dict[str, Any] = {name: np.array(paddle.static.global_scope().find_var(name).get_tensor()) for name in names}
    np.savez(folder / "parameters.npz", **first)
    start = Times.now(resource.RUSAGE_SELF)
    losses = [
        float(executor.run(feed={name: feed[step] for name, feed in feeds.items()}, fetch_list=[model.loss])[0])
        for step in range(steps)
    ]
    return start.until_now(resource.RUSAGE_SELF), losses


def train_with_shardscope(executable: Path, scenario: Path) -> tuple[Times, list[float]]:
    command = [str(executable), "run", str(scenario), "--fidelity", "values", "--json"]
    start = Times.now(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return start.until_now(resource.RUSAGE_CHILDREN), [
        float(np.mean(loss)) for loss in next(iter(json.loads(output)["fetch"].values()))
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("executable", type=Path)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--keep", type=Path, help="write the jobs to this folder, and leave them there")
    options = parser.parse_args()

    os.environ["SHARDSCOPE_THREADS"] = str(options.threads)
    paddle.base.core.set_num_threads(options.threads)
    paddle.enable_static()
    logging.disable(logging.INFO)
    model = Gpt(4, 2, 2, 2, width=512, rows=ROWS, micro_batches=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        run: dict[str, Any] = {
            "parameters": "parameters.npz",
            "feeds": "feeds.npz",
            "steps": options.steps,
            "fetch": [model.loss.name],
        }
        del model.scenario["assume"], model.scenario["pipeline"]
        model.scenario |= run
        write_job(model, folder)
        (folder / "one.yaml").write_text(json.dumps({"program": "main.pdmodel", "startup": "startup.pdmodel", **run}))
        theirs, losses = train_with_paddle(model, folder, options.steps)
        one, one_losses = train_with_shardscope(options.executable, folder / "one.yaml")
        plan = [str(options.executable), "plan", str(folder / "scenario.yaml"), "--out", str(folder / "ranks")]
        subprocess.run(plan, stdout=subprocess.DEVNULL, check=True)
        # The twin is no part of the measure.
        ranks = folder / "ranks" / "scenario.yaml"
        ranks.write_text(re.sub(r"^one_device:\n(  .*\n)*", "", ranks.read_text(), flags=re.MULTILINE))
        eight, eight_losses = train_with_shardscope(options.executable, folder / "ranks")
    print(f"Paddle {paddle.__version__}, {options.threads} threads: {theirs}, last loss {losses[-1]:.5f}")
    print(f"one device: {one}, last loss {one_losses[-1]:.5f}; {one.wall / theirs.wall:.2f} of Paddle's (target: 1.5)")
    print(f"8 ranks: {eight}, last loss {eight_losses[-1]:.5f}; {eight.wall / one.wall:.2f} of one's (target: 2)")
    agree = np.allclose(one_losses, losses, rtol=1e-4) and np.allclose(eight_losses, losses, rtol=1e-4)
    return 0 if agree and one.wall <= 1.5 * theirs.wall and eight.wall <= 2 * one.wall else 1


if __name__ == "__main__":
    sys.exit(main())

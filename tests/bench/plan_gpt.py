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

import numpy as np
import paddle
from paddle import nn
from paddle.distributed.auto_parallel.static.dist_context import DistributedContext
from paddle.distributed.auto_parallel.static.parallelizer_v2 import Parallelizer
from paddle.distributed.auto_parallel.static.planner_v2 import Planner
from paddle.distributed.fleet import auto
from paddle.nn import functional

HIDDEN, HEADS, LENGTH, VOCABULARY = 1024, 16, 128, 8192
MICRO_BATCH, MICRO_BATCHES = 8, 8


class Gpt:
    """Builds one micro-batch of the model in the default programs, and notes its annotations as a scenario."""

    def __init__(self, layers: int, dp: int, mp: int, pp: int) -> None:
        ranks = np.arange(pp * dp * mp).reshape(pp, dp, mp).tolist()
        self.meshes = [auto.ProcessMesh(stage, dim_names=["dp", "mp"]) for stage in ranks]
        self.scenario: dict[str, Any] = {
            "program": "main.pdmodel",
            "startup": "startup.pdmodel",
            "pipeline": {"schedule": "1F1B", "micro_batches": MICRO_BATCHES},
            "meshes": {f"stage{i}": {"ranks": stage, "axes": ["dp", "mp"]} for i, stage in enumerate(ranks)},
            "shard": {},
            "place": [],
        }
        rows = MICRO_BATCH * dp
        tokens = self.shard(paddle.static.data("tokens", [rows, LENGTH], "int64"), 0, "dp", None)
        labels = self.shard(paddle.static.data("labels", [rows, LENGTH, 1], "int64"), pp - 1, "dp", None, None)
        self.feeds = [tokens, labels]
        self.scenario["assume"] = {
            "shapes": {feed.name: [rows * MICRO_BATCHES, *feed.shape[1:]] for feed in self.feeds}
        }
        words = nn.Embedding(VOCABULARY, HIDDEN)
        self.shard(words.weight, 0, "mp", None)
        x = words(tokens)
        for layer in range(layers):
            stage = layer * pp // layers
            x = self.shard(self.placed(self.decoder, stage, x, stage), stage, "dp", None, None)
        logits = self.linear(nn.LayerNorm(HIDDEN)(x), VOCABULARY, pp - 1, None, None)
        self.loss = paddle.mean(functional.softmax_with_cross_entropy(logits, labels))

    def shard(self, tensor: Any, stage: int, *spec: str | None) -> Any:
        self.scenario["shard"][tensor.name] = {"mesh": f"stage{stage}", "spec": list(spec)}
        return auto.shard_tensor(tensor, self.meshes[stage], list(spec))

    def placed(self, function: Any, stage: int, *arguments: Any) -> Any:
        ops = paddle.static.default_main_program().global_block().ops
        first = len(ops)
        result = auto.shard_op(function, self.meshes[stage])(*arguments)
        self.scenario["place"].append({"block": 0, "ops": list(range(first, len(ops))), "mesh": f"stage{stage}"})
        return result

    def linear(self, x: Any, width: int, stage: int, *spec: str | None) -> Any:
        layer = nn.Linear(x.shape[-1], width)
        self.shard(layer.weight, stage, *spec)
        return layer(x)

    def decoder(self, x: Any, stage: int) -> Any:
        qkv = self.linear(nn.LayerNorm(HIDDEN)(x), 3 * HIDDEN, stage, None, "mp")
        qkv = paddle.transpose(paddle.reshape(qkv, [0, 0, HEADS, 3 * HIDDEN // HEADS]), [0, 2, 1, 3])
        query, key, value = paddle.split(qkv, 3, axis=-1)
        scores = paddle.matmul(paddle.scale(query, (HIDDEN // HEADS) ** -0.5), key, transpose_y=True)
        mixed = paddle.transpose(paddle.matmul(functional.softmax(scores), value), [0, 2, 1, 3])
        x = x + self.linear(paddle.reshape(mixed, [0, 0, HIDDEN]), HIDDEN, stage, "mp", None)
        wide = functional.gelu(self.linear(nn.LayerNorm(HIDDEN)(x), 4 * HIDDEN, stage, None, "mp"))
        return x + self.linear(wide, HIDDEN, stage, "mp", None)


def optimizer() -> Any:
    return paddle.optimizer.AdamW(1e-4, grad_clip=nn.ClipGradByGlobalNorm(1.0))


def write_job(model: Gpt, folder: Path) -> None:
    """Writes the one-device training program. A child does it, since `minimize` changes the programs."""
    child = os.fork()
    if child == 0:
        optimizer().minimize(model.loss)
        (folder / "main.pdmodel").write_bytes(paddle.static.default_main_program().desc.serialize_to_string())
        (folder / "startup.pdmodel").write_bytes(paddle.static.default_startup_program().desc.serialize_to_string())
        os._exit(0)
    if os.waitpid(child, 0)[1] != 0:
        sys.exit("Paddle could not build the one-device program")
    (folder / "scenario.yaml").write_text(json.dumps(model.scenario))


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
    model = Gpt(options.layers, options.dp, options.mp, options.pp)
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

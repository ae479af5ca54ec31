"""The GPT that the benchmarks give to both real Paddle 2.6 and Shardscope."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.distributed.fleet import auto
from paddle.nn import functional

LENGTH, VOCABULARY, HEAD_WIDTH = 128, 8192, 64


class Gpt:
    """Builds one micro-batch of the model in the default programs, and notes its annotations as a scenario."""

    def __init__(self, layers: int, dp: int, mp: int, pp: int, *, width: int, rows: int, micro_batches: int) -> None:
        self.width = width
        ranks = np.arange(pp * dp * mp).reshape(pp, dp, mp).tolist()
        self.meshes = [auto.ProcessMesh(stage, dim_names=["dp", "mp"]) for stage in ranks]
        self.scenario: dict[str, Any] = {
            "program": "main.pdmodel",
            "startup": "startup.pdmodel",
            "pipeline": {"schedule": "1F1B", "micro_batches": micro_batches},
            "meshes": {f"stage{i}": {"ranks": stage, "axes": ["dp", "mp"]} for i, stage in enumerate(ranks)},
            "shard": {},
            "place": [],
        }
        tokens = self.shard(paddle.static.data("tokens", [rows, LENGTH], "int64"), 0, "dp", None)
        labels = self.shard(paddle.static.data("labels", [rows, LENGTH, 1], "int64"), pp - 1, "dp", None, None)
        self.feeds = [tokens, labels]
        self.scenario["assume"] = {
            "shapes": {feed.name: [rows * micro_batches, *feed.shape[1:]] for feed in self.feeds}
        }
        words = nn.Embedding(VOCABULARY, self.width)
        self.shard(words.weight, 0, "mp", None)
        x = words(tokens)
        for layer in range(layers):
            stage = layer * pp // layers
            x = self.shard(self.placed(self.decoder, stage, x, stage), stage, "dp", None, None)
        logits = self.linear(nn.LayerNorm(self.width)(x), VOCABULARY, pp - 1, None, None)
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
        qkv = self.linear(nn.LayerNorm(self.width)(x), 3 * self.width, stage, None, "mp")
        qkv = paddle.transpose(paddle.reshape(qkv, [0, 0, self.width // HEAD_WIDTH, 3 * HEAD_WIDTH]), [0, 2, 1, 3])
        query, key, value = paddle.split(qkv, 3, axis=-1)
        scores = paddle.matmul(paddle.scale(query, HEAD_WIDTH**-0.5), key, transpose_y=True)
        mixed = paddle.transpose(paddle.matmul(functional.softmax(scores), value), [0, 2, 1, 3])
        x = x + self.linear(paddle.reshape(mixed, [0, 0, self.width]), self.width, stage, "mp", None)
        wide = functional.gelu(self.linear(nn.LayerNorm(self.width)(x), 4 * self.width, stage, None, "mp"))
        return x + self.linear(wide, self.width, stage, "mp", None)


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

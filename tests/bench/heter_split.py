"""Times the heter split of one program of 1,000 and one of 10,000 ops: real Paddle 2.6, and then Shardscope.

    python heter_split.py PATH/TO/shardscope [--ops 1000 10000]

Paddle's time is that of finding the runs, pairs and joints once, and copying each stage's ops as its passes do; it
leaves out the tables and the sends. Shardscope's is the whole `plan` command. The exit code is 1 if the two send
different tensors forward, or if Shardscope is the slower on the largest program.
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import paddle
from paddle.distributed.ps.utils import public

DEVICES = ("cpu", "gpu", "xpu", "cpu")
OPS_IN_A_LAYER = 8


def build(ops: int) -> tuple[Any, Any]:
    main, startup = paddle.static.Program(), paddle.static.Program()
    layers = ops // OPS_IN_A_LAYER
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        x = paddle.static.data("x", [None, 16], "float32")
        for layer in range(layers):
            with paddle.static.device_guard(DEVICES[layer * len(DEVICES) // layers]):
                x = paddle.tanh(paddle.nn.Linear(16, 16)(x))
        paddle.optimizer.SGD(0.1).minimize(paddle.mean(x))
    return main, startup


def split_in_paddle(main: Any) -> tuple[float, list[list[str]]]:
    """The CPU seconds, and what each stage after the first is sent."""
    block = main.global_block()
    while block.ops[-1].type == "sgd":
        block._remove_op(len(block.ops) - 1, sync=False)
    start = time.process_time()
    program, heter_ops, _, runs = public.find_heter_ops(main, "cpu")
    stages = public.union_forward_gradient_op(runs)
    joints = public.find_block_joints(program, stages, heter_ops)
    for stage in stages:
        own = paddle.static.Program()
        for op in stage["forward"] + stage["backward"]:
            public.block_append_op(own, program, own.global_block(), op)
    return time.process_time() - start, [sorted(set(joint["forward"]["entrance"])) for joint in joints[1:]]


def plan(shardscope: str, scenario: Path, *flags: str) -> tuple[float, str]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    out = subprocess.run([shardscope, "plan", str(scenario), *flags], check=True, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, out


def compare(shardscope: str, ops: int) -> tuple[float, float, bool]:
    main, startup = build(ops)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.pdmodel").write_bytes(main.desc.serialize_to_string())
        Path(folder, "startup.pdmodel").write_bytes(startup.desc.serialize_to_string())
        scenario = Path(folder, "scenario.yaml")
        scenario.write_text("program: main.pdmodel\nstartup: startup.pdmodel\nps: {heter: {workers: [1, 1, 1]}}\n")
        ours, _ = plan(shardscope, scenario)
        boundaries = json.loads(plan(shardscope, scenario, "--json")[1])["boundaries"]
    theirs, sent = split_in_paddle(main)
    forward = [[variable["name"] for variable in one["variables"]] for one in boundaries if one["from"] < one["to"]]
    return theirs, ours, forward == sent


def run() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shardscope")
    parser.add_argument("--ops", type=int, nargs="+", default=[1000, 10000])
    arguments = parser.parse_args()
    paddle.enable_static()
    faster = agree = True
    for ops in sorted(arguments.ops):
        theirs, ours, same = compare(arguments.shardscope, ops)
        print(f"{ops} ops: Paddle {theirs:.2f} s, Shardscope {ours:.2f} s, {'same' if same else 'DIFFERENT'} messages")
        faster, agree = ours < theirs, agree and same
    return 0 if faster and agree else 1


if __name__ == "__main__":
    sys.exit(run())

"""Loads the programs that `plan --out` wrote, and runs those of a one-rank job: run_written_rank.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import paddle
import yaml


def load(path):
    program = paddle.static.Program.parse_from_string(path.read_bytes())
    for block in program.blocks:
        for op in block.ops:
            assert all(block._find_var_recursive(name) for name in op.input_arg_names + op.output_arg_names), op
            if not op.type.endswith("_grad"):
                op.desc.check_attrs()
    return program


paddle.enable_static()
folder = Path(sys.argv[1])
scenario = yaml.safe_load((folder / "scenario.yaml").read_text())
ranks = {
    rank: [load(folder / entry[key]) for key in ("program", "startup")] for rank, entry in scenario["ranks"].items()
}
for rank, (main, _) in ranks.items():
    rings = {op.attr("ring_id") for block in main.blocks for op in block.ops if op.has_attr("ring_id")}
    assert rings <= {0, *scenario["ranks"][rank].get("groups", {})}
    print("rank", rank, *(op.type for block in main.blocks for op in block.ops))

if len(ranks) == 1:
    main, startup = ranks[0]
    executor, scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.global_scope()
    executor.run(startup)
    for name, value in np.load(folder / scenario["parameters"]).items():
        scope.var(name).get_tensor().set(value, paddle.CPUPlace())
    feeds = np.load(folder / scenario["feeds"])
    for step in range(scenario["steps"]):
        print("loss", executor.run(main, {name: feeds[name][step] for name in feeds}, scenario["fetch"])[0].item())

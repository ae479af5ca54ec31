"""Converts an Engine checkpoint of 384 MiB from 8 ranks to 6, with Shardscope and with Paddle 2.6's Converter.

Usage: convert_checkpoint.py SHARDSCOPE. Paddle's figures are for one of the 6 ranks, without its import and without
writing; each rank would do the same. Shardscope's are for all 6, from files to files.
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SHAPE, WEIGHTS = (1024, 6144), 16


def attributes(ranks: int) -> dict[str, dict[str, list[int]]]:
    layout = {"process_shape": [ranks], "process_group": list(range(ranks)), "dims_mapping": [-1, 0]}
    return {f"linear_{index}.w_0": layout for index in range(WEIGHTS)}


def write_input(folder: Path) -> None:
    import numpy as np

    random = np.random.default_rng(0)
    for rank in range(8):
        pieces = {name: random.random((SHAPE[0], SHAPE[1] // 8), "float32") for name in attributes(8)}
        files: dict[str, Any] = {"pdparams": pieces, "pdopt": {}, "pdattr": attributes(8)}
        for suffix, content in files.items():
            (folder / f"model_dist{rank}.{suffix}").write_bytes(pickle.dumps(content))


def convert_with_paddle(folder: Path) -> None:
    """Prints its CPU seconds and peak MiB, and fails unless rank 0's pieces are those that Shardscope wrote."""
    import numpy as np
    from paddle.distributed.auto_parallel.static.converter import Converter
    from paddle.distributed.auto_parallel.static.dist_saver import DistributedSaver

    start = time.process_time()
    pieces, before = DistributedSaver().load(str(folder / "model"))
    converted = Converter(pieces, before, attributes(6)).convert()
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    ours = pickle.loads((folder / "out" / "model_dist0.pdparams").read_bytes())
    if not all(np.array_equal(converted[name], ours[name]) for name in attributes(6)):
        sys.exit("the pieces differ")


def main(executable: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, "--write", folder], check=True)
        command = [executable, "checkpoint", "convert", folder, "--mesh", "6", "--out", f"{folder}/out"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status != 0:
            sys.exit("Shardscope failed")
        paddle = subprocess.run([sys.executable, __file__, "--paddle", folder], capture_output=True, text=True)
    if paddle.returncode != 0:
        sys.exit(paddle.stderr)
    seconds, mebibytes = map(float, paddle.stdout.split()[-2:])
    ours = usage.ru_utime + usage.ru_stime
    print(f"converter: Shardscope {ours:.2f} CPU s and {usage.ru_maxrss / 1024:.0f} MiB for 6 ranks;", end=" ")
    print(f"Paddle {seconds:.2f} CPU s and {mebibytes:.0f} MiB for each; ratio {ours / (6 * seconds):.2f}")


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_input(Path(sys.argv[2]))
    elif sys.argv[1] == "--paddle":
        convert_with_paddle(Path(sys.argv[2]))
    else:
        main(sys.argv[1])

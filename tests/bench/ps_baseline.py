"""Times the corpus's baseline parameter-server job: real Paddle 2.6, then Shardscope on the same data.

    python ps_baseline.py PATH/TO/shardscope

Paddle's time is the best of three passes over the data, without its start-up. Shardscope's is the whole command. The
exit code is 1 if Shardscope is not three times as fast.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = Path(__file__).resolve().parents[3] / "shared/corpus/paddle/ps-run"


def shardscope_seconds(executable: str, folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run([executable, "run", str(folder)], check=True, capture_output=True)
    return time.perf_counter() - start


def compare(executable: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "job")
        folder.mkdir()
        # The corpus's script enters a network namespace that has only loopback, and writes the job's files too.
        command = [sys.executable, "-B", str(CASES / "time_baseline.py"), str(folder)]
        subprocess.run(command, check=True, capture_output=True, env={**os.environ, "TMPDIR": scratch})
        paddle = min(run["wall_seconds"] for run in json.loads((folder / "timing.json").read_text())["runs"])
        runpy.run_path(str(CASES / "baseline/make_data.py"))["write"](folder / "data/part-0")
        ours = min(shardscope_seconds(executable, folder) for _ in range(3))
    print(f"psBaseline: Paddle {paddle:.1f} s, Shardscope {ours:.1f} s, {paddle / ours:.1f} times as fast")
    return 0 if paddle >= 3 * ours else 1


if __name__ == "__main__":
    if not CASES.exists():
        print(f"skipped: {CASES} is absent")
        sys.exit(0)
    sys.exit(compare(sys.argv[1]))

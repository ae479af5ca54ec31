"""Prints one yardstick in seconds: the time that json.load takes on the corpus's 87 MB trace. Prints 0 without it."""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

TRACES = Path(__file__).resolve().parents[3] / "shared/corpus/public/traces/hta/mtia_trace_single_rank"


def yardstick(packed: Path) -> float:
    with tempfile.TemporaryFile() as file:
        file.write(gzip.decompress(packed.read_bytes()))
        file.seek(0)
        start = time.perf_counter()
        json.load(file)
        return time.perf_counter() - start


if __name__ == "__main__":
    found = sorted(TRACES.glob("*.gz"))
    if not found:
        print(f"{TRACES} is absent, so times are not given in yardsticks", file=sys.stderr)
    print(round(min(yardstick(found[0]) for _ in range(3)), 3) if found else 0)

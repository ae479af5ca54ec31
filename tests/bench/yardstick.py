"""Prints one yardstick in seconds: the time that json.load takes on the corpus's 87 MB trace. Prints 0 without it.

The time of orjson on the same bytes goes to standard error, for comparison.
"""

import gzip
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

import orjson

TRACES = Path(__file__).resolve().parents[3] / "shared/corpus/public/traces/hta/mtia_trace_single_rank"


def seconds(load: Callable[[IO[bytes]], object], file: IO[bytes]) -> float:
    file.seek(0)
    start = time.perf_counter()
    load(file)
    return time.perf_counter() - start


def yardstick(packed: Path) -> float:
    with tempfile.TemporaryFile() as file:
        file.write(gzip.decompress(packed.read_bytes()))
        plain = min(seconds(json.load, file) for _ in range(3))
        fast = min(seconds(lambda opened: orjson.loads(opened.read()), file) for _ in range(3))
    print(f"orjson parses the yardstick's file in {fast / plain:.2f} yardsticks", file=sys.stderr)
    return round(plain, 3)


if __name__ == "__main__":
    found = sorted(TRACES.glob("*.gz"))
    if not found:
        print(f"{TRACES} is absent, so times are not given in yardsticks", file=sys.stderr)
    print(yardstick(found[0]) if found else 0)

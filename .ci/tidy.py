"""Runs clang-tidy on every C++ source of a build: `tidy.py BUILD [FOLDER...]`.

Most of clang-tidy's time goes into the standard library and Qt, which every file includes anew. So the files of a
folder are checked as one translation unit. Those whose private names collide there go into a further unit.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OURS = f"^{re.escape(str(ROOT))}/(app|core|ui|tests)/"
MOST_FILES = 24
JOINED_SOURCE = re.compile(r'^#include "(.*)"$', re.MULTILINE)
COMPILE_ERROR = re.compile(r"^(\S[^:\n]*):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)


def flags_of(command: str) -> tuple[str, ...]:
    """The definitions and include paths of a compiler's command line."""
    words = shlex.split(command)
    kept = ["-std=c++20", "-fPIC", "-w", "-ferror-limit=0"]
    for word, following in zip(words, words[1:]):
        if word.startswith(("-D", "-I")) and word != "-DNDEBUG":
            kept.append(word)
        elif word == "-isystem":
            kept += [word, following]
    return tuple(kept)


def tidy(files: list[str], flags: tuple[str, ...]) -> str:
    """What clang-tidy objects to in these files; empty if nothing."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.write("".join(f'#include "{file}"\n' for file in files))
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={OURS}"]
        done = subprocess.run([*command, unit.name, "--", *flags], capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return ""
    broken = set(COMPILE_ERROR.findall(done.stdout))
    if not broken or len(files) == 1:
        return done.stdout or done.stderr
    apart = [file for file in files[1:] if file in broken] or files[len(files) // 2 :]
    return tidy([file for file in files if file not in apart], flags) + tidy(apart, flags)


def main(build: str, *folders: str) -> int:
    wanted = tuple(str(Path(folder).resolve()) for folder in folders) or ("",)
    by_folder: dict[tuple[Path, tuple[str, ...]], list[str]] = defaultdict(list)
    for entry in json.loads((Path(build) / "compile_commands.json").read_text()):
        source = entry["file"]
        for file in JOINED_SOURCE.findall(Path(source).read_text()) if "/Unity/" in source else [source]:
            if re.match(OURS, file) and file.startswith(wanted):
                by_folder[Path(file).parent, flags_of(entry["command"])].append(file)
    units = [
        (sorted(files)[first : first + MOST_FILES], flags)
        for (_, flags), files in sorted(by_folder.items())
        for first in range(0, len(files), MOST_FILES)
    ]
    complaints = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (files, _), text in zip(units, pool.map(lambda unit: tidy(*unit), units)):
            print(text or f"clean: {Path(files[0]).parent.relative_to(ROOT)}", flush=True)
            complaints += bool(text)
    print(f"clang-tidy checked {sum(len(files) for files, _ in units)} files")
    return 1 if complaints or not units else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

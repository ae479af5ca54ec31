"""Includes go only downwards."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CORE = [
    *("base", "tensor", "sharding", "ir", "ops", "cluster", "recording", "sim", "checkpoint"),
    *("parallel", "models", "ps", "heter", "analysis", "graph", "io", "workspace", "debug"),
]
UI_BASE = ["scene", "document", "widgets"]


def height(parts):
    """Of a path as it is included: core's folders, ui's base, the panels, the shell, and then the application."""
    if parts[0] in CORE:
        return CORE.index(parts[0])
    if parts[0] == "ui":
        above_core = UI_BASE.index(parts[1]) if parts[1] in UI_BASE else len(UI_BASE) + (parts[1] == "shell")
        return len(CORE) + above_core
    return {"app": 100, "tests": 101}[parts[0]]


def faults(parts, text):
    for bracket, target in re.findall(r'^#include ([<"])([^>"]+)', text, re.MULTILINE):
        if bracket == "<":
            if target.startswith("Q") and parts[0] in CORE:
                yield f"core includes Qt's {target}"
            if parts[:2] == ("ui", "scene") and re.search("Widget|QApplication", target):
                yield f"a scene includes {target}"
        elif "/" in target and height(Path(target).parts) > height(parts):
            yield f"it includes {target}, which is above it"


@pytest.mark.parametrize("top", ["core", "ui", "app"])
def test_includes_go_downwards(top):
    files = [file for file in (ROOT / top).rglob("*") if file.suffix in (".h", ".cpp")]
    base = ROOT / "core" if top == "core" else ROOT
    assert files
    assert [f"{f}: {fault}" for f in files for fault in faults(f.relative_to(base).parts, f.read_text())] == []


def test_an_upward_include_is_found():
    assert list(faults(("ir", "x.h"), '#include "sim/job.h"')) == ["it includes sim/job.h, which is above it"]
    assert list(faults(("io", "x.h"), "#include <QString>")) == ["core includes Qt's QString"]
    assert list(faults(("sim", "x.h"), '#include "ir/program.h"')) == []

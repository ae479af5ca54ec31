"""Real Paddle must load each checkpoint format that we write, and get the same bits."""

import importlib.metadata
import importlib.util
from pathlib import Path

SCRIPT = Path(__file__).parent / "scripts" / "load_checkpoints.py"
LAYOUT = """
meshes: {all: {ranks: [[0, 1, 2], [3, 4, 5]], axes: [x, y]}}
shard:
  w: {spec: [null, y]}
  grid: {spec: [x, y]}
  b: {spec: [y]}
  brain: {spec: [null, x]}
  ids: {spec: [null]}
"""


def test_paddle_loads_what_we_write(python, shardscope, tmp_path):
    release = importlib.metadata.version("paddlepaddle")[:3]
    result = python(SCRIPT, "save", tmp_path, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    saved, layout = tmp_path / "saved.pdparams", tmp_path / "layout.yaml"
    layout.write_text(LAYOUT)

    folders = {name: ["--format", name] for name in ["model_state", "engine"]}
    if release != "2.6":
        folders["distcp"] = ["--format", "distcp"]
    if release == "3.3" and importlib.util.find_spec("safetensors"):
        folders["safetensors"] = ["--safetensors"]
    for name, options in folders.items():
        target = ["--to", layout, *options, "--release", release, "--out", tmp_path / name]
        codes = [finding["code"] for finding in shardscope("checkpoint", "convert", saved, *target)["findings"]]
        assert ("paddle_drops_pieces" in codes) == (name in ("model_state", "engine"))
    shardscope("checkpoint", "merge", saved, "--out", tmp_path / "whole.pdparams")
    shardscope("checkpoint", "merge", tmp_path / "engine", "--out", tmp_path / "whole.pdiparams")
    shardscope("checkpoint", "merge", tmp_path / "nested.pdparams", "--out", tmp_path / "nested-again.pdparams")

    result = python(SCRIPT, "load", tmp_path, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    loaded = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("same ")]
    assert loaded == ["pickle", "nested", *folders, *(["tensor_stream"] if release == "2.6" else [])]

"""Real Paddle must load each checkpoint format that we write, and get the same bits."""

import importlib.metadata
import importlib.util
import json
from pathlib import Path

import pytest
from conftest import without_network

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
    wholes = ["whole_safetensors"] if "safetensors" in folders else []
    if wholes:
        shardscope("checkpoint", "merge", saved, "--out", tmp_path / "whole.safetensors")
    shardscope("checkpoint", "merge", tmp_path / "engine", "--out", tmp_path / "whole.pdiparams")
    shardscope("checkpoint", "merge", tmp_path / "nested.pdparams", "--out", tmp_path / "nested-again.pdparams")

    result = python(SCRIPT, "load", tmp_path, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    loaded = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("same ")]
    assert loaded == ["pickle", "nested", *folders, *wholes, "tensor_stream"]


@pytest.mark.paddle("3")
def test_paddles_ranks_cut_uneven_16_bit_tensors_as_we_do(python, shardscope, tmp_path):
    """Three real processes load a folder that we cut for two, and must get the pieces that we would cut for three."""
    if not without_network():
        pytest.skip("Paddle's rendezvous needs a network namespace of its own")
    assert python(SCRIPT, "save", tmp_path, cwd=tmp_path).returncode == 0
    for ranks in (2, 3):
        mesh = f"meshes: {{all: {{ranks: {list(range(ranks))}, axes: [x]}}}}"
        (tmp_path / f"{ranks}.yaml").write_text(mesh + "\nshard: {uneven: {spec: [null, x]}}\n")
    release = importlib.metadata.version("paddlepaddle")[:3]
    convert = ["checkpoint", "convert", tmp_path / "uneven.pdparams", "--release", release, "--to"]
    shardscope(*convert, tmp_path / "2.yaml", "--out", tmp_path / "two")
    ours = shardscope(*convert, tmp_path / "3.yaml")["tensors"]["uneven"]["shards"]

    result = python(SCRIPT.with_name("load_on_ranks.py"), tmp_path / "two", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    theirs = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(3)]
    assert theirs == [{"shape": shard["shape"], "checksum": shard["checksum"]} for shard in ours]
    assert [piece["shape"] for piece in theirs] == [[2, 4], [2, 4], [2, 2]]

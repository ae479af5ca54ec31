"""Real servers must load the shards that a run saves, give them back unchanged, and predict the same from them."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parent / "scripts" / "serve_shards.py"
SCENARIO = """
program: main.pdmodel
startup: startup.pdmodel
feeds: feeds.npz
steps: 6
ps:
  trainers: 2
  servers: 2
  flush_every: 1
  strategy:
    fleet_desc_configs:
      use_cvm: false
      emb: {sparse_shard_num: 7, sparse_embedx_dim: 3, sparse_embedx_threshold: 1, sparse_initial_range: 0.3}
  actions:
  - {after: 6, do: save, path: saved, mode: 0}
  - {after: 6, do: infer, feeds: test.npz, fetch: [PREDICTION]}
"""


def can_isolate():
    command = ["unshare", "--net", "--uts", *([] if os.geteuid() == 0 else ["--map-root-user"]), "true"]
    return (
        shutil.which("unshare") and shutil.which("ip") and subprocess.run(command, capture_output=True).returncode == 0
    )


@pytest.mark.paddle("2.6")
def test_three_real_servers_load_what_two_of_ours_saved(python, shardscope, tmp_path):
    if not can_isolate():
        pytest.skip("real servers run only in a network namespace of their own, which needs unshare and ip")
    described = python(SCRIPT, "describe", tmp_path, cwd=tmp_path)
    assert described.returncode == 0, described.stderr
    prediction = next(line.split()[1] for line in described.stdout.splitlines() if line.startswith("prediction "))
    random = np.random.default_rng(1)
    keys = random.integers(1, 2**62, 30)
    ids = keys[np.minimum(random.zipf(1.4, (6, 32, 1)), 30) - 1]
    np.savez(tmp_path / "feeds.npz", ids=ids, label=(ids % 3 == 0).astype("float32"))
    np.savez(tmp_path / "test.npz", ids=keys.reshape(1, -1, 1), label=np.zeros((1, 30, 1), "float32"))
    (tmp_path / "job.yaml").write_text(SCENARIO.replace("PREDICTION", prediction))
    ours = shardscope("run", tmp_path / "job.yaml", "--out", tmp_path / "out")

    loaded = python(SCRIPT, "load", tmp_path, 3, cwd=tmp_path)
    assert loaded.returncode == 0, loaded.stderr

    for name, folder in [("ours", "out/saved"), ("theirs", "again")]:
        shardscope("tables", tmp_path / "job.yaml", tmp_path / folder, "--merge", tmp_path / f"{name}.npz")
    saved, again = np.load(tmp_path / "ours.npz"), np.load(tmp_path / "theirs.npz")
    assert sorted(saved["000/keys"]) == sorted(set(ids.flat))
    short = np.isnan(saved["000/embedx_w"][:, 0])
    assert short.any() and not short.all()
    assert sorted(saved) == sorted(again)
    for name in saved:
        np.testing.assert_array_equal(saved[name], again[name], name)
    predicted = np.load(tmp_path / "predicted.npy").ravel()
    assert len(set(predicted)) > 10
    np.testing.assert_allclose(np.ravel(ours["actions"][1]["fetch"][prediction]), predicted, rtol=1e-4)

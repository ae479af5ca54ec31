"""A job as the files of a scenario folder."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import yaml

from .job import Job
from .layout import Array, Layout, Mesh
from .records import Programs, ServedJob, WholeJob

HEADER = "# Captured by the shardscope Python package.\n"


class _MeshNames:
    """Names meshes in order of annotation, which is also the order of a pipeline's stages."""

    def __init__(self, meshes: Iterable[Mesh]) -> None:
        self._meshes = list(dict.fromkeys(meshes))

    def name(self, mesh: Mesh) -> str:
        if mesh not in self._meshes:
            self._meshes.append(mesh)
        return f"mesh{self._meshes.index(mesh)}"

    def spec(self, layout: Layout) -> list[str | None]:
        axes = self._axes(layout.mesh)
        return [axes[axis] if axis >= 0 else None for axis in layout.dims_mapping]

    def shard(self, layout: Layout) -> dict[str, Any]:
        axes = self._axes(layout.mesh)
        extras = {
            "mean_over": [axes[axis] for axis in layout.mean_over],
            "partial": {axes[axis]: reduction for axis, reduction in layout.partial},
        }
        return {"mesh": self.name(layout.mesh), "spec": self.spec(layout), **_present(extras)}

    def table(self) -> dict[str, Any]:
        return {self.name(mesh): {"ranks": mesh.nested(), "axes": mesh.axis_names()} for mesh in self._meshes}

    def _axes(self, mesh: Mesh) -> list[str]:
        return next((known for known in self._meshes if known == mesh), mesh).axis_names()


def scenario_files(job: Job) -> dict[str, bytes]:
    """Contents by path. A job with no one-device program gets the ranks' scenario at the top too."""
    files = {f"{key}.npz": _npz(arrays) for key, arrays in _arrays(job).items()}
    whole = job.records[0].whole
    if whole:
        files.update(_program_files(whole.programs, "main", "startup"))
        if whole.sources is not None:
            files["sources.json"] = (json.dumps(whole.sources) + "\n").encode()
    keys = _whole_keys(job, whole) if whole else _rank_keys(job, "ranks/", "")
    if job.records[0].served:
        keys.update(_served_keys(job, job.records[0].served, files))
    files["scenario.yaml"] = _yaml(keys, job.notes)
    if job.has_rank_programs:
        files["ranks/scenario.yaml"] = _yaml(_rank_keys(job, "", "../"), job.notes)
        for rank, record in enumerate(job.records):
            assert record.programs
            files.update(_program_files(record.programs, f"ranks/rank{rank}", f"ranks/rank{rank}.startup"))
    return files


def _present(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _arrays(job: Job) -> dict[str, dict[str, Array]]:
    return _present({"parameters": job.parameters, "feeds": job.feeds})


def _program_files(programs: Programs, main: str, startup: str) -> dict[str, bytes]:
    return {main + programs.suffix: programs.main, startup + programs.suffix: programs.startup}


def _run_keys(job: Job, values_at: str) -> dict[str, Any]:
    first = job.records[0]
    pipeline = first.pipeline and {"schedule": first.pipeline[0], "micro_batches": first.pipeline[1]}
    files = {key: f"{values_at}{key}.npz" for key in _arrays(job)}
    return _present({"paddle": first.paddle, **files, "steps": job.steps, "fetch": first.fetch, "pipeline": pipeline})


def _whole_keys(job: Job, whole: WholeJob) -> dict[str, Any]:
    meshes = _MeshNames(job.records[0].meshes)
    shard = {name: meshes.shard(layout) for name, layout in whole.shard.items()}
    place = []
    for entry in whole.place:
        specs = _present({"specs": {name: meshes.spec(layout) for name, layout in entry.specs.items()}})
        place.append({"block": entry.block, "ops": entry.ops, "mesh": meshes.name(entry.mesh), **specs})
    return _present(
        {
            "program": "main" + whole.programs.suffix,
            "startup": "startup" + whole.programs.suffix,
            "sources": whole.sources is not None and "sources.json",
            **_run_keys(job, ""),
            "meshes": (shard or place) and meshes.table(),
            "shard": shard,
            "place": place,
            "recompute": [{"block": block, "ops": ops} for block, ops in whole.recompute],
        }
    )


def _served_keys(job: Job, served: ServedJob, files: dict[str, bytes]) -> dict[str, Any]:
    """`data` and `ps`. Adds the files that they name."""
    files["strategy.prototxt"] = served.strategy
    section = {**served.section, "strategy": "strategy.prototxt", **_present({"environment": served.environment})}
    if "heter" in section:
        section["heter"] = {**section["heter"], **_present({"threads": served.threads})}
    elif served.threads is None:
        section["executor"] = "run"
    else:
        section["environment"] = {"CPU_NUM": served.threads, **served.environment}
    if served.inference is not None:
        files["inference.pdmodel"], section["inference"] = served.inference, "inference.pdmodel"
    for index, other in enumerate(served.others, 1):
        own = _program_files(other, f"other{index}", f"other{index}.startup")
        files.update(own)
        section.setdefault("other_programs", []).append(dict(zip(("program", "startup"), own)))
    if not job.samples:
        return {"ps": section}
    parts = {f"data/trainer{rank}.txt": ("\n".join(own.lines) + "\n").encode() for rank, own in enumerate(job.samples)}
    files.update(parts)
    first = job.samples[0]
    data = {"files": list(parts), "format": "counted", "slots": first.slots, "batch_size": first.batch_size}
    return {"data": data, "ps": section}


def _rank_keys(job: Job, programs_at: str, values_at: str) -> dict[str, Any]:
    ranks = {}
    for rank, record in enumerate(job.records):
        assert record.programs
        stem, suffix, order = f"{programs_at}rank{rank}", record.programs.suffix, list(record.groups)
        entry: dict[str, Any] = {"program": stem + suffix, "startup": f"{stem}.startup{suffix}"}
        entry["groups"] = dict(sorted(record.groups.items()))
        if order != sorted(order):
            entry["group_order"] = order
        if record.stage is not None:
            entry["stage"] = record.stage
        ranks[rank] = entry
    meshes = _MeshNames(job.records[0].meshes)
    shard = {name: meshes.shard(layout) for name, layout in job.layouts.items()}
    return _present({"ranks": ranks, **_run_keys(job, values_at), "meshes": meshes.table(), "shard": shard})


def _yaml(keys: Mapping[str, Any], notes: Iterable[str]) -> bytes:
    """One line for each mesh, tensor and rank."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    tree: Any = Dumper(io.StringIO(), default_flow_style=True, sort_keys=False).represent_data(dict(keys))
    tree.flow_style = False
    for key, value in tree.value:
        if key.value in ("ranks", "meshes", "shard", "place", "recompute", "data", "ps"):
            value.flow_style = False
        elif key.value == "paddle":
            value.style = '"'
    comments = "".join(f"# {' '.join(note.split())}\n" for note in notes)
    return (HEADER + comments + str(yaml.serialize(tree, width=10**6, allow_unicode=True))).encode()


def _npz(arrays: Mapping[str, Array]) -> bytes:
    """Unlike numpy.savez, this takes any name (even "file") and writes no time stamps."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in arrays.items():
            with archive.open(zipfile.ZipInfo(name + ".npy"), "w", force_zip64=value.nbytes > 2**30) as member:
                np.save(member, np.asarray(value, order="C"), allow_pickle=False)
    return buffer.getvalue()

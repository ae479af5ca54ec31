"""Writes the output folder, all of it or none of it."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .errors import CaptureError
from .scenario import HEADER

_CAPTURED = re.compile(
    r"(ranks/)?scenario\.yaml|(parameters|feeds)\.npz|sources\.json"
    r"|(main|startup|inference|(ranks/rank|other)\d+(\.startup)?)\.(pdmodel|json)"
    r"|strategy\.prototxt|data/trainer\d+\.txt"
)


def check_destination(folder: Path) -> None:
    """Only a missing folder, an empty one or an earlier capture may be written."""
    scenario = folder / "scenario.yaml"
    try:
        if not folder.exists():
            return
        if not folder.is_dir():
            raise CaptureError(f"{folder} is a file. Name a folder for the capture.")
        if any(folder.iterdir()) and not (scenario.is_file() and HEADER.strip().encode() in scenario.read_bytes()):
            raise CaptureError(f"{folder} has files in it and is not an earlier capture. Name a new or empty folder.")
    except OSError as error:
        raise CaptureError(f"{folder} cannot be read: {error.strerror}.") from error


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Builds the new folder beside the old one, then swaps them. Files that the user added are carried over."""
    check_destination(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        new, old = staging / "new", staging / "old"
        try:
            if folder.exists():
                _copy_additions(folder, new)
            for name, content in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(content)
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be written: {error.strerror or error}.") from error


def _copy_additions(folder: Path, new: Path) -> None:
    def captured(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if _CAPTURED.fullmatch(Path(parent, name).relative_to(folder).as_posix())]

    shutil.copytree(folder, new, symlinks=True, ignore=captured)
    for inner in (new / "ranks", new / "data"):
        if inner.is_dir() and not any(inner.iterdir()):
            inner.rmdir()

"""A study's folder: its layout, its format version, and reading and replacing its files safely."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bpexp.errors import InputError

T = TypeVar("T")

FORMAT = 1
NAMES = ("study.json", "runs.csv", "sweeps", "data", "stacks", "tensorboard", "errors", "report", ".lock")


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def marker(self) -> Path:
        return self.path / "study.json"

    def plan(self, number: int) -> Path:
        return self.path / "stacks" / f"{number:06}.json"

    def checkpoint(self, number: int) -> Path:
        return self.path / "stacks" / f"{number:06}.checkpoint"

    def outcome(self, number: int) -> Path:
        return self.path / "stacks" / f"{number:06}.safetensors"

    def sweep(self, number: int) -> Path:
        return self.path / "sweeps" / f"{number:06}.json"

    def card(self, fingerprint: str) -> Path:
        return self.path / "data" / f"{fingerprint}.json"

    def numbers(self, subfolder: str, suffix: str = "") -> list[int]:
        """Of the numbered files in `subfolder`, in order."""
        files = (self.path / subfolder).glob(f"*{suffix}")
        return sorted({int(file.stem) for file in files if file.stem.isdecimal()})

    def require_study(self) -> None:
        if not self.marker.is_file():
            missing = "has no study.json" if self.path.is_dir() else "isn't a folder"
            raise InputError(f"{self.path} isn't a study: it {missing}")
        remedy = f"If the folder is a study, write {json.dumps({'bpexp_format': FORMAT})} into it."
        found = read_json(self.marker, lambda stored: int(stored["bpexp_format"]), remedy)
        if found > FORMAT:
            raise InputError(
                f"{self.path} is stored in format {found}, and this bpexp reads up to format {FORMAT}.\n"
                "Upgrade bpexp to open it."
            )


def replace_file(path: Path, content: bytes) -> None:
    """Whenever the process dies, the file is either the old one or the new one."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    replace_file(path, json.dumps(content).encode())


def read_json(path: Path, parse: Callable[[Any], T], remedy: str) -> T:
    try:
        return parse(json.loads(path.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(path, error, remedy) from None


def damaged(path: Path, reason: object, remedy: str) -> InputError:
    return InputError(f"{path} is damaged or can't be read ({reason}).\n{remedy}")

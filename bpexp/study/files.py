"""A study's folder: its layout, its format version, and reading and replacing its files safely."""

import json
import os
import re
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bpexp.errors import InputError

T = TypeVar("T")

FORMAT = 3
NAMES = ("runs.csv", "sweeps", "data", "stacks", "tensorboard", "errors", "report")

_NUMBERED = re.compile(r"([0-9]{6}|[1-9][0-9]{6,})(\.json|\.checkpoint|\.safetensors)")
_PARTIAL = ".bpexp-partial"
_WAITS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # seconds between the tries at a file that is held open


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

    def info(self, fingerprint: str) -> Path:
        return self.path / "data" / f"{fingerprint}.json"

    def traceback(self, run_id: str) -> Path:
        return self.path / "errors" / f"{run_id}.txt"

    def numbers(self, subfolder: str, suffix: str = "") -> list[int]:
        """List the numbers of the files in `subfolder`, in order."""
        files = (self.path / subfolder).glob(f"*{suffix}")
        return sorted({int(file.stem) for file in files if _NUMBERED.fullmatch(file.name)})

    def remove_partial_files(self) -> None:
        """Remove what a killed command left half written."""
        for subfolder in ("", "sweeps", "data", "stacks", "errors"):
            for path in (self.path / subfolder).glob(f"{_PARTIAL}*"):
                remove_file(path)

    def require_study(self) -> int:
        """Return the study's format, or raise if this isn't a study that can be read."""
        if not self.marker.is_file():
            missing = "has no study.json" if self.path.is_dir() else "isn't a folder"
            raise InputError(f"{self.path} isn't a study: it {missing}")
        remedy = f"If the folder is a study, write {json.dumps({'bpexp_format': FORMAT})} into that file."
        found = read_json(self.marker, lambda stored: int(stored["bpexp_format"]), remedy)
        if found > FORMAT:
            raise InputError(
                f"{self.path} is stored in format {found}, and this bpexp reads up to format {FORMAT}.\n"
                "Upgrade bpexp to open it."
            )
        return found


def patiently(action: Callable[[], T]) -> T:
    """Try again for two seconds. Windows denies access to a file while a virus scanner or a reader has it."""
    for seconds in _WAITS:
        try:
            return action()
        except PermissionError:
            time.sleep(seconds)
    return action()


def remove_file(path: Path) -> None:
    patiently(lambda: path.unlink(missing_ok=True))


def replace_file(path: Path, content: bytes, durable: bool = False) -> None:
    """Write a file so that a kill leaves the old or the new one. If `durable`, a power cut does too."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}-{os.urandom(6).hex()}")  # others may be writing beside it
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        patiently(lambda: partial.replace(path))
    finally:
        remove_file(partial)


def write_json(path: Path, content: Any, durable: bool = False) -> None:
    replace_file(path, json.dumps(content).encode(), durable)


def checksummed(content: dict[str, Any]) -> dict[str, Any]:
    """Add a checksum, since a wrong digit would still be valid JSON."""
    return content | {"crc32": zlib.crc32(json.dumps(content).encode())}


def write_checksummed(path: Path, content: dict[str, Any], durable: bool = False) -> None:
    """Write `checksummed(content)`, serialising it only once."""
    text = json.dumps(content).encode()
    replace_file(path, b'%s, "crc32": %d}' % (text[:-1], zlib.crc32(text)), durable)


def verified(stored: dict[str, Any]) -> dict[str, Any]:
    """Test the checksum, and take it off."""
    content = {key: value for key, value in stored.items() if key != "crc32"}
    if checksummed(content)["crc32"] != stored["crc32"]:
        raise ValueError("it fails its checksum")
    return content


def read_json(path: Path, parse: Callable[[Any], T], remedy: str) -> T:
    try:
        return parse(json.loads(patiently(path.read_bytes)))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path, error, remedy) from None


def damaged(path: Path, reason: object, remedy: str) -> InputError:
    return InputError(f"{path} is damaged or can't be read ({reason}).\n{remedy}")

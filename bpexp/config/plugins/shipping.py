"""Sending the files that a plug-in's settings name along with it, to a machine that doesn't have them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bpexp.backprop.plugins import Plugin


def with_files(plugin: Plugin, paths: Iterable[str]) -> Plugin:
    """Return the plug-in as it is sent. Once it is unpickled, it finds these files in local copies."""
    copies: dict[str, Any] = {path: _ByValue(Path(path).expanduser()) for path in paths}
    return replace(plugin, copies=copies) if copies else plugin


@dataclass(frozen=True)
class _ByValue:
    path: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _local_copy, (self.path.name, self.path.read_bytes())


def _local_copy(name: str, content: bytes) -> Path:
    """The copy keeps the file's name, from which a reader may tell its format."""
    path = Path(_folder().name, hashlib.sha256(content).hexdigest(), name)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return path


@cache
def _folder() -> TemporaryDirectory[str]:
    """Return the folder for copies, which is removed when the process ends."""
    return TemporaryDirectory(prefix="bpexp-")

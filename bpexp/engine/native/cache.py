"""Compiled code on disk, in a folder of bounded size. Whatever goes wrong here costs only time."""

import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MOST_FILES = 4000  # one for each kernel, which takes about 2 kB
_WRITES_BETWEEN_PRUNINGS = 50
_DIGEST_BYTES = 32
_OUR_NAMES = re.compile("k[0-9a-f]{40}")

_writes = itertools.count()


def folder() -> Path:
    return Path(os.environ.get("BPEXP_CACHE") or user_cache_path("bpexp") / "kernels")


def read(name: str) -> bytes | None:
    """Return the code of this name, and mark it as used. A damaged file is as good as none."""
    path = folder() / name
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if digest != hashlib.sha256(code).digest():
        return None
    with suppress(OSError):
        os.utime(path)
    return code


def write(names: Sequence[str], code: bytes) -> None:
    """Store code under the name of each function in it, whole or not at all, whoever else is writing it."""
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder(), delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        first = Path(file.name).replace(folder() / names[0])
        if next(_writes) % _WRITES_BETWEEN_PRUNINGS == 0:
            _prune()
        for name in names[1:]:
            (folder() / name).unlink(missing_ok=True)
            os.link(first, folder() / name)


def _prune() -> None:
    """If there are too many files, delete the older half. The folder may hold other things, which stay."""
    files = [entry for entry in os.scandir(folder()) if _OUR_NAMES.fullmatch(entry.name)]
    if len(files) > MOST_FILES:
        files.sort(key=lambda entry: entry.stat().st_mtime)
        for entry in files[: -MOST_FILES // 2]:
            Path(entry.path).unlink(missing_ok=True)

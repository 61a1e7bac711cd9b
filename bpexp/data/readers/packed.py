"""A file's bytes, unpacked if it is compressed, within the limit on their size."""

import bz2
import gzip
import lzma
import re
import zipfile
from io import BytesIO
from pathlib import Path, PurePath
from typing import IO, Any

from bpexp.data.wording import count, some
from bpexp.errors import InputError

MAX_FILE_BYTES = 1 << 31

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NO_TABLE = r"(^|/)(\.|readme|$)"  # hidden files, READMEs and folders


def unpacked(path: Path) -> tuple[str, bytes]:
    """Return the extension and the content of the file, or of the one that is packed in it."""
    limit_size(path, path.stat().st_size)
    extension = path.suffix.lower()
    if extension == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(_NO_TABLE, name.lower())]
            if len(names) != 1:
                raise InputError(
                    f"{path} holds {count(len(names), 'file')}: {some(names)}. Unpack the table."
                )
            return PurePath(names[0]).suffix.lower(), _read_within_limit(path, archive.open(names[0]))
    if extension in _OPENERS:
        return PurePath(path.stem).suffix.lower(), _read_within_limit(path, _OPENERS[extension](path))
    return extension, path.read_bytes()


def limit_size(source: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{source} holds more than the limit of 2 GiB. Use a sample of its rows.")


def _read_within_limit(path: Path, stream: IO[bytes]) -> bytes:
    with stream, BytesIO() as content:
        while content.write(stream.read(1 << 20)):
            limit_size(path, content.tell())
        return content.getvalue()

"""MNIST and Fashion-MNIST, from their four IDX files."""

import gzip
import hashlib
import math
import os
import struct
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from bpexp.errors import InputError

FILES = (
    "train-images-idx3-ubyte",
    "t10k-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-labels-idx1-ubyte",
)
_MAX_BYTES = 1 << 32
_PIECE = 1 << 16  # bytes: gzip makes a copy of all that is asked of it at once
_READ_ERRORS: tuple[Any, ...] = (OSError, EOFError, struct.error, zlib.error)


@dataclass(frozen=True)
class Mirror:
    url: str
    md5: tuple[str, ...]  # of each of FILES, gzipped, as torchvision lists them


MIRRORS = {
    "mnist": Mirror(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "9fb629c4189551a2d022fa330f9573f3",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion_mnist": Mirror(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "bef4ecab320f06d8554ea6380940ec79",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def read_images(name: str, folder: str | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the images [rows, height, width], their labels, and how many of the last rows are for test."""
    paths = [_find(Path(folder).expanduser(), file) for file in FILES] if folder else _download(name)
    images, test_images = _read_pair(paths[0], paths[1], axes=3)
    labels, test_labels = _read_pair(paths[2], paths[3], axes=1)
    if len(images) != len(labels) or test_images != test_labels:
        raise InputError(f"the images and the labels in {paths[0].parent} differ in number.")
    return images, labels, test_images


def _find(folder: Path, file: str) -> Path:
    for spelling in (file, file.replace("-idx", ".idx"), f"{file}.gz"):  # unpacked files read faster
        if (folder / spelling).is_file():
            return folder / spelling
    raise InputError(
        f"there is no {file} or {file}.gz in {folder}.\n"
        "Set data.path to the folder with the four IDX files, or leave it out to download them."
    )


def _download(name: str) -> list[Path]:
    from http.client import HTTPException
    from urllib.request import urlopen

    mirror = MIRRORS[name]
    paths = [user_cache_path("bpexp") / name / f"{file}.gz" for file in FILES]
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, md5 in zip(paths, mirror.md5, strict=True):
            if not path.is_file() or _md5(path.read_bytes()) != md5:
                with urlopen(mirror.url + path.name, timeout=30) as response:
                    content = response.read()
                if _md5(content) != md5:
                    raise OSError(f"the MD5 sum of {path.name} is not {md5}")
                part = path.with_suffix(f".{os.getpid()}")
                part.write_bytes(content)
                part.replace(path)
        return paths
    except (OSError, HTTPException) as error:
        raise InputError(
            f"could not download {name} from {mirror.url}: {error}\n"
            "Get its four IDX files another way, and set data.path to their folder."
        ) from error


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _read_pair(train: Path, test: Path, axes: int) -> tuple[np.ndarray, int]:
    """Unpack both files straight into one array. Return it, and the number of test rows."""
    train_rows, *size = _shape(train, axes)
    test_rows, *test_size = _shape(test, axes)
    if size != test_size:
        raise InputError(f"the images in {train} and {test} differ in size.")
    values = np.empty((train_rows + test_rows, *size), dtype=np.uint8)
    with ThreadPoolExecutor(1) as pool:
        meanwhile = pool.submit(_fill, values[train_rows:], test, axes)
        _fill(values[:train_rows], train, axes)
        meanwhile.result()
    return values, test_rows


def _shape(path: Path, axes: int) -> list[int]:
    with _opened(path) as stream:
        magic, *shape = struct.unpack(f">{1 + axes}I", stream.read(4 + 4 * axes))
    if magic != 0x800 + axes or not 0 < math.prod(shape) <= _MAX_BYTES:
        raise InputError(f"{path} is not an IDX file of bytes, or is empty or over 4 GiB.")
    return shape


def _fill(values: np.ndarray, path: Path, axes: int) -> None:
    with _opened(path) as stream:
        stream.read(4 + 4 * axes)
        pieces = np.array_split(values.reshape(-1), values.size // _PIECE + 1)
        # Reading on to the end is also what makes gzip verify its checksum.
        if sum(stream.readinto(piece.data) for piece in pieces) != values.size or stream.read(1):
            raise EOFError("its length is not what its header says")


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield stream
    except _READ_ERRORS as error:
        raise InputError(f"{path} is damaged or unreadable: {error}.\nFetch it again.") from error

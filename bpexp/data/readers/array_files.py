"""NumPy's and MATLAB's files, and which of their arrays are the inputs and which the target."""

import math
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np

from bpexp.data.dataset import Pair
from bpexp.data.readers.packed import limit_size
from bpexp.data.wording import some
from bpexp.errors import InputError

Arrays = dict[str, np.ndarray]

_INPUT_NAMES = ("x", "x_train", "data", "features", "inputs", "images", "arr_0")
_TARGET_NAMES = ("y", "y_train", "target", "targets", "label", "labels", "arr_1")


def read_numpy(source: str, content: bytes) -> Arrays:
    file = BytesIO(content)
    if not zipfile.is_zipfile(file):
        return {"x": np.lib.format.read_array(BytesIO(content), allow_pickle=False)}
    with zipfile.ZipFile(file) as members, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        limit_size(source, sum(member.file_size for member in members.infolist()))
        return {name.lower(): np.asarray(archive[name]) for name in archive.files}


def read_mat(source: str, content: bytes) -> Arrays:
    from scipy.io import loadmat, matlab, whosmat

    file = BytesIO(content)
    try:
        limit_size(source, sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)))
        found = loadmat(file, squeeze_me=True)
    except (matlab.MatReadError, NotImplementedError, IndexError, TypeError) as error:
        raise InputError(f"{source} is not a MAT-file of version 7 or below. Save it with -v7.") from error
    return {name.lower(): np.asarray(array) for name, array in found.items() if not name.startswith("__")}


def training_pair(path: Path, arrays: Arrays, target: object) -> Pair:
    names = _TARGET_NAMES if target is None else (str(target).lower(),)
    y = _take(path, arrays, names, "the target (data.target)")
    return inputs_of(path, arrays), y


def given_pairs(arrays: Arrays) -> dict[str, Pair]:
    """Return the file's own test set, if it has x_test and y_test."""
    if {"x_test", "y_test"} <= arrays.keys():
        return {"test": (arrays["x_test"], arrays["y_test"])}
    return {}


def inputs_of(path: Path, arrays: Arrays) -> np.ndarray:
    return _take(path, arrays, _INPUT_NAMES, "the inputs")


def _take(path: Path, arrays: Arrays, names: tuple[str, ...], role: str) -> np.ndarray:
    """Take an array out, so that none serves twice."""
    for name in names:
        if name in arrays:
            return arrays.pop(name)
    raise InputError(
        f"{path} has no array named {names[0]!r} for {role}; it has {some(list(arrays)) or 'no others'}.\n"
        "Name them x and y, as in numpy.savez(path, x=x, y=y)."
    )

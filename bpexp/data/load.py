"""The way in: settings or arrays to a data set."""

from typing import Any

from bpexp.data import builtin
from bpexp.data.dataset import Dataset
from bpexp.data.idx import load_images
from bpexp.data.options import DataOptions
from bpexp.errors import InputError

DEFAULT_BITS = 4


def load(options: DataOptions) -> Dataset:
    match options.name:
        case "iris":
            return builtin.iris()
        case "digits":
            return builtin.digits()
        case "spirals":
            return builtin.spirals()
        case "xor":
            return builtin.parity("xor", 2)
        case "parity":
            return builtin.parity("parity", options.bits or DEFAULT_BITS)
        case "mnist" | "fashion_mnist":
            return load_images(options.name, options.path)
        case "file":
            from bpexp.data.files import load_file  # pyarrow is slow to import

            return load_file(options)
    raise InputError("data=arrays stands for arrays given from Python. To read a file, use data=file.")


def from_arrays(x: Any, y: Any, task: str = "auto") -> Dataset:
    """A data set from arrays, lists or CPU tensors, as they are, or from a DataFrame, read like a file."""
    from bpexp.data.arrays import load_arrays

    return load_arrays(x, y, DataOptions("arrays", task=task))

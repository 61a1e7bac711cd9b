"""The way in: settings or arrays to a data set.

A file is read as a `Table` (readers/), whose columns are given meanings (tabular.py). That, an array or a
built-in set is `RawData`, which building.py turns into a `Dataset`. New rows go through encode.py.
"""

from typing import Any

from bpexp.data import builtin
from bpexp.data.building import assemble
from bpexp.data.dataset import Dataset, Pair, RawData
from bpexp.data.options import DataOptions
from bpexp.errors import InputError

DEFAULT_BITS = 4
DEFAULT_MODULUS = 23


def load(
    options: DataOptions, arrays: Pair | None = None, test: Pair | None = None, val: Pair | None = None
) -> Dataset:
    """Load a data set. The pairs are for data=arrays: lists, arrays, CPU tensors or pandas objects."""
    return assemble(_read(options, arrays, test, val), options)


def from_arrays(
    x: Any, y: Any, task: str = "auto", test: Pair | None = None, val: Pair | None = None, **settings: Any
) -> Dataset:
    """Call `load` on arrays. `settings` are further `data.*` keys."""
    return load(DataOptions("arrays", task=task, **settings), (x, y), test, val)


def _read(options: DataOptions, arrays: Pair | None, test: Pair | None, val: Pair | None) -> RawData:
    match options.name:
        case "iris":
            return builtin.iris()
        case "digits":
            return builtin.digits()
        case "mnist1d":
            return builtin.mnist1d()
        case "spirals":
            return builtin.spirals()
        case "xor":
            return builtin.parity("xor", 2)
        case "parity":
            return builtin.parity("parity", options.bits or DEFAULT_BITS)
        case "modular":
            return builtin.modular(options.modulus or DEFAULT_MODULUS)
        case "mnist" | "fashion_mnist":
            return builtin.images(options.name, options.path)
        case "file":
            from bpexp.data.user_files import from_files  # pyarrow is slow to import

            return from_files(options)
        case "arrays" if arrays is not None:
            from bpexp.data.arrays import from_pairs

            given = {part: pair for part, pair in (("val", val), ("test", test)) if pair is not None}
            return from_pairs(*arrays, options, given)
    raise InputError("data=arrays stands for arrays given from Python. To read a file, use data=file.")

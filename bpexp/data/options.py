"""The `data.*` settings. They are a Hydra node, hence the plain types and the absence of heavy imports."""

import re
from dataclasses import dataclass, fields
from typing import Any

from bpexp.errors import InputError, unknown

NAMES = ("iris", "digits", "mnist", "fashion_mnist", "mnist1d", "xor", "parity", "spirals", "modular", "file")
TASKS = ("auto", "classification", "regression", "multilabel")
SCALES = ("auto", "none")
MAX_BITS = 20
MAX_MODULUS = 256
MAX_FOLDS = 100

# Marks have names too, because Hydra and the shell read meanings into most of them.
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "whitespace": " "}
DECIMALS = {"point": ".", "comma": ","}

# The sets that a setting applies to, where that isn't `file` alone.
_APPLIES_TO = {
    "path": ("file", "mnist", "fashion_mnist"),
    "task": ("file", "arrays"),
    "bits": ("parity",),
    "modulus": ("modular",),
    "group": ("file", "arrays"),
    "order": ("file", "arrays"),
}
_APPLY_TO_ALL = ("name", "split", "folds", "train_size", "label_noise", "scale", "shape", "shuffle_features")
_RANGES = {"bits": (2, MAX_BITS), "modulus": (3, MAX_MODULUS), "folds": (3, MAX_FOLDS)}
_LISTS = ("target", "drop", "numeric", "categorical", "missing")


@dataclass(frozen=True)
class DataOptions:
    """Which data to use. None means "infer it". A column is a name or a number, counted from 0."""

    name: str = "iris"
    path: str | None = None
    target: Any = None  # a column, or several for regression or multilabel
    task: str = "auto"
    test_path: str | None = None
    bits: int | None = None  # of parity
    modulus: int | None = None  # of modular

    # Which rows train.
    split: Any = None  # the shares of training, validation and, unless it is given, test
    folds: int | None = None  # of cross-validation; the seed picks the fold
    group: Any = None  # a column whose rows stay together
    order: Any = "auto"  # a column of times: the earliest rows train, and the latest are tested. Or "none"
    train_size: Any = None  # a number of the training rows, or a share of them up to 1
    label_noise: float | None = None  # the share of the training rows that get a wrong class

    # What the network sees.
    scale: str = "auto"
    shape: Any = None  # of a row: [channels, length] or [channels, height, width]
    shuffle_features: bool = False

    # What the columns mean. Each takes one value or a list.
    drop: Any = None
    numeric: Any = None
    categorical: Any = None
    missing: Any = None  # further spellings of a missing value, such as -999

    # How the file is written.
    header: bool | None = None
    skip_rows: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: Any = None  # a name, or a number counted from 0

    def __post_init__(self) -> None:
        if self.name not in (*NAMES, "arrays"):
            raise unknown("data set", self.name, NAMES)
        if self.task not in TASKS:
            raise unknown("data.task", self.task, TASKS)
        if self.scale not in SCALES:
            raise unknown("data.scale", self.scale, SCALES)
        for key in (*_LISTS, "split", "shape"):
            if isinstance(getattr(self, key), list):
                object.__setattr__(self, key, tuple(getattr(self, key)))
        self._refuse_idle_settings()
        self._check_values()
        self._check_sampling()

    @property
    def order_column(self) -> Any:
        """Return the column that data.order names, or None."""
        return None if self.order in ("auto", "none") else self.order

    def _refuse_idle_settings(self) -> None:
        for field in fields(self):
            sets = _APPLIES_TO.get(field.name, ("file",))
            if field.name in _APPLY_TO_ALL or self.name in sets or getattr(self, field.name) == field.default:
                continue
            if self.name == "arrays":
                raise InputError(f"data.{field.name} doesn't apply to data=(x, y). Leave one out.")
            raise InputError(
                f"data.{field.name} means nothing for data={self.name}.\n"
                f"Add data={sets[0]}, or leave data.{field.name} out."
            )

    def _check_values(self) -> None:
        if self.name == "file" and not self.path:
            raise InputError("data=file needs the file: add data.path=table.csv")
        for key, (low, high) in _RANGES.items():
            value = getattr(self, key)
            if value is not None and not (type(value) is int and low <= value <= high):
                raise InputError(f"data.{key} must be from {low} to {high}, not {value}.")
        lengths = listed(self.shape)
        all_whole = all(type(length) is int and length > 0 for length in lengths)
        if self.shape is not None and not (len(lengths) in (2, 3) and all_whole):
            raise InputError(
                f"data.shape is [channels,length] or [channels,height,width], not {list(lengths)}."
            )
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"data.skip_rows must be 0 or more, not {self.skip_rows}.")
        if self.decimal not in (None, *DECIMALS, *DECIMALS.values()):
            raise unknown("data.decimal", self.decimal, DECIMALS)
        if self.delimiter not in (None, *DELIMITERS) and not re.fullmatch(r"[\t -!#-~]", str(self.delimiter)):
            raise unknown("data.delimiter", self.delimiter, [*DELIMITERS, "or one ASCII character"])
        for key in _LISTS:
            if not all(isinstance(value, str | int | float) for value in listed(getattr(self, key))):
                raise InputError(f"data.{key} takes a name or a number, or a flat list of them.")

    def _check_sampling(self) -> None:
        shares = listed(self.split)
        if self.split is not None and not _are_shares(shares):
            raise InputError(
                f"data.split takes shares that add up to 1, the first above 0; not {list(shares)}.\n"
                'They are for training, validation and test: "data.split=[0.6,0.2,0.2]".'
            )
        if shares and self.folds:
            raise InputError("data.folds and data.split both set the sizes of the parts. Leave one out.")
        size = self.train_size
        if size is not None and not (_is_positive(size) and (size < 1 or size % 1 == 0)):
            raise InputError(f"data.train_size is a number of rows, or a share up to 1; not {size}.")
        if not 0 <= (self.label_noise or 0) <= 1:
            raise InputError(f"data.label_noise is a share from 0 to 1, not {self.label_noise}.")
        if not isinstance(self.group, str | int | None):
            raise InputError("data.group takes one column, by its name or number.")
        if type(self.order) not in (str, int):
            raise InputError("data.order takes auto, none, or one column by its name or number.")
        for key in ("folds", "group"):
            if self.order_column is not None and getattr(self, key) is not None:
                raise InputError(f"data.order and data.{key} both choose the test rows. Leave one out.")

    def refuse(self, keys: tuple[str, ...], source: object) -> None:
        """Stop if one of `keys` is set, since `source` has no use for them."""
        for key in keys:
            if getattr(self, key) is not None:
                raise InputError(f"data.{key} means nothing for {source}. Leave it out.")


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and value > 0


def _are_shares(shares: tuple[Any, ...]) -> bool:
    if not all(type(share) in (int, float) and share >= 0 for share in shares):
        return False
    return abs(sum(shares) - 1) < 1e-6 and shares[0] > 0


def listed(value: Any) -> tuple[Any, ...]:
    """Return the values of a setting that takes none, one or a list."""
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)

"""Which columns the network sees, and as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bpexp.data.cells import Categories, checked, merged, read_numbers, spellings
from bpexp.data.ids import named_as_id, why_serial
from bpexp.data.info import Notation
from bpexp.data.table import Table
from bpexp.data.wording import brief, some
from bpexp.errors import InputError

MAX_CATEGORIES = 100  # unless the user asks for the column
MAX_CELLS = 500_000_000
RESPELLED = "Read as their commoner spellings: {}."

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (  # perhaps with a time
    r"(?i)(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d{4}-(0\d|1[012])|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d[-.]\d\d[-.]\d\d|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?)([T ]\d\d?:.*)?"
)
_OTHERWISE = "Or name it in data.missing, or the column in data.categorical or data.drop."


@dataclass(frozen=True)
class LeftOut:
    reason: str


Input = np.ndarray | Categories


def interpret(table: Table, column: int, notation: Notation) -> Input | LeftOut:
    """What a column is when the user hasn't said."""
    name = table.header[column].strip()
    numbers = read_numbers(table.columns[column], notation)
    absent = np.isnan(numbers.values)
    known = numbers.values[~absent] if absent.any() else numbers.values
    whole = all((part == np.floor(part)).all() for part in (known[:100], known))
    if whole and named_as_id(name, known):
        return LeftOut("an id")
    if not numbers.meant:
        return _interpret_text(spellings(table.columns[column], notation))
    values = checked(numbers, table, column, _OTHERWISE)
    if not len(known):
        return LeftOut("empty")
    reason = whole and why_serial(known, name, first=column == 0)
    return LeftOut(reason) if reason else values


def _interpret_text(found: Categories) -> Categories | LeftOut:
    distinct, rows = len(found.names), int((found.codes >= 0).sum())
    if not rows:
        return LeftOut("empty")
    if distinct == 1:
        return LeftOut(f"always {brief(found.names[0])!r}")
    if all(re.fullmatch(_DATE, name) for name in found.names):
        return LeftOut("dates")
    if distinct > min(rows - 1, max(10, rows / 2)) or distinct > MAX_CATEGORIES:
        return LeftOut(f"free text or codes: {distinct:,} different values")
    return merged(found)


def input_matrix(inputs: Sequence[Input], rows: int) -> np.ndarray:
    """Numbers as they are and categories one-hot, with NaN for whatever is missing."""
    widths = [len(column.names) if isinstance(column, Categories) else 1 for column in inputs]
    if rows * sum(widths) > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {sum(widths):,} features are more than the limit of {MAX_CELLS:,} values.\n"
            "Use a sample of the rows, or leave columns out with data.drop."
        )
    x = np.empty((rows, sum(widths)))
    for column, block in zip(inputs, np.split(x, np.cumsum(widths)[:-1], axis=1), strict=True):
        if isinstance(column, Categories):
            block[:] = column.codes[:, None] == np.arange(len(column.names))
            block[column.codes < 0] = np.nan
        else:
            block[:, 0] = column
    return x


def describe(columns: dict[str, Input | LeftOut]) -> list[str]:
    """Notes on what was left out, made one-hot or imputed."""
    left_out, one_hot, imputed = [], [], []
    respelled: list[str] = []
    for name, column in columns.items():
        if isinstance(column, LeftOut):
            left_out.append(f"{name} ({column.reason})")
            continue
        if isinstance(column, Categories):
            one_hot.append(f"{name} ({len(column.names)})")
            respelled += column.respelled
        if missing := (column.codes < 0 if isinstance(column, Categories) else np.isnan(column)).sum():
            imputed.append(f"{name} ({missing:,})")
    notes = {
        "Left out: {}. To use one, name it in data.numeric or data.categorical.": left_out,
        "One-hot: {}.": one_hot,
        RESPELLED: respelled,
        "Missing cells get the mean of the training rows: {}.": imputed,
    }
    return [note.format(some(names)) for note, names in notes.items() if names]

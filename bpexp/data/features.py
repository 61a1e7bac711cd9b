"""Which columns the network sees, and as what."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bpexp.data.cells import Categories, as_ticks, checked, merged, read_numbers, spellings
from bpexp.data.dates import are_dates
from bpexp.data.ids import named_as_id, why_serial
from bpexp.data.info import Notation
from bpexp.data.options import DataOptions
from bpexp.data.table import Table
from bpexp.data.wording import brief, some
from bpexp.errors import InputError

MAX_CATEGORIES = 100  # unless the user asks for the column
MAX_CELLS = 500_000_000
RESPELLED = "Read as their commoner spellings: {}."

_OTHERWISE = "Or name it in data.missing, or the column in data.categorical or data.drop."


@dataclass(frozen=True)
class LeftOut:
    reason: str


DATES = LeftOut("dates")
Input = np.ndarray | Categories


def interpret(table: Table, column: int, notation: Notation) -> Input | LeftOut:
    """Decide what a column is, when the user hasn't said."""
    cells = table.columns[column]
    name = table.header[column].strip()
    if name in table.nested:
        raise InputError(
            f"{table.source}: {brief(name)!r} holds nested objects or lists, and a cell takes one value.\n"
            "Give each value a column, as pandas.json_normalize does, or name this one in data.drop."
        )
    numbers = read_numbers(cells, notation)
    absent = np.isnan(numbers.values)
    known = numbers.values[~absent] if absent.any() else numbers.values
    whole = _are_whole(known[:100]) and _are_whole(known)  # the first few mostly settle it
    if whole and named_as_id(name, known):
        return LeftOut("an id")
    if not numbers.meant:
        return _interpret_text(spellings(cells, notation))
    values = checked(numbers, table, column, _OTHERWISE)
    if not len(known):
        return LeftOut("empty")
    if whole and _is_saved_index(table, column):
        return LeftOut("an index without a name")
    if whole and (reason := why_serial(known, name, first=column == 0)):
        return LeftOut(reason)
    if absent.any() and len(known) > 1 and (known == 1).all():  # 1 or nothing
        return as_ticks(Categories(["1"], np.where(absent, -1, 0)))
    return values


def as_categories(found: Categories) -> Categories:
    """Merge the spellings of each category. One mark, such as x, and empty cells are a yes and a no."""
    categories = merged(found)
    marks = {name.casefold() for name in categories.names}
    if len(marks) == 1 and (categories.codes < 0).any():
        return as_ticks(Categories(categories.names[:1], np.minimum(categories.codes, 0)))
    return categories


def _interpret_text(found: Categories) -> Categories | LeftOut:
    distinct = len(found.names)
    filled = int((found.codes >= 0).sum())
    if not filled:
        return LeftOut("empty")
    if distinct == 1 and filled in (1, len(found.codes)):  # a lone remark, or a constant
        return LeftOut(f"always {brief(found.names[0])!r}")
    if are_dates(found.names):
        return DATES
    if distinct > max(1, min(filled - 1, max(10, filled / 2), MAX_CATEGORIES)):
        return LeftOut(f"free text or codes: {distinct:,} different values")
    return as_categories(found)


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def _is_saved_index(table: Table, column: int) -> bool:
    """Tell whether a file's header begins with gaps up to this column, as pandas and R write it."""
    if table.typed or any(table.header[: column + 1]):
        return False
    return 2 * sum(map(bool, table.header)) >= len(table.header)


def input_matrix(inputs: Sequence[Input], rows: int) -> np.ndarray:
    """Lay out numbers as they are and categories one-hot, with NaN for whatever is missing."""
    widths = [len(column.names) if isinstance(column, Categories) else 1 for column in inputs]
    if rows * sum(widths) > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {sum(widths):,} features are more than the limit of {MAX_CELLS:,} values.\n"
            "Use a sample of the rows, or leave columns out with data.drop."
        )
    x = np.empty((rows, sum(widths)))
    blocks = np.split(x, np.cumsum(widths)[:-1], axis=1)
    for column, block in zip(inputs, blocks, strict=True):
        if isinstance(column, Categories):
            block[:] = column.codes[:, None] == np.arange(len(column.names))
            block[column.codes < 0] = np.nan
        else:
            block[:, 0] = column
    return x


def missing_cells(column: Input) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def describe(columns: dict[str, Input | LeftOut], options: DataOptions) -> list[str]:
    """Write the notes on what was left out, made one-hot or imputed."""
    left_out, ticks, one_hot, imputed = [], [], [], []
    respelled: list[str] = []
    for name, column in columns.items():
        if isinstance(column, LeftOut):
            left_out.append(f"{name} ({column.reason})")
            continue
        if isinstance(column, Categories) and column.ticks:
            ticks.append(f"{name} ({column.names[0]})")
        elif isinstance(column, Categories):
            one_hot.append(f"{name} ({len(column.names)})")
            respelled += column.respelled
        if missing := missing_cells(column).sum():
            imputed.append(f"{name} ({missing:,})")
    notes = {
        "Left out: {}. To use one, name it in data.numeric or data.categorical.": left_out,
        "One-hot: {}.": one_hot,
        "Yes where marked, and no where empty: {}.": ticks,
        RESPELLED: respelled,
        missing_note("{}", options): imputed,
    }
    return [note.format(some(names)) for note, names in notes.items() if names]


def missing_note(which: str, options: DataOptions) -> str:
    filling = "become 0" if options.scale == "none" else "get the mean of the training rows"
    return f"Missing cells {filling}: {which}."

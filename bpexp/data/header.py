"""Where a table begins in a text file or a sheet, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from bpexp.data.cells import MISSING_NUMBER, NUMBER_LIKE
from bpexp.data.wording import brief, count

Row = list[str]

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Top:
    header: Row  # a name for each column; "" where there is none
    first: int  # the index of the first row of data
    notes: tuple[str, ...]


def find_top(rows: list[Row], has_header: bool | None, expected: Collection[str]) -> Top:
    """Judge the first rows that aren't empty. A row that has one of the `expected` names is the header."""
    rows = [[cell.strip() for cell in row] for row in rows]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    full = max(_filled(row) for row in rows if len(row) == width)
    # Titles and export details fill few cells, or the wrong number of them.
    start = next(i for i, row in enumerate(rows) if len(row) == width and 2 * _filled(row) > min(full, width))
    if has_header is not False:
        for index in (start, start - 1) if start else (start,):
            names = _fitted(rows[index], rows[start])
            if names and _is_header(names, rows[index + 1 :], expected):
                return Top(names, index + 1, _skipped(rows[:index]))
    if has_header:
        return Top(rows[start], start + 1, _skipped(rows[:start]))
    while start and _is_data(rows[start - 1], width):
        start -= 1
    return Top([""] * width, start, (*_skipped(rows[:start]), "No header: columns are numbered from 0."))


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_number(cell: str) -> bool:
    return bool(re.match(NUMBER_LIKE, cell))


def _is_data(row: Row, width: int) -> bool:
    """Whether a sparse or misshapen row is data all the same, and must not be lost as a title."""
    numbers = sum(map(_is_number, row))
    return 2 * numbers > _filled(row) or (len(row) == width and _filled(row) > 1)


def _fitted(row: Row, data: Row) -> Row | None:
    """`row` as a name for each column of `data`, if it can be that."""
    if len(row) == len(data) + 1 and row[0] == "#":  # numpy.savetxt
        return row[1:]
    if len(row) == len(data) - 1 > 1:  # R leaves its row names unnamed, or the rows end in a delimiter
        return ["", *row] if data[-1] else [*row, ""]
    fits = len(row) >= len(data) and not any(row[len(data) :]) and _filled(row) >= min(2, len(data))
    return row[: len(data)] if fits else None


def _is_header(row: Row, below: list[Row], expected: Collection[str]) -> bool:
    below = [other for other in below if len(other) == len(row)]
    over_numbers: Row = []
    over_text: Row = []
    recurring = 0
    for index, cell in enumerate(row):
        cells = [other[index] for other in below if other[index] not in MISSING_NUMBER]
        if cell not in MISSING_NUMBER:
            numeric = 2 * sum(map(_is_number, cells[:20])) > len(cells[:20]) if cells else _is_number(cell)
            (over_numbers if numeric else over_text).append(cell)
            recurring += not numeric and cell in cells
    words = [cell for cell in over_numbers if not _is_number(cell)]
    known = {name.casefold() for name in expected}
    if not recurring and any(cell.casefold() in known for cell in words + over_text):
        return True
    if not over_numbers:
        return 2 * recurring < len(over_text) and (bool(below) or not known)
    counts_up = _counts_up(row) and bool(below) and not recurring and not _counts_up(below[0])
    return 2 * len(words) >= len(over_numbers) or counts_up


def _counts_up(row: Row) -> bool:
    """Whether the numbers in a row are names such as 0, 1, 2 or 2019, 2020, 2021."""
    numbers = [cell for cell in row if _is_number(cell)]
    if len(numbers) < 3 or not all(cell.isdecimal() and len(cell) < 10 for cell in numbers):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(numbers)}
    return len(steps) == 1 and steps.pop() > 0


def _skipped(rows: list[Row]) -> tuple[str, ...]:
    titles = [" ".join(row).strip() for row in rows if any(row)]
    return (f"Skipped {count(len(titles), 'line')} above the table: {brief(titles[0])}",) if titles else ()

"""Where the table begins in a text file or a sheet, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from bpexp.data.cells import MISSING_NUMBER, NUMBER_LIKE
from bpexp.data.info import Layout
from bpexp.data.wording import brief, count, some
from bpexp.errors import InputError

Row = list[str]

SAMPLE_ROWS = 200


def find_top(
    source: str, rows: list[Row], has_header: bool | None, expected: Layout
) -> tuple[Row, int, tuple[str, ...]]:
    """Return the names ("" for none), the first row of data, and notes. The `expected` columns help."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise InputError(f"{source} is empty.")
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    full = max(_filled(row) for row in rows if len(row) == width)
    # Titles and export details fill few cells, or the wrong number of them.
    start = next(i for i, row in enumerate(rows) if len(row) == width and 2 * _filled(row) > full)
    if has_header is not False:
        for index in (start, start - 1) if start else (start,):
            names = _fitted(rows[index], rows[start])
            if names and _is_header(names, rows[index + 1 :], expected):
                notes = _skipped(rows[:index])
                if any(map(_is_number, names)):
                    notes += (f"Taken as a header (data.header): {some(names)}.",)
                return names, index + 1, notes
    if has_header:
        return rows[start], start + 1, _skipped(rows[:start])
    while start and _is_data(rows[start - 1], width):
        start -= 1
    return [""] * width, start, (*_skipped(rows[:start]), "No header: columns are numbered from 0.")


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_number(cell: str) -> bool:
    return bool(re.match(NUMBER_LIKE, cell))


def _is_data(row: Row, width: int) -> bool:
    """Tell whether a sparse or misshapen row is data all the same, and must not be lost as a title."""
    return _mostly_numbers([cell for cell in row if cell]) or (len(row) == width and _filled(row) > 1)


def _fitted(row: Row, data: Row) -> Row | None:
    """Return `row` as a name for each column of `data`, if it can be that."""
    if len(row) == len(data) + 1 and row[0] == "#":  # numpy.savetxt
        return row[1:]
    if len(row) == len(data) - 1 > 1:  # R leaves its row names unnamed, or the rows end in a delimiter
        return ["", *row] if data[-1] else [*row, ""]
    fits = len(row) >= len(data) and not any(row[len(data) :]) and _filled(row) >= min(2, len(data))
    return row[: len(data)] if fits else None


def _is_header(row: Row, below: list[Row], expected: Layout) -> bool:
    below = [other for other in below if len(other) == len(row)]
    names = {name.casefold() for name in expected.columns}
    categories = set().union(*expected.categories.values())
    over_numbers: Row = []
    over_text: Row = []
    values = 0  # cells that are known as a category, or occur again in their column
    for index, cell in enumerate(row):
        cells = [other[index] for other in below if other[index] not in MISSING_NUMBER]
        if cell not in MISSING_NUMBER:
            if _mostly_numbers(cells or [cell]):
                over_numbers.append(cell)
            else:
                over_text.append(cell)
                values += cell in cells or cell in categories
    named = [cell for cell in row if cell.casefold() in names]
    if len(set(named)) == len(row) > 1 or (not values and not all(map(_is_number, named))):
        return True
    if not over_numbers:
        return 2 * values < len(over_text)
    if 2 * sum(map(_is_number, over_numbers)) <= len(over_numbers):
        return True
    if values or not below:
        return False
    # Rows to predict are often typed in as 1, 2, 3, so only the numbering of pandas counts for them.
    plausible = not expected.inputs or over_numbers[:2] == ["0", "1"] or len(named) > 2
    if plausible and _counts_up(row) and not _counts_up(below[0]):
        return True
    return plausible and _numbers_are_names(row, below)


def _numbers_are_names(row: Row, below: list[Row]) -> bool:
    """Tell a header of wavelengths or doses from a row of data. No one sign is enough."""
    if len(below) < 5:
        return False
    columns = list(zip(*below, strict=True))
    far = 0
    lone_word = False
    for cell, column in zip(row, columns, strict=True):
        numbers = _numbers(column)
        if _is_number(cell) and numbers:
            spread = max(numbers) - min(numbers)
            for value in _numbers([cell]):
                far += not min(numbers) - spread <= value <= max(numbers) + spread
        elif cell not in MISSING_NUMBER and cell not in column:
            # A word that stands alone above numbers or repeated classes, and not among other lone words.
            lone_word |= 2 * len(numbers) > len(column) or 2 * len(set(column)) <= len(column)
    far_from_the_data = 2 * far > len(_numbers(row))
    alone_in_order = _in_order(row) and 10 * sum(map(_in_order, below)) < len(below)
    if far_from_the_data:
        return lone_word or _in_order(row)
    return lone_word and alone_in_order


def _numbers(cells: Sequence[str]) -> list[float]:
    plain = [cell for cell in cells if re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", cell)]
    return [float(cell.replace(",", ".")) for cell in plain]


def _in_order(row: Row) -> bool:
    """Tell whether a row has three or more numbers, which all rise or all fall."""
    steps = [after - before for before, after in pairwise(_numbers(row))]
    return len(steps) > 1 and (min(steps) > 0 or max(steps) < 0)


def _mostly_numbers(cells: Row) -> bool:
    return 2 * sum(map(_is_number, cells[:20])) > len(cells[:20])


def _counts_up(row: Row) -> bool:
    """Tell whether the numbers in a row are names such as 0, 1, 2 or 2019, 2020, 2021."""
    numbers = [cell for cell in row if _is_number(cell)]
    if len(numbers) < 3 or not all(cell.isdecimal() and len(cell) < 10 for cell in numbers):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(numbers)}
    return len(steps) == 1 and steps.pop() > 0


def _skipped(rows: list[Row]) -> tuple[str, ...]:
    titles = [" ".join(row).strip() for row in rows if any(row)]
    return (f"Skipped {count(len(titles), 'line')} above the table: {brief(titles[0])}",) if titles else ()

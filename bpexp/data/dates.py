"""Columns of dates, and the order in time that they give the rows."""

import re
from datetime import datetime

import numpy as np
import pyarrow as pa

from bpexp.data.cells import Categories, checked, read_numbers, spellings
from bpexp.data.info import Notation
from bpexp.data.sampling import Timeline
from bpexp.data.table import Table
from bpexp.data.wording import brief
from bpexp.errors import InputError

IN_ORDER = 0.95  # of the steps from one date to the next go one way; a clock may be put back now and then
_FEWEST_DATES = 3  # one for each part

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_THREE_PAIRS = r"\d\d[-.]\d\d[-.]\d\d"  # which is also how some write the time of day
_QUARTER = r"(19|20)\d\d[- ]?q[1-4]|q[1-4][- ](19|20)\d\d"  # read as if a month, which keeps the order
_DAY = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d{4}-(0\d|1[012])|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_THREE_PAIRS}|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?"
    rf"|(0?[1-9]|1[012])/(19|20)\d\d|{_QUARTER}"
)
_DATE = re.compile(rf"(?i)({_DAY})([T ]\d\d?:.*)?")
_MOMENT = re.compile(
    rf"(?i)(?P<day>{_DAY}|(19|20)\d{{6}})"
    r"([T ](?P<hour>\d\d?)[:.](?P<minute>\d\d)([:.](?P<second>\d\d(\.\d+)?))? ?(?P<half>[ap]m)?.*)?"
)
_DATE_NAME = r"(?i)(^|[\W_])(date|date_?time|time_?stamp|datum|fecha)($|[\W_])|日期"
_FORMATS = (  # of a day, once its fields are joined by spaces
    *("%Y %m %d", "%Y%m%d", "%Y %m", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%b %Y", "%b %y", "%m %Y"),
)


def are_dates(texts: list[str]) -> bool:
    if not all(map(_DATE.fullmatch, texts)):
        return False
    if all(re.fullmatch(_THREE_PAIRS, text) for text in texts):
        return bool(_readings(texts))
    return True


def find_timeline(table: Table, columns: list[int], notation: Notation) -> Timeline | None:
    """Return the first of `columns` that holds dates in order, rising or falling."""
    for column in columns:
        cells = table.columns[column]
        named_as_dates = re.search(_DATE_NAME, table.names[column])
        if not named_as_dates and not _begins_with_a_date(cells):
            continue
        found = spellings(cells, notation)
        readings = _readings(found.names)
        if named_as_dates and not readings:
            readings = _serial_readings(found.names, notation)
        if readings and len(np.unique(readings[0])) >= _FEWEST_DATES:
            times = max((_by_row(reading, found) for reading in readings), key=_share_in_order)
            if _share_in_order(times) >= IN_ORDER:
                return _timeline(table, column, found, times)
    return None


def read_timeline(table: Table, column: int, notation: Notation) -> Timeline:
    """Read the column of dates or numbers that the user has named, whose rows may come in any order."""
    if in_order := find_timeline(table, [column], notation):
        return in_order
    found = spellings(table.columns[column], notation)
    name = brief(table.names[column])
    if readings := _readings(found.names):
        if len({reading.argsort(kind="stable").tobytes() for reading in readings}) > 1:
            raise InputError(
                f"the dates in {name} don't show which is the day and which the month, "
                f"as in {brief(found.names[0])}.\nWrite them as 2024-01-31, or sort the rows by them."
            )
        times = _by_row(readings[0], found)
    else:
        numbers = read_numbers(table.columns[column], notation)
        if len(numbers.unreadable):
            raise InputError(
                f"data.order takes a column of numbers, or of dates that are all written alike, as in "
                f"2024-01-31. {name} is neither."
            )
        times = checked(numbers, table, column)
    gaps = np.flatnonzero(np.isnan(times))
    if len(gaps):
        raise table.cell_error(gaps[0], column, "gives the row no time.\nFill the cell, or remove the row.")
    return _timeline(table, column, found, times)


def _begins_with_a_date(cells: pa.ChunkedArray) -> bool:
    return any(_MOMENT.fullmatch(str(cell).strip()) for cell in cells[:5].to_pylist())


def _readings(texts: list[str]) -> list[np.ndarray]:
    """Return the texts as seconds, once for each format that fits them all: 01/02/2024 fits two."""
    days = []
    seconds = []
    for text in texts:
        match = _MOMENT.fullmatch(text)
        if match is None:
            return []
        days.append(match["day"])
        seconds.append(_time_of_day(match))
    distinct, places = np.unique(days, return_inverse=True)
    # Fields are numbers, or the first three letters of a month.
    spaced = [" ".join(map("".join, re.findall(r"(?i)(\d+)|([a-z]{3})[a-z]*", day))) for day in distinct]
    readings = []
    for day_format in _FORMATS if texts else ():
        try:
            ordinals = np.array([datetime.strptime(day, day_format).toordinal() for day in spaced])
        except ValueError:
            continue
        readings.append((ordinals[places] - ordinals.min()) * 86400.0 + seconds)
    return readings


def _serial_readings(texts: list[str], notation: Notation) -> list[np.ndarray]:
    """Read dates that are counted in days or seconds, as by a spreadsheet or by Unix."""
    if not texts:
        return []
    values = read_numbers(pa.chunked_array([texts]), notation).values
    return [values] if np.isfinite(values).all() else []


def _time_of_day(match: re.Match[str]) -> float:
    """Return the seconds since midnight."""
    if match["hour"] is None:
        return 0
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    return 3600 * hour + 60 * int(match["minute"]) + float(match["second"] or 0)


def _by_row(reading: np.ndarray, found: Categories) -> np.ndarray:
    return np.append(reading, np.nan)[found.codes]  # a missing cell's code is -1


def _share_in_order(times: np.ndarray) -> float:
    steps = np.diff(times[~np.isnan(times)])
    return max((steps > 0).sum(), (steps < 0).sum()) / max(np.count_nonzero(steps), 1)


def _timeline(table: Table, column: int, found: Categories, times: np.ndarray) -> Timeline:
    """A row without a date takes that of the row before it, or else the first that there is."""
    dated = np.flatnonzero(~np.isnan(times))
    before = np.searchsorted(dated, np.arange(len(times)), side="right") - 1
    rows = dated[np.maximum(before, 0)]
    written = [re.sub(r"[T ]00:00:00(\.0*)?$", "", name) for name in found.names]
    return Timeline(table.names[column], times[rows], np.array(written, dtype=object)[found.codes[rows]])

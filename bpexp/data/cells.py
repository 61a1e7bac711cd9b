"""What cells hold: numbers, categories or nothing. Whole columns at a time, in Arrow."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bpexp.data.info import Notation
from bpexp.data.table import Table

LARGEST = 1e30  # leaves room for sums in float32
FEW_CLASSES = 20  # whole numbers with no more values than this are classes

_FORMULA_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", *_FORMULA_ERRORS)
MISSING_NUMBER = (*MISSING, "-", "--", ".", "na", "None", "none")  # among text, these are values

_GROUPING = {".": "[,' \u00a0\u202f]", ",": "[.' \u00a0\u202f]"}
_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_DIGITS = r"(\d+|\d{1,3}([.,' " + "\u00a0\u202f" + r"]\d{3})+)"
_OPEN_ENDED = r"(?i)^([<>≤≥]=? ?\d+|\d+ ?(\+|plus|(or )?(more|less)))$"  # the last of 0, 1, 2, 3+
# A number in anyone's notation, whether or not it can be read.
NUMBER_LIKE = rf"(?i)^[-+−]?[$€£¥]? ?({_DIGITS}([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?[%$€]?$"
_CURRENCY = "[$€£¥₹]"
_AMOUNT = r"[-+]?[\d.,' ]*\d"
_WITH_UNIT = (
    rf"[-+]?(?P<before>{_CURRENCY}) ?{_AMOUNT}"
    rf"|{_AMOUNT}(?![eE]\d)(?P<space>\s?)(?P<after>(?:{_CURRENCY}|[%°]|[^\W\d_])[^\s\d]*[23]?)"
)


def text(column: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    """Return the cells as trimmed text, null where they are missing."""
    cells = pc.utf8_trim_whitespace(column.cast(pa.string()))
    absent = pc.is_in(cells, pa.array(missing, pa.string()))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


def present(column: pa.ChunkedArray, notation: Notation) -> np.ndarray:
    return text(column, MISSING + notation.missing).is_valid().to_numpy()


def filled_rows(table: Table) -> np.ndarray:
    """Mark the rows that hold anything at all."""
    filled = np.zeros(table.rows, dtype=bool)
    for column in table.columns:
        if filled.all():
            break
        filled |= text(column, [""]).is_valid().to_numpy()
    return filled


def filled_width(table: Table) -> int:
    """Count the columns, without the nameless and empty ones that a delimiter at each row's end makes."""
    width = len(table.columns)
    while width > 1 and not table.header[width - 1]:
        if present(table.columns[width - 1], Notation()).any():
            break
        width -= 1
    return width


def with_decimal_mark(table: Table, notation: Notation) -> Notation:
    """Give `notation` the mark that the table's first rows show. 1,234 and 1.234 show neither."""
    chunks = []
    for column in table.columns:
        if pa.types.is_string(column.type):
            chunks += column[:1000].chunks
    cells = pa.chunked_array(chunks, pa.string())

    def votes(mark: str) -> int:
        fraction = pc.match_substring_regex(cells, rf"^\s*[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?\s*$")
        thousands = pc.match_substring_regex(cells, rf"^\s*[-+]?[1-9]\d?\d?[{mark}]\d\d\d\s*$")
        return pc.and_not(fraction, thousands).drop_null().to_numpy().sum()

    other = "," if notation.decimal == "." else "."
    overruled = votes(other) > votes(notation.decimal)
    return replace(notation, decimal=other, grouped=False) if overruled else notation


def unit_of(column: pa.ChunkedArray, missing: tuple[str, ...], may_be_classes: bool) -> str | None:
    """Find the unit that every cell has, as in $30, 4.5 mm or 12%."""
    if not pa.types.is_string(column.type):
        return None
    cells = text(column[:100], MISSING_NUMBER + missing).drop_null()  # the first few mostly settle it
    if not len(cells):
        cells = text(column, MISSING_NUMBER + missing).drop_null()
    found = re.fullmatch(_WITH_UNIT, cells[0].as_py()) if len(cells) else None
    if not found:
        return None
    unit = found["before"] or found["after"]
    distinct = text(column, MISSING_NUMBER + missing).drop_null().unique()
    # A few of 3G, 4G and 5G are names, and as a target so are 1 star and 2 stars.
    may_be_names = unit.isalpha() and (may_be_classes or not found["space"])
    if len(distinct) <= (FEW_CLASSES if may_be_names else 1):
        return None
    bare = _without_unit(distinct, unit)
    fits = pc.and_(pc.not_equal(bare, distinct), pc.match_substring_regex(bare, NUMBER_LIKE))
    return unit if pc.all(fits).as_py() else None


def without_units(table: Table, units: dict[int, str]) -> Table:
    """Take each column's unit off. A cell in another unit keeps it, and so is no number."""
    columns = list(table.columns)
    for index, unit in units.items():
        columns[index] = _without_unit(text(columns[index], []), unit)
    return replace(table, columns=columns)


def _without_unit(cells: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    return pc.replace_substring_regex(cells, rf"^([-+]?)\Q{unit}\E ?|(\d)[ \xa0]?\Q{unit}\E$", r"\1\2")


@dataclass(frozen=True)
class Numbers:
    """An attempt to read a column as numbers."""

    values: np.ndarray  # NaN where a cell is missing or unreadable
    unreadable: np.ndarray  # rows
    meant: bool  # whether the column is meant to hold numbers, so that an unreadable cell is a mistake


def read_numbers(column: pa.ChunkedArray, notation: Notation) -> Numbers:
    plain = pa.types.is_string(column.type) and notation.decimal == "." and not notation.grouped
    if plain and re.match(_FLOAT, str(column[0])):
        with suppress(pa.ArrowInvalid):  # most columns have nothing to trim or leave out, which takes longer
            column = column.cast(pa.float64())
    kind = column.type
    if pa.types.is_boolean(kind):  # 0 and 1 where numbers are asked for, and otherwise two categories
        return Numbers(_floats(column), np.arange(0), meant=False)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        cells = spelled = column
    else:
        cells = text(column, MISSING_NUMBER + notation.missing)
        spelled = _in_plain_notation(cells, notation)
    try:
        values = _floats(spelled)
        unreadable = np.arange(0)
    except pa.ArrowInvalid:
        readable = pc.match_substring_regex(spelled, _FLOAT)
        values = _floats(pc.if_else(readable, spelled, None))
        unreadable = np.flatnonzero(~readable.fill_null(True).to_numpy())
    if codes := [float(code) for code in notation.missing if re.match(_FLOAT, code)]:
        values = np.where(np.isin(values, codes), np.nan, values)  # -999 also stands for -999.0
    meant = not pa.types.is_dictionary(kind) and (not len(unreadable) or _words_are_strays(cells))
    return Numbers(values, unreadable, meant)


def checked(numbers: Numbers, table: Table, column: int, otherwise: str = "") -> np.ndarray:
    """Return the values, unless a cell is unreadable or infinite. `otherwise` offers more ways out."""
    if len(numbers.unreadable):
        row = numbers.unreadable[0]
        fix = "Correct it or empty the cell."
        if re.search(r"\d[.,' \u00a0\u202f]\d", str(table.columns[column][int(row)])):
            fix = "Correct it or, if thousands are grouped, train with data.decimal=point or =comma."
        raise table.cell_error(row, column, f"is not a number.\n{fix} {otherwise}".rstrip())
    if len(huge := np.flatnonzero(np.abs(numbers.values) > LARGEST)):
        problem = f"is infinite, or beyond {LARGEST:g}.\nCorrect it or empty the cell."
        raise table.cell_error(huge[0], column, problem)
    return numbers.values


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy()


def _in_plain_notation(cells: pa.ChunkedArray, notation: Notation) -> pa.ChunkedArray:
    if notation.grouped:
        mark = _GROUPING[notation.decimal]
        grouped = pc.match_substring_regex(
            cells, rf"^[-+]?[1-9]\d?\d?({mark}\d\d\d)+([{notation.decimal}]\d*)?$"
        )
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if notation.decimal == ",":
        # A point that is left may be a decimal mark or not, so it is made unreadable.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells


def _words_are_strays(cells: pa.ChunkedArray) -> bool:
    """Tell a column of numbers with slips in it from categories (2, 3, 4, 5more) and codes (A/5 21171)."""
    like = pc.match_substring_regex(cells, NUMBER_LIKE)
    numbers = cells.filter(like)
    words = cells.filter(pc.invert(like))
    if len(numbers.unique()) <= 20 and pc.all(pc.match_substring_regex(words, _OPEN_ENDED)).as_py():
        return False
    few = len(words) < len(numbers) and len(words) <= max(2, len(numbers) / 10)
    return few or (len(numbers.unique()) > 10 and len(words.unique()) <= 3)


@dataclass(frozen=True)
class Categories:
    names: list[str]
    codes: np.ndarray  # each row's index into `names`; -1 where it is missing, len(names) where it is unknown
    respelled: tuple[str, ...] = ()  # texts that were taken for another spelling of one of `names`
    ticks: bool = False  # whether the one name is a yes, and an empty cell a no


def spellings(column: pa.ChunkedArray, notation: Notation) -> Categories:
    """Find every distinct text in a column."""
    encoded = text(column, MISSING + notation.missing).combine_chunks().dictionary_encode()
    return Categories(encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy())


def merged(found: Categories) -> Categories:
    """Sort the categories, with Male, MALE and "male." under the commonest of those spellings."""
    rows = np.bincount(found.codes + 1)[1:]
    # Among short codes, such as the letters a and A or the genotypes Aa and aa, the case is the meaning.
    key = _loose if max(map(len, found.names), default=0) > 2 else _without_point
    commonest: dict[str, str] = {}
    for name, _ in Counter(dict(zip(found.names, rows, strict=True))).most_common():
        commonest.setdefault(key(name), name)
    names = sorted(commonest.values())
    return replace(matched(found, names), respelled=tuple(sorted(set(found.names) - set(names))))


def as_ticks(found: Categories) -> Categories:
    """Read the empty cells beside one category as none of it, and not as missing."""
    return replace(found, codes=np.where(found.codes < 0, len(found.names), found.codes), ticks=True)


def matched(found: Categories, names: Sequence[str]) -> Categories:
    """Express `found` in known categories."""
    exact = {name: code for code, name in enumerate(names)}
    loose = {_loose(name): code for code, name in enumerate(names)}
    codes = [exact.get(name, loose.get(_loose(name), len(names))) for name in found.names]
    return Categories(list(names), np.array([*codes, -1])[found.codes])


def _without_point(name: str) -> str:
    return re.sub(r"(?<=\w)\.0*$", "", name)


def _loose(name: str) -> str:
    return _without_point(unicodedata.normalize("NFKC", name).casefold())

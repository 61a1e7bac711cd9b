"""A table as it was read or given, before any column has a meaning."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bpexp.data.wording import brief, some
from bpexp.errors import InputError, unknown


@dataclass(frozen=True)
class Table:
    source: str  # what messages call it
    header: Sequence[str]  # "" where a column has no name
    columns: Sequence[pa.ChunkedArray]
    locate: Callable[[int], str] = lambda row: f"row {row} (counting from 0)"
    typed: bool = True  # False where every cell arrived as text, so that "3" is the number 3
    encoding: str = "utf-8"
    notes: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()  # the columns that held objects or lists, which are now text

    def __post_init__(self) -> None:
        if not self.columns or not self.rows:
            raise InputError(f"{self.source} has no rows of data.")
        if twice := [name for name, times in Counter(self.names).items() if times > 1]:
            raise InputError(f"{self.source} has several columns named {some(twice)}. Rename them.")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name.strip() or f"column_{index}" for index, name in enumerate(self.header))

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    def keep(self, wanted: np.ndarray) -> Self:
        """Keep the rows where `wanted` is true. Messages still name their original lines."""
        if wanted.all():
            return self
        rows = np.flatnonzero(wanted)
        locate = self.locate
        columns = [column.filter(wanted) for column in self.columns]
        return replace(self, columns=columns, locate=lambda row: locate(int(rows[row])))

    def cell_error(self, row: int, column: int, problem: str) -> InputError:
        value = brief(self.columns[column][int(row)].as_py())
        name = brief(self.names[column])
        return InputError(f"{self.source}, {self.locate(int(row))}, column {name!r}: {value!r} {problem}")

    def find(self, name: str) -> int | None:
        """Find the column with this name, or else the only one with a looser spelling of it."""
        without_unit = re.sub(r"\(.*\)$", "", name)
        for key in (*_spellings(name), _spellings(without_unit)[-1]):
            if len(matches := self._index.get(key, [])) == 1:
                return matches[0]
        return None

    def select(self, setting: str, wanted: Iterable[Any]) -> list[int]:
        """Find the columns that a setting gives by name or number."""
        return list(dict.fromkeys(self._position(setting, str(column)) for column in wanted))

    def _position(self, setting: str, column: str) -> int:
        if (found := self.find(column)) is not None:
            return found
        width = len(self.names)
        if not re.fullmatch(r"-?\d{1,9}", column):
            error = unknown(f"{setting} column", column, [brief(name) for name in self.names[:100]])
            raise InputError("\n".join([str(error), *self.notes]))  # which may show a wrong sheet or header
        if not -width <= int(column) < width:
            raise InputError(f"{setting}={column}, but the columns of {self.source} are 0 to {width - 1}.")
        return int(column) % width

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[int]]:
        index = defaultdict(list)
        for position, name in enumerate(self.names):
            for key in _spellings(name):
                index[key].append(position)
        return index


def _spellings(name: str) -> list[tuple[str, str]]:
    """Make ever looser keys. Sepal.Length and "sepal length" are one name; 1.5 and -15 are not."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    bare = re.sub(r"[\s_.()-]", "", folded) if re.search(r"[^\W\d]", folded) else folded
    return [("exact", name), ("folded", folded), ("bare", bare)]


def from_arrow(source: str, table: pa.Table) -> Table:
    nested = tuple(field.name for field in table.schema if pa.types.is_nested(field.type))
    return Table(source, table.column_names, [_plain(column) for column in table.columns], nested=nested)


def from_python(source: str, values: Any) -> Table:
    """Make a table of a DataFrame or Series, or of anything that NumPy makes an array of."""
    if hasattr(values, "to_frame"):
        values = values.to_frame()
    if hasattr(values, "iloc"):
        # pandas numbers the columns that nobody named.
        numbered = list(values.columns) == list(range(values.shape[1]))
        header = ["" if numbered else str(name) for name in values.columns]
        return Table(source, header, [_column(cells) for _, cells in values.items()])
    array = as_matrix(source, values)
    return Table(source, [""] * array.shape[1], [_column(cells) for cells in array.T])


def as_array(source: str, values: Any) -> np.ndarray:
    try:
        if hasattr(values, "detach"):  # a tensor; NumPy has no bfloat16
            narrow = values.is_floating_point() and values.element_size() < 4
            values = values.detach().double() if narrow else values.detach()
        array = np.asarray(values)
        if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
            array = np.array(values, dtype=object)  # or the numbers and NaNs beside text would become text
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must be a rectangular array, on the CPU: {error}") from error
    if not array.ndim or not array.size or array.dtype.kind in "cV":
        raise InputError(
            f"{source} must have rows of real numbers or text; it is {array.dtype} {array.shape}."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_matrix(source: str, values: Any) -> np.ndarray:
    """Return an array of [rows, columns], with any further axes flattened."""
    array = as_array(source, values)
    return array.reshape(len(array), -1)


def _column(cells: Any) -> pa.ChunkedArray:
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        return _as_text(cells)
    return _plain(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give a column a type that can be read as text, and all text one type."""
    kind = column.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return _as_text(column.to_pylist())
    textual = kind in (pa.large_string(), pa.string_view(), pa.binary(), pa.null())
    return column.cast(pa.string()) if textual else column


def _as_text(cells: Iterable[Any]) -> pa.ChunkedArray:
    return pa.chunked_array([[None if cell is None else str(cell) for cell in cells]], pa.string())

"""A table as it was read, before any column has a meaning, and finding its columns by name."""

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
        """The rows where `wanted` is true. Messages still name their original lines."""
        if wanted.all():
            return self
        rows, locate = np.flatnonzero(wanted), self.locate
        columns = [column.filter(wanted) for column in self.columns]
        return replace(self, columns=columns, locate=lambda row: locate(int(rows[row])))

    def cell_error(self, row: int, column: int, problem: str) -> InputError:
        value, name = brief(self.columns[column][int(row)].as_py()), brief(self.names[column])
        return InputError(f"{self.source}, {self.locate(int(row))}, column {name!r}: {value!r} {problem}")

    def find(self, name: str) -> int | None:
        """The column with this name, or else the only one with a looser spelling of it."""
        without_unit = re.sub(r"\(.*\)$", "", name)
        for key in (*_spellings(name), _spellings(without_unit)[-1]):
            if len(matches := self._index.get(key, [])) == 1:
                return matches[0]
        return None

    def select(self, setting: str, wanted: Iterable[Any]) -> list[int]:
        """The columns that a setting gives by name or number."""
        return list(dict.fromkeys(self._position(setting, str(column)) for column in wanted))

    def _position(self, setting: str, column: str) -> int:
        if (found := self.find(column)) is not None:
            return found
        width = len(self.names)
        if not re.fullmatch(r"-?\d{1,9}", column):
            raise unknown(f"{setting} column", column, [brief(name) for name in self.names[:100]])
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
    """Ever looser keys. Sepal.Length, sepal_length and "sepal length" are one name; 1.5 and -15 are not."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    bare = re.sub(r"[\s_.()-]", "", folded) if re.search(r"[^\W\d]", folded) else folded
    return [("exact", name), ("folded", folded), ("bare", bare)]

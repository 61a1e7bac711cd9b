"""Which rows of runs.csv belong to which combination of the swept keys."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import pandas as pd

from bpexp.config.keys import RunKeys

Value = str | int | float | None
Combination = tuple[Value, ...]
Row = dict[str, Any]


def assign(
    rows: Sequence[Row], keys: Sequence[str]
) -> tuple[dict[str, list[Value]], dict[Combination, list[Row]]]:
    """Each key's values in order, and the rows of each combination of them, in order too."""
    stored = defaultdict(list)
    for row in rows:
        stored[tuple(value_of(row[key]) for key in keys)].append(row)
    idle = [
        {values for values in _idle(list(stored), index) if not _chosen_empty(key, stored[values][0])}
        for index, key in enumerate(keys)
    ]
    order = {
        key: _in_order(values[index] for values in stored if values not in idle[index]) or [None]
        for index, key in enumerate(keys)
    }
    members: dict[Combination, list[Row]] = defaultdict(list)
    for values, group in stored.items():
        meant = [order[key] if values in idle[index] else [values[index]] for index, key in enumerate(keys)]
        for combination in itertools.product(*meant):
            members[combination] += group
    places = [{value: place for place, value in enumerate(order[key])} for key in keys]
    ranked = sorted(members, key=lambda values: [at[value] for at, value in zip(places, values, strict=True)])
    return order, {values: members[values] for values in ranked}


def value_of(cell: Any) -> Value:
    """A cell as the user wrote it: pandas turns a column of integers with gaps into floats."""
    if pd.isna(cell):
        return None
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _chosen_empty(key: str, row: Row) -> bool:
    """Whether an empty cell is a value like any other, as in `patience=null` or under `hidden=[8,4]`."""
    if key == "width":
        return row["depth"] > 0
    return key.startswith("data.") or (key in RunKeys.settings and RunKeys.settings[key].default is None)


def _idle(combinations: Sequence[Combination], index: int) -> set[Combination]:
    """The combinations in which one key has no effect, such as momentum under sgd.

    Such a run stands for every value of the key. Its cell is empty, and the same setting never occurs with
    the cell filled.
    """

    @cache
    def with_it_filled(others: tuple[int, ...]) -> set[Combination]:
        return {tuple(values[i] for i in others) for values in combinations if values[index] is not None}

    def is_idle(values: Combination) -> bool:
        others = tuple(i for i, value in enumerate(values) if value is not None)
        return tuple(values[i] for i in others) not in with_it_filled(others)

    return {values for values in combinations if values[index] is None and is_idle(values)}


def _in_order(values: Iterable[Value]) -> list[Value]:
    """Numbers rising, then the rest as they came."""
    distinct = list(dict.fromkeys(values))
    numbers: list[Value] = [*sorted(value for value in distinct if isinstance(value, int | float))]
    return numbers + [value for value in distinct if not isinstance(value, int | float)]

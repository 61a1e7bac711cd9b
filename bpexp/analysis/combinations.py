"""Which rows of runs.csv belong to which combination of the swept keys."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from bpexp.analysis.runs import Row, Value, value_of
from bpexp.config.keys import RunKeys
from bpexp.data.options import DataOptions

Combination = tuple[Value, ...]


def assign(
    rows: Sequence[Row], keys: Sequence[str]
) -> tuple[dict[str, list[Value]], dict[Combination, list[Row]]]:
    """Return each key's values in order, and the rows of each combination of them, in order too.

    A run on which a key has no effect, such as momentum under sgd, serves every value of that key.
    """
    stored = defaultdict(list)
    for row in rows:
        stored[tuple(_cell(row, key) for key in keys)].append(row)

    order: dict[str, list[Value]] = {}
    served: dict[Combination, list[list[Value]]] = defaultdict(list)
    for index, key in enumerate(keys):
        idle = {values for values in _idle(list(stored), index) if not may_be_null(key, stored[values][0])}
        order[key] = _in_order(values[index] for values in stored if values not in idle) or [None]
        for values in stored:
            served[values].append(order[key] if values in idle else [values[index]])

    members: dict[Combination, list[Row]] = defaultdict(list)
    for values, group in stored.items():
        for combination in itertools.product(*served[values]):
            members[combination] += group

    def places(values: Combination) -> list[int]:
        return [order[key].index(value) for key, value in zip(keys, values, strict=True)]

    return order, {values: members[values] for values in sorted(members, key=places)}


def may_be_null(key: str, row: Row) -> bool:
    """Tell whether an empty cell is a value like any other, as in `patience=null` or under `hidden=[8,4]`."""
    if key == "width":
        return bool(value_of(row.get("depth")))
    if key in ("depth", "hidden"):
        return False  # the model has no use for them
    return key.startswith("data.") or (key in RunKeys.settings and RunKeys.settings[key].default is None)


def _cell(row: Row, key: str) -> Value:
    """runs.csv leaves a data key empty where it has its default."""
    value = value_of(row.get(key))
    if value is None and key.startswith("data."):
        default = getattr(DataOptions, key.removeprefix("data."), None)
        return default if isinstance(default, str | int | float) else None
    return value


def _idle(combinations: Sequence[Combination], index: int) -> Iterable[Combination]:
    """Yield the combinations whose cell at `index` is empty, and that never occur with it filled."""

    @cache
    def with_it_filled(places: tuple[int, ...]) -> set[Combination]:
        return {_at(places, values) for values in combinations if values[index] is not None}

    for values in combinations:
        if values[index] is None:
            places = tuple(place for place, value in enumerate(values) if value is not None)
            if _at(places, values) not in with_it_filled(places):
                yield values


def _at(places: Sequence[int], values: Combination) -> Combination:
    return tuple(values[place] for place in places)


def _in_order(values: Iterable[Value]) -> list[Value]:
    """Sort the numbers, and put the rest after them as they came."""
    distinct = list(dict.fromkeys(values))
    numbers = sorted(value for value in distinct if isinstance(value, int | float))
    return [*numbers, *(value for value in distinct if not isinstance(value, int | float))]

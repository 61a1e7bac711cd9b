"""Values, settings and scores as the reader sees them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bpexp.analysis.measures import Measure
from bpexp.analysis.runs import Value
from bpexp.analysis.task import Task
from bpexp.data.wording import printable
from bpexp.limits import MAX_RUNGS

MISSING = "–"
RATE_REACH = f"a factor of {10 ** (MAX_RUNGS / 2):,.0f} from the default rate"  # of lr=auto


@dataclass(frozen=True)
class Section:
    """A part of the verdict or the methods. A line may end in commands, each after a line break."""

    title: str
    lines: list[str]


def label(value: Value) -> str:
    """Write a swept value as it would be typed."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return printable(f"{value:.10g}" if isinstance(value, float) else str(value))


def describe(values: dict[str, Value]) -> str:
    return " ".join(f"{key}={label(value)}" for key, value in values.items())


def arm_name(arm: dict[str, Value]) -> str:
    """A word such as cross_entropy speaks for itself; a number or a list needs its key."""
    for value in arm.values():
        if isinstance(value, str) and value[:1].isalpha():
            return label(value)
    return describe(arm)


def score(value: float, task: Task, measure: Measure | None = None) -> str:
    if math.isnan(value):
        return MISSING
    return f"{100 * value:.{decimals(task)}f}%" if (measure or task.score).percent else significant(value, 4)


def decimals(task: Task) -> int:
    """A percentage has a second decimal only where the test set is large enough to resolve it."""
    return 2 if task.size("test") > 2000 else 1


def significant(value: float, digits: int, sign: str = "") -> str:
    """Round to so many digits, but write 24,310 rather than 2.431e+04."""
    return f"{float(f'{value:.{digits}g}'):{sign},.10g}"


def first_few(items: Sequence[str], limit: int = 3) -> str:
    shown = "; ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown}; and {len(items) - limit:,} more"


def listed(items: Iterable[str]) -> str:
    """Write "a, b and c", with each item once."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last

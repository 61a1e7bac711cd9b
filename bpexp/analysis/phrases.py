"""Values, settings and scores as the reader sees them."""

import math
from collections.abc import Sequence

from bpexp.analysis.combinations import Value
from bpexp.analysis.measures import Measure
from bpexp.analysis.task import Task
from bpexp.data.wording import printable

MISSING = "–"


def label(value: Value) -> str:
    """A swept value."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return printable(f"{value:.10g}" if isinstance(value, float) else str(value))


def describe(values: dict[str, Value]) -> str:
    return " ".join(f"{key}={label(value)}" for key, value in values.items())


def arm_name(arm: dict[str, Value]) -> str:
    """A word such as cross_entropy speaks for itself; a number or a list needs its key."""
    named = [value for value in arm.values() if isinstance(value, str) and value[:1].isalpha()]
    return label(named[0]) if named else describe(arm)


def score(value: float, task: Task, measure: Measure | None = None) -> str:
    if math.isnan(value):
        return MISSING
    return f"{100 * value:.{decimals(task)}f}%" if (measure or task.score).percent else significant(value, 4)


def decimals(task: Task) -> int:
    """Of a percentage: a second one only where the test set is large enough to resolve it."""
    return 2 if task.info.sizes[2] > 2000 else 1


def significant(value: float, digits: int, sign: str = "") -> str:
    """Rounded to so many digits, but 24,310 rather than 2.431e+04."""
    return f"{float(f'{value:.{digits}g}'):{sign},.10g}"


def first_few(items: Sequence[str], limit: int = 3) -> str:
    shown = "; ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown}; and {len(items) - limit:,} more"

"""How a setting is declared: once, as an attribute of the class that uses it.

    class Momentum(Optimizer):
        momentum: float = setting(0.9, FRACTION, "the share of the velocity that a step keeps")

Hydra's schema, validation, `fit`'s keywords, the run's id, its column and the methods text follow from that.
"""

import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from bpexp.errors import InputError, unknown

Effect = Literal["number", "switch", "graph"]
AUTO = "auto"


@dataclass(frozen=True)
class Constraint:
    kind: Any
    """The type that Hydra converts to."""
    canonical: Callable[[str, Any], Any]
    """(key, value) -> the value in its one form. Raises an InputError that says what the key takes."""


@dataclass(frozen=True)
class Setting:
    default: Any
    constraint: Constraint
    help: str
    effect: Effect = "number"
    """On a step's traced graph. A "number" is an input of it, so runs that differ in one train together. So
    is a "switch", but at its default it drops out. Each value of a "graph" setting has a graph of its own."""

    def checked(self, key: str, value: Any) -> Any:
        return None if value is None and self.default is None else self.constraint.canonical(key, value)


def setting(default: Any, constraint: Constraint, help: str, effect: Effect = "number") -> Any:
    return Setting(default, constraint, help, effect)


class Configurable:
    """A class with settings. An instance has the values that it is given, and the defaults for the rest."""

    settings: ClassVar[dict[str, Setting]] = {}

    def __init_subclass__(cls) -> None:
        declared = {key: value for key, value in vars(cls).items() if isinstance(value, Setting)}
        cls.settings = cls.settings | declared
        for key, declaration in declared.items():
            setattr(cls, key, declaration.default)

    def __init__(self, values: Mapping[str, Any] = {}) -> None:
        vars(self).update({key: values[key] for key in self.settings if values.get(key) is not None})


def whole(low: int, high: int = 2**63 - 1) -> Constraint:
    def canonical(key: str, value: Any) -> int:
        if not _is_number(value) or value != int(value) or value < low:
            raise _refuse(key, f"a whole number, {low} or more", value)
        if value > high:
            raise InputError(f"{key}={value} is beyond the limit of {high:,}")
        return int(value)

    return Constraint(int, canonical)


def real(expected: str, holds: Callable[[float], bool]) -> Constraint:
    def canonical(key: str, value: Any) -> float:
        if not _is_number(value) or not holds(value):
            raise _refuse(key, f"a number {expected}".strip(), value)
        return float(f"{float(value):.15g}")  # range(0.1,0.4,0.1) yields 0.30000000000000004

    return Constraint(float, canonical)


def one_of(*choices: Collection[str]) -> Constraint:
    """A registry among the `choices` is read at each check, and so includes plug-ins."""

    def canonical(key: str, value: Any) -> str:
        known = [name for names in choices for name in names]
        if value not in known:
            raise unknown(key, value, known)
        return str(value)

    return Constraint(str, canonical)


def list_of(item: Constraint, or_one: bool = False) -> Constraint:
    def canonical(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(item.canonical(key, entry) for entry in value)
        if not or_one:
            raise _refuse(key, f"a list in brackets, such as '{key}=[2,1]'", value)
        return item.canonical(key, value)

    return Constraint(Any, canonical)


def typed(kind: type, expected: str) -> Constraint:
    def canonical(key: str, value: Any) -> Any:
        if not isinstance(value, kind) or value == "":
            raise _refuse(key, expected, value)
        return value

    return Constraint(kind, canonical)


def or_word(word: str, number: Constraint, expected: str) -> Constraint:
    def canonical(key: str, value: Any) -> Any:
        if isinstance(value, str) and value != word:
            raise _refuse(key, f"{expected}, or {word}", value)
        return value if isinstance(value, str) else number.canonical(key, value)

    return Constraint(Any, canonical)


def searchable(number: Constraint) -> Constraint:
    """A sweep takes `auto` too, and puts numbers in its place before any is checked."""

    def canonical(key: str, value: Any) -> Any:
        if isinstance(value, str):
            if value == AUTO:
                raise InputError(
                    f"{key}=auto is a search over several runs, which only a sweep makes.\n"
                    "Give a number, or use bpexp sweep, bpexp train or bpexp.sweep."
                )
            with suppress(ValueError):  # as from ${oc.env:LR}. Hydra converts nothing for a key of two types.
                value = float(value)
        return number.canonical(key, value)

    return Constraint(Any, canonical)


def _path(key: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise _refuse(key, "the path of a file", value)
    return os.fspath(value)


def _refuse(key: str, expected: str, value: Any) -> InputError:
    return InputError(f"{key} must be {expected}, not {'null' if value is None else repr(value)}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(value) < math.inf  # type: ignore[operator]


NOT_NEGATIVE = real("from 0 up", lambda x: x >= 0)
POSITIVE = real("above 0", lambda x: x > 0)
FRACTION = real("from 0 up to, but not including, 1", lambda x: 0 <= x < 1)
BOOLEAN = typed(bool, "true or false")
FILE = Constraint(str, _path)

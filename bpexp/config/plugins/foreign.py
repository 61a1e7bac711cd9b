"""Calls into a user's code, whose faults become a few clear lines."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from bpexp.config.plugins.loading import describe
from bpexp.errors import InputError


@dataclass(frozen=True)
class UserCode:
    """A user's object, with the words that messages name it by."""

    title: str
    part: Any
    files: tuple[Path, ...] = ()
    """The files that its settings name."""

    def call(self, method: str, *arguments: Any, **named: Any) -> Any:
        return getattr(self.part, method)(*arguments, **named)

    def call_carefully(self, method: str, *arguments: Any, **named: Any) -> Any:
        """Raise `InputError` if the method raises, or changes its arguments."""
        return call_foreign(f"{method} of {self.title}", getattr(self.part, method), *arguments, **named)

    def tensor(self, method: str, result: Any, shape: Any, what: str = "") -> Tensor:
        """Return what the method gave, if that is a tensor of this shape."""
        if isinstance(result, Tensor) and tuple(result.shape) == tuple(shape):
            return result
        got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        purpose = f" for {what}" if what else ""
        raise InputError(
            f"{method} of {self.title} must return a tensor of shape {list(shape)}{purpose} here, "
            f"and returned {got}"
        )

    def several(self, method: str, result: Any, *names: str) -> tuple[Any, ...]:
        """Return what the method gave, if that has a value for each of the names."""
        if isinstance(result, tuple | list) and len(result) == len(names):
            return tuple(result)
        got = f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
        raise InputError(f"{method} of {self.title} must return ({', '.join(names)}), and returned {got}")


def call_foreign(name: str, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Call a function that must return, and must leave its arguments as they were."""
    given = [*arguments, *named.values()]
    before = copied(given)
    try:
        result = function(*arguments, **named)
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} raised {describe(error)}") from error
    for number, (argument, old) in enumerate(zip(given, before, strict=True), start=1):
        if not same(argument, old):
            raise InputError(
                f"{name} changed its inputs (argument {number}). Leave them as they are, and compute new "
                "tensors: `v = v - u`, not `v -= u`."
            )
    return result


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `value`, with the function applied to each tensor and array in its lists, tuples and dicts."""
    if isinstance(value, dict):
        return type(value)({key: mapped(function, value[key]) for key in value})
    if type(value) in (list, tuple):
        return type(value)(mapped(function, entry) for entry in value)
    if isinstance(value, Tensor | np.ndarray):
        return function(value)
    return value


def copied(value: Any) -> Any:
    return mapped(lambda array: array.clone() if isinstance(array, Tensor) else array.copy(), value)


def same(new: Any, old: Any) -> bool:
    """Tell whether two values agree in all their tensors, arrays and numbers. A NaN equals a NaN."""
    if type(new) is not type(old):
        return False
    if isinstance(old, dict):
        return set(new) == set(old) and all(same(new[key], old[key]) for key in old)
    if isinstance(old, list | tuple):
        return len(new) == len(old) and all(map(same, new, old))
    if isinstance(old, Tensor | np.ndarray):
        if new.shape != old.shape or new.dtype != old.dtype:
            return False
        both_nan = (new != new) & (old != old)
        return bool(((new == old) | both_nan).all())
    if isinstance(old, Number):
        return str(new) == str(old)
    return True

"""Calls into a user's code, whose faults become a few clear lines."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
from torch import Tensor

from bpexp.config.plugins.loading import describe
from bpexp.errors import InputError


def call_foreign(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which must return and leave them as they were. Pass it copies."""
    before = copied(arguments)
    try:
        result = function(*arguments)
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} raised {describe(error)}") from error
    for number, (argument, old) in enumerate(zip(arguments, before, strict=True), start=1):
        if not same(argument, old):
            raise InputError(
                f"{name} changed its inputs (argument {number}). Leave them as they are, and compute new "
                "tensors: `v = v - u`, not `v -= u`."
            )
    return result


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with the function applied to each tensor and array in its lists, tuples and dicts."""
    if isinstance(value, dict):
        return type(value)({key: mapped(function, each) for key, each in value.items()})
    if type(value) in (list, tuple):
        return type(value)(mapped(function, each) for each in value)
    return function(value) if isinstance(value, Tensor | np.ndarray) else value


def copied(value: Any) -> Any:
    return mapped(lambda each: each.clone() if isinstance(each, Tensor) else each.copy(), value)


def same(new: Any, old: Any) -> bool:
    """In all their tensors, arrays and numbers. Other objects aren't looked into."""
    if type(new) is not type(old):
        return False
    if isinstance(old, dict):
        return new.keys() == old.keys() and all(same(new[key], old[key]) for key in old)
    if isinstance(old, list | tuple):
        return len(new) == len(old) and all(map(same, new, old))
    if isinstance(old, Tensor | np.ndarray):
        alike = (new.shape, new.dtype) == (old.shape, old.dtype)
        return alike and bool(((new == old) | (new != new) & (old != old)).all())
    return not isinstance(old, Number) or str(new) == str(old)  # as text, a NaN equals itself

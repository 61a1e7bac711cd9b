"""Calls into a user's code, whose faults become a few clear lines."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bpexp.errors import InputError


def call_foreign(name: str, function: Callable[..., Any], *arguments: Tensor | list[Tensor]) -> Any:
    """`function(*arguments)`, which must return and leave them as they were. Pass it copies."""
    before = [[tensor.clone() for tensor in _listed(argument)] for argument in arguments]
    try:
        result = function(*arguments)
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} raised {describe(error)}") from error
    for number, (argument, old) in enumerate(zip(arguments, before, strict=True), start=1):
        new = _listed(argument)
        if len(new) != len(old) or not all(map(_same, new, old)):
            raise InputError(
                f"{name} changed its inputs (argument {number}). Leave them as they are, and compute new "
                "tensors: `v = v - u`, not `v -= u`."
            )
    return result


def describe(error: BaseException, file: str | None = None) -> str:
    """The error, and the last line of the user's `file` that led to it: by default, the first file called."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == (file or frames[0].filename)]
    where = f"\n  at {Path(own[-1].filename).name}, line {own[-1].lineno}: {own[-1].line}" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def _listed(argument: Tensor | list[Tensor]) -> list[Tensor]:
    return argument if isinstance(argument, list) else [argument]


def _same(new: object, old: Tensor) -> bool:
    return (
        isinstance(new, Tensor)
        and (new.shape, new.dtype) == (old.shape, old.dtype)
        and torch.allclose(new, old, rtol=0, atol=0, equal_nan=True)
    )

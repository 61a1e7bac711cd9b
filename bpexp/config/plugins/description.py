"""A plug-in's code, and the values that the code refers to, as text."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Number
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from bpexp.backprop.plugins import Plugin
from bpexp.config.plugins.loading import is_users

Opens = Callable[[Any], bool]
"""Whether a function or an object is looked into, or just named."""


def describe_all(part: Any) -> list[str]:
    """With the text of the file that defines it, and of the user's modules that are imported from there."""
    home, seen = type(part).__module__, dict[int, Any]()

    def opens(value: Any) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        return module == home or type(value) is SimpleNamespace or is_users(sys.modules.get(module or ""))

    description = list(_describe(part, opens, seen))
    files = set[str]()
    waiting = [each.__globals__ for each in seen.values() if isinstance(each, FunctionType) and opens(each)]
    while waiting:
        names = waiting.pop()
        if (file := names.get("__file__")) and file not in files and Path(file).is_file():
            files.add(file)
            waiting += [vars(module) for value in names.values() if is_users(module := _module_of(value))]
    return [*description, *sorted(Path(file).read_text(errors="replace") for file in files)]


def _module_of(value: Any) -> Any:
    name = getattr(value, "__module__", None) if callable(value) else None
    return value if isinstance(value, ModuleType) else sys.modules.get(name or "")


def format_1_fingerprint(plugin: Plugin) -> str:
    """What format 1 stored for an activation: its own module's code, and its results on fixed inputs."""
    part, home = plugin.part, type(plugin.part).__module__
    code = list(_describe(part, lambda value: getattr(value, "__module__", None) == home, {}))
    z = torch.linspace(-4.6, 4.7, 192, dtype=torch.float64).sinh().view(3, 8, 8)
    with torch.no_grad():
        results = [a := part.forward(z), part.derivative(z, a)]
    behaviour = [f"{value:.6g}" for result in results for value in result.flatten().tolist()]
    return hashlib.sha256(repr((code, behaviour)).encode()).hexdigest()[:16]


def _describe(value: Any, opens: Opens, seen: dict[int, Any]) -> Iterator[str]:
    """Constants by value, and the functions and objects that it `opens` by their source and all they use."""
    value = getattr(value, "__func__", value)
    if value is None or isinstance(value, Number | str | bytes):
        yield repr(value)
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield repr(value.tolist())
    elif id(value) not in seen:
        seen[id(value)] = value  # kept alive, so that no other object gets its id
        for part in _parts(value, opens):
            yield from _describe(part, opens, seen)


def _parts(value: Any, opens: Opens) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return value if isinstance(value, list | tuple) else sorted(value, key=repr)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if not opens(value):
        return [getattr(value, "__name__", type(value).__name__)]
    if not isinstance(value, FunctionType):
        return [
            (name, getattr(value, name))
            for name in dir(value)
            if not name.startswith("__") or name == "__call__"
        ]
    try:
        source = inspect.getsource(value)
    except OSError:  # typed at a prompt
        source = f"{value.__code__.co_code!r} {value.__code__.co_names} {value.__code__.co_consts}"
    referred = inspect.getclosurevars(value)
    return source, value.__defaults__, sorted({**referred.globals, **referred.nonlocals}.items())

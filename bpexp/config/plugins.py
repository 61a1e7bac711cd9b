"""Loading plug-in files, and telling one version of a plug-in from another."""

import hashlib
import inspect
import runpy
import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Number
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch

from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.errors import InputError


def load_plugins(paths: str | Path | Iterable[str | Path] | None) -> None:
    """Run each file afresh, so that an edit takes effect in a process that has seen the file before."""
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths or ()):
        path = path.expanduser()
        if not path.is_file():
            raise InputError(f"the plug-in file {path} doesn't exist")
        before = dict(PLUGINS)
        try:
            runpy.run_path(str(path), run_name="bpexp_plugin")
        except Exception as error:
            lines = [
                frame.lineno
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename == str(path)
            ]
            where = f"{path}, line {lines[-1]}" if lines else path
            raise InputError(f"the plug-in file {where} raised {type(error).__name__}: {error}") from error
        if all(plugin is before.get(key) for key, plugin in PLUGINS.items()):
            raise InputError(
                f'{path} registers nothing. Put @bpexp.activation("name"), loss or rule on a class.'
            )


def fingerprint(plugin: Plugin) -> str:
    """A hash of the plug-in's code and of what it computes.

    The code alone would miss a change in an imported helper; the values alone, one outside their range.
    """
    code = list(_describe(plugin.part, type(plugin.part).__module__, {}))
    return hashlib.sha256(repr((code, _behaviour(plugin))).encode()).hexdigest()[:16]


def _describe(value: Any, module: str, seen: dict[int, Any]) -> Iterator[str]:
    """Constants by value, and the functions and objects of `module` by their source and all they refer to."""
    value = getattr(value, "__func__", value)
    if value is None or isinstance(value, Number | str | bytes):
        yield repr(value)
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield repr(value.tolist())
    elif id(value) not in seen:
        seen[id(value)] = value  # kept alive, so that no other object gets its id
        for part in _parts(value, module):
            yield from _describe(part, module, seen)


def _parts(value: Any, module: str) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return value if isinstance(value, list | tuple) else sorted(value, key=repr)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if getattr(value, "__module__", None) != module:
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


def _behaviour(plugin: Plugin) -> list[str]:
    """Its results on fixed inputs, to 6 digits, which machines agree on."""
    part = plugin.part
    z = torch.linspace(-4.6, 4.7, 192, dtype=torch.float64).sinh().view(3, 8, 8)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        if plugin.kind == "activation":
            results = [a := part.forward(z), part.derivative(z, a)]
        elif plugin.kind == "loss":
            a, y = (z / 20).sigmoid(), (z.sin() > 0).double()
            results = [part.value(a, y), part.derivative(a, y)]
        else:
            results = [part.send_back(z.sin(), z.cos(), z.tanh())]
    return [f"{value:.6g}" for result in results for value in result.flatten().tolist()]

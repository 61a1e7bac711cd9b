"""Loading plug-in files, and telling one version of a plug-in from another."""

import hashlib
import inspect
import runpy
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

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
    cls = type(plugin.part)
    members = {name: getattr(plugin.part, name) for name in dir(plugin.part) if not name.startswith("__")}
    code = list(_describe(members, cls.__module__, set()))
    return hashlib.sha256(repr((code, _behaviour(plugin))).encode()).hexdigest()[:16]


def _describe(named: dict[str, Any], module: str, seen: set[int]) -> Iterator[str]:
    """Constants, and the source of functions along with what they refer to in their own module."""
    for name, member in sorted(named.items()):
        value = getattr(member, "__func__", member)
        if isinstance(value, int | float | str):
            yield f"{name} = {value!r}"
        elif isinstance(value, FunctionType) and value.__module__ == module and id(value) not in seen:
            seen.add(id(value))
            try:
                yield inspect.getsource(value)
            except OSError:  # typed at a prompt
                yield f"{value.__code__.co_code!r} {value.__code__.co_names} {value.__code__.co_consts}"
            referred = inspect.getclosurevars(value)
            yield from _describe({**referred.globals, **referred.nonlocals}, module, seen)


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

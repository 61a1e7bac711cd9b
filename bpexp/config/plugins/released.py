"""The fingerprints that formats 1 and 2 stored, by which their networks' plug-ins are still recognised.

Nothing here may change: it must give the very text that those releases hashed.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Number
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from bpexp.backprop.kinds import KINDS
from bpexp.backprop.parts import Parameters
from bpexp.backprop.plugins import Plugin
from bpexp.config.plugins.loading import is_users
from bpexp.engine.graph import Graph, Node
from bpexp.engine.tracing import AS_WRITTEN, trace

Opens = Callable[[Any], bool]
"""It tells whether a function or an object is looked into, or just named."""

_UNITS = 5
_BATCH = (_UNITS, 7)


def is_released_fingerprint(fingerprint: str, plugin: Plugin, values: Mapping[str, Any]) -> bool:
    """Tell whether a release gave this fingerprint to the activation or layer, as it is now."""
    if plugin.kind not in ("activation", "layer"):
        return False
    for make in (_traced_in_format_2, _untraced_in_format_2, _in_format_1):
        with suppress(Exception), torch.no_grad():  # code that can't take their made-up sizes isn't theirs
            if fingerprint in make(plugin, values):
                return True
    return False


def _traced_in_format_2(plugin: Plugin, values: Mapping[str, Any]) -> list[str]:
    """Return two fingerprints, since a plug-in's text counted too if it read a shape."""
    flags, shapes, use = _use(plugin, values)
    graph = trace(use, {str(i): (shape, torch.float64) for i, shape in enumerate(shapes)})
    text = graph.rewritten(_as_released).text()
    return [_hash(flags, text, []), _hash(flags, text, _describe_all(plugin.instance(values)))]


def _as_released(graph: Graph, node: Node) -> Node | None:
    """Users' arithmetic bore no mark, and logsumexp didn't look out for infinities."""
    if node.value == AS_WRITTEN:
        return graph.add(node.op, node.args, node.shape, node.dtype)
    match node:
        case Node("where", (Node("lt", (Node("abs", (largest,)), _)), same, _)) if same is largest:
            return largest if largest.op == "amax" else None
    return None


def _untraced_in_format_2(plugin: Plugin, values: Mapping[str, Any]) -> list[str]:
    flags, shapes, use = _use(plugin, values)
    matrices = {}
    for i, shape in enumerate(shapes):
        spread = torch.linspace(-4.6, 4.7, shape[0] * shape[1], dtype=torch.float64).sinh().view(1, *shape)
        matrices[str(i)] = (i * spread).sin().abs() if i else spread
    results = [f"{x:.6g}" for result in use(matrices).values() for x in result.flatten().tolist()]
    return [_hash(flags, _describe_all(plugin.instance(values)), results) + "-text"]


def _use(plugin: Plugin, values: Mapping[str, Any]) -> tuple[list[Any], list[tuple[int, int]], Any]:
    """Return the plug-in's flags, the shapes of some matrices, and a function that uses it on those."""
    part = KINDS[plugin.kind].registry[plugin.name](values)
    if plugin.kind == "activation":

        def activation(given: dict[str, Any]) -> dict[str, Any]:
            a = part.forward(given["0"])
            return {"result 0": a, "result 1": part.derivative(given["0"], a)}

        return [part.surrogate], [_BATCH], activation

    firsts = part.parameters(_UNITS)

    def layer(given: dict[str, Any]) -> dict[str, Any]:
        z, e, column = given.values()
        p = Parameters()
        for i, name in enumerate(firsts):
            first = torch.as_tensor(firsts[name], dtype=z.dtype)
            p[name] = (column if first.ndim == 0 else z.new_ones((1, *first.shape)) * first) * (i + 2)
        y, saved = part.forward(p, z)
        e_in, grads = part.backward(p, saved, e)
        return {
            f"result {i}": result for i, result in enumerate([y, e_in, *(grads[name] for name in firsts)])
        }

    flags = [{name: torch.as_tensor(first).tolist() for name, first in firsts.items()}]
    return flags, [_BATCH, _BATCH, (_UNITS, 1)], layer


def _in_format_1(plugin: Plugin, values: Mapping[str, Any]) -> list[str]:
    """Format 1 knew an activation by its own module's code, and its results on fixed inputs."""
    home = type(plugin.part).__module__
    code = list(_describe(plugin.part, lambda value: getattr(value, "__module__", None) == home, {}))
    z = torch.linspace(-4.6, 4.7, 192, dtype=torch.float64).sinh().view(3, 8, 8)
    a = plugin.part.forward(z)
    results = [a, plugin.part.derivative(z, a)]
    return [_hash(code, [f"{value:.6g}" for result in results for value in result.flatten().tolist()])]


def _hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _describe_all(part: Any) -> list[str]:
    """Describe it, with the text of its file and of the user's modules that are imported there."""
    home = type(part).__module__
    seen: dict[int, Any] = {}

    def opens(value: Any) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        return module == home or type(value) is SimpleNamespace or is_users(sys.modules.get(module or ""))

    description = list(_describe(part, opens, seen))
    files = set[str]()
    waiting = [f.__globals__ for f in seen.values() if isinstance(f, FunctionType) and opens(f)]
    while waiting:
        names = waiting.pop()
        if (file := names.get("__file__")) and file not in files and Path(file).is_file():
            files.add(file)
            waiting += [vars(module) for value in names.values() if is_users(module := _module_of(value))]
    return [*description, *sorted(Path(file).read_text(errors="replace") for file in files)]


def _module_of(value: Any) -> Any:
    name = getattr(value, "__module__", None) if callable(value) else None
    return value if isinstance(value, ModuleType) else sys.modules.get(name or "")


def _describe(value: Any, opens: Opens, seen: dict[int, Any]) -> Iterator[str]:
    """Yield constants by value, and what it `opens` by its source and all that this uses."""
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

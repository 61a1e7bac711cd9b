"""How fast a function's results change as its arguments move: forward-mode differentiation of a graph."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from bpexp.engine.graph import Node
from bpexp.engine.tracing import Function, Traced

_SLOPES: dict[str, Callable[[Any, Any], Any]] = {  # of y = op(x)
    "neg": lambda x, y: -1,
    "abs": lambda x, y: x.sign(),
    "sqrt": lambda x, y: 0.5 / y,
    "rsqrt": lambda x, y: -0.5 * y / x,
    "exp": lambda x, y: y,
    "expm1": lambda x, y: y + 1,
    "log": lambda x, y: 1 / x,
    "log1p": lambda x, y: 1 / (1 + x),
    "tanh": lambda x, y: 1 - y * y,
    "sigmoid": lambda x, y: y * (1 - y),
    "erf": lambda x, y: 2 / math.sqrt(math.pi) * (-x * x).exp(),
    "sin": lambda x, y: x.cos(),
    "cos": lambda x, y: -x.sin(),
}
_FLAT = ("sign", "floor", "ceil", "round")


def tangents(function: Function, at: Mapping[str, Any], direction: Mapping[str, Any]) -> dict[str, Any]:
    """Return d/dt of each result of `function(at + t direction)` at t = 0. `at` are a loop's own operands."""
    first = next(iter(at.values()))
    if not isinstance(first, Traced):
        return _by_autograd(function, at, direction)
    results = function(dict(at))
    tangent_of = {x.node: direction[name] for name, x in at.items()}
    for node in first.graph.needed_for(y.node for y in results.values()):
        arg_tangents = [tangent_of.get(arg) for arg in node.args]
        if node.dtype == torch.bool or node.op in _FLAT or all(d is None for d in arg_tangents):
            continue
        y = Traced(first.graph, node)
        args = [Traced(first.graph, arg) for arg in node.args]
        dy = _tangent(node, y, args, arg_tangents)
        if dy.node.shape != node.shape:
            dy = dy + y.zeros_like()
        tangent_of[node] = dy
    return {
        name: tangent_of[y.node] if y.node in tangent_of else y.zeros_like() for name, y in results.items()
    }


def _by_autograd(function: Function, at: Mapping[str, Any], direction: Mapping[str, Any]) -> dict[str, Any]:
    """Do the same on real tensors, for a function that can't be traced."""
    names: list[str] = []

    def flat(*values: Any) -> tuple[Any, ...]:
        results = function(dict(zip(at, values, strict=True)))
        names.extend(results)
        return tuple(results.values())

    _, found = torch.autograd.functional.jvp(flat, tuple(at.values()), tuple(direction[name] for name in at))
    return dict(zip(names, found, strict=True))


def _tangent(node: Node, y: Any, args: list[Any], arg_tangents: list[Any]) -> Any:
    """Apply the chain rule to y = op(a) or y = op(a, b). The tangent of a constant argument is None."""
    a, b = args[0], args[-1]
    da, db = arg_tangents[0], arg_tangents[-1]

    def through(via_a: Callable[[], Any], via_b: Callable[[], Any]) -> Any:
        if da is None:
            return via_b()
        if db is None:
            return via_a()
        return via_a() + via_b()

    def either(condition: Any, *choices: Any) -> Any:
        return torch.where(condition, *(y.zeros_like() if d is None else d for d in choices))

    match node.op:
        case "add":
            return through(lambda: da, lambda: db)
        case "sub":
            return through(lambda: da, lambda: -db)
        case "mul":
            return through(lambda: da * b, lambda: a * db)
        case "div":
            return through(lambda: da / b, lambda: -y * db / b)
        case "matmul":
            return through(lambda: da @ b, lambda: a @ db)
        case "maximum" | "minimum":
            return either(b == y, db, da)
        case "where":
            return either(a, *arg_tangents[1:])
        case "sum":
            return da.sum(node.value - 2, True)
        case "amax" | "amin":
            chosen = (a == y).to(y.dtype)
            return (da * chosen).sum(node.value - 2, True) / chosen.sum(node.value - 2, True)
        case "transpose":
            return da.mT
        case "gather":
            return y.like(y.graph.gather(da.node, node.value.array))
        case "reshape":
            return y.like(y.graph.reshape(da.node, node.shape))
        case "cast" | "expand":
            return da.to(y.dtype)
    return da * _SLOPES[node.op](a, y)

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
    """d/dt of each result of `function(at + t direction)`, at t = 0. `at` are a loop's own operands."""
    first = next(iter(at.values()))
    if not isinstance(first, Traced):
        return _by_autograd(function, at, direction)
    results, moving = function(dict(at)), {x.node: direction[name] for name, x in at.items()}
    for node in first.graph.needed_for(y.node for y in results.values()):
        moves = [moving.get(arg) for arg in node.args]
        if node.dtype != torch.bool and node.op not in _FLAT and any(d is not None for d in moves):
            y, *args = (Traced(first.graph, each) for each in (node, *node.args))
            dy = _tangent(node, y, args, moves)
            moving[node] = dy if dy.node.shape == node.shape else dy + y.zeros_like()
    return {name: moving[y.node] if y.node in moving else y.zeros_like() for name, y in results.items()}


def _by_autograd(function: Function, at: Mapping[str, Any], direction: Mapping[str, Any]) -> dict[str, Any]:
    """For a function that can't be traced."""
    names: list[str] = []

    def flat(*values: Any) -> tuple[Any, ...]:
        results = function(dict(zip(at, values, strict=True)))
        names.extend(results)
        return tuple(results.values())

    _, moves = torch.autograd.functional.jvp(flat, tuple(at.values()), tuple(direction[name] for name in at))
    return dict(zip(names, moves, strict=True))


def _tangent(node: Node, y: Any, args: list[Any], moves: list[Any]) -> Any:
    """A move is None where its argument stays as it is."""
    a, b, da, db = args[0], args[-1], moves[0], moves[-1]

    def through(first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        return second() if da is None else first() if db is None else first() + second()

    def either(condition: Any, *moves: Any) -> Any:
        return torch.where(condition, *(y.zeros_like() if d is None else d for d in moves))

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
            return either(a, *moves[1:])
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

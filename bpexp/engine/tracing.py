"""Turning a function into a graph, by calling it once on `standins` for its tensors."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from bpexp.engine import ops  # noqa: F401  # teaches the stand-ins their ops
from bpexp.engine.graph import Graph, Node, Shape
from bpexp.engine.standins import (
    AS_WRITTEN,
    Recording,
    Traced,
    Untraceable,
    as_refusal,
    cast,
    lift,
    transposed,
)

__all__ = ["AS_WRITTEN", "Function", "Traced", "Untraceable", "trace"]

Function = Callable[[dict[str, Any]], Mapping[str, Any]]
"""A function takes matrices by name, and returns new values for some of them."""


def trace(function: Function, inputs: Mapping[str, tuple[Shape, torch.dtype]]) -> Recording:
    """Return the function's graph, or raise `Untraceable` if it does anything that a graph can't hold."""
    graph = Recording()
    stand_ins = {}
    for name, (shape, dtype) in inputs.items():
        graph.shapes[name] = shape
        stand_ins[name] = Traced(graph, graph.add("input", (), shape, dtype, name))
        stand_ins[name].shares_memory = True
    try:
        for name, value in function(stand_ins).items():
            node = _as_matrix(graph, lift(graph, value))
            graph.outputs[name] = _fitted(graph, node, *inputs[name]) if name in inputs else node
    except Exception as error:  # whatever it is, real tensors will either do it or raise it again
        raise graph.refusal or as_refusal(error) from None
    if graph.refusal:
        raise graph.refusal
    return graph


def _as_matrix(graph: Graph, value: Traced) -> Node:
    """A vector becomes one line of a matrix, as it does when it is broadcast."""
    return transposed(graph, value.node) if value.axes == (0,) else value.node


def _fitted(graph: Graph, node: Node, shape: Shape, dtype: torch.dtype) -> Node:
    node = cast(graph, node, dtype)
    return node if node.shape == shape else graph.add("expand", (node,), shape, dtype)

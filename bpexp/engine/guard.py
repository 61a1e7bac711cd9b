"""A graph that holds a user's code is trusted only once it has given what a direct call gives.

The two are compared on real tensors of the operands' own shapes: on the operands as they are, and on larger
and smaller numbers, which take the branches that a fresh network doesn't.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from bpexp.engine.graph import Graph, Node, Shape
from bpexp.engine.torch_ops import torch_function
from bpexp.engine.tracing import Function, Untraceable, trace

Tensors = dict[str, Tensor]

_SCALES = (4.0, 0.25)  # of the other numbers that are tried
_ROUNDINGS = 64  # by which a result may be off, and by which inputs are disturbed to see how that grows
_DISTURBANCES = 4
_MARGIN = 4


def faithful_graph(
    function: Function, inputs: Mapping[str, tuple[Shape, torch.dtype]], operands: Mapping[str, Tensor]
) -> Graph:
    """Trace the function, and raise `Untraceable` unless the graph computes what the function does."""
    graph = trace(function, inputs)
    if not graph.has_user_code:
        return graph
    if trace(function, inputs).text() != graph.text():
        raise Untraceable("a value that changes from call to call, such as noise")
    # These are the first run's matrices in the first step, as [1, height, width].
    first = {name: tensor[(0,) * (tensor.ndim - 2)][None] for name, tensor in operands.items()}
    tables = {node.args[0].value for node in graph.nodes() if node.op == "columns"}
    random = np.random.default_rng(0)
    with torch.no_grad():
        for given in _trials(first, tables, random):
            if not _agrees(graph, function, given, tables, random):
                raise Untraceable("a result that differs from a direct call's")
    return graph


def evaluate(graph: Graph, given: Tensors) -> Tensors:
    """Compute the graph's outputs with one torch op for each node."""
    device = next(iter(given.values())).device
    given = given | {name: tensor.to(device) for name, tensor in graph.tensors.items()}
    values: dict[Node, Tensor] = {}
    for node in graph.nodes():
        if node.op == "input":
            values[node] = given[node.value]
        elif node.op == "constant":
            values[node] = torch.tensor(node.value, dtype=node.dtype, device=device).view(1, 1, 1)
        else:
            # The interpreter's ops expect three axes before the matrix.
            arguments = [values[arg][None, None] for arg in node.args]
            values[node] = torch_function(node)(*arguments)[0, 0]
    return {name: values[node] for name, node in graph.outputs.items()}


def _trials(first: Tensors, tables: set[str], random: np.random.Generator) -> Iterator[Tensors]:
    yield first
    for scale in _SCALES:
        trial = dict(first)
        for name, tensor in first.items():
            if name in tables or not tensor.is_floating_point():
                continue
            if not tensor.any():  # as a bias, a memory or a clock is at the start
                trial[name] = _uniform(tensor, random)
            elif _is_measured(tensor) and tensor.numel() > 1:  # a single number is a setting with a range
                trial[name] = tensor * scale * (0.5 + _uniform(tensor, random))
        yield trial


def _agrees(
    graph: Graph, function: Function, given: Tensors, tables: set[str], random: np.random.Generator
) -> bool:
    """Tell whether the graph differs from a direct call by no more than rounding explains."""
    try:
        expected = _call(function, given, graph)
    except Exception:  # the function refuses these values, and the graph doesn't
        return False
    found = evaluate(graph, given)
    if found.keys() != expected.keys():
        return False
    precision = max(torch.finfo(node.dtype).eps for node in graph.nodes() if node.dtype.is_floating_point)
    # Torch has shortcuts of its own, such as softplus(z) = z above 20.
    rounding = max(_ROUNDINGS * precision, 1e-8)
    gaps = {name: _distance(found[name], expected[name]) for name in expected}
    sizes = {name: float(value.nan_to_num(0, 0, 0).abs().max()) for name, value in expected.items()}
    suspects = [name for name in expected if gaps[name] > rounding * sizes[name]]

    # A sign or a quotient may blow rounding up. Then the direct call moves as far when its inputs are nudged.
    for _ in range(_DISTURBANCES):
        if not suspects:
            break
        nudges = {
            name: tensor * rounding * (2 * _uniform(tensor, random) - 1)
            for name, tensor in given.items()
            if name not in tables and _is_measured(tensor)
        }
        for sign in (1, -1):
            nudged = {name: given[name] + sign * nudge for name, nudge in nudges.items()}
            moved = _call(function, given | nudged, graph)
            suspects = [
                name for name in suspects if gaps[name] > _MARGIN * _distance(moved[name], expected[name])
            ]
    return not suspects


def _call(function: Function, given: Tensors, graph: Graph) -> Tensors:
    """Call the function directly, and give each result the dtype that the graph stores it in."""
    results = function(dict(given))
    dtypes = {name: node.dtype for name, node in graph.outputs.items()}
    return {name: value.to(dtypes.get(name, value.dtype)) for name, value in results.items()}


def _distance(first: Tensor, second: Tensor) -> float:
    """Return the largest difference. A NaN equals a NaN, and is infinitely far from any number."""
    equal = (first == second) | (first.isnan() & second.isnan())
    gaps = (first.double() - second.double()).abs().nan_to_num(torch.inf, torch.inf)
    return float(gaps.masked_fill(equal, 0).max())


def _is_measured(tensor: Tensor) -> bool:
    """Whole numbers are labels, counts or masks, and mean nothing once they are moved."""
    return tensor.is_floating_point() and not torch.equal(tensor, tensor.round())


def _uniform(like: Tensor, random: np.random.Generator) -> Tensor:
    return torch.from_numpy(random.random(like.shape)).to(like)

"""A computation on matrices, as nodes in the order in which they were made."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

Shape = tuple[int, int]

REDUCTIONS = ("sum", "amax", "amin")
"""Their `value` is the axis, which they leave with length 1."""
STRUCTURAL = ("input", "constant", "transpose", "matmul", "columns", "gather", "reshape", *REDUCTIONS)
"""Every other op is elementwise, and broadcasts its arguments."""


class Indices:
    """The lines that a gather takes from its matrix, in order. −1 stands for a line of zeros."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array.astype(np.int64)
        self._digest = hashlib.sha256(self.array.tobytes()).hexdigest()
        self._tensors: dict[torch.device, torch.Tensor] = {}

    def on(self, device: torch.device) -> torch.Tensor:
        """Return them as a tensor, which is copied to each device only once."""
        if device not in self._tensors:
            self._tensors[device] = torch.from_numpy(self.array).to(device)
        return self._tensors[device]

    def __repr__(self) -> str:
        return f"Indices({self._digest})"


class Rows(int):
    """The length of a batch's axis. It is marked so that a square matrix still has a direction."""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: torch.dtype
    value: Any = None
    """An input's name, a constant's number, a reduction's axis, or a gather's `Indices`."""


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[tuple, Node] = {}
        self.outputs: dict[str, Node] = {}
        """Each output is the new value of the input of that name."""
        self.tensors: dict[str, torch.Tensor] = {}
        """Inputs that the function brought itself, as [1, height, width]."""
        self.shapes: dict[str, Shape] = {}
        """The shapes of all inputs, even of those that are only written."""
        self.reads_shapes = False
        """Whether a user's code asked for a shape, and so may make another graph for other shapes."""

    def add(
        self, op: str, args: tuple[Node, ...], shape: Shape, dtype: torch.dtype, value: Any = None
    ) -> Node:
        """Return the node for an op. The same op on the same arguments is one node, however often written."""
        key = op, args, shape, dtype, repr(value)
        if key not in self._nodes:
            self._nodes[key] = Node(op, args, shape, dtype, value)
        return self._nodes[key]

    def constant(self, value: float, dtype: torch.dtype) -> Node:
        return self.add("constant", (), (1, 1), dtype, float(value))

    def elementwise(self, op: str, *args: Node, dtype: torch.dtype | None = None) -> Node:
        height, width = (_broadcast([arg.shape[axis] for arg in args]) for axis in (0, 1))
        return self.add(op, args, (height, width), dtype or args[-1].dtype)

    def gather(self, matrix: Node, lines: np.ndarray) -> Node:
        """Take these lines of a matrix, with −1 for a line of zeros. Two gathers in a row become one."""
        if matrix.op == "gather":
            lines = np.where(lines < 0, -1, matrix.value.array[lines])
            matrix = matrix.args[0]
        if np.array_equal(lines, np.arange(matrix.shape[0])):
            return matrix
        return self.add("gather", (matrix,), (len(lines), matrix.shape[1]), matrix.dtype, Indices(lines))

    def reshape(self, matrix: Node, shape: Shape) -> Node:
        """Give the same numbers in another shape. Each node either joins whole lines or splits them."""
        if matrix.op == "reshape" and matrix.args[0].shape == shape:
            return matrix.args[0]
        if matrix.shape == shape:
            return matrix
        fewer, more = sorted((matrix.shape[0], shape[0]))
        if more % fewer:
            matrix = self.reshape(matrix, (1, shape[0] * shape[1]))
        return self.add("reshape", (matrix,), shape, matrix.dtype)

    def nodes(self) -> list[Node]:
        """List the nodes that the outputs need, each after its arguments."""
        return self.needed_for(self.outputs.values())

    def needed_for(self, results: Iterable[Node]) -> list[Node]:
        needed = set(results)
        for node in reversed(self._nodes.values()):
            if node in needed:
                needed.update(node.args)
        return [node for node in self._nodes.values() if node in needed]

    def uses(self) -> Counter[Node]:
        """Count how often each node is an argument or an output."""
        uses = Counter(arg for node in self.nodes() for arg in node.args)
        uses.update(self.outputs.values())
        return uses

    def rewritten(self, rule: Callable[["Graph", Node], Node | None]) -> "Graph":
        """Copy the graph node by node. `rule` may replace each copy once its arguments are in."""
        graph = Graph()
        new: dict[Node, Node] = {}
        for old in self.nodes():
            node = graph.add(old.op, tuple(new[arg] for arg in old.args), old.shape, old.dtype, old.value)
            new[old] = rule(graph, node) or node
        graph.outputs = {name: new[node] for name, node in self.outputs.items()}
        graph.tensors = self.tensors
        graph.shapes = self.shapes
        return graph

    def text(self) -> str:
        """Write out all that it computes, a node to a line. Graphs with equal texts give equal results."""
        number = {node: i for i, node in enumerate(self.nodes())}
        lines = []
        for node in number:
            args = [number[arg] for arg in node.args]
            are_rows = [type(length) is Rows for length in node.shape]
            lines.append(f"{node.op} {args} {node.shape} {node.dtype} {node.value!r} {are_rows}")
        lines += [f"{name} = {number[node]}" for name, node in self.outputs.items()]
        lines += [f"{name} = {tensor.tolist()}" for name, tensor in self.tensors.items()]
        return "\n".join(lines)


def _broadcast(lengths: list[int]) -> int:
    longest = max(lengths)
    if any(n not in (1, longest) for n in lengths):
        raise ValueError(f"the lengths {lengths} don't broadcast")
    if any(type(n) is Rows and n == longest for n in lengths):
        return Rows(longest)
    return longest

"""The axis along which each matrix is stored. Where a kernel needs the other one, a "turn" copies it over."""

from dataclasses import dataclass

from bpexp.engine.graph import REDUCTIONS, Graph, Node, Rows, Shape

VIEWS = ("transpose", "gather")
"""These copy nothing: a kernel reads them from their argument's memory."""
FREE = ("input", "constant", *VIEWS)
"""No kernel computes these."""


@dataclass(frozen=True)
class MemoryLayout:
    nodes: list[Node]
    outputs: dict[str, Node]
    axis: dict[Node, int]
    """The one along which a node's vectors run."""


def stored_axis(shape: Shape, lanes: int) -> int:
    """Choose the axis that fills the vectors best.

    If there is little in it, choose a batch's rows, unless they are the longer axis: then a product turns
    its small factor, and not its large one.
    """
    height, width = shape
    if height == 1 or width == 1:
        return int(width > 1)
    fill = [length / padded(length, lanes) for length in shape]
    usual = int(type(width) is Rows and not 2 * lanes <= height <= width)
    return usual if 1.15 * fill[usual] >= fill[1 - usual] else 1 - usual


def padded(length: int, lanes: int) -> int:
    """Round a length up to whole vectors. What the padding holds is computed along, and never looked at."""
    return length if length == 1 else -(-length // lanes) * lanes


def strides(shape: Shape, axis: int, lanes: int) -> tuple[Shape, int]:
    """Return a matrix's strides, with 0 for an axis of length 1, and its size, all counted in numbers."""
    if 1 in shape:
        return (int(shape[0] > 1), int(shape[1] > 1)), padded(max(shape), lanes)
    line = padded(shape[axis], lanes)
    if line % 128 == 0:  # lines a power of two apart would compete for a few sets of the cache
        line += lanes
    return (line, 1) if axis else (1, line), line * shape[1 - axis]


def is_gathered(node: Node) -> bool:
    """Say whether the node is a gather, or the transpose of one."""
    return node.op == "gather" or (node.op == "transpose" and is_gathered(node.args[0]))


def lay_out(graph: Graph, lanes: int) -> MemoryLayout:
    """Copy the graph's nodes, with an axis for each, and with the turns and copies that they need."""
    planner = _Planner(lanes)
    nodes = graph.nodes()
    tables = {node.args[0] for node in nodes if node.op == "columns"}
    new: dict[Node, Node] = {}
    for node in nodes:
        if node in tables:
            new[node] = planner.add(node.op, (), node, 0)
        else:
            new[node] = planner.place(node, [new[arg] for arg in node.args])

    outputs: dict[str, Node] = {}
    for name, old in graph.outputs.items():
        node = planner.turn(new[old], stored_axis(graph.shapes[name], lanes))
        if node.op in FREE or node in outputs.values() or node in planner.gathered_from:
            node = planner.copy(node)
        outputs[name] = node
    return MemoryLayout(list(planner.axis), outputs, planner.axis)


class _Planner:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.axis: dict[Node, int] = {}  # in the order in which the nodes are to be computed
        self.gathered_from: set[Node] = set()
        self._turned: dict[Node, Node] = {}
        self._copied: dict[Node, Node] = {}

    def add(self, op: str, args: tuple[Node, ...], like: Node, along: int) -> Node:
        node = Node(op, args, like.shape, like.dtype, like.value)
        self.axis[node] = along
        return node

    def copy(self, node: Node) -> Node:
        return self.add("expand", (node,), node, self.axis[node])

    def turn(self, node: Node, along: int) -> Node:
        """Return the same matrix, such that vectors can be loaded along this axis."""
        if self.axis[node] == along:
            return node
        if 1 in node.shape:  # it lies the same way along both axes, once it is stored
            return self._stored(node) if is_gathered(node) else node
        if node.op == "transpose":  # so that one turn serves a matrix and its transpose
            return self.add("transpose", (self.turn(node.args[0], 1 - along),), node, along)
        if node not in self._turned:
            self._turned[node] = self.add("turn", (node,), node, along)
        return self._turned[node]

    def place(self, node: Node, args: list[Node]) -> Node:
        """Add a node of the graph, whose arguments have been added as `args`."""
        along = stored_axis(node.shape, self.lanes)
        match node.op:
            case "columns":
                along = 0
            case "transpose":
                along = 1 - self.axis[args[0]]
            case "gather":
                along = 1
                args = self._gather_args(node, args[0])
            case "reshape":  # it is a turn too, from a tall matrix's lines to a wide one's columns, or back
                along = int(node.shape[0] > args[0].shape[0])
                args = [self.turn(args[0], 1 - along)]
            case "matmul":  # one factor is read in vectors, and the other number by number
                args[along] = self.turn(args[along], along)
            case "block_products":  # every block reads the weights again, so they are put in that order
                along = 1
                args = [self.turn(arg, 1) for arg in args]
            case "summed_products":
                along = 0
                args[0] = self.turn(args[0], 0)
            case _ if node.op in REDUCTIONS:
                along = 1 - node.value
                args = [self.turn(args[0], along)]
            case _ if args:
                along = self._elementwise_axis(args, along)
                args = [self.turn(arg, along) for arg in args]
        return self.add(node.op, tuple(args), node, along)

    def _elementwise_axis(self, args: list[Node], best: int) -> int:
        """Follow a gather, or else the whole matrices among the arguments if they agree."""
        axes = {self.axis[arg] for arg in args if is_gathered(arg)}
        axes = axes or {self.axis[arg] for arg in args if 1 not in arg.shape}
        return axes.pop() if len(axes) == 1 else best

    def _gather_args(self, gather: Node, matrix: Node) -> list[Node]:
        """Put the matrix in scratch memory. There a line of zeros, if one is needed, is a fixed way off."""
        matrix = self._stored(self.turn(matrix, 1))
        self.gathered_from.add(matrix)
        if gather.value.array.min() >= 0:
            return [matrix]
        zero = Node("constant", (), (1, 1), matrix.dtype, 0.0)
        zeros = Node("expand", (zero,), (1, matrix.shape[1]), matrix.dtype)
        self.axis |= {zero: 1, zeros: 1}
        return [matrix, zeros]

    def _stored(self, node: Node) -> Node:
        if node.op in FREE and node not in self._copied:
            self._copied[node] = self.copy(node)
        return self._copied.get(node, node)

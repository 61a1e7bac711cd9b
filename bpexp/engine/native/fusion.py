"""Nodes into groups, each of which is one pass over a matrix.

A group has at most one head: a product, a reduction, a fetch of columns or a turn. Elementwise ops follow on
the head's tile before that is stored. This one rule fuses the bias, σ′ and the update into their products.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bpexp.engine.graph import REDUCTIONS, Node, Shape
from bpexp.engine.native.layout import FREE, VIEWS, MemoryLayout

PRODUCTS = ("matmul", "block_products", "summed_products")
TURNS = ("turn", "reshape")
HEADS = (*PRODUCTS, *TURNS, *REDUCTIONS, "columns")
_SHORT = {"add", "sub", "mul", "plus_product", "minus_product", "neg"}
_SHORT |= {"maximum", "minimum", "gt", "cast", "expand", "sigmoid"}
_MOST_ON_A_TILE = 8  # a product's tile is unrolled, so each op on it is compiled some twenty times


@dataclass(eq=False)
class Group:
    shape: Shape
    axis: int
    nodes: list[Node] = field(default_factory=list)

    @property
    def head(self) -> Node | None:
        return self.nodes[0] if self.nodes[0].op in HEADS else None

    def takes(self, nodes: list[Node]) -> bool:
        """Say whether these elementwise nodes can be done in the same pass, and are worth it."""
        views = [arg for node in nodes for arg in node.args if arg.op in VIEWS]
        if any(read in self.nodes for view in views for read in reads(view)):
            return False  # they would read entries that the pass has yet to write
        if self.head is None or self.head.op == "columns":
            return True
        if self.head.op in TURNS:
            return False
        after = [*self.nodes[1:], *nodes]
        short = len(after) <= _MOST_ON_A_TILE and all(node.op in _SHORT for node in after)
        return short or 1 in self.shape


def source(node: Node) -> Node:
    """Return the node whose memory this one is read from."""
    while node.op in VIEWS:
        node = node.args[0]
    return node


def reads(node: Node) -> Iterator[Node]:
    """Yield the node's arguments, and in place of a view those of the view."""
    for arg in node.args:
        if arg.op in VIEWS:
            yield from reads(arg)
        else:
            yield arg


def fuse(layout: MemoryLayout) -> list[Group]:
    """Compute each node as late as can be, in the first group that has to store something made of it."""
    groups: list[Group] = []
    done = {node for node in layout.nodes if node.op in FREE}
    order = {node: i for i, node in enumerate(layout.nodes)}
    for root in _stored_nodes(layout):
        nodes = sorted(_needed_for(root, done), key=order.__getitem__)
        done.update(nodes)
        for head in nodes:
            if head.op in HEADS:
                groups.append(Group(head.shape, layout.axis[head], [head]))
        elementwise = [node for node in nodes if node.op not in HEADS]
        if not elementwise:
            continue
        frame = root.shape, layout.axis[root]
        if groups and (groups[-1].shape, groups[-1].axis) == frame and groups[-1].takes(elementwise):
            groups[-1].nodes += elementwise
        else:
            groups.append(Group(*frame, elementwise))
    return groups


def _stored_nodes(layout: MemoryLayout) -> list[Node]:
    """List the outputs, and the nodes that are used other than entry by entry, in order."""
    stored = set(layout.outputs.values())
    numbers: set[Node] = set()  # a run's own arithmetic, such as 1 − β, which can all come first
    for node in layout.nodes:
        for arg in node.args:
            same_frame = arg.shape == node.shape and layout.axis[arg] == layout.axis[node]
            if node.op in HEADS or node.op in VIEWS or not same_frame:
                stored.add(arg)
        if node.shape == (1, 1) and numbers.issuperset(node.args):
            numbers.add(node)
    in_order = [node for node in layout.nodes if node in stored]
    return sorted(in_order, key=lambda node: node not in numbers)


def _needed_for(root: Node, done: set[Node]) -> set[Node]:
    found = set()
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node not in found and node not in done:
            found.add(node)
            waiting += node.args
    return found

"""The same graph in fewer ops, for the torch engine: on a GPU each op is a kernel to launch."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from bpexp.engine.graph import Graph, Node
from bpexp.engine.tracing import AS_WRITTEN

Once = Callable[[Node], bool]
"""Whether a node has one use, and so goes away with it."""


def fewer_ops(graph: Graph) -> Graph:
    return _matching(_factored(_matching(graph, _whole_op)), _sum_with_product)


def _matching(graph: Graph, rule: Callable[[Graph, Node, Once], Node | None]) -> Graph:
    uses, olds, new_uses = graph.uses(), iter(graph.nodes()), Counter[Node]()

    def counted(new: Graph, node: Node) -> Node:
        node = rule(new, node, lambda arg: new_uses[arg] == 1) or node
        new_uses[node] += uses[next(olds)]
        return node

    return graph.rewritten(counted)


def _whole_op(graph: Graph, node: Node, once: Once) -> Node | None:
    """Torch has one op each for a − a · a, for softmax and for its logarithm."""
    match node:
        case Node("mul", (a, Node("sub", (Node("constant", value=1), same), value=None))) if a is same:
            return graph.add("add_mul", (a, a, a), a.shape, a.dtype, -1)
        case Node("div", (Node("exp", (x,)) as odds, Node("sum", (same,), value=axis))) if odds is same:
            return _normalised(graph, "softmax", x, axis)
        case Node("sub", (Node("log", (Node("sum", (Node("exp", (x,)),), value=axis),)), same)) if x is same:
            logarithm = _normalised(graph, "log_softmax", x, axis)
            return logarithm and graph.elementwise("neg", logarithm)
    return None


def _normalised(graph: Graph, op: str, shifted: Node, axis: int) -> Node | None:
    match shifted:
        case Node("sub", (z, Node("amax", (same,)) as largest)) if z is same and largest.value == axis:
            return graph.add(op, (z,), z.shape, z.dtype, axis)
    return None


def _sum_with_product(graph: Graph, node: Node, once: Once) -> Node | None:
    if node.op not in ("add", "sub") or node.value == AS_WRITTEN:
        return None
    sign = 1 if node.op == "add" else -1
    for term, product in (node.args, node.args[::-1])[: 2 if sign == 1 else 1]:
        op, factors = product.op, product.args
        if op == "sum" and product.value == 1 and term.op == "input":  # a product with a column of ones
            ones = graph.add("expand", (graph.constant(1, node.dtype),), (factors[0].shape[1], 1), node.dtype)
            op, factors = "matmul", (*factors, ones)
        if once(product) and (op == "mul" or (op == "matmul" and product.shape == node.shape)):
            return graph.add(f"add_{op}", (term, *factors), node.shape, node.dtype, sign)
    return None


def _factored(graph: Graph) -> Graph:
    """If an input multiplies many results that are all linear in one node, it multiplies that one instead."""
    products = [n for n in graph.nodes() if n.op == "mul" and n.args[0].op == "input"]
    numbers = Counter(node.args[0] for node in products if node.args[0].shape == (1, 1))
    number = max(numbers, key=numbers.__getitem__, default=None)
    scaled, olds = {node for node in products if node.args[0] is number}, iter(graph.nodes())
    if number is None or len(scaled) < 2 or not (root := _common_root(graph, scaled)):
        return graph

    def moved(new: Graph, node: Node) -> Node | None:
        if (old := next(olds)) is not root:
            return node.args[1] if old in scaled else None
        times = partial(new.elementwise, "mul", new.add("input", (), (1, 1), number.dtype, number.value))
        match node:
            case Node("mul", (Node("sub", (late, early)), factor)):  # one op, once `late` is known
                term = new.elementwise("neg", new.elementwise("mul", early, times(factor)))
                return new.elementwise("add", term, new.elementwise("mul", late, times(factor)))
            case Node("mul", (late, factor)):
                return new.elementwise("mul", late, times(factor))
        return times(node)

    return graph.rewritten(moved)


def _common_root(graph: Graph, scaled: set[Node]) -> Node | None:
    """Follow the results back along their longest paths, as long as nothing else needs what lies on them."""
    depth, uses = dict[Node, int](), graph.uses()
    for node in graph.nodes():
        depth[node] = 1 + max((depth[arg] for arg in node.args), default=0)
    reached = Counter(node.args[1] for node in scaled)
    while True:
        node = max(reached, key=depth.__getitem__)
        if reached.pop(node) < uses[node] or node in scaled:
            return None
        if not reached:
            return node
        if node.op in ("add", "sub"):
            reached.update(node.args)
        elif node.op in ("mul", "matmul", "transpose", "sum"):
            reached[max(node.args, key=depth.__getitem__)] += 1
        else:
            return None

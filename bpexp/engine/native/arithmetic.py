"""The only pass that changes rounding. It looks at nothing but a node and its arguments.

It leaves a user's arithmetic as written, since that may count on x / x being 1, or on x · x − x · x being 0.
"""

from bpexp.engine.graph import Graph, Node
from bpexp.engine.tracing import AS_WRITTEN


def contract(graph: Graph) -> Graph:
    return graph.rewritten(_reciprocal).rewritten(_multiply_add)


def _reciprocal(graph: Graph, node: Node) -> Node | None:
    """Dividing takes twenty times as long as multiplying, so a divisor that is repeated is inverted once."""
    if node.op != "div" or node.value == AS_WRITTEN:
        return None
    divisor = node.args[1]
    if divisor.shape == node.shape or divisor.op == "constant":
        return None
    inverse = graph.elementwise("div", graph.constant(1, node.dtype), divisor)
    return graph.elementwise("mul", node.args[0], inverse)


def _multiply_add(graph: Graph, node: Node) -> Node | None:
    if node.op not in ("add", "sub") or node.value == AS_WRITTEN:
        return None
    left, right = node.args
    if right.op == "mul":
        return graph.elementwise("plus_product" if node.op == "add" else "minus_product", left, *right.args)
    if left.op == "mul" and node.op == "add":
        return graph.elementwise("plus_product", right, *left.args)
    return None

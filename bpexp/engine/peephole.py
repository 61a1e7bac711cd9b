"""Peephole passes for the torch engine: the same graph in fewer ops, each of which is a kernel on a GPU."""

from collections import Counter

from bpexp.engine.graph import Graph, Node
from bpexp.engine.tracing import AS_WRITTEN


def fewer_ops(graph: Graph) -> Graph:
    graph = graph.rewritten(_use_torchs_fused_op)
    graph = _hoist_common_factor(graph)
    return _fuse_multiply_adds(graph)


def _use_torchs_fused_op(graph: Graph, node: Node) -> Node | None:
    """Torch has one op each for a (1 − a), for softmax and for its logarithm."""
    match node:
        case Node("mul", (a, Node("sub", (Node("constant", value=1), same), value=None))) if a is same:
            return graph.add("add_mul", (a, a, a), a.shape, a.dtype, -1)
        case Node("div", (Node("exp", (x,)) as odds, Node("sum", (same,), value=axis))) if odds is same:
            return _softmax(graph, "softmax", x, axis)
        case Node("sub", (Node("log", (Node("sum", (Node("exp", (x,)),), value=axis),)), same)) if x is same:
            if log_softmax := _softmax(graph, "log_softmax", x, axis):
                return graph.elementwise("neg", log_softmax)
    return None


def _softmax(graph: Graph, op: str, shifted: Node, axis: int) -> Node | None:
    """Return `op` of z, if `shifted` is z minus its maximum along the axis."""
    match shifted:
        case Node("sub", (z, Node("amax", (same,)) as largest)) if z is same and largest.value == axis:
            return graph.add(op, (z,), z.shape, z.dtype, axis)
    return None


def _fuse_multiply_adds(graph: Graph) -> Graph:
    """Make one op of term ± product, wherever nothing else uses the product."""
    old_uses = graph.uses()
    old_nodes = iter(graph.nodes())  # in the order in which `rewritten` visits them
    uses = Counter[Node]()

    def fuse(new_graph: Graph, node: Node) -> Node:
        node = _multiply_add(new_graph, node, uses) or node
        uses[node] += old_uses[next(old_nodes)]
        return node

    return graph.rewritten(fuse)


def _multiply_add(graph: Graph, node: Node, uses: Counter[Node]) -> Node | None:
    if node.value == AS_WRITTEN:
        return None
    match node:
        case Node("add", (a, b)):
            readings = [(a, 1, b), (b, 1, a)]
        case Node("sub", (a, b)):
            readings = [(a, -1, b)]
        case _:
            return None
    for term, sign, product in readings:
        if uses[product] != 1:
            continue
        if product.op == "mul":
            return graph.add("add_mul", (term, *product.args), node.shape, node.dtype, sign)
        if product.shape != node.shape:
            continue
        if product.op == "matmul":
            return graph.add("add_matmul", (term, *product.args), node.shape, node.dtype, sign)
        if product.op == "sum" and product.value == 1 and term.op == "input":
            # A bias's update sums over the rows, which is a product with a column of ones.
            (summed,) = product.args
            ones = graph.add("expand", (graph.constant(1, node.dtype),), (summed.shape[1], 1), node.dtype)
            return graph.add("add_matmul", (term, summed, ones), node.shape, node.dtype, sign)
    return None


def _hoist_common_factor(graph: Graph) -> Graph:
    """If a number multiplies many results that are all linear in one node, multiply that node instead.

    Under SGD the number is the learning rate, the results are the gradients, and the node is δᴸ.
    """
    products_by_number: dict[Node, set[Node]] = {}
    for node in graph.nodes():
        if node.op == "mul" and node.args[0].op == "input" and node.args[0].shape == (1, 1):
            products_by_number.setdefault(node.args[0], set()).add(node)
    if not products_by_number:
        return graph
    number, products = max(products_by_number.items(), key=lambda item: len(item[1]))
    root = _common_root(graph, products)
    if len(products) < 2 or root is None:
        return graph
    old_nodes = iter(graph.nodes())  # in the order in which `rewritten` visits them

    def move_factor(new_graph: Graph, node: Node) -> Node | None:
        old = next(old_nodes)
        if old is root:
            return _scaled(new_graph, node, new_graph.add("input", (), (1, 1), number.dtype, number.value))
        if old in products:
            return node.args[1]
        return None

    return graph.rewritten(move_factor)


def _scaled(graph: Graph, node: Node, number: Node) -> Node:
    """Multiply a node by a number, with as much of the work as possible done before the steps."""

    def mul(a: Node, b: Node) -> Node:
        return graph.elementwise("mul", a, b)

    match node:
        case Node(
            "mul", (Node("sub", (a, y)), weight)
        ):  # (a − y) · weight, of which only a is found stepwise
            weight = mul(number, weight)
            return graph.elementwise("add", graph.elementwise("neg", mul(y, weight)), mul(a, weight))
        case Node("mul", (error, weight)):
            return mul(error, mul(number, weight))
    return mul(number, node)


def _common_root(graph: Graph, products: set[Node]) -> Node | None:
    """Follow the products back along their longest paths, as long as nothing else needs what lies on them."""
    uses = graph.uses()
    depth: dict[Node, int] = {}
    for node in graph.nodes():
        depth[node] = 1 + max((depth[arg] for arg in node.args), default=0)

    frontier = Counter(product.args[1] for product in products)  # with the number of paths to each node
    while True:
        node = max(frontier, key=depth.__getitem__)
        paths = frontier.pop(node)
        if paths < uses[node] or node in products:
            return None
        if not frontier:
            return node
        if node.op in ("add", "sub"):
            frontier.update(node.args)
        elif node.op in ("mul", "matmul", "transpose", "sum"):
            frontier[max(node.args, key=depth.__getitem__)] += 1
        else:
            return None

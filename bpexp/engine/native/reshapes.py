"""Takes out the reshapes around a product, which would each copy a matrix.

A *tall* matrix [height · blocks, rows] and the *wide* one [height, blocks · rows] have the same numbers in
the same order. In memory they differ, since each line is padded to whole vectors. So this pass moves a
reshape from tall to wide past the ops that use it, until it meets the reshape back. Two ops take a tall
factor as it is:

    block_products     W @ wide(x), as a tall matrix: one product for each block
    summed_products    d @ wide(x)ᵀ: one chain of sums, through all blocks in turn

The `value` of both is the number of blocks. No sum changes its order.
"""

import numpy as np

from bpexp.engine.graph import STRUCTURAL, Graph, Node


def remove_reshapes(graph: Graph) -> Graph:
    if not any(node.op == "reshape" for node in graph.nodes()):
        return graph
    return graph.rewritten(_without_reshape)


def _without_reshape(graph: Graph, node: Node) -> Node | None:
    if node.op == "reshape":
        return graph.reshape(node.args[0], node.shape)
    if node.op == "gather":
        return graph.gather(node.args[0], node.value.array)
    if node.op == "matmul":
        return _product(graph, node)
    if node.op not in STRUCTURAL:
        return _elementwise(graph, node)
    return None


def _blocks(node: Node) -> int:
    """Return the number of blocks if the node makes a tall matrix wide, and else 0."""
    return node.args[0].shape[0] // node.shape[0] if node.op == "reshape" else 0


def _product(graph: Graph, node: Node) -> Node | None:
    left, right = node.args
    if blocks := _blocks(right):
        tall = right.args[0]
        if tall.op != "gather" and blocks % 8 == 0:
            tall = _stored_by_block(graph, tall, blocks)
        shape = left.shape[0] * blocks, tall.shape[1]
        return graph.reshape(graph.add("block_products", (left, tall), shape, node.dtype, blocks), node.shape)
    if right.op == "transpose" and (blocks := _blocks(right.args[0])):
        tall = right.args[0].args[0]
        return graph.add("summed_products", (left, tall), node.shape, node.dtype, blocks)
    return None


def _stored_by_block(graph: Graph, tall: Node, blocks: int) -> Node:
    """Copy each block's lines together. A power of two apart, they would share a few sets of the cache."""
    order = np.arange(tall.shape[0]).reshape(-1, blocks).T.ravel()
    copy = graph.add("expand", (graph.gather(tall, order),), tall.shape, tall.dtype)
    return graph.gather(copy, np.argsort(order))


def _elementwise(graph: Graph, node: Node) -> Node | None:
    blocks_of_wide_args = {_blocks(arg) for arg in node.args if arg.shape[1] > 1}
    if len(blocks_of_wide_args) != 1 or 0 in blocks_of_wide_args or node.op == "expand":
        return None
    (blocks,) = blocks_of_wide_args
    height = node.shape[0]

    def as_tall(arg: Node) -> Node:
        """Write out a broadcast as a gather, which copies nothing."""
        if arg.shape == (1, 1):
            return arg
        if arg.shape[1] == 1:  # a number for each line, as a bias is
            return graph.gather(arg, np.repeat(np.arange(height), blocks))
        if arg.shape[0] < height:  # one line for all
            return graph.gather(arg.args[0], np.tile(np.arange(blocks), height))
        return arg.args[0]

    tall = graph.elementwise(node.op, *map(as_tall, node.args), dtype=node.dtype)
    return graph.reshape(tall, node.shape)

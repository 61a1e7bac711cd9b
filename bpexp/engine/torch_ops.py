"""The torch function for each op of a graph, on tensors [steps, groups, runs of a group, height, width]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bpexp.engine.graph import REDUCTIONS, Indices, Node

VIEWS = ("transpose", "expand", "reshape")
"""The result of these ops may share its argument's memory."""


def torch_function(node: Node, in_place: bool = False) -> Callable[..., Tensor]:
    """Return the function that computes the node. With `in_place` it may overwrite its first argument."""
    if node.op in REDUCTIONS:
        return partial(getattr(torch, node.op), dim=node.value - 2, keepdim=True)
    match node.op:
        case "softmax" | "log_softmax":
            return partial(getattr(torch, node.op), dim=node.value - 2)
        case "matmul":
            return partial(_add_product, None)
        case "add_matmul":
            return partial(_add_product, sign=node.value, in_place=in_place)
        case "add_mul":
            return partial(torch.addcmul, value=node.value)
        case "columns":
            return gather_columns
        case "gather":
            return partial(_gather_lines, node.value)
        case "reshape":
            return lambda x: x.reshape(*x.shape[:-2], *node.shape)
        case "expand":
            return lambda x: x.expand(*x.shape[:-2], *node.shape)
        case "transpose":
            return lambda x: x.mT
        case "cast":
            return lambda x: x.to(node.dtype)
    return getattr(torch, node.op)


def gather_columns(table: Tensor, index: Tensor) -> Tensor:
    """Take the columns `index` [..., 1, rows] of the one matrix `table`, as [..., height, rows]."""
    table_rows = table.mT.flatten(0, -2)
    return table_rows[index[..., 0, :]].mT


def _gather_lines(lines: Indices, matrix: Tensor) -> Tensor:
    if lines.array.min() < 0:
        matrix = torch.nn.functional.pad(matrix, (0, 0, 0, 1))  # so that line −1 is one of zeros
    return matrix[..., lines.on(matrix.device), :]


def _add_product(
    term: Tensor | None, left: Tensor, right: Tensor, sign: int = 1, in_place: bool = False
) -> Tensor:
    """Compute term ± left @ right as one batched product.

    If a group's runs share the right factor, as they share their inputs, their left ones are one tall matrix.
    """
    tensors = [left, right] if term is None else [term, left, right]
    leading = [max(tensor.shape[axis] for tensor in tensors) for axis in range(3)]
    height = left.shape[3]
    right_is_shared = right.shape[2] == 1

    def batched(tensor: Tensor) -> Tensor:
        tensor = tensor.expand(*leading, height, -1)
        if right_is_shared:
            return tensor.flatten(2, 3).flatten(0, 1)
        return tensor.flatten(0, 2)

    left = batched(left)
    right = right.expand(*leading[:2], -1, -1, -1).flatten(0, 2)
    if term is None:
        result = torch.bmm(left, right)
    elif in_place and term.is_contiguous():
        batched(term).baddbmm_(left, right, alpha=sign)
        return term
    else:
        result = batched(term).baddbmm(left, right, alpha=sign)
    return result.view(*leading, height, -1)

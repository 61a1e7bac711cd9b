"""The one matrix product that the passes use."""

import torch
from torch import Tensor


def matmul(left: Tensor, right: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
    """`out = left @ right` for every run, or `out += left @ right`.

    `right` may have one matrix per group instead of one per run. A group's runs are then set on top of one
    another, which makes one tall product out of many small ones.
    """
    target, groups = out, right.shape[0]
    if groups != left.shape[0]:
        left, target = left.view(groups, -1, left.shape[2]), out.view(groups, -1, out.shape[2])
    if add:
        target.baddbmm_(left, right)
    else:
        torch.bmm(left, right, out=target)
    return out

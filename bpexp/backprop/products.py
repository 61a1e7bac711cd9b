"""The one matrix product that the passes use, and the memory layouts that make it fast.

No layout changes a tensor's shape or meaning. The thresholds come from timing MKL on AVX2.
"""

import torch
from torch import Tensor


def matmul(left: Tensor, right: Tensor, out: Tensor, *, subtract: bool = False) -> Tensor:
    """`out = left @ right` for every run, or `out -= left @ right`.

    `right` may have one matrix per group instead of one per run. A group's runs are then set on top of one
    another, which makes one tall product out of many small ones.
    """
    groups, inner, columns = right.shape
    if groups == left.shape[0]:
        _product(left, right, out, subtract)
    else:
        _product(left.view(groups, -1, inner), right, out.view(groups, -1, columns), subtract)
    return out


def _product(left: Tensor, right: Tensor, out: Tensor, subtract: bool) -> Tensor:
    (groups, rows, inner), columns = left.shape, right.shape[2]
    if inner == 1:  # a batch of one row: BLAS is slow at outer products
        return out.addcmul_(left, right, value=-1) if subtract else torch.mul(left, right, out=out)
    if out.stride(1) == 1:  # BLAS writes row by row, so have it write the transpose
        left, right, out = right.mT, left.mT, out.mT
    elif not subtract and out.is_cpu and columns < 16 <= rows and (columns <= 4 or inner >= 64):
        # Rows this short leave the vector registers half empty, and the transpose is worth a copy.
        return out.copy_(torch.bmm(right.mT, left.mT, out=out.new_empty(groups, columns, rows)).mT)
    return out.baddbmm_(left, right, alpha=-1) if subtract else torch.bmm(left, right, out=out)


def laid_out(weights: Tensor, groups: int | None = None) -> Tensor:
    """The weights, stored column by column where that is faster. Give `groups` for the first layer.

    BP4 updates whole lines of memory, at full speed if their length is a multiple of 8. With the bias, a
    row's seldom is.
    """
    runs, units, _ = weights.shape
    if groups in (None, runs):
        return weights.mT.contiguous().mT if units >= 16 and units % 8 == 0 else weights
    tall = runs // groups * units
    if tall >= 96 and tall % 8 == 0:
        return weights.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    return weights

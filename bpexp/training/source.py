"""The data on the device: one unscaled copy, which each group of runs scales in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bpexp.data.dataset import Dataset, Split


@dataclass(frozen=True)
class Source:
    x: Tensor
    """[all rows, in]"""
    y: Tensor
    """Class indices [all rows], or targets [all rows, out]"""
    shift: Tensor | None = None
    """[groups, 1, in], like `scale`. None leaves x as it is."""
    scale: Tensor | None = None
    target_mean: Tensor | None = None
    """[groups, 1, out], like `target_std`"""
    target_std: Tensor | None = None
    has_missing: bool = False

    @classmethod
    def of(cls, data: Dataset, splits: Sequence[Split], dtype: torch.dtype, device: torch.device) -> Self:
        def by_group(name: str, dtype: torch.dtype) -> Tensor:
            return torch.from_numpy(np.stack([getattr(split, name) for split in splits]))[:, None].to(
                device, dtype
            )

        x, y = torch.from_numpy(data.x).to(device), torch.from_numpy(data.y).to(device)
        shift = by_group("shift", x.dtype) if any(split.shift.any() for split in splits) else None
        targets = [
            by_group(name, y.dtype) if data.card.regression else None
            for name in ("target_mean", "target_std")
        ]
        return cls(x, y, shift, by_group("scale", dtype), targets[0], targets[1], data.has_missing)

    def gather(self, index: Tensor, x: Tensor, y: Tensor) -> None:
        """Write the rows `index` [..., groups, rows] to x [..., rows, in] and y [..., out, rows]."""
        rows = self.x.index_select(0, index.flatten()).view(*index.shape, -1)
        # The shift comes off in the data's own precision: a timestamp's last digits don't fit in float32.
        x.copy_(rows if self.shift is None else rows.sub_(self.shift))
        if self.scale is not None:
            x.mul_(self.scale)
        if self.has_missing:
            x.nan_to_num_()  # 0 is the training mean
        targets = self.y.index_select(0, index.flatten()).view(*index.shape, -1)
        if self.y.ndim == 1:
            torch.eq(targets.mT, torch.arange(y.shape[-2], device=y.device)[:, None], out=y)
            return
        if self.target_mean is not None and self.target_std is not None:
            targets.sub_(self.target_mean).div_(self.target_std)
        y.copy_(targets.mT)

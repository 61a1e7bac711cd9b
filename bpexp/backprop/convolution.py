"""Convolution and max pooling, along a line or over an image.

A convolution is a dense layer on patches, so BP1 to BP4 hold for it as they are. Between layers an image is
flattened in torch's order, so with C channels, K places in the kernel and P positions of the kernel:

    a         [C · pixels, rows]
    patches   [C · K, P · rows]       a column for each position in each row
    z         [channels · P, rows]    computed as [channels, P · rows]
"""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from bpexp.backprop.parts import UNITS, Parameters, Shape, Tensor, Tensors
from bpexp.backprop.passes import Dense, Layer
from bpexp.errors import InputError
from bpexp.settings import whole


class Conv(Dense):
    """z = W · patch + b at each position, as in torch's Conv1d and Conv2d. W is [channels, C · K].

    `padding` is the number of zeros on each side, or "same" to keep the input's size.
    """

    def __init__(
        self, channels: int, kernel: int, stride: int = 1, padding: int | str = 0, *, bias: bool = True
    ) -> None:
        self.channels: int = whole(1).canonical("the channels of Conv", channels)
        self.kernel: int = whole(1).canonical("the kernel of Conv", kernel)
        self.stride: int = whole(1).canonical("the stride of Conv", stride)
        self.padding = padding if padding == "same" else whole(0).canonical("the padding of Conv", padding)
        if padding == "same" and stride > 1:
            raise InputError('Conv with padding="same" needs a stride of 1; give the padding as a number')
        super().__init__(self.channels, bias)

    def windows(self, shape: Shape) -> "Windows":
        if isinstance(self.padding, str):  # an even kernel gets its odd zero at the end
            return windows(shape, self.kernel, 1, (self.kernel - 1) // 2, self.kernel // 2)
        return windows(shape, self.kernel, self.stride, self.padding, self.padding)

    def parameters(self, shape: Shape, draw: Any) -> dict[str, Any]:  # type: ignore[override]
        return super().parameters(self.windows(shape).patch_size, draw)

    def output_shape(self, shape: Shape) -> Shape:
        return self.channels, *self.windows(shape).positions

    def forward(self, p: Parameters, a: Tensor) -> tuple[Tensor, Tensor]:
        windows = self.windows(p.shape)
        patches = reshaped(windows.patches(a), windows.patch_size)
        z, _ = super().forward(p, patches)
        return reshaped(z, self.channels * windows.count), patches

    def backward(self, p: Parameters, patches: Tensor, delta: Tensor) -> tuple[Any, Tensors]:
        return super().backward(p, patches, reshaped(delta, self.channels))  # BP3 and BP4 sum over P too

    def send_back(self, p: Parameters, patches: Tensor, delta: Tensor) -> Tensor:
        windows = self.windows(p.shape)
        e = super().send_back(p, patches, delta)  # BP2, for each entry of each patch
        return windows.sum_by_pixel(reshaped(e, windows.patch_size * windows.count))


class MaxPool(Layer):
    """The largest value in each window of this `size`, by channel. Leftover pixels are dropped."""

    def __init__(self, size: int) -> None:
        self.size: int = whole(1).canonical("the size of MaxPool", size)

    def windows(self, shape: Shape) -> "Windows":
        return windows(shape, self.size, self.size, 0, 0)

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0], *self.windows(shape).positions

    def forward(self, p: Parameters, a: Tensor) -> tuple[Tensor, Tensor]:
        largest, *others = self.windows(p.shape).by_place(a)
        winner = torch.zeros_like(largest)  # the place in the window where the largest is
        for place, candidate in enumerate(others, start=1):
            winner = torch.where(candidate > largest, place, winner)  # a tie goes to the first, as in torch
            largest = torch.maximum(candidate, largest)
        return largest, winner

    def backward(self, p: Parameters, winner: Tensor, e: Tensor) -> tuple[Tensor, Tensors]:
        windows = self.windows(p.shape)
        has_won = windows.to_pixels(winner) == windows.places(e)
        return torch.where(has_won, windows.to_pixels(e), 0), {}  # only the winner had a say in the output


def reshaped(matrix: Tensor, height: int) -> Tensor:
    return matrix.reshape(*matrix.shape[:UNITS], height, -1)


class Windows:
    """Which pixels a kernel covers, at each of its positions. A pixel here is one unit, of one channel."""

    def __init__(self, shape: Shape, kernel: int, stride: int, before: int, after: int) -> None:
        """The image has `before` and `after` zeros around it, along each axis."""
        channels, *sides = shape
        if len(sides) not in (1, 2):
            raise InputError(
                "it needs rows of shape [channels, length] or [channels, height, width]. Set data.shape, as "
                "in 'data.shape=[1,28,28]', and put no Dense before it, which makes a row flat."
            )
        if kernel > before + min(sides) + after:
            raise InputError(
                f"a window of {kernel} doesn't fit in {' × '.join(map(str, sides))}. Check data.shape, or "
                "use a smaller kernel, or fewer pools and strides before it."
            )
        self._shape = shape
        self._kernel = kernel
        self._stride = stride
        self._padding = before, after
        self.positions = tuple((before + side + after - kernel) // stride + 1 for side in sides)
        self.count = math.prod(self.positions)
        self.patch_size = channels * kernel ** len(sides)

    def patches(self, a: Tensor) -> Tensor:
        """Return [C · K · P, rows]."""
        return gather(a, self._pixels.ravel())

    def sum_by_pixel(self, entries: Tensor) -> Tensor:
        """Go back from [C · K · P, rows]: give each pixel the sum of all entries that were copies of it."""
        first, *others = (gather(entries, copies) for copies in self._copies)
        return sum(others, first)

    def by_place(self, a: Tensor) -> list[Tensor]:
        """Return [C · P, rows] for each of the K places in a window."""
        return [gather(a, pixels.ravel()) for pixels in self._pixels.swapaxes(0, 1)]

    def to_pixels(self, values: Tensor) -> Tensor:
        """Give each pixel the value [C · P, rows] of its window, where windows don't overlap."""
        (copy,) = self._copies
        channel = copy // self._pixels[0].size
        position = copy % self.count
        return gather(values, np.where(copy < 0, -1, channel * self.count + position))

    def places(self, like: Tensor) -> Tensor:
        """Return each pixel's place in its window, as a column."""
        (copy,) = self._copies
        place = copy // self.count % self._pixels.shape[1]
        return _constant(place.tobytes(), like.device).to(like.dtype).unsqueeze(1)

    @cached_property
    def _pixels(self) -> np.ndarray:
        """The pixel that each entry [C, K, P] of the patches is a copy of, or −1 for padding."""
        axes = tuple(range(1, len(self._shape)))
        image = np.arange(math.prod(self._shape), dtype=np.int64).reshape(self._shape)
        image = np.pad(image, [(0, 0)] + [self._padding] * len(axes), constant_values=-1)
        patches = torch.from_numpy(image)
        for axis in axes:  # each gains a new last axis, along the kernel
            patches = patches.unfold(axis, self._kernel, self._stride)
        return patches.reshape(len(image), self.count, -1).mT.contiguous().numpy()

    @cached_property
    def _copies(self) -> np.ndarray:
        """The inverse: line n has the entry that is each pixel's nth copy, or −1 if it has fewer."""
        entries = np.arange(self._pixels.size).reshape(self._pixels.shape)
        copies = np.full((self._pixels.shape[1], math.prod(self._shape)), -1, np.int64)
        found = np.zeros(math.prod(self._shape), np.int64)
        for place in range(len(copies)):  # no pixel is in one place of two windows
            is_real = self._pixels[:, place] >= 0
            pixels = self._pixels[:, place][is_real]
            copies[found[pixels], pixels] = entries[:, place][is_real]
            found[pixels] += 1
        return copies[: max(found.max(), 1)]


windows = lru_cache(64)(Windows)


def gather(matrix: Tensor, lines: np.ndarray) -> Tensor:
    """Return these lines of the matrix, with zeros for line −1."""
    if lines.min() < 0:
        lines = np.where(lines < 0, matrix.shape[UNITS], lines)
        matrix = torch.nn.functional.pad(matrix, (0, 0, 0, 1))
    return matrix.index_select(UNITS, _constant(lines.tobytes(), matrix.device))


@lru_cache(256)
def _constant(numbers: bytes, device: torch.device) -> Tensor:
    """Make a tensor of 64-bit integers, once for each device: a CUDA graph can't hold an upload."""
    return torch.frombuffer(bytearray(numbers), dtype=torch.int64).to(device)

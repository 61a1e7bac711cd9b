"""How a kernel goes through its result: the tile that it works on at once, and the order of its loops."""

import math
from typing import NamedTuple

from bpexp.engine.native.fusion import PRODUCTS, TURNS
from bpexp.engine.native.kernels import Kernel, Sizes
from bpexp.engine.native.layout import padded

LARGE = 50_000  # numbers in a factor that won't stay near the core, so that the fewest loads count most
AT_ONCE = 4  # vectors whose instructions take turns, so that each one's waits hide the others'
_LONG = ("div", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos")


class Tiling(NamedTuple):
    along: int
    """The numbers in one of a tile's lines."""
    across: int
    """The lines of a tile."""
    loops: tuple[str, ...]
    """The outermost comes first. Its turns are the *parts* that threads may divide."""
    block: int = 1

    def parts(self, sizes: Sizes) -> int:
        outer = self.loops[0]
        return math.ceil(getattr(sizes, outer) / getattr(self, outer))


def general_tiling(kernel: Kernel) -> Tiling:
    """Choose a tiling that does for any sizes."""
    loops = _with_blocks(kernel, "across", "along")
    if kernel.head in TURNS:
        return Tiling(kernel.lanes, kernel.lanes, loops)
    if kernel.head in PRODUCTS:
        return Tiling(2 * kernel.lanes, kernel.registers // 4, loops)
    return Tiling(kernel.lanes, 1, loops)


def exact_tiling(kernel: Kernel, sizes: Sizes) -> Tiling:
    """Choose the best tiling for these sizes."""
    vectors = math.ceil(sizes.along / kernel.lanes)
    if kernel.head in PRODUCTS:
        return _product_tiling(kernel, sizes, vectors)
    loops = ("across", "along") if sizes.across > 1 else ("along", "across")
    if kernel.head in TURNS:
        return Tiling(kernel.lanes, kernel.lanes, _with_blocks(kernel, *loops))
    if kernel.head == "columns":
        return Tiling(kernel.lanes, 1, loops)
    tile_vectors = _even_size(vectors, AT_ONCE)
    lines = 1 if kernel.head else min(AT_ONCE // tile_vectors, sizes.across)
    return Tiling(kernel.lanes * tile_vectors, lines, loops)


def _product_tiling(kernel: Kernel, sizes: Sizes, vectors: int) -> Tiling:
    totals = kernel.registers * 3 // 4  # the other registers hold the factors
    tile_vectors = _even_size(vectors, max(kernel.registers // 8, totals // 2 // sizes.across))
    lines = min(totals // tile_vectors, 12)
    if sizes.inner * sizes.across * sizes.block <= LARGE:
        lines = _even_size(sizes.across, lines)
    if kernel.head == "block_products" and sizes.across > sizes.inner:  # write the large result in order
        loops: tuple[str, ...] = "across", "block", "along"
    elif sizes.across >= sizes.along:  # go once through the larger factor
        loops = _with_blocks(kernel, "across", "along")
    else:
        loops = _with_blocks(kernel, "along", "across")
    return Tiling(kernel.lanes * tile_vectors, lines, loops)


def _with_blocks(kernel: Kernel, *loops: str) -> tuple[str, ...]:
    """Put the loop over blocks outermost, unless the blocks are terms of one sum."""
    return ("block", *loops) if kernel.blocked and kernel.head != "summed_products" else loops


def _even_size(total: int, most: int) -> int:
    """Choose a size that leaves no remainder to compile, unless that would make the tiles much smaller."""
    for size in range(min(most, total), most * 5 // 8, -1):
        if total % size == 0:
            return size
    return math.ceil(total / math.ceil(total / most))


def work(kernel: Kernel, sizes: Sizes) -> int:
    """Estimate the time that a call takes, counted in multiply-adds."""
    entries = padded(max(sizes.along, 2), kernel.lanes) * sizes.across * sizes.block
    return 1000 + entries * (sizes.inner + sum(12 if op.name in _LONG else 2 for op in kernel.ops))

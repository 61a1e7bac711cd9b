"""Rough costs, for planning. They depend on the runs alone, so that a plan is the same on every machine."""

from itertools import pairwise

from bpexp.config.resolve import weight_count

_MULTIPLY_ADDS_A_SECOND = 25e9  # on one core, with the elementwise work that goes with them
_SECONDS_A_VALUE = 2e-9  # σ, σ′ and the products with them, for one unit and row
OVERHEAD_A_LAYER = 12e-6  # what a step's ops cost however small they are


def step_seconds(sizes: tuple[int, ...], rows: int) -> float:
    """What one more run adds to a step on one core."""
    return rows * (2.5 * weight_count(sizes) / _MULTIPLY_ADDS_A_SECOND + sum(sizes[1:]) * _SECONDS_A_VALUE)


def run_values(sizes: tuple[int, ...], rows: int) -> int:
    """The numbers that one run holds while it trains and is checked, in units of its dtype."""
    return 12 * weight_count(sizes) + 12 * max(rows, 64) * sum(sizes[1:])


def threads_pay(sizes: tuple[int, ...], runs: int, rows: int) -> bool:
    """Whether the products are large enough to share among threads.

    Threads meet after every op. When another program holds one of the cores, that makes small ops dozens of
    times slower than on one thread.
    """
    return runs * rows * max(inputs * units for inputs, units in pairwise(sizes)) >= 10_000_000

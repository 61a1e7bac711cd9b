"""Rough costs, for planning, the progress bar and the choice of a device. No result depends on them."""

from bpexp.config.run_config import RunConfig
from bpexp.config.sizes import weight_count
from bpexp.engine.native.machine import instruction_set

_MULTIPLY_ADDS_A_SECOND = {"cpu": 110e9, "cuda": 4e12}  # a CPU's are for one core with AVX-512, in float32
_SECONDS_A_VALUE = {"cpu": 0.15e-9, "cuda": 3e-11}  # σ, σ′ and the products with them, for one unit and row
GPU_SECONDS_A_LAYER = 30e-6  # what a step's kernels cost however small they are
GPU_SECONDS_TO_START = 2.0


def step_seconds(sizes: tuple[int, ...], rows: int, device: str) -> float:
    """What one more run adds to a step."""
    products = 2.5 * weight_count(sizes) / _MULTIPLY_ADDS_A_SECOND[device]
    return rows * (products + sum(sizes[1:]) * _SECONDS_A_VALUE[device])


def slowdown(config: RunConfig, engine: str) -> float:
    """How many times as long as that this machine's CPU takes."""
    instructions = None if engine == "torch" or config.untraceable else instruction_set()
    return (64 / instructions.vector_bytes if instructions else 4) * (2 if config.dtype == "float64" else 1)


def run_values(sizes: tuple[int, ...], rows: int) -> int:
    """The numbers that one run holds while it trains and is checked, in units of its dtype."""
    return 16 * weight_count(sizes) + 12 * max(rows, 64) * sum(sizes[1:]) + 128 * sizes[0]

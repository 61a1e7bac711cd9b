"""Rough costs, for planning, the progress bar and the choice of a device. No result depends on them."""

from bpexp.backprop.structure import Structure
from bpexp.config.run_config import RunConfig
from bpexp.engine.native.machine import instruction_set

_MULTIPLY_ADDS_A_SECOND = {"cpu": 110e9, "cuda": 4e12}  # a CPU's are for one core with AVX-512, in float32
_SECONDS_A_VALUE = {"cpu": 0.15e-9, "cuda": 3e-11}  # σ, σ′ and the products with them, for one unit and row
_GPU_FLOAT64_SLOWDOWN = 32  # on most cards a multiply-add in float64 is 32 or 64 times slower
GPU_SECONDS_A_LAYER = 30e-6  # what a step's kernels cost however small they are
GPU_SECONDS_TO_START = 2.0


def step_seconds(structure: Structure, rows: int, device: str, dtype: str) -> float:
    """Estimate what one more run adds to a step. For a CPU, `cpu_slowdown` accounts for the dtype."""
    products = 2.5 * structure.multiply_adds / _MULTIPLY_ADDS_A_SECOND[device]
    elementwise = structure.unit_count * _SECONDS_A_VALUE[device]
    if device == "cuda" and dtype == "float64":
        products *= _GPU_FLOAT64_SLOWDOWN
        elementwise *= 2  # it is bound by memory
    return rows * (products + elementwise)


def cpu_slowdown(config: RunConfig, engine: str) -> float:
    """Estimate how many times as long as `step_seconds` this machine's CPU takes."""
    slowdown = 4.0
    if engine != "torch" and not config.untraceable and (instructions := instruction_set()):
        slowdown = 64 / instructions.vector_bytes
    if config.dtype == "float64":
        slowdown *= 2
    return slowdown


def run_values(structure: Structure, rows: int) -> int:
    """Estimate how many numbers one run holds while it trains and is checked."""
    return 16 * structure.weight_count + 12 * max(rows, 64) * structure.unit_count + 128 * structure.sizes[0]

"""What a contender is asked to do, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from benchmarks.workloads import Workload
from bpexp.data.options import DataOptions


@dataclass(frozen=True)
class Job:
    workload: Workload
    data: DataOptions
    device: str
    out: Path  # a folder that does not exist yet


@dataclass(frozen=True)
class Timing:
    seconds: float  # from after the imports until the results are on disk
    loading: float = 0.0  # the part that a larger sweep would not repeat, for peers that are scaled
    compiling: float | None = None  # the part that compiled code would save
    outside_kernels: float | None = None  # bpexp's CPU seconds outside its native code
    gpu_bytes: int | None = None  # the allocator's peak


def stopwatch() -> Callable[[], float]:
    """Start a clock; calling the result reads it."""
    start = perf_counter()
    return lambda: perf_counter() - start

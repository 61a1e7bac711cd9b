"""The machine, and how fast it multiplies matrices."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from timeit import repeat

import psutil

LIBRARIES = ("torch", "jax", "scikit-learn", "hydra-core", "numpy", "llvmlite")


@dataclass(frozen=True)
class Hardware:
    processor: str
    cores: int
    memory_bytes: int
    gpu: str | None
    matmul_flops: float  # per second in float32: a CPU's peak, or a GPU's rate on large matrices
    versions: dict[str, str]


def cores() -> list[int]:
    """List the cores that this process may use."""
    return sorted(os.sched_getaffinity(0))


def survey(device: str) -> Hardware:
    """Call this in a process of its own: it starts thread pools and CUDA, which would disturb the timings."""
    import torch

    versions = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
    return Hardware(
        processor=_processor(),
        cores=len(cores()),
        memory_bytes=psutil.virtual_memory().total,
        gpu=torch.cuda.get_device_name() if device == "cuda" else None,
        matmul_flops=_matmul_flops(device),
        versions={"Python": platform.python_version(), **versions},
    )


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _matmul_flops(device: str) -> float:
    import torch

    from benchmarks.peak import peak_flops

    if device == "cpu" and (peak := peak_flops(len(cores()))):
        return peak
    size = 8192 if device == "cuda" else 2048
    tensor = torch.rand(size, size, device=device)
    return 2 * size**3 / min(repeat(lambda: (tensor @ tensor)[0, 0].item(), repeat=5, number=1))

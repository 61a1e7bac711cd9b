"""The machine, and how fast it multiplies matrices."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from timeit import repeat

import numpy as np
import psutil

LIBRARIES = ("torch", "jax", "scikit-learn", "hydra-core", "numpy")


@dataclass(frozen=True)
class Hardware:
    processor: str
    cores: int
    memory_bytes: int
    gpu: str | None
    matmul_flops: float  # per second, on large float32 matrices, with the whole device
    versions: dict[str, str]


def cores() -> list[int]:
    """The cores that this process may use."""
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

    size = 8192 if device == "cuda" else 2048
    array = np.random.default_rng(0).random((size, size), np.float32)
    tensor = torch.as_tensor(array, device=device)
    seconds = repeat(lambda: (tensor @ tensor)[0, 0].item(), repeat=5, number=1)
    if device == "cpu":  # numpy brings another BLAS, the faster one on some processors
        seconds += repeat(lambda: array @ array, repeat=5, number=1)
    return 2 * size**3 / min(seconds)

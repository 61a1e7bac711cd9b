"""Where tensors live, and the settings of torch that hold while bpexp trains."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from bpexp.errors import InputError

DTYPES = {"float32": torch.float32, "float64": torch.float64}


def cores() -> int:
    """Those that this process may use, which under Slurm or taskset aren't all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_cuda() -> None:
    if not torch.cuda.is_available():
        reason = "it finds no GPU" if torch.version.cuda else "it was built without CUDA"
        raise InputError(
            f"device=cuda needs a GPU, and torch {torch.__version__} has none: {reason}.\nUse device=cpu."
        )


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Bring an array to the device without waiting for the work that is queued there."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Pacer:
    """Lets the host get only one epoch ahead of a GPU, so that its clock tells the GPU's progress."""

    def __init__(self, device: torch.device) -> None:
        self._queues, self._marks = device.type == "cuda", list[torch.cuda.Event]()

    def end_epoch(self) -> None:
        if self._queues:
            self._marks.append(torch.cuda.current_stream().record_event())
        if len(self._marks) > 1:
            self._marks.pop(0).synchronize()


@contextmanager
def training_mode(threads: int) -> Iterator[None]:
    """No autograd, no TF32 and no denormals, on this many threads. The caller's settings come back.

    Vanishing gradients make denormal numbers, which a CPU handles a hundred times slower.
    """
    matmul = torch.backends.cuda.matmul
    before = torch.get_num_threads(), matmul.fp32_precision, sys.float_info.min / 2 == 0
    try:
        _set(threads, "ieee", True)
        with torch.inference_mode():
            yield
    finally:
        _set(*before)


def _set(threads: int, precision: str, flush_denormals: bool) -> None:
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    torch.backends.cuda.matmul.fp32_precision = precision
    torch.set_flush_denormal(flush_denormals)

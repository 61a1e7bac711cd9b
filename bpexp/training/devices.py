"""Where tensors live, and the settings of torch that hold while bpexp trains."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from bpexp.errors import InputError

DTYPES = {"float32": torch.float32, "float64": torch.float64}


def cuda_works() -> bool:
    """Try a kernel: a GPU may be there, but be full, or have no kernels in this build of torch."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add_(1).item())
    except RuntimeError:
        return False


def require_cuda() -> None:
    if not cuda_works():
        reason = "it finds no GPU that it can use" if torch.version.cuda else "it was built without CUDA"
        raise InputError(
            f"device=cuda needs a GPU, and torch {torch.__version__} has none: {reason}.\nUse device=cpu."
        )


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Bring an array to the device without waiting for the work that is queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


class GpuSync:
    """Lets the host get only one piece of work ahead of a GPU, so that its clock tells the GPU's progress."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._previous: torch.cuda.Event | None = None

    def wait(self) -> None:
        """Wait for the work that was queued before the previous call."""
        if self._device.type != "cuda":
            return
        latest = torch.cuda.current_stream(self._device).record_event()
        if self._previous is not None:
            self._previous.synchronize()
        self._previous = latest


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn TF32 off. The caller's setting comes back, and if it was inherited, it is inherited again."""
    matmul = torch.backends.cuda.matmul
    if device.type != "cuda" or (before := matmul.fp32_precision) != "tf32":
        yield
        return
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = "none"
        if matmul.fp32_precision != before:
            matmul.fp32_precision = before


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch's threads, which on small tensors only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    # MKL chooses its functions on first use, and two threads at once may get a coarser one.
    torch.ones(1).exp()
    try:
        yield
    finally:
        torch.set_num_threads(before)

"""Torch's own generator, which users' code may draw from. The whole process shares it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_in_use = threading.RLock()


@contextmanager
def borrowed_generator(device: torch.device | None = None) -> Iterator[None]:
    """Keep bpexp's other threads away from torch's generator, and leave it as it was found."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _in_use, torch.random.fork_rng(gpus):
        yield

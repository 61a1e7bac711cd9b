"""The global generators that users' code may draw from. The whole process shares them."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache

import numpy as np
import torch

from bpexp.streams import Stream, generator

_in_use = threading.RLock()


class Purpose(IntEnum):
    """Users' code outside a step has a seed for each of these, so that no draw disturbs another."""

    FIRST_WEIGHTS = 0
    OPTIMIZER = 1
    CALLBACK = 2
    METRIC = 3


@lru_cache(4096)
def torch_seed(seed: int, *position: int) -> int:
    """Return the seed for torch's generator at one position in a run, such as an epoch."""
    return int(generator(seed, Stream.PLUGINS, *position).integers(2**63))


@contextmanager
def borrowed_generator(device: torch.device | None = None) -> Iterator[None]:
    """Keep bpexp's other threads away from torch's generator, and leave it as it was found."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _in_use, torch.random.fork_rng(gpus):
        yield


@contextmanager
def seeded_generator(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Borrow torch's generator, and start it from this seed."""
    with borrowed_generator(device):
        torch.default_generator.manual_seed(seed)
        if device is not None and device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def borrowed_generators() -> Iterator[None]:
    """Borrow numpy's and Python's generators along with torch's, since code between epochs may use any."""
    with borrowed_generator():
        of_numpy = np.random.get_state()
        of_python = random.getstate()
        try:
            yield
        finally:
            np.random.set_state(of_numpy)
            random.setstate(of_python)


def seed_generators(seed: int) -> None:
    """Start the three `borrowed_generators` from this seed."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed >> 32)  # torch's takes the lower half, and would give the same numbers
    random.seed(seed)

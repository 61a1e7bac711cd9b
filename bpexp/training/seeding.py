"""The seeds for torch's own generator, which users' code may draw from."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache

import torch

from bpexp.config.plugins.seeding import borrowed_generator as borrowed_generator
from bpexp.streams import Stream, generator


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
def seeded_generator(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Borrow torch's generator, and start it from this seed."""
    with borrowed_generator(device):
        torch.default_generator.manual_seed(seed)
        if device is not None and device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield

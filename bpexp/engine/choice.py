"""Which engine a job gets."""

import torch

from bpexp.engine.loops import Engine
from bpexp.engine.native.engine import Native
from bpexp.engine.native.machine import instruction_set
from bpexp.engine.stacked import Stacked
from bpexp.engine.threads import Threads
from bpexp.errors import InputError


def engine_for(name: str, device: torch.device, dtype: torch.dtype, threads: Threads) -> Engine:
    """Make the engine that `name` asks for. "auto" is the native one wherever that can run."""
    if device.type == "cpu" and name != "torch" and (instructions := instruction_set()):
        return Native(instructions, dtype, threads, strict=name == "native")
    if name == "native":
        raise InputError(
            "engine=native needs a CPU with AVX2, AVX-512 or, outside Windows, NEON, and a system that lets "
            "it run the code it compiles.\nUse engine=auto."
        )
    return Stacked(threads)

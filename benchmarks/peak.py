"""The processor's peak rate of fused multiply-adds, from a kernel that does nothing else."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from timeit import repeat

from bpexp.engine.native.assembly import Code
from bpexp.engine.native.machine import instruction_set, machine_for

_CHAINS = 12  # enough to hide an FMA's latency, and few enough for 16 registers
_ROUNDS = 20_000_000


def peak_flops(cores: int) -> float | None:
    """Measure the rate in float32, with so many cores at work."""
    if (instructions := instruction_set()) is None:
        return None
    code = Code(instructions.vector_bytes // 4)
    firsts = [code.load(code.at("%memory", "float", (i, code.lanes)), "float") for i in range(_CHAINS + 1)]
    factor = firsts.pop()
    totals = code.loop(0, _ROUNDS, lambda _, *sums: [factor.fma(factor, s) for s in sums], firsts)
    for i, total in enumerate(totals):
        code.store(total, code.at("%memory", "float", (i, code.lanes)))
    address = machine_for(instructions).address(code.function("entry_point", "ptr %memory"))
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    buffers = [ctypes.create_string_buffer((_CHAINS + 1) * instructions.vector_bytes) for _ in range(cores)]
    with ThreadPoolExecutor(cores) as pool:
        seconds = min(repeat(lambda: list(pool.map(kernel, buffers)), repeat=10, number=1))
    return 2 * code.lanes * _CHAINS * _ROUNDS * cores / seconds

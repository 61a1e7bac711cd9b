from dataclasses import replace

import pytest
import torch

from bpexp.engine.loops import Loop
from bpexp.engine.native import library, machine
from bpexp.engine.native.engine import Native
from bpexp.engine.threads import Threads


@pytest.fixture(params=machine.supported())
def instructions(request):
    return machine.INSTRUCTION_SETS[request.param]


@pytest.fixture
def threads():
    with Threads(2) as pool:
        yield pool


@pytest.fixture
def evaluate(threads):
    """`function(*matrices)` in native code, for tensors [runs, height, width]."""

    def run(instructions, function, *tensors, engine=None):
        expected = function(*tensors)
        dtype = torch.float64 if tensors[0].dtype == torch.float64 else torch.float32
        engine = engine or Native(instructions, dtype, threads)
        held = {str(i): engine.hold(tensor) for i, tensor in enumerate(tensors)}
        held["out"] = engine.hold(torch.zeros_like(expected))
        loop = Loop(lambda given: {"out": function(*(given[str(i)] for i in range(len(tensors))))}, held)
        loop.trace({})  # raises where the engine would fall back on torch
        engine.run([(loop, {})], len(expected))
        return held["out"], expected

    return run


@pytest.fixture(autouse=True)
def _tests_count_as_our_code(monkeypatch):
    """So their graphs go through every pass, and no guard hides a wrong op behind a direct call."""
    monkeypatch.setattr("bpexp.engine.standins.OUR_CODE", ("bpexp.", "tests.engine."))


class OneVersion(library.Library):
    """Gives every kernel in the same version, however much work is asked of it."""

    def __init__(self, compiler, exact, optimised):
        super().__init__(compiler)
        self.exact = exact
        self.optimised = optimised

    def _choose(self, launches, times):
        return [
            library.Version(launch.kernel, launch.sizes if self.exact else None, self.optimised)
            for launch in launches
        ]


@pytest.fixture
def native_engines(threads):
    """Engines for general and exact kernels in each instruction set. AVX-512's tiles run on any."""

    def engines(dtype, optimised_general=False):
        sets = [machine.INSTRUCTION_SETS[name] for name in machine.supported()]
        if "avx512" not in machine.supported():  # LLVM splits each vector into narrower ones
            sets.append(replace(sets[0], vector_bytes=64, registers=32))
        for instructions in sets:
            for exact in (False, True):
                engine = Native(instructions, dtype, threads)
                optimised = instructions is sets[0] and (exact or optimised_general)
                engine.library = OneVersion(engine.machine, exact, optimised)
                yield engine

    return engines

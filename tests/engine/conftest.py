import pytest
import torch

from bpexp.engine.loops import Loop
from bpexp.engine.native import machine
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
    monkeypatch.setattr("bpexp.engine.tracing.OUR_CODE", ("bpexp.", "tests.engine."))

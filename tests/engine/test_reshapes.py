"""Gathers and reshapes, in the patterns that the compiler takes apart and in those that it copies."""

import random

import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

from bpexp.engine.loops import Loop
from bpexp.engine.native.program import lower
from bpexp.engine.stacked import Stacked
from bpexp.engine.tangents import tangents

RUNS = 2


class Patches:
    """A product on gathered lines, and the two products that go back."""

    def __init__(self, seed, sizes=None):
        choose = random.Random(seed)
        sizes = sizes or [choose.choice([1, 2, 5, 8, 19]) for _ in range(5)]
        self.lines, self.inner, self.blocks, self.outer, self.rows = sizes
        draws = torch.Generator().manual_seed(seed)
        self.index = torch.randint(self.lines + 1, (self.inner * self.blocks,), generator=draws)
        shapes = {"x": (self.lines, self.rows), "W": (self.outer, self.inner), "b": (self.outer, 1)}
        shapes |= {"z": (self.outer * self.blocks, self.rows), "e": (self.inner * self.blocks, self.rows)}
        shapes |= {"scale": (self.blocks, self.rows)}
        self.held = {
            name: torch.randn(RUNS, *shape, generator=draws, dtype=torch.float64)
            for name, shape in shapes.items()
        }

    def __call__(self, given):
        runs = given["x"].shape[0]
        patches = pad(given["x"], (0, 0, 0, 1)).index_select(-2, self.index).reshape(runs, self.inner, -1)
        z = (given["W"] @ patches + given["b"]) * given["scale"].reshape(runs, 1, -1)
        delta = given["z"].reshape(runs, self.outer, -1)
        return {
            "z": z.reshape(runs, -1, self.rows).relu(),
            "e": (given["W"].mT @ delta).reshape(runs, -1, self.rows),
            "W": given["W"] - delta @ patches.mT,
            "b": given["b"] - delta.sum(-1, keepdim=True),
        }

    def on(self, engine, function=None):
        held = {name: engine.hold(tensor) for name, tensor in self.held.items()}
        loop = Loop(function or self, held)
        self.graph = loop.trace({})  # raises where the engine would call the function directly
        engine.run([(loop, {})], RUNS)
        return held


@pytest.mark.parametrize("seed", range(16))
def test_products_on_patches_are_torchs_and_have_the_same_bits_in_every_version(seed, native_engines):
    case = Patches(seed)
    results = [case.on(engine) for engine in native_engines(torch.float64)]
    for found in (*results, case.on(Stacked())):
        assert_close(found, case.held | case(case.held), rtol=1e-12, atol=1e-12)
    assert_close(results[1:], results[:-1], rtol=0, atol=0)


def test_the_patches_are_never_written_out():
    case = Patches(0, sizes=[40, 90, 50, 8, 16])
    case.on(Stacked(), lambda given: {name: case(given)[name] for name in ("z", "W", "b")})
    patches_bytes = case.inner * case.blocks * case.rows * 8
    assert lower(case.graph, 4, 16).scratch_bytes < patches_bytes / 3


def test_tangents_go_through_gathers_and_reshapes(native_engines):
    case = Patches(1, sizes=[7, 3, 4, 5, 6])

    def moves(given):
        return tangents(case, given, {name: tensor.sin() for name, tensor in given.items()})

    found = case.on(next(native_engines(torch.float64)), moves)
    assert_close(found, case.held | moves(case.held), rtol=1e-12, atol=1e-12)

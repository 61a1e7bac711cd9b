"""The torch engine's rewritings, each against the function as it is written."""

import pytest
import torch
from torch.testing import assert_close

from bpexp.engine.loops import Loop
from bpexp.engine.peephole import fewer_ops
from bpexp.engine.stacked import Stacked

RUNS, STEPS = 4, 19


def linear(W, V, x, rate):
    a = (W @ x).tanh()
    e = V @ a - x
    return {"W": W - rate * (((V.mT @ e) * (1 - a * a)) @ x.mT), "V": V - rate * (e @ a.mT)}


def square(W, V, x, rate):
    e = V @ W @ x
    return {"W": W - rate * (e @ x.mT), "V": V - rate * (e @ e.mT)}


def needed_unscaled(W, V, x, rate):
    e = V @ W @ x
    return {"W": W - rate * (e @ x.mT), "V": V - rate * (e @ x.tanh().mT), "last": e}


def read_after_its_update(W, V, x, rate):
    return {"W": W - x @ x.mT / 9 @ V, "V": (V + W.mT).tanh()}


def twins(W, V, x, rate):
    new = W + (V @ x).tanh() @ x.mT
    return {"W": new, "V": new}


def totalled(W, V, x, rate):
    return {"W": W + (V @ x) @ x.mT, "last": W @ x}


def run(function, engine):
    draws = torch.Generator().manual_seed(0)
    shapes = {"W": (3, 3), "V": (3, 3), "rate": (1, 1), "last": (3, 5)}
    held = {name: torch.randn(RUNS, *shape, generator=draws).double() / 20 for name, shape in shapes.items()}
    varying = {"x": torch.randn(2, 1, STEPS, 3, 5, generator=draws).double()}
    loop = Loop(lambda given: function(*(given[name] for name in ("W", "V", "x", "rate"))), held)
    engine.run([(loop, varying)], RUNS)
    return held, fewer_ops(loop.trace(varying))


@pytest.mark.parametrize(
    "function", [linear, square, needed_unscaled, read_after_its_update, twins, totalled]
)
def test_results_stay_as_written(function):
    assert_close(run(function, Stacked())[0], run(function, Stacked(traces=False))[0], rtol=1e-11, atol=0)


@pytest.mark.parametrize(("function", "times"), [(linear, 1), (square, 2), (needed_unscaled, 2)])
def test_a_common_factor_moves_only_where_all_is_linear(function, times):
    uses = run(function, Stacked())[1].uses()
    assert [count for node, count in uses.items() if node.value == "rate"] == [times]

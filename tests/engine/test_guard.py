"""A graph with a user's code in it is used only if it gives what a direct call gives."""

import pytest
import torch
import torch.nn.functional as F

from bpexp.engine.loops import Loop
from bpexp.engine.native.engine import Native
from bpexp.engine.native.machine import instruction_set
from bpexp.engine.tracing import Untraceable

X = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _tests_count_as_our_code():
    """Here they count as a user's."""


def graph_of(function):
    return Loop(lambda given: {"x": function(given["x"])}, {"x": X}).trace({})


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + 1e-20 * torch.randn(5, 7), "noise"),
        (lambda x: x + (0.001 if type(x) is torch.Tensor else 0), "differs"),
        (lambda x: x.clamp(max=5) if type(x) is torch.Tensor else +x, "differs"),  # X itself is below 5
    ],
)
def test_a_graph_that_misses_something_is_refused(function, cause):
    with pytest.raises(Untraceable, match=cause):
        graph_of(function)


def test_rounding_that_a_sign_blows_up_is_no_cause():
    assert graph_of(lambda x: (F.softplus(x) - F.softplus(-x) - x).sign()).outputs


@pytest.mark.parametrize(
    ("function", "value"),
    [(lambda x: (x.abs() / x.abs().amax(-1, True)).amax(-1, True), 1), (lambda x: x * x - x * x, 0)],
)
def test_a_users_arithmetic_is_rounded_as_written(evaluate, function, value):
    many = torch.randn(2, 200, 7, generator=torch.Generator().manual_seed(0))
    assert (evaluate(instruction_set(), function, many)[0] == value).all()


def test_noise_is_drawn_anew_in_every_step(threads):
    engine = Native(instruction_set(), torch.float32, threads)
    noise = torch.zeros(1, 3, 1, 1)
    loop = Loop(lambda given: {"noise": given["x"] + torch.randn(1, 1)}, {"x": engine.hold(noise[:, 0])})
    engine.run([(loop, {"noise": noise})], runs=1, epochs=3)
    assert len(noise.unique()) == 3

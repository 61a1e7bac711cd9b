"""Right gradients must never fail, however hard they are to compute."""

import re

import numpy as np
import pytest
import torch

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.inits import INITS
from bpexp.checking.full_check import check
from bpexp.training.network import Network

PAIRS = [
    ("sigmoid", "cross_entropy"),
    ("sigmoid", "squared_error"),
    ("softmax", "cross_entropy"),
    ("softmax", "squared_error"),
    ("linear", "squared_error"),
]


def descend(net, x, y, loss, lr, steps):
    for _ in range(steps):
        gradients = net.gradients(x, y, loss)
        for values, g in zip(net.weights + net.biases, gradients.weights + gradients.biases, strict=True):
            values -= lr * g


def random_case(state, seed, new_parts):
    random = np.random.default_rng(seed)

    def pick(choices):
        return list(choices)[random.integers(len(choices))]

    depth = pick([0, 1, 2] if state == "trained" else [0, 1, 1, 1, 2, 2, 3, 4, 6, 12 if seed % 4 else 30])
    sizes = [*(pick([1, 3, 8, 16]) for _ in range(depth + 1)), pick([2, 3, 10])]
    (output, loss), rows = pick(PAIRS), pick([1, 2, 7, 16, 64])
    activation = "relu" if state == "dead" else pick(ACTIVATIONS)
    numbers = {"slope": pick([None, 0.3, 5.0]), "leak": pick([None, 0.0, 0.2])}
    if new_parts:
        sizes[1:-1] = [pick([sizes[0], sizes[0], size]) for size in sizes[1:-1]]
        numbers |= {"norm": pick(["none", "layer", "batch"]), "residual": pick([True, True, False])}
        numbers |= {
            "bias": state == "dead" or pick([True, False]),
            "parametrization": pick(["standard", "mup"]),
        }
    init = pick(INITS)
    if init not in ("fan_in", "he", "uniform"):  # μP refuses the others
        numbers.pop("parametrization", None)
    net = Network(sizes, activation, output, seed, init=init, dtype=torch.float64, **numbers)
    x = torch.from_numpy(random.standard_normal((rows, sizes[0])))
    y = torch.eye(sizes[-1], dtype=torch.float64)[random.integers(sizes[-1], size=rows)]
    for norm in net.norms if state != "on kinks" else ():
        for name in list(norm)[:2]:
            norm[name] += pick([0, 0.3]) * torch.from_numpy(random.standard_normal(norm[name].shape))
    if state == "saturated":
        for weights in net.weights:
            weights *= pick([5, 30, 1000])
    elif state == "dead":
        pick(net.biases[:-1] or net.biases)[: pick([1, 16])] = -50
    elif state == "on kinks":  # whole numbers, so that many a z is exactly 0
        for values in (x, *net.weights, *net.biases):
            values.round_()
    elif state == "trained":
        descend(net, x, y, loss, pick([0.1, 1]), 30)
    return net, x, y, loss


@pytest.mark.parametrize(
    ("state", "first"), [("fresh", 0), ("saturated", 200), ("dead", 400), ("on kinks", 600), ("trained", 800)]
)
@pytest.mark.parametrize("new_parts", [False, True], ids=["dense", "norms and links"])
def test_random_networks(state, first, new_parts):
    results = [check(*random_case(state, seed, new_parts)) for seed in range(first, first + 200)]
    assert [str(result) for result in results if result.failed] == []
    assert not any(probes.disagree for result in results for probes in result.differences.values())
    # Silence is no use if nothing is tested. Only an output δ that is all but zero excuses that, or a norm
    # that puts a z right on a threshold, so that rounding decides the outputs.
    silent = [result for result in results if not result.passed and result.tensors[0].size > 1e-13]
    assert [str(result) for result in silent if not re.search(r"threshold, \w+ norm", result.network)] == []
    assert sum(result.passed for result in results) > 150


@pytest.mark.parametrize(("output", "loss"), PAIRS)
def test_converged_full_batch_runs_where_the_rows_cancel(output, loss):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(150, 2, generator=generator, dtype=torch.float64)
    y = torch.eye(3, dtype=torch.float64)[torch.arange(150) % 3]
    net = Network([2, 3], output=output, dtype=torch.float64)

    def rows_reversed(weights, biases, x, y):
        gradients = net.gradients(x.flip(0), y.flip(0), loss)
        return gradients.weights, gradients.biases

    statuses = set()
    for steps in range(2, 52):
        descend(net, x, y, loss, 0.5 if output == "linear" else 3, steps // 3)
        own, other = check(net, x, y, loss), check(net, x, y, loss, rows_reversed)
        assert own.passed
        assert own.error <= 1e-9
        assert not other.failed
        statuses.add(other.tensors[0].status)
    assert statuses == {"agrees", "blurred", "untested"}


def test_a_pass_that_is_more_accurate_than_autograd():
    """At z = 40, a rounds to 1 and autograd's a (1 − a) to 0. The true σ′ is 4e-18."""

    def backward(weights, biases, x, y):
        z = x @ weights[0].T + biases[0]
        delta = (z.sigmoid() @ weights[1].T + biases[1]).sigmoid() - y
        hidden = delta @ weights[1] * z.sigmoid() * (-z).sigmoid()
        return [hidden.T @ x, delta.T @ z.sigmoid()], [hidden[0], delta[0]]

    net = Network.from_weights([[[40.0]], [[1.0]]], [[0.0], [0.0]])
    result = check(net, [[1.0]], [[0.0]], backward=backward)
    assert result.passed
    assert [each.status for each in result.tensors] == ["agrees", "agrees", "untested", "untested"]


def test_soft_float32_targets_under_softmax():
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(9, 4, generator=generator), torch.randn(9, 3, generator=generator).softmax(1)
    assert (y.double().sum(1) - 1).abs().max() > 1e-8
    assert check(Network([4, 5, 3], output="softmax"), x, y).error <= 1e-12

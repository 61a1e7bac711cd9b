"""Passes that are right, but for another network or another definition of one."""

import re

import pytest
import torch
import torch.nn.functional as F

from bpexp.checking.full_check import check
from bpexp.training.network import Network

X = torch.randn(10, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(10) % 3
LOSSES = {
    "sigmoid": lambda z, y: F.binary_cross_entropy_with_logits(z, y, reduction="sum"),
    "softmax": lambda z, y: F.cross_entropy(z, y, reduction="sum"),
    "squared": lambda z, y: (z.sigmoid() - y).square().sum() / 2,
    "linear": lambda z, y: (z - y).square().sum() / 2,
}


def written_for(unit=torch.sigmoid, loss="sigmoid", sign=1, norm=None, factor=1, l2=0, spoil=1):
    """Autograd stands in for somebody who makes no mistake, but for `spoil` in the first layer."""

    def backward(weights, biases, x, y, norms):
        leaves = [t.clone().requires_grad_() for t in weights + biases]
        norms = [{name: t.clone().requires_grad_() for name, t in p.items()} for p in norms]
        Ws, bs, a = leaves[: len(weights)], leaves[len(weights) :], x
        for W, b, p in zip(Ws, bs, norms, strict=False):
            z = a @ W.T + sign * b
            a = unit(norm(z) * p.get("gain", 1) + p.get("offset", 0) if norm else z)
        C = factor * LOSSES[loss](a @ Ws[-1].T + sign * bs[-1], y) / len(x)
        (C + l2 * sum(W.square().sum() for W in Ws) / 2).backward()
        Ws[0].grad *= spoil
        return [W.grad for W in Ws], [b.grad for b in bs], [{k: t.grad for k, t in p.items()} for p in norms]

    return backward


def standardise(axis, eps=1e-5, correction=0, outside=False):
    def norm(z):
        variance, mean = torch.var_mean(z, axis, correction=correction, keepdim=True)
        return (z - mean) / (variance.sqrt() + eps if outside else (variance + eps).sqrt())

    return norm


def checked(backward, accept=(), loss="cross_entropy", **settings):
    return check(Network([4, 6, 5, 3], init="normal", **settings), X, Y, loss, backward, accept=accept)


@pytest.mark.parametrize(
    ("choices", "overrides", "conventions"),
    [
        ({"unit": torch.relu, "loss": "softmax"}, "activation=relu output=softmax", ""),
        ({"unit": torch.relu, "loss": "softmax", "l2": 0.1}, "activation=relu output=softmax", "l2"),
        ({"unit": torch.tanh, "factor": 10}, "activation=tanh", "sum"),
        ({"loss": "squared", "sign": -1}, "loss=squared_error", "minus_bias"),
        ({"loss": "linear", "factor": 2}, "output=linear loss=squared_error", "no_half"),
        ({"norm": standardise(1), "loss": "softmax"}, "norm=layer output=softmax", ""),
        ({"norm": standardise(0, 1e-3), "unit": torch.tanh}, "activation=tanh norm=batch", "eps"),
    ],
)
def test_the_network_is_named_and_following_the_advice_passes(choices, overrides, conventions):
    result = checked(written_for(**choices))
    assert (result.failed, result.diagnosis.equation) == (True, "the forward pass")
    assert "The gradients are right for" in result.diagnosis.text
    advice = re.search(r"give (.*?)(?:, and accept (\S+))?\.$", result.diagnosis.text).groups("")
    assert advice == (overrides, conventions)
    settings = dict(override.split("=") for override in overrides.split())
    assert checked(written_for(**choices), conventions or (), **settings).passed


def test_a_pass_for_another_network_with_a_mistake_too_isnt_called_right():
    text = checked(written_for(torch.relu, "softmax", spoil=1.5)).diagnosis.text
    assert text.startswith(
        "The output layer's ∂C/∂W is right for a network with activation=relu output=softmax"
    )


@pytest.mark.parametrize(("norm", "axis"), [("batch", 0), ("layer", 1)])
@pytest.mark.parametrize(
    ("form", "names", "words"),
    [
        ({"eps": 1e-6}, "eps", "ε = 1e-06"),
        ({"eps": 0}, "eps", "ε = 0 "),
        ({"eps": 3.3e-3}, "eps", "ε = 0.0033"),
        ({"correction": 1}, "bessel", "n − 1"),
        (
            {"correction": 1, "eps": 1e-6, "outside": True},
            "bessel,eps_outside,eps",
            "outside the square root",
        ),
    ],
)
def test_another_definition_of_a_norm_is_a_convention(norm, axis, form, names, words):
    right, wrong = (written_for(norm=standardise(axis, **form), spoil=spoil) for spoil in (1, 2))
    result = checked(right, norm=norm)
    assert (result.failed, result.conventions) == (True, tuple(names.split(",")))
    assert words in result.diagnosis.text
    assert f"To let that pass, accept {names}." in result.diagnosis.text
    assert checked(right, names, norm=norm).passed
    assert checked(written_for(norm=standardise(axis)), names, norm=norm).passed
    assert checked(wrong, names, norm=norm).diagnosis.mistakes == ("factor_of_2",)
    assert "gradients are right" not in str(checked(wrong, norm=norm))


@pytest.mark.parametrize("init", ["normal", "fan_in"])
def test_thresholds_pass_only_if_accepted_even_where_the_biases_are_zero(init):
    net, backward = Network([4, 6, 3], init=init), written_for(sign=-1)
    assert check(net, X, Y, backward=backward).conventions == ("minus_bias",)
    assert check(net, X, Y, backward=backward).failed
    assert check(net, X, Y, backward=backward, accept="minus_bias").passed

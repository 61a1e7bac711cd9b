"""The plug-ins in examples/, against references that share nothing with them."""

import runpy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import bpexp
from bpexp.backprop.plugins import KINDS, PLUGINS
from bpexp.config.compose import compose_jobs
from bpexp.config.request import make_request
from bpexp.sweeps.measuring import Measuring

X = torch.randn(12, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = torch.arange(12) % 3


@pytest.fixture(autouse=True)
def examples(isolated, example_plugins):
    runpy.run_path(str(example_plugins))


def network(*arguments, **settings):
    return bpexp.Network([4, 6, 3], *arguments, init="normal", dtype=torch.float64, **settings)


def test_there_is_one_of_every_kind_and_each_is_fit_to_train_and_compiles():
    assert {kind for kind, _ in PLUGINS} == set(KINDS)
    for plugin in PLUGINS.values():
        chosen = f"{KINDS[plugin.kind].key or 'metrics'}={plugin.name}"
        Measuring(make_request(compose_jobs([chosen, "engine=native"])), runs=1)  # raises if it isn't


def test_swish_and_rms_norm_are_torchs():
    net = network("swish", "linear", norm="rms", **{"swish.beta": 2.5})
    n = F.rms_norm(F.linear(X, net.weights[0], net.biases[0]), [6], eps=1e-5)
    torch.testing.assert_close(net(X), F.linear(F.silu(2.5 * n) / 2.5, net.weights[1], net.biases[1]))
    assert bpexp.check(net, X, Y, "squared_error").verdict == "PASSED"


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_is_a_weighted_cross_entropy(gamma):
    net = network("tanh", "softmax", **{"focal.gamma": gamma})
    entropy = F.cross_entropy(net(X).log(), Y, reduction="none")
    expected = ((1 - (-entropy).exp()) ** gamma * entropy).mean()
    torch.testing.assert_close(net.gradients(X, Y, "focal").loss, expected)
    assert bpexp.check(net, X, Y, "focal").verdict == "PASSED"
    net.weights = [w.float() * 1000 for w in net.weights]
    assert all(g.isfinite().all() for g in net.gradients(X, Y, "focal").weights)


def lion(w, g, m):
    return w - 0.01 * (np.sign(0.9 * m + 0.1 * g) + 0.1 * w * (w.ndim == 2)), 0.99 * m + 0.01 * g


def muon(w, g, m):
    """By its effect on the singular values."""
    m = 0.95 * m + g
    step = (g + 0.95 * m).reshape(len(w), -1)
    u, s, vt = np.linalg.svd(step, full_matrices=False)
    s = s / (np.linalg.norm(s) + 1e-7)
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    step = (u * s) @ vt * max(1, step.shape[0] / step.shape[1]) ** 0.5
    return w - 0.01 * (step.reshape(w.shape) + 0.1 * w * (w.ndim == 2)), m


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("update", [lion, muon])
def test_fifty_steps_of_an_optimizer(update, engine):
    net, twin = network("tanh"), network("tanh")
    tensors = [tensor.numpy() for tensor in twin.weights + twin.biases]
    memories = [0] * 4
    for _ in range(50):
        gradients = twin.gradients(X, Y)
        for i, g in enumerate(gradients.weights + gradients.biases):
            tensors[i][:], memories[i] = update(tensors[i], g.numpy(), memories[i])
    bpexp.fit(net, X, Y, "cross_entropy", 0.01, "full", 50, 0.1, optimizer=update.__name__, engine=engine)
    torch.testing.assert_close(net.weights + net.biases, twin.weights + twin.biases, rtol=0, atol=1e-9)

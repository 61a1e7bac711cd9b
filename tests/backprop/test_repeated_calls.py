"""What a network keeps from one call to the next never shows in a result."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch.testing import assert_close

import bpexp

SETTINGS = [
    {},
    {"optimizer": "adam", "dropout": 0.2, "warmup": 1, "schedule": "cosine", "epochs": 3, "batch_size": 4},
]


def rows(seed, count=12):
    draws = torch.Generator().manual_seed(seed)
    return torch.randn(count, 5, generator=draws), torch.randint(3, (count,), generator=draws)


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_repeated_fit_equals_a_first_one(settings):
    net = bpexp.Network([5, 6, 6, 3], "tanh", norm="batch", residual=True)
    for seed, count, lr in [
        (0, 12, 0.1),
        (1, 12, 0.1),
        (2, 12, 0.1),
        (3, 12, 0.2),
        (4, 16, 0.2),
        (5, 16, 0.2),
    ]:
        net.weights[0] = net.weights[0] * 0.9
        (x, y), fresh = rows(seed, count), pickle.loads(pickle.dumps(net))
        assert bpexp.fit(net, x, y, lr=lr, **settings) == bpexp.fit(fresh, x, y, lr=lr, **settings)
        assert_close(net.params, fresh.params, rtol=0, atol=0)
        assert_close((x, y), rows(seed, count), rtol=0, atol=0)


def test_a_fit_does_not_keep_its_network_alive():
    bpexp.fit(net := bpexp.Network([5, 3]), *rows(0))
    alive = weakref.ref(net)
    del net
    gc.collect()
    assert alive() is None


def test_a_plugin_that_changes_between_calls_is_read_afresh():
    gain = [1.0]

    @bpexp.activation("gained")
    class Gained:
        def forward(self, z):
            return gain[0] * z

        def derivative(self, z, a):
            return gain[0] * torch.ones_like(z)

    net, (x, y) = bpexp.Network([5, 4, 3], "gained", "softmax"), rows(0)
    net(x), net.gradients(x, y), bpexp.fit(net, x, y)
    gain[0] = 0.0
    before = net.weights[0].clone()
    bpexp.fit(net, x, y)
    assert_close(net(x), net.biases[1].softmax(0).expand(12, 3))
    assert not net.gradients(x, y).weights[0].any() and net.weights[0].equal(before)


@pytest.mark.parametrize("sizes", [[5, 3], [5, 1, 3], [5, 130, 130, 3]])
@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("activation", ["identity", "tanh", "leaky_relu"])
def test_calls_change_nothing_that_they_are_given_or_gave_before(sizes, count, activation):
    net, (x, y) = bpexp.Network(sizes, activation, "softmax", residual=True), rows(0, count)
    kept, outputs, gradients = copy.deepcopy(net), net(x), vars(net.gradients(x, y))
    net(2 * x), net.gradients(2 * x, y)
    model = kept.to_torch()
    torch.nn.functional.nll_loss(model(x).log(), y).backward()
    assert_close((outputs, gradients["weights"]), (model(x), [p.grad for p in model.parameters()][::2]))
    assert_close((net.params, x), (kept.params, rows(0, count)[0]), rtol=0, atol=0)


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_no_fit(mode, engine):
    net, plain = bpexp.Network([5, 6, 3]), bpexp.Network([5, 6, 3])
    with mode():
        losses = bpexp.fit(net, *rows(0), engine=engine)
    losses += bpexp.fit(net, *rows(1), engine=engine)
    assert losses == [bpexp.fit(plain, *rows(seed), engine=engine)[0] for seed in (0, 1)]
    assert_close(net.params, plain.params, rtol=0, atol=0)

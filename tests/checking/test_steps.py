import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.layers import BatchNorm
from bpexp.backprop.optimizers import OPTIMIZERS, Momentum
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES
from bpexp.checking.full_check import check
from bpexp.checking.steps import check_steps
from bpexp.training.fit import fit
from bpexp.training.network import Network

X = torch.randn(11, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = torch.arange(11) % 3
ENGINES = ("native", "torch")


def steps(net, engines=("torch",), **changes):
    training = {"loss": "cross_entropy", "lr": 0.1, "batch_size": 7, "epochs": 3} | changes
    return check_steps(net, X, Y, engines, **training)


@pytest.mark.parametrize("optimizer", list(OPTIMIZERS))
def test_every_optimizer_with_every_knob(optimizer):
    net = Network([4, 6, 5, 3], "tanh", norm="layer", parametrization="mup")
    before = [w.clone() for w in net.weights]
    knobs = {"weight_decay": 0.1, "lr_scales": (2, 1, 0.5), "dropout": 0.25, "warmup": 1.2, "clip": 0.5}
    for result in steps(net, engines=ENGINES, optimizer=optimizer, schedule="cosine", seed=3, **knobs):
        assert result.count == 6
        assert {each.status for each in result.tensors} == {"agrees"}
    assert all(map(torch.equal, net.weights, before))


def test_a_fault_in_the_step_that_no_gradient_shows():
    class Dampened(Momentum):
        def update(self, w, g, lr, v):
            return super().update(w, g * (1 - 1e-6), lr, v)

    OPTIMIZERS["momentum"] = Dampened
    net = Network([4, 5, 3], init="normal")
    result = replace(check(net, X, Y), steps=steps(net, optimizer="momentum"))
    assert result.diagnosis is None
    assert not result.passed
    assert "against torch.optim, engine=torch: WRONG" in str(result)


def test_running_statistics_are_compared_too(monkeypatch):
    monkeypatch.setattr(BatchNorm, "MOMENTUM", 0.11)
    (result,) = steps(Network([4, 5, 3], norm="batch"))
    assert [each.tensor for each in result.wrong] == ["running_mean", "running_variance"]


def test_a_wrong_step_is_seen_even_if_it_is_tiny_beside_the_weights(monkeypatch):
    def doubled(*arguments, lr, **settings):
        fit(*arguments, lr=2 * lr, **settings)

    monkeypatch.setattr("bpexp.checking.steps.fit", doubled)
    assert len(steps(Network([4, 5, 3]), lr=1e-10)[0].wrong) == 4


def test_steps_that_move_nothing_are_untested():
    assert "untested" in str(steps(Network([4, 5, 3]), lr=0)[0])


def test_no_false_alarm_at_wild_rates_and_depths():
    random = np.random.default_rng(0)

    def pick(choices):
        return list(choices)[random.integers(len(choices))]

    for seed in range(60):
        sizes, output = [4, *[pick([2, 8])] * pick([0, 1, 3, 12]), 3], pick(["sigmoid", "softmax"])
        parts = {"norm": pick(["none", "none", "layer", "batch"]), "residual": pick([False, True])}
        net = Network(
            sizes, pick(ACTIVATIONS), output, seed, init=pick(["fan_in", "normal"]), rule=pick(RULES), **parts
        )
        settings = {
            "optimizer": pick(OPTIMIZERS),
            "schedule": pick(SCHEDULES),
            "lr": pick([1e-6, 0.01, 1, 30, 1e6]),
            "loss": pick(["cross_entropy", "squared_error"]),
            "dropout": pick([0, 0.5]),
        }
        assert not steps(net, engines=["auto"], **settings)[0].wrong, (net, parts, settings)


class Modules(nn.Module):
    """The same network from torch.nn alone."""

    def __init__(self, net):
        super().__init__()
        chain = net.model().structure.chain
        norm = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": nn.BatchNorm1d}.get(chain.norm)
        norm = norm or (lambda units: nn.RMSNorm(units, eps=1e-5))
        self.residual = chain.residual
        self.linears = nn.ModuleList(nn.Linear(w.shape[1], len(w), chain.bias) for w in net.weights).double()
        self.norms = nn.ModuleList(norm(len(w)) for w in net.weights[:-1]).double()
        for i, linear in enumerate(self.linears):
            linear.load_state_dict(
                {"weight": net.weights[i]} | ({"bias": net.biases[i]} if chain.bias else {})
            )

    def forward(self, a):
        for linear, norm in zip(self.linears, self.norms, strict=False):
            out = norm(linear(a)).tanh()
            a = a + out if self.residual and a.shape == out.shape else out
        return self.linears[-1](a)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("parts", "knobs"),
    [
        ({"norm": "layer", "residual": True}, {"optimizer": "adam", "warmup": 4.5, "label_smoothing": 0.1}),
        ({"norm": "batch", "residual": True}, {"optimizer": "sgd", "clip": 0.3, "lr": 0.5}),
        ({"norm": "batch", "bias": False}, {"optimizer": "adam", "clip": 0.3}),
        ({"norm": "rms", "residual": True, "init": "uniform", "init_scale": 2}, {"optimizer": "sgd"}),
        ({"parametrization": "mup"}, {"optimizer": "sgd", "lr": 0.2}),
        ({"parametrization": "mup", "norm": "layer"}, {"optimizer": "adam"}),
    ],
)
def test_fifty_steps_agree_with_torch_nn_and_torch_optim(parts, knobs, engine, example_plugins):
    runpy.run_path(str(example_plugins))
    net, knobs = Network([4, 8, 8, 3], "tanh", "softmax", dtype=torch.float64, **parts), {"lr": 0.02} | knobs
    twin, adam = Modules(net), knobs["optimizer"] == "adam"
    rates = dict.fromkeys(dict(twin.named_parameters()), knobs["lr"])
    if net.model().mup:  # at a quarter of the base width
        inputs = {"linears.1.weight": 4, "linears.2.weight": 4}
        units = {name: 1 if adam or name.startswith("linears.2") else 1 / 4 for name in rates}
        rates = {name: rate * inputs.get(name, 1) * units[name] for name, rate in rates.items()}
    groups = [{"params": [tensor], "lr": rates[name]} for name, tensor in twin.named_parameters()]
    optimizer = (torch.optim.Adam if adam else torch.optim.SGD)(groups)
    warm = max(2 * knobs.get("warmup", 0), 1)  # steps
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / warm, 1))
    for rows in torch.arange(11).split(7) * 25:
        optimizer.zero_grad()
        F.cross_entropy(twin(X[rows]), Y[rows], label_smoothing=knobs.get("label_smoothing", 0)).backward()
        nn.utils.clip_grad_norm_(twin.parameters(), knobs.get("clip", torch.inf))
        optimizer.step()
        schedule.step()

    first = net.weights[0].clone()
    fit(net, X, Y, batch_size=7, epochs=25, order=np.tile(np.arange(11), (25, 1)), engine=engine, **knobs)
    assert (net.weights[0] - first).abs().max() > 0.01
    pairs = [(net(X), twin.eval()(X).softmax(1))]
    pairs += zip(net.weights, (linear.weight for linear in twin.linears), strict=True)
    pairs += zip(net.biases, (linear.bias for linear in twin.linears), strict=False)
    for own, norm in zip(net.norms, twin.norms, strict=True):
        pairs += zip((t[:, 0] for t in own.values()), norm.state_dict().values(), strict=False)
    for found, expected in pairs:
        torch.testing.assert_close(found, expected.detach(), rtol=0, atol=1e-9)

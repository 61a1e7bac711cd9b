"""Users' optimizers under the checks: those that see the whole network, and those that rounding upsets."""

import pytest
import torch

import bpexp
from bpexp.backprop.activations import ACTIVATIONS, Tanh
from bpexp.backprop.whole_step import WholeDescent
from bpexp.checking.steps import check_steps
from bpexp.training import self_check

X = torch.randn(11, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = torch.arange(11) % 3


class LookAhead:
    """Steps by the gradient from a little way uphill, and scores a running mean of its weights."""

    far: float = 0.05

    def init(self, params):
        return {name: w.clone() for name, w in params.items()} | {"count": torch.ones(())}

    def step(self, params, gradient, lr, state):
        g = gradient(params)
        length = sum(v.square().sum() for v in g.values()).sqrt() + 1e-12
        g = gradient({name: w + self.far * g[name] / length for name, w in params.items()})
        params = {name: w - lr * g[name] for name, w in params.items()}
        count = state["count"] + 1
        means = {name: state[name] + (w - state[name]) / count for name, w in params.items()}
        return params, means | {"count": count}

    def eval_params(self, params, state):
        return {name: state[name] for name in params}


class Noisy(LookAhead):
    def step(self, params, gradient, lr, state):
        params, state = super().step(params, gradient, lr, state)
        return {name: w + 0.01 * torch.randn_like(w) for name, w in params.items()}, state


class Whitening:
    adaptive = decoupled = True

    def step(self, params, gradient, lr, state):
        new = {}
        for name, g in gradient(params).items():
            values, vectors = torch.linalg.eigh(g @ g.T + 1e-6 * torch.eye(len(g)))
            new[name] = params[name] - lr * (vectors * values.clamp(min=1e-7) ** -0.5) @ vectors.T @ g
        return new, state


class Polar:
    """It is arbitrary wherever the gradient lacks rank."""

    adaptive = True

    def update(self, w, g, lr):
        left, _, right = torch.linalg.svd(g, full_matrices=False)
        return w - lr * left @ right


class ByPrecision:
    adaptive = True

    def update(self, w, g, lr):
        return w - lr * g / (g.abs() + torch.finfo(g.dtype).eps ** 0.5)


@pytest.fixture
def runs(tmp_path):
    def sweep(optimizer, *overrides):
        bpexp.optimizer("mine")(optimizer)
        fixed = "optimizer=mine", "epochs=1", "lr=0.05", "report=false", f"out={tmp_path}"
        return bpexp.sweep(*fixed, *overrides, quiet=True).runs

    return sweep


@pytest.mark.parametrize("optimizer", [LookAhead, Noisy, Whitening, Polar, ByPrecision])
def test_a_right_optimizer_fails_no_run(optimizer, runs):
    knobs = "activation=relu output=softmax norm=batch dropout=0.1 clip=1 weight_decay=0.01 seed=range(6)"
    found = runs(optimizer, *knobs.split())
    assert list(found.error[found.status != "done"]) == []


def test_an_approximate_rule_under_a_whole_optimizer_fails_no_run(runs):
    assert set(runs(LookAhead, "rule=feedback_alignment", "seed=0,1").status) == {"done"}


@pytest.mark.parametrize("optimizer", [LookAhead, Noisy])
def test_a_gradient_that_is_wrong_only_where_the_optimizer_looks_fails_the_run(optimizer, runs):
    class WrongFarOut(Tanh):
        def derivative(self, z, a):
            return torch.where(z.abs() > 8, 0.5, 1 - a * a)

    ACTIVATIONS["tanh"] = WrongFarOut
    found = runs(optimizer, "activation=tanh", "lr=1e-6", "mine.far=0.05,300").set_index("mine.far")
    assert found.status.to_dict() == {0.05: "done", 300: "failed"}
    assert "at weights that the optimizer tried" in found.error[300]

    net = bpexp.Network([4, 5, 3], "tanh")
    assert bpexp.explain(net, X, Y, optimizer="mine").check.passed
    assert bpexp.explain(net, X, Y, optimizer="mine", **{"mine.far": 300.0}).check.failed


def test_a_whole_step_that_the_engine_gets_wrong_fails_the_run(runs, monkeypatch):
    assemble = self_check.assemble

    def with_another_rate(*arguments):
        descent, batch = assemble(*arguments)
        return WholeDescent(descent.model, descent.optimizer, 1.01 * descent.lr), batch

    monkeypatch.setattr(self_check, "assemble", with_another_rate)
    assert "one step of the code that trains moved" in runs(LookAhead).error.iloc[0]


@pytest.mark.parametrize("optimizer", [LookAhead, Whitening])
def test_whole_steps_and_explain_agree_with_autograd(optimizer):
    bpexp.optimizer("mine")(optimizer)
    net = bpexp.Network([4, 5, 3], "tanh", norm="batch", bias=False)
    knobs = {"optimizer": "mine", "lr": 0.1, "clip": 0.5, "weight_decay": 0.1, "dropout": 0.2}
    for steps in check_steps(
        net, X, Y, ["auto", "torch"], loss="cross_entropy", batch_size=7, epochs=2, **knobs
    ):
        assert {tensor.status for tensor in steps.tensors} <= {"agrees", "blurred"}
    text = str(bpexp.explain(net, X, Y, **knobs))
    assert text.count("that mine asks for") == (2 if optimizer is LookAhead else 1)
    for section in text.split("\n\n")[-4:]:
        for line in section.splitlines()[2:7]:
            by_hand, by_torch = map(float, line.split()[-2:])
            assert by_hand == pytest.approx(by_torch, rel=1e-7)

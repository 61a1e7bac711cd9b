"""Any list of layers: users' own, and convolutions."""

import numpy as np
import pytest
import torch

import bpexp
from bpexp.checking.steps import check_steps
from bpexp.layers import Activate, BatchNorm, Conv, Dense, Dropout, MaxPool, Residual

X = torch.randn(9, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = torch.arange(9) % 3


class Gated:
    """(U a) ⊙ tanh(V a), with a fixed mask on U. What it names in `wrong` comes back 1% too large."""

    decayed, fixed = ("U", "delta"), ("mask",)

    def __init__(self, units, wrong=None):
        self.units, self.wrong = units, wrong

    def parameters(self, units, draw):
        U = draw(self.units, units)
        return {"U": U, "delta": draw(self.units, units), "mask": (U > -0.3).double()}

    def forward(self, p, a):
        u, gate = (p.U * p.mask) @ a, (p.delta @ a).tanh()
        return u * gate, (a, u, gate)

    def backward(self, p, saved, e):
        a, u, gate = saved
        by_u, by_gate = e * gate, e * u * (1 - gate * gate)
        found = {"U": by_u @ a.mT * p.mask, "delta": by_gate @ a.mT}
        found["input"] = (p.U * p.mask).mT @ by_u + p.delta.mT @ by_gate
        found = {name: g * (1.01 if name == self.wrong else 1) for name, g in found.items()}
        return found.pop("input"), found


class Cube:
    def __init__(self, factor=3):
        self.factor = factor

    def forward(self, p, a):
        return a * a * a, a

    def backward(self, p, a, e):
        return self.factor * a * a * e, {}


def network(wrong=None, factor=3):
    link = Residual([Gated(5, wrong), Cube(factor), Dropout(0.2)])
    layers = [
        Dropout(0.1),
        Dense(5),
        BatchNorm(),
        link,
        Gated(7),
        Activate("tanh"),
        Residual([Cube()]),
        Dense(3),
    ]
    return bpexp.Network.from_layers([*layers, Residual([Dense(3)])], 4, dtype=torch.float64)


def test_right_layers_pass_by_all_three_opinions():
    result = bpexp.check(network(), X, Y)
    assert result.passed
    untested = [(tensor.place, tensor.tensor) for tensor in result.tensors if tensor.status != "agrees"]
    assert untested == [(1, "biases")]  # before BatchNorm
    assert all(probes.agree and not probes.disagree for probes in result.differences.values())
    assert "3 Gated" in str(result)
    settings = {"loss": "cross_entropy", "lr": 0.05, "batch_size": 5, "epochs": 2, "weight_decay": 0.1}
    for steps in check_steps(network(), X, Y, ["native", "torch"], optimizer="momentum", **settings):
        assert not steps.wrong
        assert {"U", "delta", "running_mean"} <= {t.tensor for t in steps.tensors if t.status == "agrees"}


@pytest.mark.parametrize(
    ("changes", "layer", "what"),
    [
        ({"wrong": "U"}, "layer 3 of the list (Gated)", "∂C/∂U"),
        ({"wrong": "delta"}, "layer 3 of the list (Gated)", "∂C/∂delta"),
        ({"wrong": "input"}, "layer 3 of the list (Gated)", "∂C/∂ of its input"),
        ({"factor": 2}, "layer 4 of the list (Cube)", "∂C/∂ of its input"),
    ],
)
def test_the_message_names_the_layer_and_what_it_got_wrong(changes, layer, what):
    result = bpexp.check(network(**changes), X, Y)
    assert result.failed
    assert f"{layer}: its backward returns a wrong {what}, by" in result.diagnosis.text
    assert "only in an mlp" in str(result)


def test_somebody_elses_pass_is_for_an_mlp():
    with pytest.raises(bpexp.InputError, match="is for an mlp"):
        bpexp.check(network(), X, Y, backward=lambda weights, biases, x, y: (weights, biases))


def test_explain_walks_the_list():
    text = str(bpexp.explain(network(), X, Y, optimizer="adam", weight_decay=0.1))
    assert "Gradient, layer 3 of the list (Gated):  ∂C/∂U" in text
    assert "Update, layer 6 of the list (Gated):  delta by adam" in text
    for section in text.split("\n\n")[2:]:
        if section.startswith("Loss"):
            assert section.split()[3] == section.split()[5].rstrip(")")
        elif "Dense):  b by" not in section:  # Adam magnifies the rounding of the bias before BatchNorm
            pairs = np.array(
                [line.split()[-2:] for line in section.splitlines()[2:] if "more" not in line], float
            )
            assert pairs[:, 0] == pytest.approx(pairs[:, 1], rel=1e-7, abs=1e-14)


def test_the_exported_modules_give_the_same_outputs():
    net = network()
    torch.testing.assert_close(net.to_torch()(X), net(X))
    assert "3.0.mask" in net.to_torch().state_dict()
    assert "3.0.mask" not in dict(net.to_torch().named_parameters())


def random_cnn(seed):
    random = np.random.default_rng(seed)
    shape = [int(random.integers(1, 4)), *random.integers(11, 16, size=1 + seed % 2).tolist()]
    layers = []
    for _ in range(2):
        stride = int(random.integers(1, 3))
        padding = (
            "same"
            if stride == 1 and random.random() < 0.3
            else int(random.integers(0 if not layers else 2, 3))
        )
        conv = Conv(
            int(random.integers(1, 4)), int(random.integers(1, 5)), stride, padding, bias=seed % 5 > 0
        )
        layers += [conv, Activate(str(random.choice(["relu", "tanh"]))), MaxPool(int(random.integers(1, 3)))]
    net = bpexp.Network.from_layers([*layers, Dense(3)], shape, seed=seed, dtype=torch.float64, init="he")
    x = torch.from_numpy(random.standard_normal((5, *shape)))
    if seed % 3 == 0:  # whole numbers, so that many a window has a tie
        x = x.round()
        net.weights[0].mul_(2).round_()
    return net, x, Y[:5]


def test_convolutions_agree_with_autograd_over_random_shapes_strides_and_paddings():
    tested = 0
    for seed in range(45):
        net, x, y = random_cnn(seed)
        result = bpexp.check(net, x, y)
        assert not result.failed, result
        assert not any(probes.disagree for probes in result.differences.values()), result
        tested += all(tensor.status == "agrees" for tensor in result.tensors)

        modules = net.to_torch()  # these leave no doubt about ties, which a check may leave untested
        torch.nn.functional.cross_entropy(modules[:-1](x), y).backward()
        by_hand = [g for p in net.gradients(x, y).params for g in p.values()]
        for g, parameter in zip(by_hand, modules.parameters(), strict=True):
            torch.testing.assert_close(g.flatten(), parameter.grad.flatten(), rtol=0, atol=1e-12)
    assert tested > 25


@pytest.mark.parametrize("shape", [[2, 12], [2, 8, 8]])
def test_an_unflipped_kernel_is_caught(shape, monkeypatch):
    layers = [Conv(3, 3, padding=1), Activate("relu"), MaxPool(2), Conv(2, 3, padding=1), Dense(3)]
    net = bpexp.Network.from_layers(layers, shape)
    x = torch.randn(9, *shape, generator=torch.Generator().manual_seed(0))
    assert bpexp.check(net, x, Y).verdict == "PASSED"
    send_back = Conv.send_back

    def unflipped(self, p, patches, delta):
        p["W"] = p.W.unflatten(-1, (p.shape[0], -1)).flip(-1).flatten(-2)
        return send_back(self, p, patches, delta)

    monkeypatch.setattr(Conv, "send_back", unflipped)
    text = bpexp.check(net, x, Y).diagnosis.text
    assert "layer 3 of the list (Conv): its backward returns a wrong ∂C/∂ of its input" in text
    assert "Right: ∂C/∂W, ∂C/∂b" in text


def test_ties_in_a_pool_dont_shift_the_blame_to_the_layer_below():
    net = bpexp.Network.from_layers([Conv(2, 3), Cube(2), MaxPool(2), Dense(3)], [1, 12], init="normal")
    x = torch.cat([X, torch.ones(9, 8)], 1)
    assert "is layer 1 of the list (Cube)" in bpexp.check(net, x, Y).diagnosis.text


class Noise:
    def __init__(self, factor=1):
        self.factor = factor

    def forward(self, p, a):
        noise = 1 + 0.1 * torch.randn_like(a)
        return a * noise, noise

    def backward(self, p, noise, e):
        return self.factor * e * noise, {}

    def predict(self, p, a):
        return a


@pytest.mark.parametrize("factor", [1, 2])
def test_a_noisy_layer_gets_the_same_noise_on_both_sides(factor):
    net = bpexp.Network.from_layers([Dense(5), Noise(factor), Dense(3)], 4)
    state = torch.get_rng_state()
    result = bpexp.check(net, X, Y)
    assert torch.equal(torch.get_rng_state(), state)
    assert [tensor.status for tensor in result.tensors] == ["agrees"] * 3 + [
        "wrong" if factor > 1 else "agrees"
    ] * 3
    assert not any(probes.disagree for probes in result.differences.values())


def test_a_norm_may_name_its_parameters_as_a_dense_layer_does():
    @bpexp.layer("affine")
    class Affine:
        def parameters(self, units):
            return {"W": 1.5, "b": 0.0}

        def forward(self, p, z):
            return p.W * z + p.b, z

        def backward(self, p, z, e):
            return p.W * e, {"W": (e * z).sum(-1, keepdim=True), "b": 2 * e.sum(-1, keepdim=True)}

    result = bpexp.check(bpexp.Network([4, 5, 3], norm="affine"), X, Y)
    assert [(tensor.layer, tensor.tensor) for tensor in result.tensors if tensor.status == "wrong"] == [
        (1, "b")
    ]
    assert result.diagnosis.equation == "the norm's backward pass"


def test_a_noisy_layer_fails_no_run_of_a_sweep(tmp_path):
    @bpexp.model("noisy")
    class Noisy:
        def layers(self, outputs):
            return [Dense(5), Noise(), Activate("tanh"), Dense(outputs)]

    overrides = "model=noisy", "seed=range(6)", "epochs=1", "report=false", f"out={tmp_path}"
    runs = bpexp.sweep(*overrides, quiet=True).runs
    assert set(runs.status) == {"done"}
    assert (runs.grad_error <= 1e-9).all()

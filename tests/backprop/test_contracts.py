"""What every registered part must do, against autograd and `torch.optim`. A new part is picked up here."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.optim import lr_scheduler
from torch.testing import assert_close

import bpexp
from bpexp import Network
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.inits import INITS
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES

PAIRS = [pair for pair in itertools.product(OUTPUTS, LOSSES) if pair != ("linear", "cross_entropy")]
TORCH_LOSSES = {
    ("sigmoid", "cross_entropy"): lambda z, y: F.binary_cross_entropy_with_logits(z, y, reduction="sum"),
    ("softmax", "cross_entropy"): lambda z, y: F.cross_entropy(z, y, reduction="sum"),
}
TORCH_OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": lambda groups, lr: torch.optim.SGD(groups, lr, momentum=0.9),
    "nesterov": lambda groups, lr: torch.optim.SGD(groups, lr, momentum=0.9, nesterov=True),
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
TORCH_SCHEDULES = {
    "constant": lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1),
    "step": lambda optimizer: lr_scheduler.StepLR(optimizer, 10, 0.5),
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.95),
    "inverse_time": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda epoch: 10 / (10 + epoch)),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 25),
}


def problem(device, rows=23, **options):
    random = torch.Generator().manual_seed(rows)
    x = torch.randn(rows, 5, dtype=torch.float64, generator=random)
    y = F.one_hot(x[:, :3].argmax(1), 3).double()
    net = Network([5, 7, 6, 3], init="normal", dtype=torch.float64, device=device, **options)
    return net, x.to(device), y.to(device)


def torch_loss(model, x, y, output="sigmoid", loss="cross_entropy"):
    if loss == "squared_error":
        return F.mse_loss(model(x), y, reduction="sum") / 2 / len(x)
    return TORCH_LOSSES[output, loss](model[:-1](x), y) / len(x)


def follow_torch(
    engine, device, optimizer, schedule="constant", decay=0.0, scales=(1, 1, 1), epochs=25, size=13, **options
):
    """Two batches an epoch, the second one short."""
    net, x, y = problem(device, **options)
    model, random = net.to_torch(), torch.Generator().manual_seed(0)
    order = torch.stack([torch.randperm(len(x), generator=random) for _ in range(epochs)])
    groups = [
        {"params": [parameter], "lr": 0.02 * scale, "weight_decay": own_decay}
        for layer, scale in zip(model[::2], scales, strict=True)
        for parameter, own_decay in ((layer.weight, decay), (layer.bias, 0))
    ]
    reference = TORCH_OPTIMIZERS[optimizer](groups, lr=0.02)
    scheduler = TORCH_SCHEDULES[schedule](reference)
    for rows in order:
        for batch in rows.split(size):
            reference.zero_grad()
            torch_loss(model, x[batch], y[batch], net.output).backward()
            reference.step()
        scheduler.step()
    settings = {"optimizer": optimizer, "schedule": schedule, "lr_scales": scales, "engine": engine}
    bpexp.fit(net, x, y, "cross_entropy", 0.02, size, epochs, decay, order, **settings)
    assert_close(net.to_torch().state_dict(), model.state_dict(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activations_derivative_is_autograds_or_a_finite_surrogate(name, device):
    unit, z = ACTIVATIONS[name](), torch.linspace(-100, 100, 2001, device=device).view(1, 1, -1)
    a = unit.forward(z)
    derivative = unit.derivative(z, a)
    module = Network([1, 1, 1], name).to_torch()[1]
    assert_close(a, module(z))
    z.requires_grad_()
    (true,) = torch.autograd.grad((torch.sigmoid if unit.surrogate else module)(z).sum(), z)
    assert_close(derivative, true)


@pytest.mark.parametrize("name", [name for name, unit in ACTIVATIONS.items() if not unit.surrogate])
@pytest.mark.parametrize(("output", "loss"), PAIRS)
def test_gradients_are_autograds(name, output, loss, device):
    net, x, y = problem(device, activation=name, output=output, slope=1.7, leak=0.2)
    model = net.to_torch()
    expected = torch_loss(model, x, y, output, loss)
    expected.backward()
    g = net.gradients(x, y, loss)
    assert_close(net(x), model(x))
    assert_close(g.loss, expected)
    assert_close(g.weights, [layer.weight.grad for layer in model[::2]], rtol=1e-9, atol=1e-13)
    assert_close(g.biases, [layer.bias.grad for layer in model[::2]], rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("output", "loss"), PAIRS)
def test_an_engines_steps_are_the_steps_of_the_plain_passes(name, output, loss, engine, device):
    net, x, y = problem(device, activation=name, output=output, slope=1.7)
    by_hand = problem(device, activation=name, output=output, slope=1.7)[0]
    for batch in 4 * torch.arange(len(x)).split(9):
        g = by_hand.gradients(x[batch], y[batch], loss)
        for parameter, gradient in zip(by_hand.weights + by_hand.biases, g.weights + g.biases, strict=True):
            parameter -= 1e-4 * gradient
    bpexp.fit(net, x, y, loss, lr=1e-4, batch_size=9, epochs=4, order=4 * [range(len(x))], engine=engine)
    assert_close(net.weights + net.biases, by_hand.weights + by_hand.biases, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("decay", [0.0, 0.05])
def test_optimizers_follow_torch_for_50_steps(name, decay, engine, device):
    follow_torch(engine, device, name, decay=decay, scales=(2, 1, 0.5))


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_schedules_follow_torch(name, optimizer, engine, device):
    follow_torch(engine, device, optimizer, name, decay=0.05, output="softmax", activation=["tanh", "relu"])


@pytest.mark.parametrize("size", [1, 2, 5, 23, 100])
def test_any_batch_size_follows_torch(size, engine, device):
    follow_torch(engine, device, "sgd", epochs=3, size=size)


@pytest.mark.parametrize("name", RULES)
def test_rules_get_the_output_layer_right_and_learn(name, device):
    net, x, y = problem(device, rule=name)
    g, true = net.gradients(x, y), problem(device)[0].gradients(x, y)
    assert_close(g.weights[-1], true.weights[-1])
    assert torch.allclose(g.weights[0], true.weights[0]) != RULES[name].approximate
    losses = bpexp.fit(net, x, y, lr=0.5, epochs=60, last_batch="keep")
    assert losses[-1] < losses[0] / 2


def test_direct_feedback_sends_the_output_delta_to_every_layer():
    net, x, y = problem("cpu", rule="direct_feedback", activation="identity")
    deltas = net.gradients(x, y).deltas
    assert_close(deltas[:2], [deltas[2] @ matrix for matrix in net.feedback])


@pytest.mark.parametrize("name", INITS)
def test_initial_weights_have_the_stated_variance(name):
    variance = {
        "fan_in": 1 / 400,
        "normal": 1,
        "glorot": 2 / 600,
        "he": 2 / 400,
        "orthogonal": 1 / 400,
        "uniform": 1 / 1200,
    }[name]
    weights = Network([400, 200], init=name, seed=0).weights[0]
    assert float(weights.square().mean()) == pytest.approx(variance, rel=0.02)
    assert torch.equal(weights, Network([400, 200], init=name, seed=0).weights[0])
    assert not torch.equal(weights, Network([400, 200], init=name, seed=1).weights[0])


def test_orthogonal_weights_are_orthonormal_either_way():
    tall, wide = Network([3, 8, 3], init="orthogonal", dtype=torch.float64).weights
    assert_close([tall.T @ tall, wide @ wide.T], 2 * [torch.eye(3, dtype=torch.float64)])

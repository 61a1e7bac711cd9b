"""The examples' optimizers, held to plain loops in which autograd finds the gradients."""

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector

import bpexp

LR = 0.2
EPOCHS = 3
random = torch.Generator().manual_seed(0)
X = torch.randn(20, 4, generator=random).double()
Y = X[:, :3].argmax(1)
ORDER = torch.stack([torch.randperm(20, generator=random) for _ in range(EPOCHS)])
BATCHES = [rows for epoch in ORDER for rows in epoch.split(8)]


def network():
    return bpexp.Network([4, 5, 3], activation="tanh", output="softmax", dtype=torch.float64)


def as_vector(net):
    return parameters_to_vector(net.to_torch().parameters()).detach()


def gradient(w, rows):
    """Return autograd's gradient of the network above, with all of its weights in one vector."""
    w = w.detach().requires_grad_()
    W1, b1, W2, b2 = w.split([20, 5, 15, 3])
    z = F.linear(F.linear(X[rows], W1.view(5, 4), b1).tanh(), W2.view(3, 5), b2)
    return torch.autograd.grad(F.cross_entropy(z, Y[rows]), w)[0]


def sam(w, batches):
    for rows in batches:
        w = w - LR * gradient(w + 0.05 * F.normalize(gradient(w, rows), dim=0), rows)
    return w


def schedule_free(w, batches):
    """Return the average, which is what counts."""
    z = w
    visited = []
    for rows in batches:
        z = z - LR * gradient(w, rows)
        visited.append(z)
        average = torch.stack(visited).mean(0)
        w = 0.1 * z + 0.9 * average
    return average


def shampoo(w, batches):
    heights = [5, 5, 3, 3]
    sizes = [20, 5, 15, 3]
    lefts = [1e-4 * np.eye(height) for height in heights]
    rights = [1e-4 * np.eye(size // height) for size, height in zip(sizes, heights, strict=True)]
    for rows in batches:
        moves = []
        for g, left, right in zip(gradient(w, rows).split(sizes), lefts, rights, strict=True):
            G = g.numpy().reshape(len(left), len(right))
            left += G @ G.T
            right += G.T @ G
            left_root = scipy.linalg.fractional_matrix_power(left, -0.25).real
            right_root = scipy.linalg.fractional_matrix_power(right, -0.25).real
            moves.append((left_root @ G @ right_root).ravel())
        w = w - LR * torch.from_numpy(np.concatenate(moves))
    return w


@pytest.mark.parametrize(("loop", "engine"), [(sam, "native"), (schedule_free, "native"), (shampoo, "torch")])
def test_fit_and_a_sweep_equal_a_plain_loop(loop, engine, example, sweep):
    name = loop.__name__
    example(name)
    net = network()
    first = as_vector(net)
    bpexp.fit(net, X, Y, optimizer=name, lr=LR, batch_size=8, epochs=EPOCHS, order=ORDER, engine=engine)
    torch.testing.assert_close(as_vector(net), loop(first, BATCHES), rtol=0, atol=1e-11)

    model = "width=5 activation=tanh output=softmax dtype=float64 data.scale=none data.split=[1,0,0]"
    training = f"optimizer={name} lr={LR} batch_size=full epochs={EPOCHS} engine={engine}"
    study = sweep(f"{model} {training}", data=(X, Y))
    expected = loop(first, [torch.arange(20)] * EPOCHS)
    torch.testing.assert_close(as_vector(study.network()), expected, rtol=0, atol=1e-11)
    net = study.network()
    assert study.latest_runs.val_loss.item() == pytest.approx(F.nll_loss(net(X).log(), Y).item(), rel=1e-9)


def test_sgld_equals_a_plain_loop_with_the_same_noise(example, monkeypatch):
    example("sgld")
    draws = []

    def recorded(w):
        draws.append(torch.randn(w.shape, dtype=w.dtype))
        return draws[-1]

    monkeypatch.setattr(torch, "randn_like", recorded)
    net = network()
    w = as_vector(net)
    bpexp.fit(net, X, Y, optimizer="sgld", lr=LR, batch_size=8, epochs=EPOCHS, order=ORDER, engine="torch")
    in_training = draws[-4 * len(BATCHES) :]  # four tensors in each step
    noise = parameters_to_vector(in_training).view(len(BATCHES), -1)
    assert len(noise.unique()) == noise.numel()
    for rows, xi in zip(BATCHES, noise, strict=True):
        w = w - LR * gradient(w, rows) + (2 * LR * 0.01) ** 0.5 * xi
    torch.testing.assert_close(as_vector(net), w, rtol=0, atol=1e-13)


def test_sgld_samples_the_exact_posterior(example, quick):
    sgld = example("sgld")
    study = sgld.train(*quick, "epochs=2000", "lr=0.2", "batch_size=full", "eval_every=5")
    samples = study.curves([study.best()], "sample")[study.best()][1][10:]
    covariance = np.linalg.inv(sgld.X.T @ sgld.X)
    np.testing.assert_allclose(samples.mean(0), np.linalg.lstsq(sgld.X, sgld.Y)[0], atol=0.04)
    np.testing.assert_allclose(samples.std(0), covariance.diagonal() ** 0.5, rtol=0.2)


@pytest.mark.parametrize("name", ["sam", "schedule_free", "shampoo"])
def test_the_sweep_of_an_optimizer_learns(name, example, quick):
    study = example(name).train(*quick, "data=iris", "depth=1", "width=8", "lr=0.3", "seed=0", "epochs=15")
    assert len(study.latest_runs) > 1
    assert study.latest_runs.test_accuracy.min() > 0.6

"""The examples' layers, held to plain loops in which autograd finds the gradients."""

import pytest
import torch
import torch.nn.functional as F

import bpexp

LR = 0.3
DECAY = 0.01
EPOCHS = 4


def swiglu(p, x):
    hidden = F.silu(F.linear(x, p["0.U"])) * F.linear(x, p["0.V"])
    return F.linear(hidden, p["1.W"], p["1.b"][:, 0])


def tied(p, x):
    hidden = F.linear(x, p["0.W"], p["0.b"][:, 0]).sigmoid()
    return F.linear(hidden, p["0.W"].T, p["0.c"][:, 0])


def masked(p, x):
    hidden = F.linear(x, p["0.mask"] * p["0.W"], p["0.b"][:, 0]).relu()
    return F.linear(hidden, p["2.W"], p["2.b"][:, 0])


CASES = {
    "swiglu": (swiglu, "model=swiglu width=8", lambda module: module.Gated().layers(6, hidden=[8])),
    "tied_autoencoder": (tied, "model=tied", lambda module: module.Autoencoder().layers(6)),
    "masked_dense": (masked, "model=sparse", lambda module: module.Sparse().layers(6)),
}


def by_name(net):
    return {f"{place}.{name}": p[name].clone() for place, p in enumerate(net.params) for name in p}


def plain_loop(forward, params, x, y, batches):
    trained = {name: w.requires_grad_() for name, w in params.items() if not name.endswith("mask")}
    groups = [{"params": [w], "weight_decay": DECAY * name[-1].isupper()} for name, w in trained.items()]
    optimizer = torch.optim.SGD(groups, lr=LR)
    for rows in batches:
        optimizer.zero_grad()
        z = forward(params, x[rows])
        (F.binary_cross_entropy_with_logits(z, y[rows], reduction="sum") / len(rows)).backward()
        optimizer.step()
    return params


@pytest.mark.parametrize("name", CASES)
def test_fit_and_a_sweep_equal_a_plain_loop(name, example, sweep):
    forward, model, layers = CASES[name]
    net = bpexp.Network.from_layers(layers(example(name)), 6, output="sigmoid", dtype=torch.float64)
    first = by_name(net)
    random = torch.Generator().manual_seed(0)
    x = torch.rand(20, 6, generator=random).double()
    order = torch.stack([torch.randperm(20, generator=random) for _ in range(EPOCHS)])

    bpexp.fit(net, x, x, lr=LR, batch_size=8, epochs=EPOCHS, weight_decay=DECAY, order=order, engine="native")
    batches = [rows for epoch in order for rows in epoch.split(8)]
    expected = plain_loop(forward, {name: w.clone() for name, w in first.items()}, x, x, batches)
    torch.testing.assert_close(by_name(net), expected, rtol=0, atol=1e-13)

    data = "data.task=multilabel data.scale=none data.split=[1,0,0] dtype=float64"
    training = f"lr={LR} weight_decay={DECAY} epochs={EPOCHS} batch_size=full engine=native"
    study = sweep(f"{model} {data} {training}", data=(x, x))
    expected = plain_loop(forward, first, x, x, [torch.arange(20)] * EPOCHS)
    torch.testing.assert_close(by_name(study.network()), expected, rtol=0, atol=1e-13)


def test_swiglu_against_the_mlp_ends_in_a_verdict(example, quick):
    study = example("swiglu").train(*quick, "data=iris", "width=8", "lr=0.03", "engine=native")
    assert study.latest_runs.groupby("model").test_accuracy.mean().min() > 0.85
    verdict = study.compare("model").verdict
    assert "swiglu" in verdict
    assert "mlp" in verdict


def test_the_tied_autoencoder_rebuilds_its_images(example, quick):
    study = example("tied_autoencoder").train(*quick, "epochs=30")
    assert study.latest_runs.test_accuracy.item() > 0.98  # an empty image scores 0.77


def test_a_mask_follows_the_seed_and_the_density(example, quick):
    study = example("masked_dense").train(*quick, "sparse.density=0.3", "seed=0,1", "epochs=1")
    first, second = (study.network(run).params[0]["mask"] for run in study.latest_runs.id)
    assert first.mean() == pytest.approx(0.3, abs=0.04)
    assert not first.equal(second)

"""That the defaults learn, and that the diagnostics measure what they say."""

import numpy as np
import pytest
import torch
from pytest import approx

from bpexp.backprop.layers import dropout_mask
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.training.diagnostics import angles, histograms, measure
from bpexp.training.network import Network

EVERY_OPTIMIZER = f"optimizer={','.join(OPTIMIZERS)}"


@pytest.mark.parametrize(
    ("data", "accuracy"), [("iris", 0.9), ("digits", 0.94), ("xor", 1), ("parity", 1), ("spirals", 0.9)]
)
def test_the_defaults_learn_each_set_under_each_optimizer(sweep, data, accuracy):
    assert sweep(f"data={data} {EVERY_OPTIMIZER}").runs.test_accuracy.min() >= accuracy


def test_the_defaults_learn_mnist_under_each_optimizer(sweep, shared_data):
    runs = sweep(f"data=mnist data.path={shared_data / 'mnist'} {EVERY_OPTIMIZER} epochs=1").runs
    assert runs.test_accuracy.min() >= 0.9


@pytest.mark.parametrize(("data", "accuracy"), [("iris", 0.92), ("digits", 0.95)])
def test_one_hidden_layer_at_the_rate_chosen_on_validation(sweep, data, accuracy):
    runs = sweep(f"data={data} lr=0.03,0.1,0.3,1,3,10 loss=cross_entropy,squared_error seed=range(5)").runs
    chosen = (
        runs.sort_values(["val_accuracy", "val_loss"], ascending=[False, True])
        .groupby(["loss", "seed"])
        .head(1)
    )
    assert chosen.groupby("loss").test_accuracy.mean().min() >= accuracy


def test_the_threshold_unit_learns_through_its_surrogate(sweep):
    (run,) = sweep("activation=threshold").runs.itertuples()
    assert run.status == "done" and run.test_accuracy >= 0.85


def test_diagnostics_against_the_gradients_of_one_network():
    x, y = torch.randn(20, 4, generator=torch.Generator().manual_seed(0)), torch.eye(3).repeat(7, 1)[:20]
    net = Network([4, 5, 3], "relu", rule="feedback_alignment", seed=2)
    net.biases[0][:2] = -100
    model, g = net.model("cross_entropy"), net.gradients(x, y)
    params, before = ([{k: c * t[None] for k, t in p.items()} for p in net.params] for c in (1, 0.9))
    true = Network.from_weights(net.weights, net.biases, "relu").gradients(x, y)
    found = {
        tag: float(value)
        for tag, value in angles(measure(model, params, before, x.T[None], y.T[None])).items()
    }
    ours, theirs = (torch.cat([each.weights[0].flatten(), each.biases[0]]) for each in (g, true))
    assert found["delta_norm/layer_1"] == approx(float(g.deltas[0].square().sum(1).mean().sqrt()))
    assert found["gradient_norm/layer_2"] == approx(float(g.weights[1].norm()))
    assert found["update_ratio/layer_1"] == approx(0.1, rel=1e-5)
    assert found["dead/layer_1"] == approx(2 / 5)
    assert found["saturated/layer_1"] == approx(float((net.to_torch()[:2](x) == 0).float().mean()))
    assert found["angle/layer_1"] == approx(
        float(torch.cosine_similarity(ours, theirs, 0).acos().rad2deg()), rel=1e-4
    )
    assert found["angle/layer_2"] == 0
    counts = histograms(model, params, x.T[None], y.T[None])["weights/layer_1"][0, 2:]
    assert counts.tolist() == np.histogram(net.weights[0].numpy(), 30)[0].tolist()


def test_a_vanished_gradient_still_has_a_size(sweep):
    study = sweep("depth=40 epochs=1")
    (_, norms), *_ = study.curves(study.runs.id, "gradient_norm/layer_1").values()
    assert 0 < norms[0] < 1e-23


def test_dropout_drops_its_share_and_keeps_the_mean():
    noise = torch.rand(1, 100, 1000, generator=torch.Generator().manual_seed(0))
    masks = dropout_mask(noise, torch.tensor([0.0, 0.3]).view(2, 1, 1))
    assert (masks == 0).float().mean((1, 2)).tolist() == approx([0, 0.3], abs=0.01)
    assert masks.mean((1, 2)).tolist() == approx([1, 1], abs=0.01)

"""Quick forms of the examples that repeat a published finding."""

import numpy as np
import pytest
import torch

import bpexp


def curve(study, tag):
    run = study.best()
    return study.curves([run], tag)[run]


def test_saxes_modes_are_half_learnt_one_after_another(example, quick):
    study = example("saxe").train(*quick, "eval_every=20")
    steps, modes = curve(study, "modes")
    halfway = steps[(modes > np.array([5, 2, 0.5]) / 2).argmax(0)]
    np.testing.assert_allclose(halfway, [160, 380, 1280], rtol=0.15)
    np.testing.assert_allclose(modes[-1], [5, 2, 0.5], rtol=0.01)


def test_low_frequencies_are_learnt_first(example, quick):
    study = example("spectral_bias").train(*quick, "epochs=800")
    steps, functions = curve(study, "function")
    amplitudes = np.abs(np.fft.rfft(functions)[:, [1, 3, 6]]) / 64
    low, middle, high = steps[(amplitudes > 0.5).argmax(0)]
    assert 0 < low < middle < high


def test_symmetry_is_solved_with_weights_that_double(example, quick):
    symmetry = example("symmetry")
    assert symmetry.SYMMETRIC.sum() == 8
    study = symmetry.train(*quick)
    assert (study.latest_runs.test_accuracy == 1).sum() == pytest.approx(12, abs=4)
    W = study.network().weights[0].numpy()
    np.testing.assert_allclose(W[:, :3], -W[:, :2:-1], rtol=0.02)  # mirrored bits cancel
    sizes = np.sort(np.abs(W[:, :3]))
    np.testing.assert_allclose(sizes / sizes[:, :1], [[1, 2, 4]] * 2, rtol=0.02)


def test_the_encoder_gives_each_pattern_its_own_code(example, quick):
    study = example("encoder").train(*quick, "seed=0")
    net = study.network()
    assert torch.equal(net(torch.eye(8)).round(), torch.eye(8))
    hidden = net.activations(torch.eye(8))[1]
    assert hidden.shape == (8, 3)
    assert torch.pdist(hidden).min() > 0.4


def test_a_warm_start_begins_at_the_stored_weights_and_ends_ahead(example, quick):
    warm_start = example("warm_start")
    study = warm_start.train(*quick, "epochs=30")
    errors = study.latest_runs.groupby("callback").test_rmse
    assert errors.max()["warm"] < errors.min()["none"]

    source = study.select(sweep=1).network()
    study.select(sweep=1).export("source.safetensors")
    keys = ["callback=warm", "warm.weights=source.safetensors", "lr=1e-30", "epochs=1"]
    setup = ["depth=2", "activation=tanh", "out=unmoved"]
    unmoved = bpexp.sweep(*keys, *setup, *quick, data=warm_start.task(100, 0)).network()
    torch.testing.assert_close(unmoved.params, source.params, rtol=0, atol=0)


def test_a_lottery_ticket_is_the_largest_weights_rewound(example, quick):
    tickets = example("lottery_tickets")
    small = (*quick, "data=iris", "prune.every=2")
    dense = tickets.train(*small, "prune.rewind=true", "epochs=2").network()
    first = tickets.train(*small, "prune.rewind=true", "epochs=1", "lr=1e-30").network()
    study = tickets.train(*small, "epochs=3")
    fresh, rewound = map(study.network, study.latest_runs.sort_values("prune.rewind").id)
    for place in (0, 2, 4):
        sizes = dense.params[place]["W"].abs()
        kept = rewound.params[place]["mask"] == 1
        assert kept.float().mean() == pytest.approx(0.9 if place == 4 else 0.8, abs=0.005)
        assert sizes[kept].min() > sizes[~kept].max()
        # A pruned weight has no gradient, so it still shows where the round began.
        start = first.params[place]["W"][~kept]
        assert torch.equal(rewound.params[place]["W"][~kept], start)
        assert (fresh.params[place]["W"][~kept] != start).all()


def test_five_rounds_leave_a_ticket_that_beats_fresh_weights(example, quick):
    five_rounds = ("prune.share=0.51", "prune.every=3", "epochs=18")
    study = example("lottery_tickets").train(*quick, "data=digits", *five_rounds)
    fresh, rewound = study.latest_runs.sort_values("prune.rewind").itertuples()
    assert study.network(rewound.id).params[2]["mask"].mean() == pytest.approx(0.035, abs=0.001)
    assert rewound.test_accuracy > fresh.test_accuracy + 0.02


def test_lenet_learns_from_a_few_images(example, quick, shared_data):
    small = [f"data.path={shared_data / 'mnist'}", "data.train_size=1000", "epochs=2", "lenet.channels=4"]
    study = example("lenet").train(*quick, *small, "lr=0.005")
    assert study.latest_runs.test_accuracy.item() > 0.85
    assert [list(W.shape) for W in study.network().weights] == [[4, 25], [8, 100], [100, 128], [10, 100]]

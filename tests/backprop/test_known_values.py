"""Numbers that were published, or worked out by hand."""

import gzip
import math
import random

import numpy as np
import pytest
import torch
from pytest import approx

import bpexp
from bpexp import InputError, Network


def mazur():
    weights = [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]]
    return Network.from_weights(weights, [[0.35, 0.35], [0.60, 0.60]]), [[0.05, 0.10]], [[0.01, 0.99]]


def small(**options):
    weights = [[[0.1, 0.2], [-0.3, 0.4]], [[0.5, -0.4], [0.3, 0.2], [-0.1, 0.6]]]
    return Network.from_weights(weights, [[0.1, -0.1], [0, 0.1, -0.1]], **options)


def at_z(z, y, output, loss, dtype=torch.float64):
    """The loss and δ of a layer whose z is given."""
    net = Network.from_weights([torch.zeros(len(z), 1, dtype=dtype)], [z], output=output)
    g = net.gradients([[0.0]], [y], loss)
    return float(g.loss), g.deltas[0][0].tolist()


def test_mazurs_step():
    net, x, y = mazur()
    assert net(x)[0].tolist() == approx([0.75136507, 0.772928465], abs=1e-8)
    assert bpexp.fit(net, x, y, "squared_error", lr=0.5) == approx([0.298371109], abs=1e-9)
    assert net.weights[0].flatten().tolist() == approx(
        [0.149780716, 0.19956143, 0.24975114, 0.29950229], abs=1e-8
    )
    assert net.weights[1].flatten().tolist() == approx(
        [0.35891648, 0.408666186, 0.51130127, 0.561370121], abs=1e-8
    )
    assert float(net.gradients(x, y, "squared_error").loss) == approx(0.280471446791, abs=1e-12)
    net.biases = mazur()[0].biases  # he leaves them alone
    assert float(net.gradients(x, y, "squared_error").loss) == approx(0.291027773694, abs=1e-12)


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize(
    ("loss", "value", "top", "hidden", "corner"),
    [
        ("cross_entropy", 2.368618, [-0.479174, 0.601911, 0.548509], [-0.026050, 0.154045], -0.309382),
        ("squared_error", 0.446383, [-0.119586, 0.144226, 0.135836], [-0.006888, 0.038005], -0.077211),
    ],
)
def test_one_step(copies, loss, value, top, hidden, corner):
    g = small().gradients([[1, 2]] * copies, [[1, 0, 0]] * copies, loss)
    assert float(g.loss) == approx(value, abs=1e-6)
    assert g.deltas[1][-1].tolist() == g.biases[1].tolist() == approx(top, abs=1e-6)
    assert g.deltas[0][-1].tolist() == g.biases[0].tolist() == approx(hidden, abs=1e-6)
    assert float(g.weights[1][0, 0]) == approx(corner, abs=1e-6)


@pytest.mark.parametrize("rule", ["feedback_alignment", "direct_feedback"])
def test_feedback_matrix_stands_in_for_the_weights(rule):
    net = small(rule=rule)
    net.feedback = [[[0.2, -0.1], [-0.4, 0.3], [0.1, 0.5]]]
    delta, true = net.gradients([[1, 2]], [0]).deltas[0], small().gradients([[1, 2]], [0]).deltas[0]
    assert delta[0].tolist() == approx([-0.064460, 0.120790], abs=1e-6)
    assert math.degrees(torch.cosine_similarity(delta, true).acos()) == approx(18.488, abs=1e-3)


@pytest.mark.parametrize(
    ("z", "y", "output", "loss", "dtype", "value", "delta"),
    [
        ([1, 2, 3], [0, 0, 0], "linear", "squared_error", torch.float64, 7, [1, 2, 3]),
        ([0, 0, 0], 0, "softmax", "squared_error", torch.float64, 1 / 3, [-2 / 9, 1 / 9, 1 / 9]),
        ([-50], [1], "sigmoid", "cross_entropy", torch.float32, 50, [-1]),
        ([200], [0], "sigmoid", "cross_entropy", torch.float32, 200, [1]),
        ([0], [0], "sigmoid", "cross_entropy", torch.float32, 0.693147, [0.5]),
        ([1000, 0, -1000], 2, "softmax", "cross_entropy", torch.float64, 2000, [1, 0, -1]),
    ],
)
def test_output_layer(z, y, output, loss, dtype, value, delta):
    assert at_z(z, y, output, loss, dtype) == (approx(value), approx(delta))


def test_relu_passes_nothing_back_at_zero():
    net = Network.from_weights([[[0.0]], [[1.0]]], [[0.0], [0.0]], activation="relu")
    g = net.gradients([[1.0]], [[1.0]])
    assert g.deltas[1].item() != 0 and g.deltas[0].item() == 0


def test_an_epochs_loss_is_the_mean_over_rows_not_batches():
    net = Network.from_weights([[[1.0]]], [[0.0]], output="linear")
    x = [[math.sqrt(2 * loss)] for loss in (1, 1, 1, 1, 6)]
    assert bpexp.fit(net, x, [0] * 5, "squared_error", lr=0, batch_size=4, order=[range(5)]) == approx([2])


@pytest.mark.parametrize("rows", [1, 7])
def test_decay_spares_the_bias_at_any_batch_size(rows):
    net = Network.from_weights([[[2.0]]], [[2.0]], output="linear")
    bpexp.fit(net, [[1]] * rows, [4] * rows, "squared_error", lr=0.5, batch_size=rows, weight_decay=0.1)
    assert (net.weights[0].item(), net.biases[0].item()) == (approx(1.9), 2)


def test_targets_are_matched_row_by_row_and_never_broadcast():
    net = Network.from_weights([[[1.0]]], [[0.0]], output="linear")
    assert float(net.gradients([[1], [2], [3]], [1, 2, 3], "squared_error").loss) == 0
    with pytest.raises(InputError, match=r"y must be \[3, 1\]"):
        net.gradients([[1], [2], [3]], [[1, 2, 3]], "squared_error")


@pytest.mark.parametrize(
    ("start", "loss", "end"),
    [
        ((0.6, 0.9), "squared_error", 0.0940),
        ((2.0, 2.0), "squared_error", 0.2028),
        ((2.0, 2.0), "cross_entropy", 0.0120),
    ],
)
def test_nielsens_single_neuron(start, loss, end):
    net = Network.from_weights([[[start[0]]]], [[start[1]]])
    bpexp.fit(net, [[1]], [[0]], loss, lr=0.15, epochs=300)
    assert net([[1]]).item() == approx(end, abs=5e-5)


def test_nielsens_seeded_mnist_run_replays_exactly(shared_data):
    published = [9270, 9414, 9470, 9504, 9537, 9550, 9587, 9594, 9596, 9594, 9616, 9595, 9622, 9630, 9636]
    published += [9641, 9625, 9652, 9637, 9634, 9642, 9639, 9649, 9646, 9646, 9653, 9646, 9653, 9640, 9650]

    def read(name, header):
        return np.frombuffer(
            gzip.decompress((shared_data / "mnist" / name).read_bytes()), np.uint8, offset=header
        )

    x = torch.from_numpy(read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 256)
    y = torch.from_numpy(read("train-labels-idx1-ubyte.gz", 8).astype(int))
    draws, shuffler = np.random.RandomState(12345678), random.Random(12345678)
    biases = [draws.randn(30), draws.randn(10)]
    net = Network.from_weights([draws.randn(30, 784) / 28, draws.randn(10, 30) / math.sqrt(30)], biases)
    order, correct = list(range(50_000)), []
    for _ in published:
        for i in range(len(order) - 1, 0, -1):
            j = int(shuffler.random() * (i + 1))
            order[i], order[j] = order[j], order[i]
        bpexp.fit(net, x[:50_000], y[:50_000], lr=0.1, batch_size=10, weight_decay=5 / 50_000, order=[order])
        correct.append(int((net(x[50_000:]).argmax(1) == y[50_000:]).sum()))
    assert correct == published

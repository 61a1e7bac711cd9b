"""Backward passes as people write them: other arrays, other layouts, other definitions of the loss."""

from itertools import product

import numpy as np
import pytest
import torch

from bpexp.checking.full_check import check
from bpexp.errors import InputError
from bpexp.training.network import Network

X = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(8) % 3


def network(*hidden):
    return Network([4, *(hidden or [8]), 3], init="normal", dtype=torch.float64)


def in_numpy(weights, biases, x, y, *, raw=False, slope=lambda a: a * (1 - a)):
    """For squared error, with x as [features, rows] and biases as columns."""
    a, rows = [x], x.size // x.shape[0]
    for W, b in zip(weights, biases, strict=True):
        a.append(1 / (1 + np.exp(-(np.dot(W, a[-1]) + b))))
    deltas = [(a[-1] - y) * a[-1] * (1 - a[-1])]
    for W, below in zip(weights[:0:-1], a[-2:0:-1], strict=True):
        deltas.insert(0, W.T.dot(a[-1] - y if raw and len(deltas) == 1 else deltas[0]) * slope(below))
    dWs = [delta.dot(inputs.T) / rows for delta, inputs in zip(deltas, a, strict=False)]
    return dWs, [np.sum(delta, axis=1, keepdims=True) / rows for delta in deltas]


def scaled(factor, decay=0.0, **mistake):
    def backward(weights, biases, x, y):
        dWs, dbs = in_numpy(weights, biases, x, y, **mistake)
        return [factor * g + decay * W for g, W in zip(dWs, weights, strict=True)], [factor * g for g in dbs]

    return backward


def checked(backward, net=None, **options):
    return check(net or network(), X, Y, "squared_error", backward, **options)


def test_numpy_with_columns_passes_and_is_told_what_it_was_given():
    result = checked(in_numpy)
    assert result.verdict == "PASSED"
    assert "NumPy arrays, x as [features, rows], biases as [n, 1]" in str(result)


@pytest.mark.parametrize(("in_first", "row_biases"), list(product([False, True], repeat=2)))
@pytest.mark.parametrize("net", [network(), Network([4, 4, 4], init="normal")], ids=["oblong", "square"])
def test_other_layouts_pass_and_hide_no_mistake(net, in_first, row_biases):
    def layout(**mistake):
        def backward(weights, biases, x, y):
            columns = [b.T if row_biases else b[:, None] for b in biases]
            dWs, dbs = in_numpy([W.T if in_first else W for W in weights], columns, x.T, y.T, **mistake)
            return [g.T if in_first else g for g in dWs], [g.T for g in dbs]

        return backward

    assert checked(layout(), net).verdict == "PASSED"
    assert checked(layout(slope=lambda a: 1), net).diagnosis.mistakes == ("derivative_left_out",)


@pytest.mark.parametrize("in_first", [False, True])
def test_a_pass_that_is_wrong_on_flat_biases_gets_no_second_try_on_which_its_mistake_vanishes(in_first):
    def backward(weights, biases, x, y):
        columns = [b.reshape(-1, 1) for b in biases]
        dWs, dbs = in_numpy([W.T if in_first else W for W in weights], columns, x.T, y.T)
        backwards = [g.reshape(b.shape)[::-1] for g, b in zip(dbs, biases, strict=True)]
        return [g.T if in_first else g for g in dWs], backwards

    assert checked(backward).diagnosis.equation == "BP3"


def test_a_missing_transpose_in_a_square_network_is_no_other_layout():
    def backward(weights, biases, x, y):
        dWs, dbs = in_numpy([W.T for W in weights], [b[:, None] for b in biases], x.T, y.T)
        return [g.T for g in dWs], [g[:, 0] for g in dbs]

    assert checked(backward, Network([4, 4, 4], init="normal")).failed


def test_the_error_shown_is_from_the_farthest_try_inside_a_helper_too():
    def helper(W, x):
        z = W.dot(x)
        assert len(z) == 99, "not my network"

    adapter = eval("lambda weights, biases, x, y: helper(weights[0], x)", {"helper": helper})
    with pytest.raises(InputError, match="AssertionError: not my network"):
        checked(adapter)


def test_the_error_shown_is_from_the_arrangement_that_got_farthest():
    def backward(weights, biases, x, y):
        hidden = np.tanh(x.astype(float) @ weights[0] + biases[0])
        return hidden.tranpose()

    with pytest.raises(InputError, match="tranpose"):
        checked(backward)


@pytest.mark.parametrize(
    ("factor", "decay", "names", "words"),
    [
        (16, 0, "sum,no_half", "summed loss without the ½."),
        (8, 0.01, "sum,l2", "summed loss with an L2 term of 0.01."),
        (1, 0.5 / 7, "l2", "mean loss with an L2 term of 0.0714286."),
        (2 / 3, 0, "no_half,unit_mean", "mean loss without the ½, averaged over the output units."),
        (-8, -0.1, "sum,negative,l2", "summed loss with an L2 term of 0.1, with the sign reversed."),
    ],
)
@pytest.mark.parametrize("depth", [1, 12])
def test_another_convention_is_named_and_passes_only_if_accepted(factor, decay, names, words, depth):
    net, backward = network(*[8] * depth), scaled(factor, decay)
    result = checked(backward, net)
    assert (result.failed, result.conventions) == (True, tuple(names.split(",")))
    assert f"right for the {words}" in str(result)
    assert "No known mistake" not in str(result)
    assert checked(backward, net, accept=names).verdict == "PASSED"
    assert checked(backward, net, accept=names.split(",")[1:]).failed
    assert checked(in_numpy, net, accept=names).verdict == "PASSED"


def test_a_mistake_is_named_under_an_accepted_convention_and_is_no_convention_itself():
    backward = scaled(8, 0.01, raw=True)
    assert checked(backward, accept="sum,l2").diagnosis.mistakes == ("raw_error",)
    assert "right for" not in str(checked(backward))
    assert checked(scaled(8.001), accept="sum,no_half,unit_mean,negative,l2").failed


def test_one_bias_gradient_for_all_units():
    def backward(*arguments):
        dWs, dbs = in_numpy(*arguments)
        return dWs, [np.full(g.shape, g.sum()) for g in dbs]

    diagnosis = checked(backward).diagnosis
    assert (diagnosis.equation, diagnosis.mistakes) == ("BP3", ("pooled_bias",))


def test_a_pass_without_biases():
    def backward(weights, biases, x, y):
        return in_numpy(weights, [0] * len(weights), x, y)[0], [0 * b for b in biases]

    assert "bias=false" in checked(backward).diagnosis.text
    unbiased = Network([4, 8, 3], bias=False)
    assert checked(backward, unbiased).passed
    assert checked(lambda *arguments: (backward(*arguments)[0], None), unbiased).passed

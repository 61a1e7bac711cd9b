import json
import math

import pytest
import torch

from bpexp import layers
from bpexp.backprop.activations import ACTIVATIONS, Tanh
from bpexp.backprop.layers import NORMS, Dropout
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.schedules import SCHEDULES
from bpexp.checking.full_check import check
from bpexp.errors import InputError
from bpexp.training import torch_reference
from bpexp.training.network import Network

X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
Y = [0, 1, 2, 0, 1, 2]


def right(weights, biases, x, y):
    gradients = Network.from_weights(weights, biases).gradients(x, y)
    return gradients.weights, gradients.biases


def statuses(result, layer):
    return {each.status for each in result.tensors if each.layer == layer}


def test_every_built_in_part_has_a_torch_reference():
    parts = {"ACTIVATIONS": ACTIVATIONS, "OUTPUTS": OUTPUTS, "LOSSES": LOSSES}
    parts |= {"OPTIMIZERS": OPTIMIZERS, "SCHEDULES": SCHEDULES}
    parts["LAYERS"] = {getattr(layers, name) for name in layers.__all__} - {layers.Residual} | {
        *NORMS.values()
    }
    for table, registered in parts.items():
        assert set(getattr(torch_reference, table)) == set(registered)


def test_the_table_has_a_row_for_each_layer_and_the_network_is_untouched():
    net = Network([4, 2, 3])
    before = [w.clone() for w in net.weights]
    result = check(net, X, Y)
    lines = str(result).splitlines()
    assert result
    assert 0 < result.error < 1e-13
    assert lines[3].split()[:4] == ["layer", "δ", "∂C/∂W", "∂C/∂b"]
    assert [line.split()[0] for line in lines[4:6]] == ["2", "1"]
    assert lines[-1] == "PASSED"
    assert all(map(torch.equal, net.weights, before))


def test_a_fault_in_the_core_is_diagnosed_from_its_delta():
    class Broken(Tanh):
        def derivative(self, z, a):
            return torch.ones_like(z)

    ACTIVATIONS["tanh"] = Broken
    with torch.inference_mode():
        result = check(Network([4, 5, 5, 3], "tanh"), X, Y, dropout=0.3)
    assert not result
    assert (result.diagnosis.layer, result.diagnosis.equation) == (2, "BP2")
    assert result.diagnosis.mistakes == ("derivative_left_out",)
    assert result.differences[2].disagree > 0 == result.differences[3].disagree


def test_a_core_that_forgets_the_dropout_mask_on_the_way_back(monkeypatch):
    monkeypatch.setattr(Dropout, "backward", lambda self, p, saved, e: (e, {}))
    assert check(Network([4, 5, 3]), X, Y, dropout=0.3).diagnosis.mistakes == ("mask_left_out",)


def test_dead_layers_are_untested_not_passed():
    net = Network([4, 5, 3], "relu")
    net.biases[0] -= 100
    result = check(net, X, Y)
    assert statuses(result, 1) == {"untested"}
    assert "PASSED, with 4 of 6 tensors untested" in str(result)


@pytest.mark.parametrize("x", [0.0, math.nan])
def test_nothing_tested_is_no_pass(x):
    net = Network.from_weights([[[1.0]]], [[0.0]], output="linear")
    result = check(net, [[x]], [[0.0]], "squared_error")
    assert not result.passed
    assert not result.failed
    assert "nothing could be tested" in str(result)
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["error"] is None


def test_finite_differences_skip_and_count_entries_on_a_kink():
    result = check(Network([4, 5, 3], "relu"), torch.zeros(1, 4), [0])
    probes = result.differences[1]
    assert probes.on_kink > 0
    assert probes.agree == probes.disagree == 0
    assert math.isnan(probes.error)


def test_finite_differences_admit_that_they_cannot_see_a_vanished_gradient():
    result = check(Network([4, *[8] * 30, 3]), X, Y)
    assert statuses(result, 1) == {"agrees"}
    assert result.differences[1].agree == result.differences[1].disagree == 0
    assert result.differences[31].unresolved == 0
    assert result.differences[31].error < 1e-8


def test_the_angle_of_feedback_alignment():
    net = Network.from_weights(
        [[[0.1, 0.2], [-0.3, 0.4]], [[0.5, -0.4], [0.3, 0.2], [-0.1, 0.6]]],
        [[0.1, -0.1], [0, 0.1, -0.1]],
        rule="feedback_alignment",
    )
    net.feedback = [[[0.2, -0.1], [-0.4, 0.3], [0.1, 0.5]]]
    result = check(net, [[1, 2]], [0])
    assert result.passed
    assert result.angles == {1: pytest.approx(18.488, abs=5e-4)}
    assert "18.488°" in str(result)


def test_a_surrogate_is_tested_against_its_declaration():
    result = check(Network([4, 5, 3], "threshold", slope=2.0), X, Y)
    assert statuses(result, 1) == {"agrees"}
    assert "threshold declares a surrogate" in str(result)


def test_a_backward_may_use_numpy_or_autograd():
    def with_numpy(*arguments):
        return [[g.numpy() for g in gradients] for gradients in right(*arguments)]

    def with_autograd(weights, biases, x, y):
        z = torch.addmm(biases[0].requires_grad_(), x, weights[0].requires_grad_().T)
        torch.nn.functional.binary_cross_entropy_with_logits(z, y, reduction="sum").div(len(x)).backward()
        return [weights[0].grad], [biases[0].grad]

    with torch.inference_mode():
        assert all(check(Network([4, 3]), X, Y, backward=f).passed for f in (with_numpy, with_autograd))


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda weights, biases, x, y: 1 / 0, r"raised ZeroDivisionError.*\n.*test_check.py, line \d+"),
        (lambda weights, biases, x, y: x @ biases[0], "raised RuntimeError"),
        (lambda x, y: None, "raised TypeError"),
        (lambda *_: None, r"must return \(weight_grads, bias_grads\), and returned NoneType"),
        (lambda w, b, *_: (w[:1], b), "one gradient for each of 2 layers; got a list of 1"),
        (lambda w, b, *_: (w[::-1], b), "seems reversed"),
        (
            lambda w, b, *_: ([v.T for v in w], b),
            r"weight_grads\[0\] has the shape \[4, 2\](.|\n)*transposed",
        ),
        (lambda w, b, *_: (w, [v.repeat(2) for v in b]), r"bias_grads\[0\] has the shape \[4\]"),
        (lambda w, b, *_: (w, [None, None]), r"bias_grads\[0\] is None"),
        (lambda w, b, *_: (w, ["a", "b"]), r"bias_grads\[0\] must be an array of numbers"),
        (lambda w, b, x, y: (w, b, y.sub_(1))[:2], r"changed its inputs \(argument 4\)"),
        (lambda w, b, *_: (w, b, w[1].mul_(2))[:2], r"changed its inputs \(argument 1\)"),
        (lambda w, b, *_: (w, b, b.pop())[:2], r"changed its inputs \(argument 2\)"),
        ("mine.py", "must be a function"),
    ],
)
def test_a_broken_backward_gets_a_clear_message(backward, message):
    net, x = Network([4, 2, 3], dtype=torch.float64), X.double()
    with pytest.raises(InputError, match=message):
        check(net, x, Y, backward=backward)
    assert (
        check(net, x, Y, backward=right).to_json()
        == check(Network([4, 2, 3], dtype=torch.float64), X, Y, backward=right).to_json()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "hinge"}, "unknown loss"),
        ({"accept": "sum,half"}, "unknown convention 'half'"),
        ({"dropout": 1}, "dropout must be"),
        ({"dropout": 0.5, "backward": right}, "no dropout mask"),
    ],
)
def test_bad_arguments(settings, message):
    with pytest.raises(InputError, match=message):
        check(Network([4, 2, 3]), X, Y, **settings)

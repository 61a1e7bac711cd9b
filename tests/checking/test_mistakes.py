"""A student's backward pass, with one mistake planted at a time."""

import pytest
import torch

from bpexp.checking.full_check import check
from bpexp.training.network import Network

DEPTHS = (1, 4, 12, 30)
FACTORS = {"sum_for_mean": 16, "factor_of_2": 2, "flipped_sign": -1, "zero": 0, "nan": torch.nan}
IN_BP1 = ("derivative_twice", "softmax_diagonal", "other_target")
IN_BP2 = ("derivative_left_out", "a_for_z", "missing_transpose", "updated_weights")
IN_BP4 = ("output_for_input", "one_entry")
UNITS = {
    "sigmoid": (torch.sigmoid, lambda z: z.sigmoid() * (-z).sigmoid()),
    "tanh": (torch.tanh, lambda z: z.cosh() ** -2),
    "relu": (torch.relu, lambda z: (z > 0).double()),
}


def student(mistake=None, first_only=False, unit="sigmoid", softmax=False):
    """Cross-entropy on sigmoid outputs, or squared error on a softmax."""
    sigma, sigma_prime = UNITS[unit]

    def backward(weights, biases, x, y):
        a, z = [x], []
        for W, b in zip(weights, biases, strict=True):
            z.append(a[-1] @ W.T + (0 if mistake == "no_biases" else b))
            a.append(sigma(z[-1]))
        a[-1] = out = z[-1].softmax(1) if softmax else z[-1].sigmoid()
        delta = e = out - {"other_target": y.roll(1, 1), "other_row": y.roll(1, 0)}.get(mistake, y)
        if mistake in ("derivative_twice", "softmax_diagonal"):
            delta = e * out * (1 - out)
        elif softmax:
            delta = out * (e - (out * e).sum(1, keepdim=True))

        dWs, dbs = [], []
        for i in reversed(range(len(weights))):
            here = mistake if i == 0 or not first_only else None
            if dWs:
                W = weights[i + 1]
                W = {"missing_transpose": W.T, "updated_weights": W - 0.5 * dWs[0]}.get(here, W)
                slopes = {
                    "derivative_left_out": 1,
                    "a_for_z": sigma_prime(a[i + 1]),
                    "z_for_a": z[i] * (1 - z[i]),
                    "other_derivative": UNITS["tanh"][1](z[i]),
                    "other_layer": sigma_prime(z[i + 1]),
                    "kink": (z[i] >= 0).double(),
                }
                delta = delta @ W * slopes.get(here, sigma_prime(z[i]))
            inputs = {"output_for_input": a[i + 1], "z_for_input": z[i - 1] if i else x}.get(here, a[i])
            dW, db = delta.T @ inputs / len(x), delta.mean(0)
            if here == "one_entry":
                dW.view(-1)[dW.abs().argmax()] *= 1.001
            if here == "one_row":
                dW, db = delta[-1:].T @ inputs[-1:] / len(x), delta[-1] / len(x)
            others = {"transposed": dW.T, "weight_decay": dW + 0.01 * weights[i], "float32": dW.float()}
            dWs.insert(0, others.get(here, dW) * FACTORS.get(here, 1))
            dbs.insert(0, db * FACTORS.get(here, 1))
        return dWs, dbs

    return backward


def square(depth, unit="sigmoid", output="sigmoid", init="fan_in"):
    generator = torch.Generator().manual_seed(depth)
    x, y = torch.randn(16, 8, generator=generator), torch.randint(8, (16,), generator=generator)
    return Network([8] * (depth + 2), unit, output, seed=depth, init=init), x, y


def planted(mistake, depth, first_only=False, init="fan_in"):
    unit = "tanh" if mistake == "updated_weights" and depth >= 12 else "sigmoid"
    softmax = mistake == "softmax_diagonal"
    net, x, y = square(depth, unit, "softmax" if softmax else "sigmoid", init)
    loss = "squared_error" if softmax else "cross_entropy"
    return check(net, x, y, loss, student(mistake, first_only, unit, softmax))


def altered(change, depth=2):
    """The check of a right pass whose gradients `change(dWs, dbs)` has had its way with."""

    def backward(*arguments):
        gradients = student()(*arguments)
        change(*gradients)
        return gradients

    return check(*square(depth), backward=backward)


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize(("unit", "output"), [("sigmoid", "sigmoid"), ("tanh", "softmax")])
def test_the_pass_without_a_mistake_is_tested_in_every_layer(depth, unit, output):
    loss = "squared_error" if output == "softmax" else "cross_entropy"
    result = check(*square(depth, unit, output), loss, student(unit=unit, softmax=output == "softmax"))
    assert result.passed
    assert [each.status for each in result.tensors] == ["agrees"] * 2 * (depth + 1)


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("mistake", [*FACTORS, *IN_BP1, *IN_BP2, *IN_BP4])
def test_a_mistake_in_every_layer_is_caught_and_named(mistake, depth):
    result = planted(mistake, depth)
    assert not result.passed
    assert result.diagnosis.mistakes == (mistake,)
    assert result.diagnosis.layer == (depth if mistake in IN_BP2 else depth + 1)
    for equation, mistakes in (("BP1", IN_BP1), ("BP2", IN_BP2), ("BP4", IN_BP4)):
        assert mistake not in mistakes or result.diagnosis.equation == equation


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("mistake", [*FACTORS, *IN_BP2, *IN_BP4])
def test_a_mistake_in_the_first_layer_alone_is_caught_and_named(mistake, depth):
    result = planted(mistake, depth, first_only=True)
    assert not result.passed
    assert (result.diagnosis.layer, result.diagnosis.mistakes) == (1, (mistake,))
    assert "Every gradient" not in result.diagnosis.text


@pytest.mark.parametrize(
    "mistake",
    [
        *("z_for_a", "other_derivative", "other_layer", "other_row", "z_for_input", "transposed"),
        *("weight_decay", "one_row", "no_biases", "float32"),
    ],
)
def test_further_mistakes_are_named(mistake):
    assert planted(mistake, 3, init="normal").diagnosis.mistakes == (mistake,)


def test_a_pass_written_for_another_network_is_recognised():
    net, x, y = square(2)
    assert check(net, x, y, backward=student(unit="tanh")).diagnosis.mistakes == ("other_activation",)
    assert check(net, x, y, "squared_error", student(softmax=True)).diagnosis.mistakes == ("other_output",)
    assert check(net, x, y, "squared_error", student()).diagnosis.mistakes == ("derivative_left_out",)


def test_one_unit_with_its_neighbours_target():
    def backward(weights, biases, x, y):
        return student()(weights, biases, x, y[:, [0, 1, 2, 5, 4, 5, 6, 7]])

    assert "unit 3 is compared with target 5" in check(*square(2), backward=backward).diagnosis.text


def test_another_convention_at_relus_kink_is_named():
    net, x, y = square(1, "relu")
    x[0] = 0  # with zero biases, every z of this row is exactly 0
    assert check(net, x, y, backward=student("kink", unit="relu")).diagnosis.mistakes == ("kink",)


def test_a_textbook_network_that_sits_on_its_kinks_hides_no_mistake():
    net = Network.from_weights([[[1, 1], [1, 1]], [[1, -2], [-1, 2]]], [[0, -1], [0, 1]], "relu")
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert check(net, x, y, backward=student(unit="relu")).verdict == "PASSED"
    assert check(net, x, y, backward=student("factor_of_2", first_only=True, unit="relu")).failed


def test_the_sentences_carry_the_numbers():
    sentence = "Every gradient is 16.000 times too large and the batch has 16 rows: sum instead of mean?"
    assert sentence in str(planted("sum_for_mean", 4))
    assert "η = 0.5:" in str(planted("updated_weights", 4))
    assert "off by 0.100%" in str(planted("one_entry", 30, first_only=True))


def test_wrong_biases_alone_point_at_bp3():
    diagnosis = altered(lambda dWs, dbs: dbs[1].mul_(16)).diagnosis
    assert (diagnosis.layer, diagnosis.equation, diagnosis.mistakes) == (2, "BP3", ("sum_for_mean",))


@pytest.mark.parametrize("size", [1, 1e-3, 1e-7])
def test_an_unknown_mistake_gets_no_guess(size):
    ripple = 1 + size * torch.arange(64, dtype=torch.float64).sin().view(8, 8)
    diagnosis = altered(lambda dWs, dbs: dWs[1].mul_(ripple)).diagnosis
    assert (diagnosis.layer, diagnosis.equation, diagnosis.mistakes) == (2, "BP4", ())
    assert "No known mistake fits" in diagnosis.text


@pytest.mark.parametrize("factor", [3.7, 16.01])
def test_a_factor_that_means_nothing_is_reported_without_a_guess(factor):
    diagnosis = altered(lambda dWs, dbs: [g.mul_(factor) for g in dWs + dbs]).diagnosis
    assert diagnosis.mistakes == ()
    assert f"Every gradient is {factor} times autograd's" in diagnosis.text


@pytest.mark.parametrize(
    ("factor", "mistake"),
    [(1 / 16, "mean_twice"), (0.5, "factor_of_half"), (1 / 8, "mean_over_units"), (2 / 8, "torch_mse")],
)
def test_factors_that_come_from_another_way_of_averaging(factor, mistake):
    assert altered(lambda dWs, dbs: [g.mul_(factor) for g in dWs + dbs]).diagnosis.mistakes == (mistake,)


def test_mistakes_that_give_the_same_numbers_are_all_offered():
    net, x, y = square(1)
    result = check(net, x[:2], y[:2], backward=student("factor_of_2"))
    assert result.diagnosis.mistakes == ("sum_for_mean", "factor_of_2")


def test_allclose_accepts_what_the_check_catches():
    net, x, y = square(30)
    right = net.gradients(x, y).weights[0]
    assert torch.allclose(torch.zeros_like(right), right)
    assert not planted("zero", 30, first_only=True).passed


IN_A_NORM = (
    *("norm_constants", "mean_constant", "variance_constant", "norm_left_out", "gain_left_out"),
    *("scale_left_out", "other_axis", "gain_gradient", "before_norm"),
)
IN_A_LINK = ("skip_left_out", "branch_left_out", "skip_in_derivative", "sum_for_a")


def deep_student(norm, mistake=None, only=None):
    """a + tanh(norm(W a + b)) in each hidden layer. The mistake is in all, or `only` in one, from 0."""
    axis = {"layer": 1, "batch": 0}[norm]

    def backward(weights, biases, x, y, norms):
        a, kept = [x], []
        for W, b, p in zip(weights, biases, norms, strict=False):
            z = a[-1] @ W.T + b
            scale = (z.var(axis, correction=0, keepdim=True) + 1e-5) ** -0.5
            n = (z - z.mean(axis, keepdim=True)) * scale
            kept.append((z, scale, n, (p["gain"] * n + p["offset"]).tanh()))
            a.append(kept[-1][-1] + (0 if mistake == "other_residual" else a[-1]))
        delta = ((a[-1] @ weights[-1].T + biases[-1]).sigmoid() - y) / len(x)
        dWs, dbs, dns, skipped = [delta.T @ a[-1]], [delta.sum(0)], [], None
        for i, (z, scale, n, out) in reversed(list(enumerate(kept))):
            here, e = mistake if only in (None, i) else None, delta @ weights[i + 1]
            if skipped is not None:
                e = {"skip_left_out": e, "branch_left_out": skipped}.get(here, e + skipped)
            skipped, out = e, {"sum_for_a": a[i + 1], "before_norm": z.tanh()}.get(here, out)
            e = e * (1 - out**2 + (here == "skip_in_derivative"))
            dns.insert(0, {"gain": (e * (z if here == "gain_gradient" else n)).sum(0), "offset": e.sum(0)})
            g = e if here == "gain_left_out" else e * norms[i]["gain"]
            by_mean, by_variance = (t.mean(axis ^ (here == "other_axis"), keepdim=True) for t in (g, g * n))
            g = g - by_mean * (here not in ("norm_constants", "mean_constant"))
            g = g - n * by_variance * (here not in ("norm_constants", "variance_constant"))
            delta = {"norm_left_out": e, "scale_left_out": g}.get(here, g * scale)
            dWs.insert(0, delta.T @ a[i])
            dbs.insert(0, delta.sum(0))
        return dWs, dbs, dns

    return backward


def deep(norm, *mistake):
    _, x, y = square(4)
    net = Network([8] * 6, "tanh", norm=norm, residual=True)
    for i, own in enumerate(net.norms):
        own["gain"] += 0.3 * x[i, :, None]
        own["offset"] += 0.3 * x[-i, :, None]
    return check(net, x, y, backward=deep_student(norm, *mistake))


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_a_right_pass_through_norms_and_links_is_tested_in_all_but_a_bias_that_has_no_effect(norm):
    result = deep(norm)
    assert result.passed
    untested = {each.tensor for each in result.tensors if each.status != "agrees"}
    assert (len(result.tensors), untested) == (18, {"biases"} if norm == "batch" else set())


@pytest.mark.parametrize("only", [None, 1])
@pytest.mark.parametrize("mistake", [*IN_A_NORM, *IN_A_LINK])
@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_a_mistake_in_a_norm_or_a_link_is_caught_and_named(norm, mistake, only):
    diagnosis = deep(norm, mistake, only).diagnosis
    assert diagnosis.mistakes == (mistake,)
    assert diagnosis.layer == (2 if only else 3 if mistake in IN_A_LINK[:2] else 4)
    assert mistake not in IN_A_NORM[:-1] or diagnosis.equation == "the norm's backward pass"


def test_a_pass_for_a_network_without_the_links_or_the_norms_is_recognised():
    assert deep("layer", "other_residual").diagnosis.mistakes == ("other_residual",)
    _, x, y = square(2)
    assert check(Network([8] * 4, norm="layer"), x, y, backward=student()).diagnosis.mistakes == ("no_norm",)

"""Known mistakes, each as the numbers that it would produce in the first wrong layer.

The layers above that one are right, so a mistake can be replayed from autograd's values around it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from bpexp.backprop.parts import ROWS, UNITS
from bpexp.checking.agreement import best_multiple
from bpexp.checking.diagnosis.wrong_layer import IN_THE_NORM, Guess, WrongLayer
from bpexp.checking.problem import NormForm, ParameterPath
from bpexp.checking.reference import activate, loss_delta

COMMON_ACTIVATIONS = ("sigmoid", "tanh", "relu")
MOST_TARGETS = 256  # matching every unit with every target takes outputs² × rows

A_FOR_Z = "δ holds σ′(a) in place of σ′(z): σ′ given a for z, so that σ is applied twice?"
Z_FOR_A = "σ′ comes from its formula in a, but evaluated at z: σ′ given z for a?"


def guesses(layer: WrongLayer) -> Iterator[Guess]:
    if layer.is_output:
        yield from _in_bp1(layer)
        yield from _in_the_targets(layer)
    else:
        yield from _in_sigma_prime(layer)
        yield from _in_sending_back(layer)
        yield from _in_a_skip_connection(layer)
        yield from _around_a_norm(layer)
        yield from _inside_a_norm(layer)
    yield from _in_bp3(layer)
    yield from _in_bp4(layer)
    yield from _in_the_batch(layer)


def _slope_from_output(activation: str, a: Tensor) -> Tensor | None:
    """Return σ′ by its textbook formula in a, if it has one."""
    return {"sigmoid": a * (1 - a), "tanh": 1 - a * a, "relu": a > 0}.get(activation)


def _in_bp1(layer: WrongLayer) -> Iterator[Guess]:
    output = layer.problem.model.output
    loss = layer.problem.model.losses[0]
    a = layer.a
    e = a - layer.problem.y
    if loss == "cross_entropy":
        sentence = (
            "δ is (a − y) σ′(z), as under loss=squared_error: σ′ applied twice? "
            "Under cross-entropy it has cancelled already, and δ = a − y."
        )
        yield layer.wrong_delta("derivative_twice", sentence, e * a * (1 - a))
    if loss != "squared_error" or output == "linear":
        return
    sentence = "δ is a − y, as under loss=cross_entropy: σ′ left out? Under squared error it doesn't cancel."
    yield layer.wrong_delta("derivative_left_out", sentence, e)
    if output == "softmax":
        sentence = (
            "δ is e ⊙ a (1 − a), with e = a − y: only the diagonal of the softmax Jacobian? "
            "Every a depends on every z, so δ = a ⊙ (e − Σ a e)."
        )
        yield layer.wrong_delta("softmax_diagonal", sentence, e * a * (1 - a))
    else:
        yield layer.wrong_delta("a_for_z", A_FOR_Z, e * a.sigmoid() * (1 - a.sigmoid()))
        yield layer.wrong_delta("z_for_a", Z_FOR_A, e * layer.z * (1 - layer.z))


def _in_the_targets(layer: WrongLayer) -> Iterator[Guess]:
    problem = layer.problem
    units = torch.arange(problem.y.shape[UNITS], device=problem.y.device)
    orders = [units.roll(1), units.roll(-1), units.flip(0)]
    if len(units) <= MOST_TARGETS:
        orders.append(_likeliest_targets(layer, units))
    for order in orders:
        misplaced = (order != units).nonzero()
        if not len(misplaced):
            continue
        unit = int(misplaced[0])
        if problem.model.losses[0] == "cross_entropy":
            delta = layer.a - problem.y[:, order]  # here, unlike in a softmax's loss, y needn't sum to 1
        else:
            delta = loss_delta(problem, layer.z, problem.y[:, order])
        sentence = f"Output unit {unit} is compared with target {order[unit]}: another unit's target?"
        yield layer.wrong_delta("other_target", sentence, delta)
    for shift in (1, -1):
        sentence = "Each row is compared with the target of the row beside it: x and y out of step?"
        delta = loss_delta(problem, layer.z, problem.y.roll(shift, ROWS))
        yield layer.wrong_delta("other_row", sentence, delta)


def _likeliest_targets(layer: WrongLayer, units: Tensor) -> Tensor:
    """Return, for each output unit, the target that best explains its row of ∂C/∂W."""
    problem = layer.problem
    mixture = torch.linspace(1, 2, layer.a_in.shape[UNITS]).sqrt().to(problem.y)  # sums a row up in a number
    inputs = mixture @ layer.a_in[0] / problem.rows
    found = layer.found[layer.block.W][0] @ mixture
    misses = []
    for shift in range(len(units)):
        delta = loss_delta(problem, layer.z, problem.y.roll(-shift, UNITS))
        misses.append((delta[0] @ inputs - found).abs())
    return (units + torch.stack(misses).argmin(0)) % len(units)


def _in_sigma_prime(layer: WrongLayer) -> Iterator[Guess]:
    name = layer.activation
    z = layer.n
    e = layer.e * layer.mask
    slope = layer.sigma_prime(z)
    yield layer.wrong_delta("derivative_left_out", "δ is Wᵀ δ alone: σ′ left out?", e)
    yield layer.wrong_delta("derivative_twice", "δ holds σ′(z)²: σ′ applied twice?", e * slope**2)
    yield layer.wrong_delta("a_for_z", A_FOR_Z, e * layer.sigma_prime(activate(layer.problem, name, z)))
    slope_from_z = _slope_from_output(name, z)
    if slope_from_z is not None and name != "relu":  # ReLU's formula holds for z as it does for a
        yield layer.wrong_delta("z_for_a", Z_FOR_A, e * slope_from_z)
    for other in COMMON_ACTIVATIONS:
        sentence = f"δ holds the derivative of {other}, and the layer's unit is {name}: the wrong σ′?"
        yield layer.wrong_delta("other_derivative", sentence, e * layer.sigma_prime(z, other))
    if name in ("relu", "leaky_relu"):
        sentence = (
            "They differ only where z is exactly 0: σ′(0) taken as 1? torch takes the slope on the left."
        )
        yield layer.wrong_delta("kink", sentence, e * torch.where(z == 0, 1, slope))
    if layer.problem.masks:
        sentence = "δ flows through dropped units: the dropout mask left out?"
        yield layer.wrong_delta("mask_left_out", sentence, layer.e * slope)
    if layer.above.z.shape == z.shape:
        sentence = "σ′ is taken at the z of the layer above: a layer index off by one?"
        yield layer.wrong_delta("other_layer", sentence, e * layer.sigma_prime(layer.above.z))


def _in_sending_back(layer: WrongLayer) -> Iterator[Guess]:
    above = layer.above
    slope = layer.mask * layer.sigma_prime(layer.n)

    def delta_from(through_weights: Tensor) -> Tensor:
        return (through_weights + layer.e_by_skip) * slope

    if above.is_output:
        raw_error, symbol = above.a - layer.problem.y, "(a − y)"
    else:
        raw_error, symbol = above.e, "∂C/∂a"
    sentence = (
        f"δ comes from Wᵀ {symbol}, not Wᵀ δ: "
        f"the raw error sent back, without the σ′ of layer {above.number}?"
    )
    yield layer.wrong_delta("raw_error", sentence, delta_from(above.W.mT @ raw_error))

    if above.z.shape == layer.z.shape:
        sentence = "δ comes from W δ, not Wᵀ δ: a missing transpose? In a square layer no shape objects."
        yield layer.wrong_delta("missing_transpose", sentence, delta_from(above.W @ above.delta))

    if layer.z.shape[UNITS] > 1:  # any wrong δ of a single unit could pass for some η
        W = layer.block.W
        change_per_rate = -above.right[above.block.W].mT @ above.delta * slope
        rate = best_multiple(layer.through_norm(change_per_rate)[W], layer.found[W] - layer.right[W])
        if rate > 0:
            sentence = (
                f"δ comes through layer {above.number}'s weights after a step with η = {rate:.4g}: "
                "error sent through updated weights? Find every δ before any weight changes."
            )
            yield layer.wrong_delta("updated_weights", sentence, layer.e * slope + rate * change_per_rate)


def _in_a_skip_connection(layer: WrongLayer) -> Iterator[Guess]:
    slope = layer.mask * layer.sigma_prime(layer.n)
    if layer.above.block.has_skip:
        above = layer.above.number
        where = "a residual link"
        rule = "A link adds its input to its output, so e comes back by both paths."
        sentence = f"δ holds only what comes through layer {above}'s weights: the skip path forgotten? {rule}"
        yield layer.wrong_delta("skip_left_out", sentence, (layer.e - layer.e_by_skip) * slope, where)
        sentence = f"δ holds only what skips layer {above}: the path through its weights forgotten? {rule}"
        yield layer.wrong_delta("branch_left_out", sentence, layer.e_by_skip * slope, where)
    if layer.block.has_skip:
        sentence = "δ holds 1 + σ′(z): the link taken to skip σ alone? It skips the weights too."
        yield layer.wrong_delta("skip_in_derivative", sentence, layer.e * (slope + layer.mask))
        slope_from_sum = _slope_from_output(layer.activation, layer.a)
        if slope_from_sum is not None:
            sentence = (
                "σ′ comes from its formula in a, but that a has the layer's input added: keep σ(z) too?"
            )
            yield layer.wrong_delta("sum_for_a", sentence, layer.e * layer.mask * slope_from_sum)


def _around_a_norm(layer: WrongLayer) -> Iterator[Guess]:
    """Yield the mistakes that can be made with any norm, a plug-in too."""
    if layer.block.norm is None:
        return
    e = layer.e * layer.mask
    sentence = "δ is the e that reached the norm: its backward pass left out?"
    gradients = layer.right | layer.from_delta(e * layer.sigma_prime(layer.n))
    yield Guess("norm_left_out", IN_THE_NORM, sentence, gradients)
    sentence = "σ′ is taken at the z before the norm, and σ was given the one after it."
    yield layer.wrong_delta("before_norm", sentence, e * layer.sigma_prime(layer.z))


def _inside_a_norm(layer: WrongLayer) -> Iterator[Guess]:
    if layer.block.norm is None or not layer.problem.has_built_in_norm:
        return
    axis, other_axis = (UNITS, ROWS) if layer.problem.mlp.norm == "layer" else (ROWS, UNITS)
    gain_path = ParameterPath(layer.block.norm, "gain")
    gain = layer.problem.tensor(gain_path)
    form = layer.problem.norm_form or NormForm()
    z = layer.z.clone().requires_grad_()
    normalised = form.normalise(z, axis)
    n = normalised.detach()
    scale = form.scale(layer.z, axis)
    e = layer.e * layer.mask * layer.sigma_prime(layer.n)

    def guess(mistake: str, sentence: str, delta: Tensor) -> Guess:
        return Guess(mistake, IN_THE_NORM, sentence, layer.right | layer.from_delta(delta))

    # δ has three terms: straight through, through the mean, and through the variance.
    straight = gain * e * scale
    by_mean = -(gain * e).mean(axis, keepdim=True) * scale
    by_variance = layer.delta - straight - by_mean
    for mistake, what, delta in (
        ("norm_constants", "mean and variance", straight),
        ("mean_constant", "mean", straight + by_variance),
        ("variance_constant", "variance", straight + by_mean),
    ):
        sentence = f"δ lacks the path through the norm's {what}: treated as constant? It depends on every z."
        yield guess(mistake, sentence, delta)

    sentence = "δ is that of a norm whose gain is 1: e not multiplied by the gain?"
    yield guess("gain_left_out", sentence, torch.autograd.grad(normalised, z, e)[0])
    sentence = "δ lacks the factor 1 / √(variance + ε): the division left out on the way back?"
    yield guess("scale_left_out", sentence, layer.delta / scale)
    sentence = f"δ's means run over the {'rows' if other_axis == ROWS else 'units'}: the other norm's axis?"
    means = (gain * e).mean(other_axis, keepdim=True) + n * (gain * e * n).mean(other_axis, keepdim=True)
    yield guess("other_axis", sentence, straight - means * scale)
    for source, what in ((layer.z, "the norm's input"), (layer.n, "the norm's output")):
        sentence = f"∂C/∂gain is e times {what}, where it is e times the normalised z."
        gradients = layer.right | {gain_path: (e * source).mean(ROWS, keepdim=True)}
        yield Guess("gain_gradient", IN_THE_NORM, sentence, gradients)


def _in_bp3(layer: WrongLayer) -> Iterator[Guess]:
    b = layer.block.b
    if b not in layer.found or layer.z.shape[UNITS] == 1:
        return
    right = layer.right[b]
    for pooled in (right.sum(), right.mean()):
        sentence = "∂C/∂b is one number for all units: δ summed over the units as well as the rows?"
        yield Guess("pooled_bias", "BP3", sentence, layer.right | {b: pooled.expand_as(right)})


def _in_bp4(layer: WrongLayer) -> Iterator[Guess]:
    delta = layer.delta / layer.problem.rows
    right = layer.right[layer.block.W]
    if layer.z.shape == layer.a_in.shape:
        sentence = "∂C/∂W is δ times the layer's own a: its output in place of its input?"
        yield layer.wrong_weights("output_for_input", sentence, delta @ layer.a.mT)
        yield layer.wrong_weights("transposed", "∂C/∂W is a δᵀ, not δ aᵀ: a transposed gradient?", right.mT)
    if layer.number > 1:
        z_below = layer.reference.outputs[layer.problem.blocks[layer.number - 2].head]
        sentence = "∂C/∂W is δ times the z of the layer below: its z in place of its a?"
        yield layer.wrong_weights("z_for_input", sentence, delta @ z_below.mT)
    decay = best_multiple(layer.W, layer.found[layer.block.W] - right)
    if layer.W.numel() > 1 and decay > 0:
        sentence = f"∂C/∂W has {decay:.4g} W added: weight decay included? The check is of the loss alone."
        yield layer.wrong_weights("weight_decay", sentence, right + decay * layer.W)


def _in_the_batch(layer: WrongLayer) -> Iterator[Guess]:
    rows = layer.problem.rows
    for row, which in ((0, "first"), (rows - 1, "last")):
        one_row = layer.delta * (torch.arange(rows, device=layer.z.device) == row)
        sentence = f"The gradients are those of the {which} row alone: the other rows never added?"
        for factor in (1, rows):  # it may have divided by the number of rows, or not
            gradients = layer.right | layer.from_delta(factor * one_row) | {layer.block.delta: layer.delta}
            yield Guess("one_row", "BP3 and BP4", sentence, gradients)

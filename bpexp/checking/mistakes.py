"""Known mistakes, each as the numbers that it would produce in the first wrong layer.

The layers above that one are right, so a mistake can be replayed from autograd's values around it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpexp.checking.problem import Place, Problem
from bpexp.checking.reference import OUTPUT_FUNCTIONS, Reference, activate, autograd, batch_loss, reference

COMMON_UNITS = ("sigmoid", "tanh", "relu")
MOST_TARGETS = 256  # matching every unit with every target takes outputs² × rows


@dataclass(frozen=True)
class Guess:
    mistake: str
    equation: str | None
    sentence: str
    tensors: dict[str, Tensor]
    """What the layer's δ and gradients would be."""


@dataclass(frozen=True)
class Site:
    """One layer of one network. Its tensors keep their first axis, of length 1."""

    problem: Problem
    right: Reference
    layer: int
    found: dict[str, Tensor]

    @property
    def is_output(self) -> bool:
        return self.layer == self.problem.layers

    @property
    def delta_equation(self) -> str:
        return "BP1" if self.is_output else "BP2"

    @property
    def z(self) -> Tensor:
        return self.right.z[self.layer - 1]

    @property
    def a(self) -> Tensor:
        if self.is_output:
            return OUTPUT_FUNCTIONS[self.problem.output](self.z)
        return self.right.inputs[self.layer]

    @property
    def a_in(self) -> Tensor:
        return self.right.inputs[self.layer - 1]

    def true(self, tensor: str, above: int = 0) -> Tensor:
        return self.right.tensors[Place(self.layer + above, tensor)]

    def sigma_prime(self, name: str, z: Tensor) -> Tensor:
        with autograd():
            z = z.clone().requires_grad_()
            return torch.autograd.grad(activate(self.problem, name, z).sum(), z)[0]

    def gradients(self, delta: Tensor) -> dict[str, Tensor]:
        weights = delta @ self.a_in.mT / self.problem.rows
        return {"delta": delta, "weights": weights, "biases": delta.mean(2, keepdim=True)}

    def wrong_delta(self, mistake: str, sentence: str, delta: Tensor) -> Guess:
        return Guess(mistake, self.delta_equation, sentence, self.gradients(delta))

    def wrong_weights(self, mistake: str, sentence: str, weights: Tensor) -> Guess:
        return Guess(mistake, "BP4", sentence, self.gradients(self.true("delta")) | {"weights": weights})


def guesses(site: Site) -> Iterator[Guess]:
    yield from _in_bp1(site) if site.is_output else _in_bp2(site)
    yield from _in_bp4(site)
    yield from _in_the_batch(site)
    if site.is_output:
        yield from _in_the_forward_pass(site)


def multiple(of: Tensor, values: Tensor) -> float:
    """The c for which c · `of` is nearest to `values`."""
    unit = of / of.abs().max()  # the square of a vanished gradient would underflow
    return float((unit * values).sum() / (unit * of).sum())


def _in_bp1(site: Site) -> Iterator[Guess]:
    output, loss = site.problem.output, site.problem.losses[0]
    a, e = site.a, site.a - site.problem.y
    if loss == "cross_entropy":
        sentence = (
            "δ is (a − y) σ′(z), as under squared error: σ′ applied twice? "
            "Under cross-entropy it has cancelled already, and δ = a − y."
        )
        yield site.wrong_delta("derivative_twice", sentence, e * a * (1 - a))
    elif loss == "squared_error" and output != "linear":
        sentence = "δ is a − y, as under cross-entropy: σ′ left out? Under squared error it doesn't cancel."
        yield site.wrong_delta("derivative_left_out", sentence, e)
        if output == "softmax":
            sentence = (
                "δ is e ⊙ a (1 − a), with e = a − y: only the diagonal of the softmax Jacobian? "
                "Every a depends on every z, so δ = a ⊙ (e − Σ a e)."
            )
            yield site.wrong_delta("softmax_diagonal", sentence, e * a * (1 - a))
        else:
            yield site.wrong_delta(*_A_FOR_Z, e * a.sigmoid() * (1 - a.sigmoid()))
            yield site.wrong_delta(*_Z_FOR_A, e * site.z * (1 - site.z))
    yield from _in_the_targets(site)


def _in_the_targets(site: Site) -> Iterator[Guess]:
    problem, y = site.problem, site.problem.y

    def delta(targets: Tensor) -> Tensor:
        with autograd():
            z = site.z.clone().requires_grad_()
            loss = batch_loss(problem.losses[0], problem.output, z, targets.clone())
            return torch.autograd.grad(loss.sum(), z)[0] * problem.rows

    units = torch.arange(y.shape[1], device=y.device)
    orders = [units.roll(1), units.roll(-1), units.flip(0)]
    if len(units) <= MOST_TARGETS:  # for each unit, the target that best explains its own row of ∂C/∂W
        probe = torch.linspace(1, 2, site.a_in.shape[1], dtype=y.dtype, device=y.device).sqrt()
        inputs, found = probe @ site.a_in[0] / problem.rows, site.found["weights"][0] @ probe
        misses = [(delta(y.roll(-int(shift), 1))[0] @ inputs - found).abs() for shift in units]
        orders.append((units + torch.stack(misses).argmin(0)) % len(units))
    for order in orders:
        for unit in (order != units).nonzero()[:1, 0].tolist():
            sentence = f"Output unit {unit} is compared with target {order[unit]}: another unit's target?"
            # In a − y, unlike in the softmax's own loss, targets needn't sum to 1.
            mixed = site.a - y[:, order] if problem.losses[0] == "cross_entropy" else delta(y[:, order])
            yield site.wrong_delta("other_target", sentence, mixed)
    for shift in (1, -1):
        sentence = "Each row is compared with the target of the row beside it: x and y out of step?"
        yield site.wrong_delta("other_row", sentence, delta(y.roll(shift, 2)))


_A_FOR_Z = "a_for_z", "δ holds σ′(a) in place of σ′(z): σ′ given a for z, so that σ is applied twice?"
_Z_FOR_A = "z_for_a", "σ′ comes from its formula in a, but evaluated at z: σ′ given z for a?"


def _in_bp2(site: Site) -> Iterator[Guess]:
    problem, z = site.problem, site.z
    name, W = problem.activations[site.layer - 1], problem.weights[site.layer]
    above, sigma_prime = site.true("delta", above=1), site.sigma_prime(name, z)
    mask = problem.masks[site.layer - 1] if problem.masks else 1
    sent = W.mT @ above * mask

    yield site.wrong_delta("derivative_left_out", "δ is Wᵀ δ alone: σ′ left out?", sent)
    yield site.wrong_delta("derivative_twice", "δ holds σ′(z)²: σ′ applied twice?", sent * sigma_prime**2)
    yield site.wrong_delta(*_A_FOR_Z, sent * site.sigma_prime(name, activate(problem, name, z)))
    if name in ("sigmoid", "tanh"):
        yield site.wrong_delta(*_Z_FOR_A, sent * (z * (1 - z) if name == "sigmoid" else 1 - z**2))
    for other in COMMON_UNITS:
        sentence = f"δ holds the derivative of {other}, and the layer's unit is {name}: the wrong σ′?"
        yield site.wrong_delta("other_derivative", sentence, sent * site.sigma_prime(other, z))
    if name in ("relu", "leaky_relu"):
        sentence = (
            "They differ only where z is exactly 0: σ′(0) taken as 1? torch takes the slope on the left."
        )
        yield site.wrong_delta("kink", sentence, sent * torch.where(z == 0, 1, sigma_prime))
    if problem.masks:
        sentence = "δ flows through dropped units: the dropout mask left out?"
        yield site.wrong_delta("mask_left_out", sentence, W.mT @ above * sigma_prime)
    if W.shape[1] == W.shape[2]:
        sentence = "δ comes from W δ, not Wᵀ δ: a missing transpose? In a square layer no shape objects."
        yield site.wrong_delta("missing_transpose", sentence, W @ above * mask * sigma_prime)
        sentence = "σ′ is taken at the z of the layer above: a layer index off by one?"
        yield site.wrong_delta(
            "other_layer", sentence, sent * site.sigma_prime(name, site.right.z[site.layer])
        )
    if z.shape[1] > 1:  # any wrong δ of a single unit could pass for some η
        per_rate = -site.true("weights", above=1).mT @ above * mask * sigma_prime
        rate = multiple(site.gradients(per_rate)["weights"], site.found["weights"] - site.true("weights"))
        if rate > 0:
            sentence = (
                f"δ comes through layer {site.layer + 1}'s weights after a step with η = {rate:.4g}: "
                "error sent through updated weights? Find every δ before any weight changes."
            )
            yield site.wrong_delta("updated_weights", sentence, site.true("delta") + rate * per_rate)


def _in_bp4(site: Site) -> Iterator[Guess]:
    delta, right = site.true("delta") / site.problem.rows, site.true("weights")
    if right.shape[1] == right.shape[2]:
        sentence = "∂C/∂W is δ times the layer's own a: its output in place of its input?"
        yield site.wrong_weights("output_for_input", sentence, delta @ site.a.mT)
        yield site.wrong_weights("transposed", "∂C/∂W is a δᵀ, not δ aᵀ: a transposed gradient?", right.mT)
    if site.layer > 1:
        sentence = "∂C/∂W is δ times the z of the layer below: its z in place of its a?"
        yield site.wrong_weights("z_for_input", sentence, delta @ site.right.z[site.layer - 2].mT)
    W = site.problem.weights[site.layer - 1]
    if W.numel() > 1 and (decay := multiple(W, site.found["weights"] - right)) > 0:
        sentence = f"∂C/∂W has {decay:.4g} W added: weight decay included? The check is of the loss alone."
        yield site.wrong_weights("weight_decay", sentence, right + decay * W)


def _in_the_batch(site: Site) -> Iterator[Guess]:
    delta, rows = site.true("delta"), site.problem.rows
    for row, which in ((0, "first"), (rows - 1, "last")):
        for share in (1, rows):
            only = share * delta * (torch.arange(rows, device=delta.device) == row)
            sentence = f"The gradients are those of the {which} row alone: the other rows never added?"
            yield Guess("one_row", "BP3 and BP4", sentence, site.gradients(only) | {"delta": delta})


def _in_the_forward_pass(site: Site) -> Iterator[Guess]:
    problem = site.problem

    def guess(mistake: str, what: str, other: Problem) -> Guess:
        tensors = reference(other).tensors
        own = {place.tensor: tensor for place, tensor in tensors.items() if place.layer == site.layer}
        sentence = f"The gradients are right for a network {what}: a different forward pass?"
        return Guess(mistake, "the forward pass", sentence, own)

    yield guess("no_biases", "without biases", replace(problem, biases=[b * 0 for b in problem.biases]))
    for output in OUTPUT_FUNCTIONS:
        if output != "linear" or problem.losses[0] != "cross_entropy":
            yield guess("other_output", f"with output={output}", replace(problem, output=output))
    for name in COMMON_UNITS:
        other = replace(problem, activations=[name] * len(problem.activations))
        yield guess("other_activation", f"with activation={name}", other)

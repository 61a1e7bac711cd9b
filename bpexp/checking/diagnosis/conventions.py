"""Other definitions of the loss, the biases and the norms, under which a backward pass may be right.

A convention is recognised by the output layer's ∂C/∂W, which depends on the whole forward pass and on no step
of the backward pass but BP1.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product

import torch
from torch import Tensor

from bpexp.checking.agreement import RELATIVE, best_multiple
from bpexp.checking.problem import NormForm, Problem, TensorsByPath
from bpexp.checking.reference import forward, loss_delta
from bpexp.checking.rounding import EPSILON
from bpexp.errors import unknown

NAMES = ("sum", "no_half", "unit_mean", "negative", "l2", "minus_bias", "bessel", "eps_outside", "eps")
LARGEST_EPS = 0.1
SECANT_STEPS = 10


@dataclass(frozen=True)
class Convention:
    """A factor on the loss and an L2 term, with the forward pass that `minus_bias` and `norm` describe."""

    names: tuple[str, ...] = ()
    factor: float = 1
    decay: float = 0
    """A weight's gradient has this times W added."""
    minus_bias: bool = False
    norm: NormForm | None = None

    def __str__(self) -> str:
        phrases = {
            "no_half": " without the ½",
            "unit_mean": ", averaged over the output units",
            "l2": f" with an L2 term of {abs(self.decay):.6g}",
            "negative": ", with the sign reversed",
            "minus_bias": ", with the biases subtracted as thresholds (z = W a − b)",
            "bessel": ", with a norm whose variance is divided by n − 1",
            "eps_outside": ", with a norm that adds ε outside the square root",
            "eps": f", with ε = {round((self.norm or NormForm()).eps, 13):.3g} in the norm",
        }
        loss = "the summed loss" if "sum" in self.names else "the mean loss"
        return loss + "".join(phrase for name, phrase in phrases.items() if name in self.names)

    @property
    def advice(self) -> str:
        return f"accept {','.join(self.names)}"

    def applied(self, problem: Problem) -> Problem:
        """Return the problem whose forward pass is this convention's."""
        if self.minus_bias:
            problem = problem.with_tensors({block.b: -problem.tensor(block.b) for block in problem.blocks})
        return replace(problem, norm_form=self.norm)

    def undone(self, problem: Problem, found: TensorsByPath) -> TensorsByPath:
        """Return the gradients as bpexp would have them for the `applied` problem."""
        gradients = dict(found)
        for block in problem.blocks:
            gradients[block.W] = found[block.W] - self.decay * problem.tensor(block.W)
            if self.minus_bias:
                gradients[block.b] = -found[block.b]
        return {path: g / self.factor for path, g in gradients.items()}

    def rounded(self, problem: Problem, expected: TensorsByPath) -> TensorsByPath:
        """Return the right gradients, moved by what taking off the L2 term may leave behind."""
        if not self.decay:
            return expected
        top = problem.blocks[-1].W
        size = abs(self.decay / self.factor) + expected[top].norm() / problem.tensor(top).norm()
        moves = {block.W: EPSILON * size * problem.tensor(block.W) for block in problem.blocks}
        return {path: g + moves.get(path, 0) for path, g in expected.items()}


def accepted(names: str | Collection[str]) -> set[str]:
    """Return the conventions that are named in a list, or in a text such as "sum,l2"."""
    given = set(names.split(",") if isinstance(names, str) else names)
    for name in sorted(given - set(NAMES)):
        raise unknown("convention", name, NAMES)
    return given


def fitting_conventions(problem: Problem, found: TensorsByPath) -> Iterator[Convention]:
    """Yield those that explain the output layer's ∂C/∂W, the simplest first. One may be bpexp's own."""
    g = found[problem.blocks[-1].W]
    for convention in _forward_conventions(problem, g):
        expected = top_gradient(convention.applied(problem))
        for of_loss in _loss_conventions(problem, expected, g):
            names = of_loss.names + convention.names
            yield replace(convention, names=names, factor=of_loss.factor, decay=of_loss.decay)


def top_gradient(problem: Problem) -> Tensor:
    """Return the output layer's true ∂C/∂W."""
    with torch.no_grad():
        passed = forward(problem)
    return loss_delta(problem, passed.outputs[-1], problem.y) @ passed.inputs[-1].mT / problem.rows


def unexplained(problem: Problem, expected: Tensor, g: Tensor) -> Tensor:
    """Return the part of the output layer's gradient g that no factor on `expected` and no L2 term gives."""
    W = problem.tensor(problem.blocks[-1].W)

    def across_W(tensor: Tensor) -> Tensor:
        return tensor - best_multiple(W, tensor) * W

    g = across_W(g)
    expected = across_W(expected)
    return g - best_multiple(expected, g) * expected


def _forward_conventions(problem: Problem, g: Tensor) -> Iterator[Convention]:
    signs = [Convention()]
    if problem.mlp.bias:
        signs.append(Convention(("minus_bias",), minus_bias=True))
    yield from signs
    if not problem.has_built_in_norm:
        return
    for sign in signs:
        if _is_small(unexplained(problem, top_gradient(sign.applied(problem)), g), g):
            return  # the norm is bpexp's
    for sign, eps_outside, bessel in product(signs, (False, True), (False, True)):
        form = NormForm(bessel=bessel, eps_outside=eps_outside)
        chosen = {"bessel": bessel, "eps_outside": eps_outside}
        names = sign.names + tuple(name for name in chosen if chosen[name])
        yield replace(sign, names=names, norm=form)
        eps = _best_eps(sign.applied(problem), form, g)
        yield replace(sign, names=(*names, "eps"), norm=replace(form, eps=eps))


def _best_eps(problem: Problem, form: NormForm, g: Tensor) -> float:
    """Find the norm's ε that best explains g, by the secant method."""

    def rest_at(eps: float) -> Tensor:
        return unexplained(problem, top_gradient(replace(problem, norm_form=replace(form, eps=eps))), g)

    last_eps = form.eps
    last_rest = rest_at(last_eps)
    eps = 2 * last_eps
    for _ in range(SECANT_STEPS):
        rest = rest_at(eps)
        step = best_multiple(rest - last_rest, rest) * (eps - last_eps)
        if not abs(step) > 1e-15:
            break
        last_eps, last_rest = eps, rest
        eps = min(max(eps - step, 0), LARGEST_EPS)
    return eps


def _loss_conventions(problem: Problem, expected: Tensor, g: Tensor) -> Iterator[Convention]:
    if _is_small(g - expected, g):
        yield Convention()
        return
    W = problem.tensor(problem.blocks[-1].W)
    factors = {"sum": problem.rows, "no_half": 2, "unit_mean": 1 / W.shape[1], "negative": -1}
    if problem.model.losses[0] != "squared_error":
        del factors["no_half"]
    effective = [name for name in factors if factors[name] != 1]
    for count in range(len(effective) + 1):
        for names in combinations(effective, count):
            factor = math.prod(factors[name] for name in names)
            rest = g - factor * expected
            decay = best_multiple(W, rest)
            if _is_small(rest, g):
                yield Convention(names, factor)
            elif W.numel() > 1 and decay * factor > 0 and _is_small(rest - decay * W, g):
                yield Convention((*names, "l2"), factor, decay)


def _is_small(rest: Tensor, g: Tensor) -> bool:
    return bool(rest.abs().max() <= RELATIVE * g.abs().max())

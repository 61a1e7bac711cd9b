"""One training step, equation by equation. The numbers are read from the passes that train."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.formulas import LOSS_FORMULAS
from bpexp.backprop.losses import smoothed
from bpexp.backprop.model import learned
from bpexp.backprop.optimizers import OPTIMIZERS, SGD
from bpexp.backprop.parts import Parameters
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.rules import RULES, Backprop
from bpexp.backprop.schedules import SCHEDULES, warmed_up
from bpexp.checking import twins
from bpexp.checking.core import watch
from bpexp.checking.full_check import check_core, describe
from bpexp.checking.pages import Block, Page, TextTable
from bpexp.checking.problem import Place, Problem, by_place, draw_masks
from bpexp.checking.reference import activate, autograd, reference
from bpexp.checking.result import CheckResult
from bpexp.checking.steps import Training, by_torch, training_keys
from bpexp.config.keys import checked_keywords
from bpexp.config.plugins.validation import check_plugin
from bpexp.errors import InputError
from bpexp.training.network import Network

MOST_LINES = 16


@dataclass(frozen=True, repr=False)
class Explanation(Page):
    """Print it, or leave it as a notebook cell's last value."""

    sections: list[Block]
    check: CheckResult
    """Of the same batch. It is shown too if it failed."""

    def blocks(self) -> list[Block]:
        return self.sections + (self.check.blocks() if self.check.failed else [])


def explain(
    net: Network, x: Any, y: Any, loss: str = "cross_entropy", lr: float = 0.1, **settings: Any
) -> Explanation:
    """The first step of training on this batch, with torch's value beside each result. `net` is unchanged.

    `settings` are those of `fit`, such as `optimizer`, `weight_decay`, `clip` or `dropout`.
    """
    keys = [key for key in training_keys() if key not in ("batch_size", "epochs")]
    training = checked_keywords(settings | {"loss": loss, "lr": lr}, keys)
    for kind in ("optimizer", "schedule"):
        if plugin := PLUGINS.get((kind, training[kind])):
            check_plugin(plugin, values=training)
    with autograd():
        problem = Problem.of_network(net, x, y, loss)
        if len(training["lr_scales"] or problem.params) != problem.layers:
            raise InputError(f"lr_scales needs a factor for each of the {problem.layers} layers of weights")
        step = _Step(
            problem, training | {"batch_size": problem.rows, "epochs": 1}, net.parametrization == "mup"
        )
        sections = [step.heading(), *step.forward(), *step.backward(), *step.gradients(), *step.update()]
        return Explanation(sections, check_core(step.problem))


class _Step:
    def __init__(self, problem: Problem, training: Training, mup: bool) -> None:
        self.training, self.mup, self.model, self.rows = training, mup, problem.model, problem.rows
        masks = next(draw_masks(problem, problem.rows, training["dropout"], training["seed"]))
        self.problem = replace(problem, y=smoothed(problem.y, training["label_smoothing"]), masks=masks)
        with torch.random.fork_rng(devices=[]):  # so that a noisy rule draws the same for both
            self.after = by_torch(problem, training, mup)
        self.layers, self.right = dict(enumerate(watch(self.problem), start=1)), reference(self.problem)
        self.n = "z" if self.model.norm == "none" else "n"

    def heading(self) -> Block:
        batch = f"x, y, z, a and δ are the first row's. C and the gradients are means over all {self.rows}."
        smoothing = f"y is smoothed by {self.training['label_smoothing']:g}."
        lines = [batch * (self.rows > 1), smoothing * bool(self.training["label_smoothing"])]
        return [f"One step: {describe(self.problem)}", *filter(None, lines)]

    def forward(self) -> Iterator[Block]:
        yield _section("Input", {"x": _first(self.problem.x)})
        for number, seen in self.layers.items():
            z, hidden = self.right.z[number - 1], number < len(self.layers)
            equations = ["z = W a + b" if self.model.bias else "z = W a"]
            columns = {"z": seen.z, "torch's z": z}
            if not hidden:
                equations.append(f"a = {self.model.output}(z)")
                columns |= {"a": seen.a, "torch's a": twins.OUTPUTS[self.model.output](z)}
            else:
                name, n = self.model.activations[number - 1], self.right.n[number - 1]
                if self.n == "n":
                    equations.append(f"n = {self.model.norm} norm of z")
                    columns |= {"n": seen.layers[1].y, "torch's n": n}
                equations.append(f"a = {name}({self.n})")
                columns |= {"a": seen.a, "torch's a": activate(self.problem, name, n)} | self._mask(number)
            if self.problem.is_linked(number):
                equations.append("and the link adds the input")
                columns |= {"sum": self.layers[number + 1].a_in, "torch's sum": self.right.inputs[number]}
            yield _section(f"Forward, layer {number}:  {',  '.join(equations)}", _first_rows(columns))
        loss = self.model.loss.rows(seen.z, self.problem.y).mean()
        yield [f"Loss:  C = {loss:.9g}   (torch: {self.right.loss[0]:.9g})"]

    def backward(self) -> Iterator[Block]:
        top, rule, loss = len(self.layers), RULES[self.model.rule], self.training["loss"]
        known = {} if ("loss", loss) in PLUGINS else LOSS_FORMULAS
        _, formula = known.get((self.model.output, loss), ("", "δ = ∂C/∂z"))
        yield self._delta(
            f"BP1, layer {top}:  {formula}", top, {"a": self.layers[top].a, "y": self.problem.y}
        )
        sent = "Wᵀ δ" if rule is Backprop else f"{self.model.rule}(δ)"
        for number in range(top - 1, 0, -1):
            seen, linked = self.layers[number], self.problem.is_linked(number + 1)
            columns = {sent: self.layers[number + 1].layers[0].e_in * self.rows}
            columns |= {"e": seen.layers[-1].e * self.rows} if linked else {}
            columns |= {f"σ′({self.n})": seen.sigma_prime} | self._mask(number)
            source = f"{sent} of layer {top if rule.direct else number + 1}"
            source = f"e = {source} + its own e, by the link" if linked else source
            formula = f"({source}) ⊙ σ′({self.n})"
            if self.n == "n":
                formula = f"∂C/∂n sent back through the norm,  ∂C/∂n = {formula}"
                columns["∂C/∂n"] = seen.layers[1].e * self.rows
            formula += ", a surrogate σ′" * seen.sigma.surrogate
            formula += ", an approximate rule that autograd needn't match" * rule.approximate
            yield self._delta(f"BP2, layer {number}:  δ = {formula}", number, columns)

    def gradients(self) -> Iterator[Block]:
        for number, seen in reversed(self.layers.items()):
            for name in sorted(seen.grads, key=lambda name: name == "W"):
                columns = {
                    f"∂C/∂{name}": seen.grads[name],
                    "autograd": self.right.tensors[Place(number, name)],
                }
                if name == "W" and self.rows == 1:
                    delta, a_in = torch.meshgrid(_first(seen.delta), _first(seen.a_in), indexing="ij")
                    columns = {"δ[i]": delta[None], "input[j]": a_in[None]} | columns
                title = {
                    "W": f"BP4, layer {number}:  ∂C/∂W[i, j] = δ[i] · input[j]",
                    "b": f"BP3, layer {number}:  ∂C/∂b = δ",
                }.get(name, f"The norm, layer {number}:  ∂C/∂{name}")
                yield _section(title, _entries(name, columns))

    def update(self) -> Iterator[Block]:
        training, grads = self.training, [seen.grads for seen in self.layers.values()]
        optimizer, zero = OPTIMIZERS[training["optimizer"]](training), self.problem.x.new_zeros(1, 1, 1)
        lr = (zero + training["lr"]) * SCHEDULES[training["schedule"]](training).factor(0, 1)
        lr = lr * warmed_up(zero + 1, training["warmup"])
        params = [
            Parameters(p | {f"{m}.{name}": p[name] * 0 for name in learned(p) for m in optimizer.memories})
            for p in self.problem.params
        ]
        scales = {f"lr_scales.{i}": scale for i, scale in enumerate(training["lr_scales"] or ())}
        model, clocks = replace(self.model, values={**training, **scales}), [zero] * len(optimizer.clocks)
        descent = model.descent(optimizer, params, lr, optimizer.tick(*clocks), self.mup)
        new = by_place(descent.update(params, grads))
        if training["clip"]:
            norm = torch.cat([g.flatten() for g in by_place(grads).values()]).norm()
            factor = min(training["clip"] / (float(norm) + 1e-6), 1)
            yield [f"Clip:  the norm of all gradients is {norm:.9g}, so each is multiplied by {factor:.9g}"]
        for (number, name), g in by_place(grads).items():
            gradient = f"clipped ∂C/∂{name}" if training["clip"] else f"∂C/∂{name}"
            if name == "W" and training["weight_decay"]:
                gradient = f"({gradient} + {training['weight_decay']:g} W)"
            plain = type(optimizer) is SGD
            how = f"{name} ← {name} − η {gradient}" if plain else f"{name} by {training['optimizer']}"
            columns = {
                name: params[number - 1][name],
                f"∂C/∂{name}": g,
                f"new {name}": new[Place(number, name)],
            }
            columns["torch.optim"] = self.after[Place(number, name)]
            rate = float(descent.rates[number - 1][name])
            yield _section(f"Update, layer {number}:  {how},  η = {rate:g}", _entries(name, columns))

    def _mask(self, number: int) -> dict[str, Tensor]:
        return {"dropout mask": self.problem.masks[number - 1]} if self.problem.masks else {}

    def _delta(self, title: str, number: int, factors: dict[str, Tensor]) -> Block:
        results = {"δ": self.layers[number].delta, "autograd": self.right.tensors[Place(number, "delta")]}
        return _section(title, _first_rows(factors | results))


def _first(tensor: Tensor) -> Tensor:
    return tensor[0, :, 0]


def _first_rows(columns: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: _first(values) for name, values in columns.items()}


def _entries(parameter: str, columns: dict[str, Tensor]) -> dict[str, Tensor]:
    """Of tensors shaped like a parameter. Any but W may be a vector."""
    return {name: values[0] if parameter == "W" else values[0].squeeze(1) for name, values in columns.items()}


def _section(title: str, columns: dict[str, Tensor]) -> TextTable:
    """A line for each entry of some vectors or matrices of one shape."""
    like = next(iter(columns.values()))
    entries = itertools.islice(itertools.product(*map(range, like.shape)), MOST_LINES)
    rows = [[str(list(i)), *(f"{values[i] + 0: .9g}" for values in columns.values())] for i in entries]
    more = [f"… and {like.numel() - len(rows):,} more"] if like.numel() > len(rows) else []
    return TextTable([["", *(f" {name}" for name in columns)], *rows], title, more)

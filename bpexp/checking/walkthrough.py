"""One training step, equation by equation. The numbers are read from the passes that train."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.formulas import LOSS_FORMULAS
from bpexp.backprop.losses import smoothed
from bpexp.backprop.optimizers import SGD
from bpexp.backprop.passes import Dense
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.rules import RULES, Backprop
from bpexp.backprop.schedules import SCHEDULES, warmed_up
from bpexp.backprop.structure import is_built_in
from bpexp.backprop.whole_step import WholeDescent, descent_for
from bpexp.checking.by_hand import hand_gradients, watch
from bpexp.checking.full_check import check_layers, describe
from bpexp.checking.pages import Page, Section, TextTable
from bpexp.checking.problem import DELTA, Block, ParameterPath, Problem, by_path, draw_masks
from bpexp.checking.reference import autograd, output_units, reference
from bpexp.checking.result import CheckResult
from bpexp.checking.steps import Training, train_by_torch, training_keys
from bpexp.config.keys import checked_keywords
from bpexp.config.plugins.seeding import seeded_generator
from bpexp.config.plugins.validation import check_plugin
from bpexp.errors import InputError
from bpexp.training.network import Network
from bpexp.training.scan import map_tensors

MOST_LINES = 16

Columns = dict[str, Tensor]
"""TensorsByPath of one shape, by their headings. Each has a first axis for its one run."""


@dataclass(frozen=True, repr=False)
class Explanation(Page):
    """Print it, or leave it as a notebook cell's last value."""

    equations: list[Section]
    check: CheckResult
    """The check of the same batch, which is shown too if it failed."""

    def sections(self) -> list[Section]:
        return self.equations + (self.check.sections() if self.check.failed else [])


def explain(
    net: Network, x: Any, y: Any, loss: str = "cross_entropy", lr: float = 0.1, **settings: Any
) -> Explanation:
    """Show the first step of training on this batch, with torch's value beside each result.

    `settings` are those of `fit`, such as `optimizer`, `weight_decay`, `clip` or `dropout`.
    `net` stays as it is.
    """
    keys = [key for key in training_keys() if key not in ("batch_size", "epochs")]
    training = checked_keywords(settings | {"loss": loss, "lr": lr}, keys)
    for kind in ("optimizer", "schedule"):
        if plugin := PLUGINS.get((kind, training[kind])):
            check_plugin(plugin, values=training, model=net.model(loss))
    with autograd():
        given = Problem.of_network(net, x, y, loss, training["dropout"])
        weighted = given.model.structure.weighted
        if len(training["lr_scales"] or weighted) != len(weighted):
            raise InputError(f"lr_scales needs a factor for each of the {len(weighted)} layers of weights")
        masks = next(draw_masks(given, given.rows, training["seed"]))
        problem = replace(given, y=smoothed(given.y, training["label_smoothing"]), masks=masks)
        check = check_layers(problem)
        passes = _MlpPasses(problem) if problem.is_mlp else _ListPasses(problem)
        update = _Update(problem, training)
        with seeded_generator(
            training["seed"], problem.x.device
        ):  # so that a noisy optimizer draws the same for both
            by_torch = train_by_torch(given, training | {"batch_size": given.rows, "epochs": 1}, finish=False)
        equations = [_heading(problem, training), *passes.sections(), *update.sections(by_torch)]
    failures = [result for result in (check, *update.further_checks) if result.failed]
    return Explanation(equations, failures[0] if failures else check)


def _heading(problem: Problem, training: Training) -> Section:
    lines = [f"One step: {describe(problem)}"]
    if problem.rows > 1:
        lines.append(
            f"x, y, z, a and δ are the first row's. C and the gradients are means over all {problem.rows}."
        )
    if training["label_smoothing"]:
        lines.append(f"y is smoothed by {training['label_smoothing']:g}.")
    return lines


class _ListPasses:
    """Both passes through any list, a layer at a time."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.model = problem.model
        self.logits, self.layers = watch(problem)
        self.torch = reference(replace(problem, every_delta=True))
        self.top = len(self.layers) - 1

    def sections(self) -> Iterator[Section]:
        yield _first_row("Input", {"x": self.problem.x})
        yield from self.forward()
        loss = self.model.loss.rows(self.logits, self.problem.y).mean()
        yield [f"Loss:  C = {loss:.9g}   (torch: {self.torch.loss[0]:.9g})"]
        yield self.bp1()
        yield from self.bp2()
        for block in reversed(self.problem.blocks):
            yield from self.gradients(block)

    def forward(self) -> Iterator[Section]:
        for slot, layer, by_torch in zip(self.problem.slots, self.layers, self.torch.outputs, strict=True):
            columns = {"output": layer.a_out, "torch's": by_torch}
            if slot.place in self.problem.masks:
                columns = {"dropout mask": self.problem.masks[slot.place]} | columns
            shapes = f"{list(slot.input_shape)} → {list(slot.output_shape)}"
            yield _first_row(f"Forward, {slot}:  {shapes}", columns)
        yield _first_row(f"Forward, output units:  a = {self.model.output}(z)", self.outputs())

    def outputs(self) -> Columns:
        a = self.model.output_units.forward(self.logits)
        return {"a": a, "torch's a": output_units(self.problem, self.torch.logits)}

    def bp1(self) -> Section:
        loss = self.model.losses[0]
        known = {} if ("loss", loss) in PLUGINS else LOSS_FORMULAS
        _, formula = known.get((self.model.output, loss), ("", "δ = ∂C/∂z"))
        columns = {"a": self.outputs()["a"], "y": self.problem.y} | self.delta(self.top)
        return _first_row(f"BP1, {self.problem.title(self.top)}:  {formula}", columns)

    def bp2(self) -> Iterator[Section]:
        for place in range(self.top - 1, self.problem.blocks[0].head - 1, -1):
            sender = type(self.problem.slots[place + 1].layer).__name__
            title = f"BP2, {self.problem.title(place)}:  δ = ∂C/∂ of its output, which {sender} sends back"
            yield _first_row(title, self.delta(place))

    def delta(self, place: int) -> Columns:
        return {"δ": self.layers[place].delta, "autograd": self.torch.gradients[ParameterPath(place, DELTA)]}

    def gradients(self, block: Block) -> Iterator[Section]:
        head = self.problem.slots[block.head].layer
        is_dense = isinstance(head, Dense) and is_built_in(head)
        paths = self.problem.trained(block.head) + self.problem.trained(block.norm)
        where = self.problem.title(block.head)
        for path in sorted(paths, key=lambda path: path == block.W):
            layer = self.layers[path.place]
            columns = {path.symbol: layer.grads[path.name], "autograd": self.torch.gradients[path]}
            if path.place == block.norm:
                title = f"The norm, {self.problem.title(path.place)}:  {path.symbol}"
            elif not is_dense:
                title = f"Gradient, {where}:  {path.symbol}"
            elif type(head) is not Dense:
                title = f"{'BP4' if path == block.W else 'BP3'}, {where}:  {path.symbol}, over all positions"
            elif path == block.b:
                title = f"BP3, {where}:  ∂C/∂b = δ"
            else:
                title = f"BP4, {where}:  ∂C/∂W[i, j] = δ[i] · input[j]"
                if self.problem.rows == 1:
                    delta, a = torch.broadcast_tensors(layer.delta, layer.a_in.mT)
                    columns = {"δ[i]": delta, "input[j]": a} | columns
            yield _entries(title, path, columns)


class _MlpPasses(_ListPasses):
    """The same in the textbook's terms, where weights, norm, σ and dropout together are one layer."""

    @property
    def n(self) -> str:
        """The letter for what σ takes."""
        return "z" if self.problem.mlp.norm == "none" else "n"

    def forward(self) -> Iterator[Section]:
        mlp = self.problem.mlp
        for block in self.problem.blocks:
            equations = ["z = W a + b" if mlp.bias else "z = W a"]
            columns = self._output("z", block.head)
            if block.norm is not None:
                equations.append(f"n = {mlp.norm} norm of z")
                columns |= self._output("n", block.norm)
            if block.head == self.top:
                equations.append(f"a = {self.model.output}(z)")
                columns |= self.outputs()
            else:
                equations.append(f"a = {mlp.activations[block.number - 1]}({self.n})")
                columns |= self._output("a", _activation(block)) | self._mask(block)
            if block.has_skip:
                above = block.places.stop
                equations.append("and the link adds the input")
                columns |= {"sum": self.layers[above].a_in, "torch's sum": self.torch.inputs[above]}
            yield _first_row(f"Forward, layer {block.number}:  {',  '.join(equations)}", columns)

    def bp2(self) -> Iterator[Section]:
        rule = RULES[self.model.rule]
        sent = "Wᵀ δ" if rule is Backprop else f"{self.model.rule}(δ)"
        rows = self.problem.rows
        for above, block in itertools.pairwise(reversed(self.problem.blocks)):
            unit = self.layers[_activation(block)]
            source = f"{sent} of layer {len(self.problem.blocks) if rule.direct else above.number}"
            columns = {sent: self.layers[above.head].e_in * rows}
            if above.has_skip:
                source = f"e = {source} + its own e, by the link"
                columns["e"] = self.layers[block.places[-1]].delta
            columns[f"σ′({self.n})"] = unit.layer.sigma.derivative(unit.a_in, unit.a_out)
            columns |= self._mask(block)
            formula = f"({source}) ⊙ σ′({self.n})"
            if block.norm is not None:
                formula = f"∂C/∂n sent back through the norm,  ∂C/∂n = {formula}"
                columns["∂C/∂n"] = self.layers[block.norm].delta
            if unit.layer.sigma.surrogate:
                formula += ", a surrogate σ′"
            if rule.approximate:
                formula += ", an approximate rule that autograd needn't match"
            yield _first_row(f"BP2, layer {block.number}:  δ = {formula}", columns | self.delta(block.head))

    def _output(self, letter: str, place: int) -> Columns:
        return {letter: self.layers[place].a_out, f"torch's {letter}": self.torch.outputs[place]}

    def _mask(self, block: Block) -> Columns:
        mask = self.problem.mask_of(block)
        return {} if mask is None else {"dropout mask": mask}


def _activation(block: Block) -> int:
    """Return the place of a hidden layer's σ."""
    return (block.head if block.norm is None else block.norm) + 1


class _Update:
    """The way from the gradients to the new weights, by the descent that trains."""

    def __init__(self, problem: Problem, training: Training) -> None:
        self.problem = problem
        self.training = training
        self.gradients = hand_gradients(problem)
        self.paths = [path for path in problem.paths if path.name != DELTA]
        self.further_checks: list[CheckResult] = []
        """There is one for each gradient that the optimizer asks for at other weights."""

        one = problem.x.new_ones(1, 1)
        lr = one * training["lr"] * SCHEDULES[training["schedule"]](training).factor(0, 1)
        lr = lr * warmed_up(one, training["warmup"])
        scales = {f"lr_scales.{i}": scale for i, scale in enumerate(training["lr_scales"] or ())}
        model = replace(problem.model, values={**problem.model.values, **training, **scales})
        self.descent = descent_for(model, training["optimizer"], lr)
        with seeded_generator(training["seed"], problem.x.device):
            self.new = self._step()

    def _step(self) -> dict[ParameterPath, Tensor]:
        problem = self.problem
        if not isinstance(self.descent, WholeDescent):
            descent = replace(self.descent, lr=self.descent.lr[None])
            state = descent.first_state(problem.params)
            return by_path(descent.step(state, lambda params: problem.by_layer(self.gradients)).params)

        def gradient(params: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
            there = replace(problem, params=map_tensors(lambda tensor: tensor[None], params))
            self.further_checks.append(check_layers(there))
            return map_tensors(lambda g: g[0], problem.by_layer(hand_gradients(there)))

        state = self.descent.first_state(map_tensors(lambda tensor: tensor[0], problem.params))
        return by_path(map_tensors(lambda tensor: tensor[None], self.descent.step(state, gradient).params))

    def sections(self, by_torch: dict[ParameterPath, Tensor]) -> Iterator[Section]:
        name = self.training["optimizer"]
        yield [
            f"Gradient {number} that {name} asks for:  {check.error:.1e} from autograd's, {check.verdict}"
            for number, check in enumerate(self.further_checks, start=1)
        ]
        if self.training["clip"]:
            norm = float(torch.cat([self.gradients[path].flatten() for path in self.paths]).norm())
            factor = min(self.training["clip"] / (norm + 1e-6), 1)
            yield [f"Clip:  the norm of all gradients is {norm:.9g}, so each is multiplied by {factor:.9g}"]
        for path in self.paths:
            columns = {
                path.name: self.problem.tensor(path),
                path.symbol: self.gradients[path],
                f"new {path.name}": self.new[path],
                "torch.optim": by_torch[path],
            }
            rate = float(self.descent.rate(self.problem.slots[path.place], path.name))
            title = f"Update, {self.problem.title(path.place)}:  {self._formula(path)},  η = {rate:g}"
            yield _entries(title, path, columns)

    def _formula(self, path: ParameterPath) -> str:
        if type(self.descent.optimizer) is not SGD:
            return f"{path.name} by {self.training['optimizer']}"
        gradient = f"clipped {path.symbol}" if self.training["clip"] else path.symbol
        if decay := self.descent.decay(self.problem.slots[path.place], path.name):
            gradient = f"({gradient} + {decay:g} {path.name})"
        return f"{path.name} ← {path.name} − η {gradient}"


def _first_row(title: str, columns: Columns) -> TextTable:
    """Show each unit's values in the batch's first row."""
    return _table(title, {heading: values[0, :, 0] for heading, values in columns.items()})


def _entries(title: str, path: ParameterPath, columns: Columns) -> TextTable:
    """Show each entry of tensors that are shaped like a parameter. A single column is shown as a vector."""
    matrices = {heading: values[0] for heading, values in columns.items()}
    if path.name == "W":
        return _table(title, matrices)
    return _table(title, {heading: values.squeeze(1) for heading, values in matrices.items()})


def _table(title: str, columns: dict[str, Tensor]) -> TextTable:
    like = next(iter(columns.values()))
    rows = [["", *(f" {heading}" for heading in columns)]]
    for index in itertools.islice(itertools.product(*map(range, like.shape)), MOST_LINES):
        numbers = [f"{values[index] + 0: .9g}" for values in columns.values()]  # adding 0 turns −0 into 0
        rows.append([str(list(index)), *numbers])
    left_out = like.numel() - MOST_LINES
    return TextTable(rows, title, [f"… and {left_out:,} more"] if left_out > 0 else [])

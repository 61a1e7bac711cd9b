"""The reference: a forward pass in torch's own operations and users' code, differentiated by autograd.

It shares no code with the built-in parts, and holds no derivative but those that a plug-in declares.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.parts import ROWS, UNITS, Parameters
from bpexp.backprop.plugins import PLUGINS
from bpexp.checking.problem import DELTA, Problem, TensorsByPath, by_path
from bpexp.checking.rounding import EXACT, Rounding
from bpexp.training import torch_reference
from bpexp.training.torch_reference import torch_layer


@dataclass(frozen=True)
class ForwardPass:
    inputs: list[Tensor]
    """What each layer took, by place."""
    outputs: list[Tensor]
    logits: Tensor
    """zᴸ"""


@dataclass(frozen=True)
class Reference(ForwardPass):
    loss: Tensor
    """[runs]"""
    gradients: TensorsByPath
    """The δs and gradients at the problem's `paths`."""
    problem: Problem

    @property
    def z(self) -> list[Tensor]:
        """What each layer that trains puts out."""
        return [self.outputs[head.place] for head in self.problem.model.structure.heads]

    @cached_property
    def running_stats(self) -> TensorsByPath:
        """The running statistics after this batch."""
        problem = self.problem
        statistics = []
        with torch.no_grad(), problem.same_noise():
            for slot, a in zip(problem.slots, self.inputs, strict=True):
                layer = torch_layer(slot, problem.model.values)
                statistics.append(layer.remember(_parameters(problem, slot.place), a))
        return by_path(statistics)


@contextmanager
def autograd() -> Iterator[None]:
    """Record a graph, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def reference(problem: Problem, rounding: Rounding = EXACT) -> Reference:
    with autograd(), problem.same_noise():
        parameters = [path for path in problem.paths if path.name != DELTA]
        leaves = {path: problem.tensor(path).detach().requires_grad_() for path in parameters}
        passed = forward(problem.with_tensors(leaves), rounding)
        loss = batch_loss(problem, passed.logits, problem.y, rounding)
        wanted = [leaves.get(path, passed.outputs[path.place]) for path in problem.paths]
        # The runs share nothing, so the gradient of their sum is each one's own.
        found = torch.autograd.grad(loss.sum(), wanted, materialize_grads=True)
    gradients = {}
    for path, g in zip(problem.paths, found, strict=True):
        gradients[path] = g * problem.rows if path.name == DELTA else g  # δ belongs to one row's loss
    inputs = [a.detach() for a in passed.inputs]
    outputs = [a.detach() for a in passed.outputs]
    return Reference(inputs, outputs, passed.logits.detach(), loss.detach(), gradients, problem)


def forward(
    problem: Problem, rounding: Rounding = EXACT, resume: tuple[ForwardPass, int] | None = None
) -> ForwardPass:
    """Walk the list of layers. To `resume` an earlier pass at a place takes its outputs below that place."""
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def apply(place: int, a: Tensor) -> Tensor:
        if resume and place < resume[1]:
            output = resume[0].outputs[place].expand(len(a), -1, -1)
        else:
            output = layer_output(problem, place, a, rounding)
        if output is a:
            output = a.view_as(a)  # so that it has a δ of its own
        inputs.append(a)
        outputs.append(output)
        return output

    places = problem.model.structure.nested(range(len(problem.slots)))
    return ForwardPass(inputs, outputs, logits=_through(places, problem.x, apply))


def _through(places: list[Any], a: Tensor, apply: Callable[[int, Tensor], Tensor]) -> Tensor:
    """Send a through the layers at these places. An inner list holds those inside a skip connection."""
    for place in places:
        a = a + _through(place, a, apply) if isinstance(place, list) else apply(place, a)
    return a


def layer_output(problem: Problem, place: int, a: Tensor, rounding: Rounding = EXACT) -> Tensor:
    """Apply one layer, with the rounding of its kind."""
    layer = torch_layer(problem.slots[place], problem.model.values)
    p = _parameters(problem, place)
    match layer:
        case torch_reference.Dense():
            return rounding.weighted_sum(layer.forward, p, a)
        case torch_reference.Activate():
            return activate(problem, layer.layer.name, a, rounding)
        case torch_reference.Norm() if problem.norm_form:
            n = p.gain * problem.norm_form.normalise(a, layer.axis) + p.offset
            return rounding.norm(n, a, layer.axis, p.get("gain", 1))
        case torch_reference.Norm():
            return rounding.norm(layer.forward(p, a), a, layer.axis, p.get("gain", 1))
        case torch_reference.UsersLayer() if layer.slot.takes_codes:  # a code of 3 is never rounded to 2.99
            return rounding.plugin(lambda output: output, layer.forward(p, a))
        case torch_reference.UsersLayer():
            return rounding.plugin(partial(layer.forward, p), a)
        case _:
            return rounding.value(layer.forward(p, a))


def activate(problem: Problem, name: str, z: Tensor, rounding: Rounding = EXACT) -> Tensor:
    plugin = problem.plugin("activation", name)
    if not plugin:
        a = torch_reference.activation(name, problem.model.values)(z)
        slope = problem.model.values.get("slope") if name in ("sigmoid", "threshold") else None
        return rounding.activation(a, z, 1 if slope is None else slope)
    fixed = z.detach()
    is_surrogate = bool(getattr(plugin, "surrogate", False))
    a = plugin.forward(fixed if is_surrogate else z).to(z.dtype)
    a = _declare(a, z, plugin.derivative(fixed, a.detach()), where=(fixed == 0) | is_surrogate)
    return rounding.activation(rounding.elementwise_plugin(a, z), z)


def output_units(problem: Problem, z: Tensor, rounding: Rounding = EXACT) -> Tensor:
    return rounding.activation(torch_reference.OUTPUTS[problem.model.output](UNITS)(z), z)


def batch_loss(problem: Problem, z: Tensor, y: Tensor, rounding: Rounding = EXACT) -> Tensor:
    """Return each run's C."""
    names = problem.model.losses
    if len(names) == 1:
        losses = _row_losses(problem, names[0], z, y, rounding)
    else:  # no loss sees another's runs, whose NaNs would come back through a `where`
        chosen = torch.as_tensor(problem.model.values["loss_index"], device=z.device).flatten().expand(len(z))
        losses = z.new_zeros(len(z), z.shape[ROWS])
        for number, name in enumerate(names):
            runs = (chosen == number).nonzero()[:, 0]
            if len(runs):
                found = _row_losses(problem, name, z.index_select(0, runs), y.index_select(0, runs), rounding)
                losses = losses.index_copy(0, runs, found)
    if problem.sample_weights is None:
        return losses.mean(ROWS)
    return (losses * problem.sample_weights[:, 0]).sum(ROWS)


def loss_delta(problem: Problem, z: Tensor, y: Tensor) -> Tensor:
    """Return the true δᴸ for these logits and targets."""
    with autograd():
        z = z.clone().requires_grad_()
        return torch.autograd.grad(batch_loss(problem, z, y.clone()).sum(), z)[0] * problem.rows


def _parameters(problem: Problem, place: int) -> Parameters:
    """Return a layer's tensors, with what it may need to know of the batch."""
    slot = problem.slots[place]
    p = Parameters({name: problem.params[place][name] for name in slot.shapes})
    p.shape = slot.input_shape
    p.mask = problem.masks.get(place)
    if problem.runs_users_code:
        presence = problem.x.new_full((1, problem.rows), 1 / problem.rows)
        p.presence = presence
        p.share = presence if problem.sample_weights is None else problem.sample_weights
    return p


def _row_losses(problem: Problem, name: str, z: Tensor, y: Tensor, rounding: Rounding) -> Tensor:
    plugin = problem.plugin("loss", name)
    if not plugin:
        units = partial(output_units, problem, rounding=rounding)
        terms = torch_reference.LOSSES[name](z, y, problem.model.output, units)
        if name == "cross_entropy":
            terms = rounding.cross_entropy(terms, z)
        return terms.sum(UNITS)
    if "rows" in PLUGINS["loss", name].contract.required:
        return rounding.plugin(lambda z: plugin.rows(z, y).unsqueeze(UNITS).expand_as(z), z).mean(UNITS)
    a = rounding.activation(_clamped_outputs(problem, z), z)
    fixed = a.detach()
    terms = _declare(plugin.value(a, y), a, plugin.derivative(fixed, y), where=fixed == y)
    return rounding.elementwise_plugin(terms, a).sum(UNITS)


def _clamped_outputs(problem: Problem, z: Tensor) -> Tensor:
    """Return a as a loss on a sees it: a probability stops short of 0 and 1, and has the slope there."""
    a = output_units(problem, z)
    if problem.model.output == "linear":
        return a
    limits = torch.finfo(problem.dtype)
    inside = a.detach().clamp(limits.tiny**0.5, 1 - limits.eps / 2)
    growth = inside * (z - z.detach()).expm1()  # of the odds as z moves from here, so 0 in value
    if problem.model.output == "softmax":
        moved = (inside + growth) / (1 + growth.sum(UNITS, keepdim=True))
        return moved.where((inside != a).any(UNITS, keepdim=True), a)
    return ((inside + growth) / (1 + growth)).where(inside != a, a)


def _declare(values: Tensor, argument: Tensor, derivative: Tensor, where: Tensor) -> Tensor:
    """Take a plug-in's word for its derivative where there is no true one: on a kink, or as a surrogate."""
    declared = values.detach() + (argument - argument.detach()) * torch.where(where, derivative, 0)
    return torch.where(where, declared, values)

"""What goes on inside each layer, on the sample of training rows. Nothing here changes a stack."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bpexp.backprop.inspection import Watched, watch_gradients
from bpexp.backprop.model import Model
from bpexp.backprop.parts import ROWS, UNITS, Tensors
from bpexp.backprop.passes import Activate
from bpexp.backprop.rules import RULES
from bpexp.backprop.structure import Slot
from bpexp.engine.loops import Call
from bpexp.training.device_dataset import Carry
from bpexp.training.scan import Scan, copy_tensors, map_tensors
from bpexp.training.self_check import Sample

FLAT = 0.01  # a unit whose |σ′| is below this passes almost no δ down
BINS = 30
_BOTH = (UNITS, ROWS)


class _Watching(NamedTuple):
    carry: Carry
    before: list[Tensors]


class _Measured(NamedTuple):
    indices: Tensor
    values: Tensors


class Diagnostics:
    def __init__(self, carry: Carry, sample: Sample, with_histograms: bool, times: int) -> None:
        """Prepare to measure the stack so many `times`."""
        self._stack = stack = carry.stack
        self._sample = sample
        self._with_histograms = with_histograms
        self._weights: list[Tensors] = [{} for _ in stack.state.params]
        for head in stack.shared_model.structure.heads if times else ():
            self._weights[head.place] = {name: stack.state.params[head.place][name] for name in head.trained}
        self.before = map_tensors(stack.engine.hold, self._weights)
        """The weights when the epoch began."""
        self._scan = Scan(_measure_sample, _Watching(carry, self.before), stack.runs * times)

    def begin_epoch(self) -> None:
        copy_tensors(self.before, self._weights)

    def call(self) -> tuple[Call, Tensors]:
        """Return the call that measures, and the tensors that it will fill."""
        names = tags(self._stack.shared_model)
        room = torch.zeros(
            len(names), self._stack.runs, 1, 1, 1, dtype=torch.float64, device=self._stack.device
        )
        values = dict(zip(names, room.unbind(), strict=True))
        return self._scan.over(_Measured(self._sample.indices[:, None, None], values)), values

    def curves(self, values: Tensors, epoch: int) -> Tensors:
        """Return [runs, 1, ...] by tag, once the call has been run."""
        found = {}
        for tag, value in values.items():
            if epoch > 0 or not tag.startswith("update_ratio"):
                found[tag] = value[..., 0, 0]
        if self._with_histograms:
            x, y, _ = self._sample.examples
            counts = histograms(self._stack.model, self._stack.state.params, x, y)
            found |= {tag: histogram[:, None] for tag, histogram in counts.items()}
        return angles(found)


def tags(model: Model) -> list[str]:
    """List what `measure` gives. An angle comes as its "chord", since the engines have no arcsine."""
    found = []
    for number, block in enumerate(model.structure.blocks, start=1):
        names = ["delta_norm", "gradient_norm"]
        if _activation_of(block) or block is model.structure.blocks[-1]:
            names += ["dead", "saturated"]
        names.append("update_ratio")
        if RULES[model.rule].approximate:
            names.append("chord")
        found += [f"{name}/layer_{number}" for name in names]
    return found


def measure(model: Model, params: Sequence[Tensors], before: Sequence[Tensors], x: Any, y: Any) -> Tensors:
    """Return a value [1, 1] for each tag. `before` are the weights an epoch ago."""
    z, layers = watch_gradients(model, params, x, y)
    exact = None
    if RULES[model.rule].approximate:
        _, exact = watch_gradients(replace(model, rule="backprop"), params, x, y)
    values: Tensors = {}
    for number, block in enumerate(model.structure.blocks, start=1):
        head = block[0]
        layer = layers[head.place]
        weights = [params[head.place][name] for name in head.trained]
        moves = [params[head.place][name] - before[head.place][name] for name in head.trained]
        measured = {
            "delta_norm": _norm([layer.delta]) / x.shape[ROWS] ** 0.5,  # the root mean square over the rows
            "gradient_norm": _norm([layer.grads[name] for name in _matrices(head)]),
            "update_ratio": _norm(moves) / _norm(weights),
        }
        if (slopes := _slopes(model, block, layers, z)) is not None:
            measured["dead"] = (slopes.amax(ROWS, keepdim=True) == 0).double().mean(UNITS, keepdim=True)
            measured["saturated"] = (slopes < FLAT).double().mean(_BOTH, keepdim=True)
        if exact:
            by_rule = [layer.grads[name].double() for name in head.trained]
            by_backprop = [exact[head.place].grads[name].double() for name in head.trained]
            measured["chord"] = _chord(by_rule, by_backprop)
        values |= {f"{name}/layer_{number}": value for name, value in measured.items()}
    return values


def angles(values: Tensors) -> Tensors:
    """Turn each chord into an angle in degrees. Unlike the arccosine of a product, this is exact near 0."""
    others = {}
    turned = {}
    for tag, value in values.items():
        if tag.startswith("chord/"):
            turned[tag.replace("chord", "angle")] = torch.rad2deg(2 * (value / 2).clamp(max=1).asin())
        else:
            others[tag] = value
    return others | turned


def histograms(model: Model, params: Sequence[Tensors], x: Tensor, y: Tensor) -> Tensors:
    """Return [runs, 2 + BINS] by tag: the least value, the greatest, and the counts in bins between them."""
    z, layers = watch_gradients(model, params, x, y)
    values: Tensors = {}
    for number, block in enumerate(model.structure.blocks, start=1):
        head = block[0]
        if block is model.structure.blocks[-1]:
            activations = model.output_units.forward(z)
        else:
            activations = layers[(_activation_of(block) or block[-1]).place].a_out
        tensors = {
            "weights": [params[head.place][name] for name in _matrices(head)],
            "gradients": [layers[head.place].grads[name] for name in _matrices(head)],
            "activations": [activations],
        }
        values |= {f"{name}/layer_{number}": _histogram(parts) for name, parts in tensors.items()}
    return values


def _measure_sample(watching: _Watching, inputs: _Measured) -> tuple[_Watching, _Measured]:
    stack, data = watching.carry
    x, y, _ = data.fetch(inputs.indices)
    return watching, inputs._replace(values=measure(stack.model, stack.state.params, watching.before, x, y))


def _matrices(head: Slot) -> tuple[str, ...]:
    """Name a layer's weights, as against its biases: those that decay, or else all that train."""
    return head.decayed or head.trained


def _activation_of(block: Sequence[Slot]) -> Slot | None:
    return next((slot for slot in block if isinstance(slot.layer, Activate)), None)


def _slopes(model: Model, block: Sequence[Slot], layers: Sequence[Watched], z: Any) -> Any:
    """Return |σ′| of a block's activation or of the output units, and None if it has neither."""
    if slot := _activation_of(block):
        units = layers[slot.place]
        return units.layer.sigma.derivative(units.a_in, units.a_out).abs()
    if block is model.structure.blocks[-1]:
        return model.output_units.derivative(z, model.output_units.forward(z)).abs()
    return None


def _norm(tensors: Sequence[Any]) -> Any:
    """Return the norm of all of them together, in float64, since 1e-25² is 0 in float32."""
    squares: Any = sum(tensor.double().square().sum(_BOTH, keepdim=True) for tensor in tensors)
    return squares.sqrt()


def _chord(u: Sequence[Any], v: Sequence[Any]) -> Any:
    """Return the distance between two directions."""
    return _norm([a / _norm(u) - b / _norm(v) for a, b in zip(u, v, strict=True)])


def _histogram(tensors: Sequence[Tensor]) -> Tensor:
    values = torch.cat([tensor.flatten(1) for tensor in tensors], dim=1).nan_to_num(0, 0, 0)
    low = values.amin(1, keepdim=True)
    high = values.amax(1, keepdim=True)
    bins = ((values - low) / (high - low) * BINS).nan_to_num_(0, 0, 0).long().clamp_(0, BINS - 1)
    counts = bins.new_zeros(len(bins), BINS).scatter_add_(1, bins, bins.new_ones(()).expand_as(bins))
    return torch.cat([low.double(), high.double(), counts.double()], dim=1)

"""One step of training: both passes over a batch, and the way from their gradients to new weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bpexp.backprop import mup, passes
from bpexp.backprop.model import Masks, Model
from bpexp.backprop.optimizers import Optimizer
from bpexp.backprop.parts import ROWS, UNITS, Shape, Tensor, Tensors, first_tensor
from bpexp.backprop.structure import Slot

Gradient = Callable[[list[Tensors]], list[Tensors]]
"""From each layer's parameters to each layer's gradients, for one batch."""


class TrainState(NamedTuple):
    """All that a step changes. Every tensor is a matrix, perhaps after a first axis of runs."""

    params: list[Tensors]
    optimizer: Tensors
    """What the optimizer remembers. Adam's mean of layer 0's W is "mean.0.W"; a clock has its own name."""
    shapes: tuple[Shape, ...] = ()
    """The true shapes of those tensors, under an optimizer that sees the whole network."""


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    share: Tensor
    """Each row's part in C. It differs from `presence` only by class weights."""
    presence: Tensor
    masks: Masks


def step(descent: "Descent", state: TrainState, batch: Batch) -> tuple[Tensor, TrainState]:
    """Train on one batch, and return zᴸ and the new state. No weight changes before the last δ is known."""
    model = descent.model
    first_pass: list[tuple[Tensor, list[Any]]] = []

    def gradient(params: list[Tensors]) -> list[Tensors]:
        p = model.for_passes(params, batch.share, batch.presence, batch.masks)
        z, saved, grads = passes.gradients(model.layers, model.loss, p, batch.x, batch.y, batch.share)
        if not first_pass:  # an optimizer such as SAM asks for several gradients
            first_pass.append((z, passes.remember(model.layers, p, saved)))
        return grads

    new = descent.step(state, gradient)  # under SGD: W ← W − η ∂C/∂W
    if not first_pass:  # an optimizer may ask for none, and zᴸ is still needed
        gradient(state.params)
    z, running_stats = first_pass[0]
    params = [p | stats for p, stats in zip(new.params, passes.flat(running_stats), strict=True)]
    return z, new._replace(params=params)


@dataclass(frozen=True)
class Descent:
    """Clipping, weight decay and each parameter's rate, around an optimizer that takes one tensor at a time.

    The model's `values` may hold "weight_decay", "clip", and for its weights i a factor "lr_scales.i".
    """

    model: Model
    optimizer: Optimizer
    lr: Any

    def first_state(self, params: list[Tensors]) -> TrainState:
        """Start with all of the optimizer's memories and clocks at 0."""
        optimizer_state = {}
        for slot, name in self.trained():
            w = params[slot.place][name]
            for key in self._memory_keys(slot, name):
                optimizer_state[key] = w.new_zeros(w.shape)
        like = first_tensor(params)
        for clock in self.optimizer.clocks:
            optimizer_state[clock] = like.new_zeros(*like.shape[:UNITS], 1, 1)
        return TrainState(params, optimizer_state)

    def step(self, state: TrainState, gradient: Gradient) -> TrainState:
        """Ask for the gradients, and move each parameter by the optimizer's `update`."""
        grads = self.clipped(gradient(state.params))
        clocks = self.optimizer.tick(*(state.optimizer[clock] for clock in self.optimizer.clocks))
        params = [dict(p) for p in state.params]
        optimizer_state = dict(zip(self.optimizer.clocks, clocks, strict=True))
        for slot, name in self.trained():
            w = state.params[slot.place][name]
            g = self.with_l2(slot, name, grads[slot.place][name], w)
            w = self.with_decoupled_decay(slot, name, w, w)
            keys = self._memory_keys(slot, name)
            memories = [state.optimizer[key] for key in keys]
            new = self.optimizer.update(w, g, self.rate(slot, name), *memories, *clocks)
            params[slot.place][name], *memories = new if isinstance(new, tuple | list) else [new]
            optimizer_state.update(zip(keys, memories, strict=True))
        return TrainState(params, optimizer_state)

    def eval_params(self, state: TrainState) -> list[Tensors]:
        """Return the weights to score, keep and export."""
        return state.params

    def trained(self) -> list[tuple[Slot, str]]:
        """List the parameters that learn, each by its layer and its name."""
        return [(slot, name) for slot in self.model.structure.slots for name in slot.trained]

    def rate(self, slot: Slot, name: str) -> Any:
        """Return η for one parameter."""
        rate = self.lr
        scale = self.model.values.get(f"lr_scales.{self.model.structure.scale_index(slot)}")
        if scale is not None:
            rate = rate * scale
        if self.model.mup:
            rate = rate * self._mup_factor(slot, name)
        return rate

    def decay(self, slot: Slot, name: str) -> Any:
        """Return λ for one parameter, or None. Under μP it offsets the rate's factor, so that η λ stays."""
        decay = self.model.values.get("weight_decay")
        if decay is None or name not in slot.decayed:
            return None
        if self.model.mup:
            return decay * (1 / self._mup_factor(slot, name))
        return decay

    def with_l2(self, slot: Slot, name: str, g: Tensor, w: Tensor) -> Tensor:
        """Add λ w to the gradient, unless the optimizer's weight decay is decoupled."""
        decay = self.decay(slot, name)
        if decay is None or self.optimizer.decoupled:
            return g
        return g + decay * w

    def with_decoupled_decay(self, slot: Slot, name: str, w: Tensor, old_w: Tensor) -> Tensor:
        """Take η λ old_w from w, if the weight decay is decoupled. old_w is w as it was before the step."""
        decay = self.decay(slot, name)
        if decay is None or not self.optimizer.decoupled:
            return w
        return w - self.rate(slot, name) * decay * old_w

    def clipped(self, grads: Sequence[Tensors]) -> Sequence[Tensors]:
        """Shorten the gradients, if need be, so that together they have a norm of at most `clip`."""
        limit = self.model.values.get("clip")
        if limit is None:
            return grads
        squares: Any = 0
        for slot, name in self.trained():
            squares = squares + grads[slot.place][name].square().sum((UNITS, ROWS), keepdim=True)
        factor = (limit / (squares.sqrt() + 1e-6)).clamp(max=1)
        return [{name: factor * g for name, g in layer.items()} for layer in grads]

    def _memory_keys(self, slot: Slot, name: str) -> list[str]:
        return [f"{memory}.{slot.place}.{name}" for memory in self.optimizer.memories]

    def _mup_factor(self, slot: Slot, name: str) -> float:
        layer = self.model.structure.numbers[slot.place] - 1
        is_matrix = name == "W" and slot is self.model.structure.heads[layer]
        return mup.rate_factor(self.model.sizes, layer, is_matrix, self.optimizer.adaptive)

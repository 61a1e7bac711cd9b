"""A network without its weights: its layers, its output units, its loss and its learning rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from bpexp.backprop import passes
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.layers import Residual, dropout_mask
from bpexp.backprop.losses import LOSSES, Chosen, Loss
from bpexp.backprop.outputs import OUTPUTS, Output
from bpexp.backprop.parts import Parameters, Tensors
from bpexp.backprop.passes import Activate, Dense, Layer
from bpexp.backprop.rules import RULES, Backprop, RuledDense
from bpexp.backprop.structure import Slot, Structure, is_built_in

Masks = Mapping[int, Tensor]
"""Dropout's masks, by the place of their layer."""
NO_MASKS: Masks = {}


@dataclass(frozen=True)
class Model:
    """Its methods take `params` with one dict of tensors for each of the structure's slots."""

    structure: Structure
    output: str = "sigmoid"
    losses: tuple[str, ...] = ("squared_error",)
    """If there are several, `values["loss_index"]` picks one."""
    rule: str = "backprop"
    mup: bool = False
    values: Mapping[str, Any] = field(default_factory=dict)
    """The settings that a step reads: the parts' own, such as "slope" or "swish.beta", and "dropout", "clip",
    "weight_decay" and "lr_scales.i". Each is a number, or in a stack a tensor [runs, 1, 1]. A missing one has
    its default."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.structure.sizes

    @cached_property
    def flat_layers(self) -> list[Any]:
        """The layer for each slot, with this model's settings and rule."""
        return [self._ready(slot) for slot in self.structure.slots]

    @cached_property
    def layers(self) -> list[Any]:
        """The list that the passes take."""
        return self.structure.nested(self.flat_layers, Residual)

    @cached_property
    def output_units(self) -> Output:
        return OUTPUTS[self.output]()

    @cached_property
    def loss(self) -> Loss:
        losses = [LOSSES[name]({**self.values, "output": self.output}) for name in self.losses]
        return losses[0] if len(losses) == 1 else Chosen(losses, self.values["loss_index"])

    def predict(self, params: Sequence[Tensors], x: Tensor) -> Tensor:
        """Return zᴸ for x [in, rows], outside of training."""
        return passes.predict(self.layers, self.for_passes(params), x)

    def masks(self, noise: Sequence[Tensor]) -> Masks:
        """Turn uniform noise for each Dropout into its mask. `values` may hold a rate for each run."""
        masks = {}
        for slot, draws in zip(self.structure.dropouts, noise, strict=True):
            masks[slot.place] = dropout_mask(draws, self.values.get("dropout", slot.layer.rate))
        return masks

    def for_passes(
        self, params: Sequence[Tensors], share: Any = None, presence: Any = None, masks: Masks = NO_MASKS
    ) -> list[Any]:
        """Return `params` as the passes take them, with what the layers may need to know of the batch."""
        entries = []
        for slot, tensors in zip(self.structure.slots, params, strict=True):
            p = Parameters(tensors)
            p.shape = slot.input_shape
            p.lowest = slot.place == 0 and is_built_in(slot.layer)  # a user's may pass p to inner layers
            p.share = share
            p.presence = presence
            p.mask = masks.get(slot.place)
            entries.append(p)
        return self.structure.nested(entries)

    def _ready(self, slot: Slot) -> Any:
        layer = slot.layer
        if type(layer) is Activate:
            ready = Activate(layer.name)
            ready.sigma = ACTIVATIONS[layer.name](self.values)
            return ready
        if type(layer) is Dense and slot.place > 0 and RULES[self.rule] is not Backprop:
            return RuledDense(layer, RULES[self.rule](self.values))
        return layer if isinstance(layer, Layer) else UsersLayer(layer)


class UsersLayer(Layer):
    """A user's layer, with `Layer`'s methods in place of the optional ones that it lacks."""

    def __init__(self, layer: Any) -> None:
        for name in ("forward", "backward", "remember", "predict"):
            if hasattr(layer, name):
                setattr(self, name, getattr(layer, name))

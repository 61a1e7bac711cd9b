"""A stack's tensors under the names that a study stores them by, as docs/format.md lists them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Tensors
from bpexp.backprop.passes import Dense
from bpexp.backprop.structure import Structure, is_built_in
from bpexp.training.stack import Stack

Stored = dict[str, list[Tensor]]
"""For each stored array, the tensors that stand side by side in it."""


def stored_params(structure: Structure, params: Sequence[Tensors], role: str = "") -> Stored:
    """Name each layer's tensors. A `role`, such as "kept", comes first in every name.

    A perceptron's built-in layers have short names, by their number from 0, and b is the last column of
    its W. Any other layer's tensors go by its place in the list.
    """
    prefix = f"{role}." if role else ""
    stored: Stored = {}
    for slot, p in zip(structure.slots, params, strict=True):
        names = [name for name in slot.shapes if name in p]
        if not names:
            continue
        if structure.chain is None or not is_built_in(slot.layer):
            stored |= {f"{prefix}layers.{slot.place}.{name}": [p[name]] for name in names}
            continue
        number = structure.numbers[slot.place] - 1
        if isinstance(slot.layer, Dense):
            b = p["b"] if slot.layer.bias else torch.zeros_like(p["W"][..., :1])
            stored[f"{role or 'weights'}.{number}"] = [p["W"], b]
        else:
            stored |= {f"{prefix}{name}.{number}": [p[name]] for name in names}
    return stored


def stored_optimizer(stack: Stack) -> Stored:
    """Name what the optimizer remembers. A plug-in's names get a prefix, so that it may use any word."""
    optimizer = stack.descent().optimizer
    remembered = stack.state.optimizer
    if not is_built_in(optimizer):
        return {f"optimizer.{key}": [tensor] for key, tensor in remembered.items()}
    structure = stack.shared_model.structure
    stored = {clock: [remembered[clock]] for clock in optimizer.clocks}
    for memory in optimizer.memories:
        by_layer = []
        for slot in structure.slots:
            by_layer.append({name: remembered[f"{memory}.{slot.place}.{name}"] for name in slot.trained})
        stored |= stored_params(structure, by_layer, memory)
    return stored


def pack(stored: Stored) -> dict[str, np.ndarray]:
    """Copy the tensors into arrays."""
    arrays = {}
    for name, tensors in stored.items():
        arrays[name] = np.concatenate([tensor.cpu().numpy() for tensor in tensors], axis=-1)
    return arrays


def unpack(arrays: Mapping[str, np.ndarray], stored: Stored) -> None:
    """Copy the arrays back into the tensors."""
    for name, tensors in stored.items():
        widths = [tensor.shape[-1] for tensor in tensors]
        array = torch.from_numpy(arrays[name]).reshape(*tensors[0].shape[:-1], sum(widths))
        for tensor, columns in zip(tensors, array.split(widths, dim=-1), strict=True):
            tensor.copy_(columns)

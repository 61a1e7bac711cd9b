"""A network's tensors before training, as its seed fixes them."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop import mup
from bpexp.backprop.inits import INITS, Init
from bpexp.backprop.model import Model
from bpexp.backprop.parts import Tensors
from bpexp.backprop.rules import RULES, Backprop
from bpexp.backprop.structure import first_parameters, is_built_in
from bpexp.config.plugins.seeding import Purpose, seeded_generator, torch_seed
from bpexp.streams import Stream, generator


class Draw:
    """What a layer's `parameters` is given: `draw(out, in)` returns weights, and `draw.biases()` theirs."""

    def __init__(self, scheme: Init, random: np.random.Generator, scale: float, weight_factor: float) -> None:
        self._scheme = scheme
        self._random = random
        self._scale = scale
        self._weight_factor = weight_factor

    def __call__(self, units: int, inputs: int) -> Tensor:
        self._draws = torch.from_numpy(self._random.standard_normal((units, inputs + 1)))
        return self._scheme.weights(self._draws[:, :-1]) * (self._scale * self._weight_factor)

    def biases(self) -> Tensor:
        """Return the biases [out, 1] that go with the weights drawn last."""
        return self._scheme.biases(self._draws[:, -1:]) * self._scale


def first_weights(
    model: Model, init: str, seed: int, init_seed: int | None = None, scale: float = 1
) -> list[Tensors]:
    """Draw each layer's tensors in float64 on the CPU, so that every device starts from the same ones."""
    position = [] if init_seed is None else [init_seed]
    random = generator(seed, Stream.WEIGHTS, *position)
    scheme = INITS[init](model.values)
    params = []
    for slot in model.structure.slots:
        factor = mup.weight_factor(model.sizes, model.structure.numbers[slot.place] - 1) if model.mup else 1
        draw = Draw(scheme, random, scale, factor)
        seeded: Any = nullcontext()
        if not is_built_in(slot.layer):  # it may draw from torch's generator, as for a random mask
            seeded = seeded_generator(torch_seed(seed, 0, Purpose.FIRST_WEIGHTS, slot.place, *position))
        with seeded:
            params.append(first_parameters(slot.layer, slot.input_shape, draw))
    add_feedback(model, params, seed)
    return params


def add_feedback(model: Model, params: list[Tensors], seed: int) -> None:
    """Give each Dense above the first the matrix from N(0, 1 / in) that a learning rule may use for its W."""
    rule = RULES[model.rule]
    if rule is Backprop:
        return
    random = generator(seed, Stream.FEEDBACK)
    for slot in model.structure.weighted[1:]:
        units, inputs = slot.shapes["W"]
        draws = random.standard_normal((model.sizes[-1] if rule.direct else units, inputs))
        params[slot.place]["feedback"] = torch.from_numpy(draws / math.sqrt(inputs))

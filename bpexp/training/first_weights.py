"""A network's tensors before training, as its seed fixes them."""

import math
from itertools import pairwise

import torch

from bpexp.backprop import mup
from bpexp.backprop.inits import INITS
from bpexp.backprop.layers import NORMS
from bpexp.backprop.model import Model
from bpexp.backprop.parts import Parameters
from bpexp.backprop.rules import RULES, Backprop
from bpexp.streams import Stream, generator


def first_weights(
    model: Model, init: str, seed: int, init_seed: int | None = None, scale: float = 1, use_mup: bool = False
) -> list[Parameters]:
    """In float64 on the CPU, so that every device starts from the same ones."""
    random = generator(seed, Stream.WEIGHTS, *([] if init_seed is None else [init_seed]))
    scheme, params = INITS[init](model.values), besides_weights(model, seed)
    for i, (inputs, units) in enumerate(pairwise(model.sizes)):
        draws = torch.from_numpy(random.standard_normal((units, inputs + 1)))
        factor = scale * (mup.weight_factor(model.sizes, i) if use_mup else 1)
        own = {"W": scheme.weights(draws[:, :-1]) * factor}
        own |= {"b": scheme.biases(draws[:, -1:]) * scale} if model.bias else {}
        params[i] = Parameters(own | params[i])
    return params


def besides_weights(model: Model, seed: int) -> list[Parameters]:
    """The norms' first tensors, and a rule's matrices from N(0, 1 / in), which stand in for W."""
    rule, params = RULES[model.rule], [Parameters() for _ in model.sizes[1:]]
    random = generator(seed, Stream.FEEDBACK) if rule is not Backprop else None
    for i, (units, above) in enumerate(pairwise(model.sizes[1:])):
        for name, first in (
            NORMS[model.norm](model.values).parameters(units).items() if model.norm != "none" else ()
        ):
            value = torch.as_tensor(first, dtype=torch.float64)
            params[i][name] = value.expand(units, 1).clone() if value.ndim == 0 else value
        if random:
            draws = random.standard_normal((model.sizes[-1] if rule.direct else above, units))
            params[i + 1]["feedback"] = torch.from_numpy(draws / math.sqrt(units))
    return params

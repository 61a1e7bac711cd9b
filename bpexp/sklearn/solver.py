"""The core's step under scikit-learn's conventions, which differ from those of `fit` and torch:

- a batch's loss is (Σ weight · a row's loss + ½ alpha Σ W²) / Σ weight, so a short batch decays more;
- Adam adds its epsilon before the correction of the second moment;
- momentum gathers η g and not g, which shows once η changes.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import ROWS, UNITS
from bpexp.backprop.passes import step
from bpexp.config.resolve import complete
from bpexp.engine.loops import Engine, Loop
from bpexp.sklearn.parameters import Hyperparameters
from bpexp.training.batches import Batches
from bpexp.training.network import Network
from bpexp.training.source import Source
from bpexp.training.stack import Matrices, Stack, flattened


class Solver:
    """Trains a copy of `net`, which `store` brings up to date."""

    def __init__(
        self, given: Hyperparameters, net: Network, loss: str, x: Tensor, y: Tensor, engine: Engine
    ) -> None:
        size = min(200 if given.batch_size == "auto" else int(given.batch_size), len(x))
        optimizer = (
            "adam" if given.solver == "adam" else "nesterov" if given.nesterovs_momentum else "momentum"
        )
        shape = {"hidden": tuple(net.sizes[1:-1]), "activation": net.activations, "output": net.output}
        config = complete(shape | {"loss": loss, "optimizer": optimizer, "batch_size": size}, len(x))
        self._net, self._stack = net, Stack.of_one(net.model(loss), net.parameters(), config, engine)
        self._stack.add_memories()
        numbers = {"momentum": given.momentum, "beta1": given.beta_1, "beta2": given.beta_2}
        numbers |= {"eps": given.epsilon, "weight_decay": given.alpha}
        self._stack.numbers = {key: self._stack.per_run([float(value)]) for key, value in numbers.items()}
        source, self._batches = Source(self._stack, x, y), Batches(len(x), size, x)
        ahead = int(given.max_iter) * self._batches.steps
        self._loop = Loop(partial(_step, self._stack, source), self._stack.held | source.held, ahead)

    def train(self, orders: np.ndarray, weights: np.ndarray | None, rates: np.ndarray) -> np.ndarray:
        """An epoch for each of `orders` [epochs, rows], at its rate: [2, epochs], their loss and penalty."""
        sums = torch.zeros(2, 1, len(orders), 1, 1, dtype=torch.float64)
        varying = self._batches.operands(orders[None], None if weights is None else weights[orders][None])
        varying |= {"loss": sums[0], "penalty": sums[1]}
        varying["lr"] = self._stack.like.new_tensor(rates).view(1, -1, 1, 1)
        self._stack.engine.run([(self._loop, varying)], 1, len(orders))
        return sums.numpy().reshape(2, -1) / self._batches.count

    def store(self) -> None:
        params = self._stack.params(self._stack.held)
        self._net.assign([type(p)({name: t[0] for name, t in p.items()}) for p in params])

    def memories(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy().copy() for name, tensor in self._stack.memories.items()}

    def recall(self, memories: Mapping[str, np.ndarray]) -> None:
        if memories.keys() == self._stack.memories.keys():  # or else the solver is another now
            for name, values in memories.items():
                self._stack.memories[name].numpy()[...] = values


def _step(stack: Stack, source: Source, given: Matrices) -> dict[str, Any]:
    batch, params, model = source.batch(given), stack.params(given), stack.model(given)
    total = given["weight"].sum(ROWS, keepdim=True)
    each = (1 / total).where(total != 0, 0.0)  # rows that all have a weight of 0 teach nothing
    share, decay = given["weight"] * each, given["weight_decay"] * each
    if stack.config.optimizer == "adam":
        scale, lr = 1, given["lr"]
        eps = given["eps"] * stack.descent(given, lr)[1]["c2"].rsqrt()
    else:
        scale, lr, eps = given["lr"], 1, given["eps"]
    descent, clocks = stack.descent({**given, "weight_decay": decay * scale, "eps": eps}, lr)
    z, new = step(model.layers, model.loss, descent, params, batch.x, batch.y, share * scale)

    rows = 1 / given["presence"].amax(ROWS, keepdim=True)
    loss = (model.loss.rows(z, batch.y).unsqueeze(UNITS) * share).sum(ROWS, keepdim=True)
    squares: Any = sum(p.W.square().sum(ROWS, keepdim=True).sum(UNITS, keepdim=True) for p in params)
    sums = {"loss": loss, "penalty": 0.5 * decay * squares}
    return flattened(new) | clocks | {name: given[name] + (rows * sums[name]).double() for name in sums}

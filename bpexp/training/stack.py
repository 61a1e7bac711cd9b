"""A stack: runs whose steps have one traced graph, with their tensors side by side along a first axis.

Runs of one seed are neighbours, and make up a *group*: they see the same rows in the same order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model, learned
from bpexp.backprop.optimizers import OPTIMIZERS, Descent
from bpexp.backprop.parts import Parameters
from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.run_config import Run, RunConfig
from bpexp.engine.loops import Engine
from bpexp.training.first_weights import first_weights

Matrices = Mapping[str, Any]
"""What a step is given, by name: tensors, or their stand-ins while it is traced. Layer 0's W is "W.0"."""


class Stack:
    def __init__(
        self, model: Model, params: Sequence[Parameters], configs: Sequence[RunConfig], engine: Engine
    ) -> None:
        """`params` are [runs, ...], with a config for each run."""
        self.engine, self.configs, self.config, self.runs = engine, configs, configs[0], len(configs)
        self.like = params[0].W.new_empty(0)
        losses = tuple(dict.fromkeys(config.loss for config in configs))
        of_plugins = {key: value for key, value in self.config.values.items() if "." in key}
        self._model = replace(model, losses=losses, values=of_plugins)
        self._names = [list(p) for p in params]
        self.weights = {name: engine.hold(tensor) for name, tensor in flattened(params).items()}
        self.numbers = {key: self.per_run(values) for key, values in _numbers(configs, losses).items()}
        self.memories: dict[str, Tensor] = {}

    def add_memories(self) -> None:
        """The optimizer's, all 0."""
        optimizer, engine = OPTIMIZERS[self.config.optimizer], self.engine
        params = self.params(self.weights)
        self.memories = {name: self.per_run([0] * self.runs) for name in optimizer.clocks}
        for i, p in enumerate(params):
            for name, memory in product(learned(p), optimizer.memories):
                self._names[i].append(f"{memory}.{name}")
                self.memories[f"{memory}.{name}.{i}"] = engine.hold(torch.zeros_like(p[name]))

    @classmethod
    def initial(cls, runs: Sequence[Run], sizes: tuple[int, ...], like: Tensor, engine: Engine) -> Self:
        """Weights are drawn once for all the runs that start from the same."""
        model, distinct = model_of(runs[0].config, sizes), dict[tuple[str, int, int | None, float], int]()
        keys = [(run.config.init, run.seed, run.config.init_seed, run.config.init_scale) for run in runs]
        index = torch.tensor([distinct.setdefault(key, len(distinct)) for key in keys], device=like.device)
        drawn = [first_weights(model, *key, runs[0].config.parametrization == "mup") for key in distinct]
        params = [
            Parameters({name: torch.stack([p[name] for p in layer]).to(like)[index] for name in layer[0]})
            for layer in zip(*drawn, strict=True)
        ]
        return cls(model, params, [run.config for run in runs], engine)

    @classmethod
    def of_one(cls, model: Model, params: Sequence[Parameters], config: RunConfig, engine: Engine) -> Self:
        with_run_axis = [Parameters({name: t[None] for name, t in p.items()}) for p in params]
        return cls(model, with_run_axis, [config], engine)

    @property
    def held(self) -> dict[str, Tensor]:
        return self.weights | self.memories | self.numbers

    @property
    def stored(self) -> dict[str, Tensor]:
        """The weights without a rule's feedback matrices, which follow from the seed."""
        return {name: each for name, each in self.weights.items() if not name.startswith("feedback")}

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._model.sizes

    def per_run(self, values: Sequence[Any], dtype: torch.dtype | None = None) -> Tensor:
        return self.engine.hold(self.like.new_tensor(values, dtype=dtype).view(-1, 1, 1))

    def model(self, given: Matrices) -> Model:
        numbers = {key: given[key] for key in self.numbers}
        return replace(self._model, values={**self._model.values, **numbers})

    def params(self, given: Matrices) -> list[Parameters]:
        return [
            Parameters({name: given[f"{name}.{i}"] for name in names}) for i, names in enumerate(self._names)
        ]

    def descent(self, given: Matrices, lr: Any) -> tuple[Descent, dict[str, Any]]:
        """For the next step; and the optimizer's clocks as they are in it."""
        model = self.model(given)
        optimizer = OPTIMIZERS[self.config.optimizer](model.values)
        clocks = optimizer.tick(*(given[name] for name in optimizer.clocks))
        mup = self.config.parametrization == "mup"
        descent = model.descent(optimizer, self.params(given), lr, clocks, mup)
        return descent, dict(zip(optimizer.clocks, clocks, strict=True))

    def by_run(self, tensor: Tensor) -> Tensor:
        """From one entry for each group."""
        return tensor.repeat_interleave(self.runs // len(tensor), 0)


def model_of(config: RunConfig, sizes: tuple[int, ...]) -> Model:
    shape = config.norm, config.residual, config.bias, config.rule
    return Model(sizes, config.activation, config.output, (config.loss,), *shape, config.values)


def flattened(params: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {f"{name}.{i}": tensor for i, p in enumerate(params) for name, tensor in p.items()}


def _numbers(configs: Sequence[RunConfig], losses: tuple[str, ...]) -> dict[str, Sequence[Any]]:
    """The settings that enter the step as numbers, run by run."""
    first, numbers = configs[0], dict[str, Sequence[Any]]()
    switches = {key: each for key, each in RunKeys.settings.items() if each.effect == "switch"}
    for key, each in (settings_in_force({**first.values, "schedule": None, "init": None}) | switches).items():
        values = [config.values.get(key) for config in configs]
        if each.effect == "number" or (each.effect == "switch" and set(values) != {each.default}):
            numbers[key] = values
    if scales := numbers.pop("lr_scales", None):
        by_layer = np.array([each or [1] * (len(first.hidden) + 1) for each in scales]).T.tolist()
        numbers |= {f"lr_scales.{i}": values for i, values in enumerate(by_layer)}
    return numbers | ({"loss_index": [losses.index(config.loss) for config in configs]} if losses[1:] else {})

"""A stack: runs whose steps have one traced graph, with their tensors side by side along a first axis.

Runs of one seed are neighbours, and make up a *group*: they see the same rows in the same order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model
from bpexp.backprop.parts import Tensors, first_tensor
from bpexp.backprop.step import Descent, TrainState
from bpexp.backprop.whole_step import WholeDescent, descent_for
from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.plugins.seeding import Purpose, seeded_generator, torch_seed
from bpexp.config.run_config import Run, RunConfig
from bpexp.engine.choice import engine_for
from bpexp.engine.loops import Engine
from bpexp.engine.stacked import Stacked
from bpexp.engine.threads import Threads
from bpexp.training.devices import DTYPES, upload
from bpexp.training.first_weights import first_weights
from bpexp.training.scan import map_tensors


class Stack(NamedTuple):
    """It is a tree, in the sense of `scan`: while a step is traced, its tensors are stand-ins."""

    shared_model: Model
    """The model without the settings that differ from run to run."""
    configs: tuple[RunConfig, ...]
    engine: Engine
    dtype: torch.dtype
    device: torch.device
    settings: Tensors
    """The settings that enter a step as numbers, each as [runs, 1, 1]."""
    state: TrainState
    averaged: list[Tensors] | None = None
    """What the optimizer's `eval_params` makes of the state, if it has that method."""

    @property
    def runs(self) -> int:
        return len(self.configs)

    @property
    def config(self) -> RunConfig:
        """The first run's, for what all runs have in common."""
        return self.configs[0]

    @property
    def model(self) -> Model:
        return replace(self.shared_model, values={**self.shared_model.values, **self.settings})

    @property
    def scored_params(self) -> list[Tensors]:
        """The weights that are scored, kept and exported."""
        if self.averaged is None:
            return self.state.params
        return [p | averaged for p, averaged in zip(self.state.params, self.averaged, strict=True)]

    @property
    def has_whole_optimizer(self) -> bool:
        return isinstance(self.descent(), WholeDescent)

    def descent(self, lr: Any = None) -> Descent:
        """Return the way from gradients to weights. Only a step needs the rate."""
        return descent_for(self.model, self.config.optimizer, lr)

    def hold(self, values: Sequence[float] | np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        """Give the engine one number for each run to hold."""
        return self.engine.hold(self.upload(np.array(values, float).reshape(-1, 1, 1), dtype))

    def upload(self, values: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        return upload(values, self.device).to(dtype or self.dtype)

    def zeros(self, *shape: int) -> Tensor:
        """Make room for a result in float64, with a first axis of runs."""
        return torch.zeros(self.runs, *shape, dtype=torch.float64, device=self.device)

    def by_run(self, tensor: Tensor) -> Tensor:
        """Repeat each group's entry for each of its runs."""
        return tensor.repeat_interleave(self.runs // len(tensor), 0)


def new_stack(model: Model, runs: Sequence[Run], device: torch.device, engine: Engine) -> Stack:
    """Draw the runs' first weights, once for all the runs that start from the same."""
    starts = [(run.config.init, run.seed, run.config.init_seed, run.config.init_scale) for run in runs]
    numbers = {start: number for number, start in enumerate(dict.fromkeys(starts))}
    drawn = [first_weights(model, *start) for start in numbers]
    index = torch.tensor([numbers[start] for start in starts], device=device)
    dtype = DTYPES[runs[0].config.dtype]
    params = []
    for place, names in enumerate(drawn[0]):
        distinct = {name: torch.stack([network[place][name] for network in drawn]) for name in names}
        params.append({name: tensor.to(device, dtype)[index] for name, tensor in distinct.items()})
    stack = stack_of(model, params, [run.config for run in runs], engine)
    return with_optimizer(stack, [run.seed for run in runs])


def stack_of_one(model: Model, params: list[Tensors], config: RunConfig, engine: Engine) -> Stack:
    """Make a stack of one network, with a copy of its weights."""
    return stack_of(model, map_tensors(lambda tensor: tensor[None], params), [config], engine)


def stack_of(model: Model, params: list[Tensors], configs: Sequence[RunConfig], engine: Engine) -> Stack:
    """Make a stack with a copy of `params` [runs, ...]. Its optimizer has no state yet."""
    like = first_tensor(params)
    model = replace(model, losses=tuple(dict.fromkeys(config.loss for config in configs)))
    state = TrainState(map_tensors(engine.hold, params), {})
    stack = Stack(model, tuple(configs), engine, like.dtype, like.device, {}, state)
    return stack._replace(
        settings={key: stack.hold(values) for key, values in _per_run_settings(model, configs).items()}
    )


def with_optimizer(stack: Stack, seeds: Sequence[int]) -> Stack:
    """Return the stack with its optimizer's first state. `seeds` has one for each run."""
    descent = stack.descent()
    if isinstance(descent, WholeDescent):
        state = _first_state_run_by_run(descent, stack.state.params, seeds)
    else:
        state = descent.first_state(stack.state.params)
    stack = stack._replace(state=state._replace(optimizer=map_tensors(stack.engine.hold, state.optimizer)))
    if getattr(descent.optimizer, "eval_params", None) is None:
        return stack
    averaged: list[Tensors] = [{} for _ in state.params]
    for slot, name in descent.trained():
        averaged[slot.place][name] = stack.engine.hold(state.params[slot.place][name])
    return stack._replace(averaged=averaged)


def engine_for_config(
    config: RunConfig, name: str, device: torch.device, dtype: torch.dtype, threads: Threads
) -> Engine:
    """Return the engine of this name, unless the run has a plug-in that must be called directly."""
    if config.untraceable or config.random:
        return Stacked(threads, traces=False)
    return engine_for(name, device, dtype, threads)


def of_run(tree: Any, run: int) -> Any:
    """Return one run's matrices, as views."""
    return map_tensors(lambda tensor: tensor[run], tree)


def _first_state_run_by_run(descent: WholeDescent, params: list[Tensors], seeds: Sequence[int]) -> TrainState:
    states = []
    for run, seed in enumerate(seeds):
        with seeded_generator(torch_seed(seed, 0, Purpose.OPTIMIZER)):
            states.append(descent.first_state(of_run(params, run)))
    optimizer = {key: torch.stack([state.optimizer[key] for state in states]) for key in states[0].optimizer}
    return TrainState(params, optimizer, states[0].shapes)


def _per_run_settings(model: Model, configs: Sequence[RunConfig]) -> dict[str, Sequence[Any]]:
    """List, run by run, the settings that enter the step as numbers.

    They are inputs of the graph, so runs that differ in them can share it. A *switch*, such as `clip`, is
    left out while it is off. Schedules, inits and callbacks act outside the step.
    """
    declared = settings_in_force({**configs[0].values, "schedule": None, "init": None, "callback": None})
    declared |= {key: setting for key, setting in RunKeys.settings.items() if setting.effect == "switch"}
    if model.structure.chain is None:
        del declared["dropout"]  # each Dropout in its list has a rate of its own
    numbers: dict[str, Sequence[Any]] = {}
    for key, setting in declared.items():
        values = [config.values.get(key) for config in configs]
        is_on = setting.effect == "switch" and set(values) != {setting.default}
        if setting.effect == "number" or is_on:
            numbers[key] = values
    if scales := numbers.pop("lr_scales", None):
        for index in range(len(model.structure.weighted)):
            numbers[f"lr_scales.{index}"] = [factors[index] if factors else 1 for factors in scales]
    if len(model.losses) > 1:
        numbers["loss_index"] = [model.losses.index(config.loss) for config in configs]
    return numbers

"""The one loop over epochs. Sweeps, `fit` and the estimators all train through it.

This module prepares each epoch's rows, rates and noise. The engine then goes through their steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from bpexp.backprop.losses import smoothed
from bpexp.backprop.parts import Tensors
from bpexp.backprop.schedules import SCHEDULES, warmed_up
from bpexp.backprop.step import Batch, Descent, step
from bpexp.engine.loops import Call
from bpexp.streams import Stream, generator
from bpexp.training.batches import Batches, Rows, shuffled
from bpexp.training.device_dataset import Carry, Examples
from bpexp.training.scan import Scan, map_tensors
from bpexp.training.scoring import added, score_names, scores
from bpexp.training.stack import Stack

_VALUES_AT_ONCE = 1 << 21  # row indices, dropout's noise and results that one call to the engine takes
_RESULTS_AN_EPOCH = 8  # about, for each run


class StepInputs(NamedTuple):
    rows: Rows
    lr: Tensor
    """The scheduled rate, by epoch."""
    sums: Tensors
    """The scores of each epoch's rows, each taken just before the step that it was part of."""
    elapsed: Tensor | None = None
    """The epochs up to the end of this step, if there is a warm-up."""
    noise: list[Tensor] | None = None
    """Uniform draws for each Dropout."""


def train_step(carry: Carry, inputs: StepInputs) -> tuple[Carry, StepInputs]:
    """Take one step. An engine traces this function, through `Scan`, and compiles its graph."""
    stack, data = carry
    examples = data.fetch(inputs.rows.indices)
    descent, batch = assemble(stack, examples, inputs)
    z, state = step(descent, stack.state, batch)
    values = scores(descent.model, data, z, examples._replace(y=batch.y))
    sums = added(inputs.sums, values, inputs.rows.weight)
    return Carry(stack._replace(state=state), data), inputs._replace(sums=sums)


def assemble(stack: Stack, examples: Examples, inputs: StepInputs) -> tuple[Descent, Batch]:
    """Apply the warm-up, label smoothing and dropout, and so make what a step takes."""
    lr = inputs.lr
    if inputs.elapsed is not None:
        lr = lr * warmed_up(inputs.elapsed, stack.settings["warmup"])
    descent = stack.descent(lr)
    masks = descent.model.masks(inputs.noise or [])
    rows: Any = inputs.rows
    return descent, Batch(examples.x, targets(stack, examples.y), rows.share, rows.presence, masks)


def targets(stack: Stack, y: Any) -> Any:
    """Return the targets that training aims at."""
    if "label_smoothing" in stack.settings:
        return smoothed(y, stack.settings["label_smoothing"])
    return y


class TrainingLoop:
    def __init__(
        self,
        carry: Carry,
        seeds: Sequence[int],
        rows: np.ndarray,
        row_weights: np.ndarray | None = None,
        step_function: Callable[[Carry, StepInputs], tuple[Carry, StepInputs]] = train_step,
        rows_an_epoch: int | None = None,
    ) -> None:
        """Prepare to train on `rows` [groups, count], by default on all. `seeds` has one for each group."""
        self.carry = carry
        self.stack = stack = carry.stack
        self.seeds = seeds
        self.rows = rows.astype(np.int32)
        self.row_weights = row_weights
        self.lr = np.array([config.lr for config in stack.configs], float)
        """Each run's rate, before its schedule."""
        self.sum_names = score_names(carry.data)
        self.dropout_units = [slot.units for slot in stack.shared_model.structure.dropouts]
        """The units of each layer that needs noise."""

        count = rows_an_epoch or rows.shape[1]
        size = stack.config.batch_rows(count)
        self.batches = Batches(min(count, size * stack.config.steps(count)), size, stack.dtype, stack.device)
        steps = self.batches.steps
        step_values = len(seeds) * size * (1 + sum(self.dropout_units))
        self.steps_at_once = max(_VALUES_AT_ONCE // step_values, 1) if self.dropout_units else steps
        self.epochs_at_once = max(
            _VALUES_AT_ONCE // (step_values * steps + _RESULTS_AN_EPOCH * stack.runs), 1
        )

        expected_epochs = stack.runs * stack.config.epochs
        self.scan = Scan(step_function, carry, expected_epochs * steps, one_run=stack.has_whole_optimizer)
        self._averaging = None
        if stack.averaged is not None:
            self._averaging = Scan(_average, stack, expected_epochs, one_run=True)
        self._schedules = _Schedules(stack)

    def begin(
        self, epochs: range, orders: np.ndarray | None = None, rates: np.ndarray | None = None
    ) -> "EpochChunk":
        """Prepare these epochs, counted from 0.

        `orders` [epochs, rows] takes the place of the seeds' shuffles, and `rates` [runs, epochs] that of
        the schedules.
        """
        stack = self.stack
        if rates is None:
            rates = self.lr[:, None] * self._schedules.factors(epochs)
        rows = self.cut(self.batches, self._shuffled(epochs) if orders is None else [orders])
        sums = {name: stack.zeros(len(epochs), 1, 1) for name in self.sum_names}
        inputs = StepInputs(rows, stack.upload(rates[..., None, None]), sums)
        if "warmup" in stack.settings:
            steps = self.batches.steps
            elapsed = np.add.outer(epochs, np.arange(1, steps + 1) / steps)
            inputs = inputs._replace(elapsed=stack.upload(elapsed[None, :, :, None, None]))
        return EpochChunk(self, epochs, rates, inputs)

    def group_of(self, run: int) -> int:
        return run * len(self.seeds) // self.stack.runs

    def cut(self, batches: Batches, positions: Sequence[np.ndarray] | np.ndarray) -> Rows:
        """Make batches of the training rows at these `positions` [groups, epochs, count]."""

        def chosen(values: np.ndarray) -> np.ndarray:
            return np.stack([group.take(order) for group, order in zip(values, positions, strict=True)])

        weights = None if self.row_weights is None else chosen(self.row_weights)
        return batches.cut(chosen(self.rows), weights)

    def averaging(self) -> list[Call]:
        """Return the calls, if any, that bring the stack's scored weights up to date."""
        return [self._averaging.over([])] if self._averaging else []

    def average(self) -> None:
        """Bring the stack's scored weights up to date now."""
        if calls := self.averaging():
            self.stack.engine.run(calls, self.stack.runs)

    def _shuffled(self, epochs: range) -> list[np.ndarray]:
        count = self.rows.shape[1]
        if self.batches.size == count:  # the order within a full batch doesn't matter
            return [np.arange(count)[None]] * len(self.seeds)
        return [shuffled(seed, count, epochs, self.stack.config.epochs) for seed in self.seeds]


class EpochChunk:
    """Some epochs that go to the engine together. A single epoch may go a few steps at a time."""

    def __init__(self, loop: TrainingLoop, epochs: range, rates: np.ndarray, inputs: StepInputs) -> None:
        self.loop = loop
        self.epochs = epochs
        self.rates = rates
        self.inputs = inputs
        self.step = 0
        """How many steps of its epoch have been taken."""
        self._noise_streams = [self._streams(layer) for layer in range(len(loop.dropout_units))]

    def train(self, stop: int | None = None, after: Sequence[Call] = ()) -> None:
        """Take the steps up to `stop`, or all of them. The calls `after` follow each epoch's last step."""
        loop = self.loop
        for steps in self._pieces(loop.batches.steps if stop is None else stop):
            calls = [loop.scan.over(self._inputs_for(steps))]
            if steps.stop == loop.batches.steps:
                calls += after
            loop.stack.engine.run(calls, loop.stack.runs, len(self.epochs))

    def skip(self, stop: int) -> None:
        """Pass over the steps that a checkpoint has behind it."""
        for steps in self._pieces(stop):
            self._noise(steps)

    def _pieces(self, stop: int) -> list[slice]:
        most = self.loop.steps_at_once
        pieces = [slice(start, min(start + most, stop)) for start in range(self.step, stop, most)]
        self.step = stop
        return pieces

    def _inputs_for(self, steps: slice) -> StepInputs:
        inputs = self.inputs
        if steps != slice(0, self.loop.batches.steps):
            inputs = map_tensors(lambda tensor: tensor[:, :, steps] if tensor.ndim == 5 else tensor, inputs)
        if self.loop.dropout_units:
            inputs = inputs._replace(noise=[self.loop.stack.upload(draws) for draws in self._noise(steps)])
        return inputs

    def _streams(self, layer: int) -> list[np.random.Generator]:
        seeds = self.loop.seeds
        return [generator(seed, Stream.DROPOUT, epoch, layer) for seed in seeds for epoch in self.epochs]

    def _noise(self, steps: slice) -> list[np.ndarray]:
        """Draw [groups, epochs, steps, units, rows] for each Dropout."""
        noise = []
        tasks = []
        for units, streams in zip(self.loop.dropout_units, self._noise_streams, strict=True):
            shape = (steps.stop - steps.start, units, self.loop.batches.size)
            draws = np.empty((len(streams), *shape), np.float32)
            for stream, room in zip(streams, draws, strict=True):
                tasks.append(partial(stream.random, dtype=np.float32, out=room))
            noise.append(draws.reshape(len(self.loop.seeds), len(self.epochs), *shape))
        self.loop.stack.engine.threads.do_all(tasks, numbers=sum(draws.size for draws in noise))
        return noise


class _Schedules:
    """The runs' schedules. Each distinct one is computed once."""

    def __init__(self, stack: Stack) -> None:
        self._epochs = stack.config.epochs
        self._distinct = []
        self._of_run = []
        numbers: dict[tuple[Any, ...], int] = {}
        for config in stack.configs:
            schedule = SCHEDULES[config.schedule]
            key = (config.schedule, *(config.values[name] for name in schedule.settings))
            if key not in numbers:
                numbers[key] = len(numbers)
                self._distinct.append(schedule(config.values))
            self._of_run.append(numbers[key])

    def factors(self, epochs: range) -> np.ndarray:
        """Return the factors on the rates, as [runs, epochs]."""
        table = [[schedule.factor(epoch, self._epochs) for epoch in epochs] for schedule in self._distinct]
        return np.array(table, float)[self._of_run]


def _average(stack: Stack, nothing: list[Any]) -> tuple[Stack, list[Any]]:
    params = stack.descent().eval_params(stack.state)
    pairs = zip(params, stack.averaged or [], strict=True)
    return stack._replace(averaged=[{name: p[name] for name in old} for p, old in pairs]), nothing

"""Epochs of steps on a stack. Sweeps and `fit` both train through this."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from bpexp.backprop.layers import dropout_mask
from bpexp.backprop.losses import smoothed
from bpexp.backprop.model import for_batch
from bpexp.backprop.passes import step
from bpexp.backprop.schedules import SCHEDULES, warmed_up
from bpexp.engine.loops import Call, Loop
from bpexp.streams import Stream, generator
from bpexp.training.batches import Batches
from bpexp.training.devices import upload
from bpexp.training.scoring import Totals, added
from bpexp.training.shuffling import orders
from bpexp.training.source import Source
from bpexp.training.stack import Matrices, Stack, flattened

_VALUES_AT_ONCE = 1 << 21  # row indices, dropout's noise and results that one call to the engine takes


class Learner:
    def __init__(
        self,
        stack: Stack,
        source: Source,
        seeds: Sequence[int],
        rows: np.ndarray,
        class_weights: np.ndarray | None = None,
    ) -> None:
        """`seeds`, the training `rows` and their `class_weights` go by group."""
        self.stack, self.source, self.seeds = stack, source, seeds
        self.rows, self._class_weights = rows.astype(np.int32), class_weights
        config, count = stack.config, rows.shape[1]
        stack.add_memories()
        size = config.batch_rows(count)
        self.batches = Batches(min(count, size * config.steps(count)), size, stack.like)
        self.dropped = config.hidden if "dropout" in stack.numbers else ()
        """The widths of the layers that need noise."""
        self.step = Step(stack, source, len(self.dropped))
        self.loop = Loop(self.step, stack.held | source.held, stack.runs * config.epochs * self.batches.steps)
        step_values = len(seeds) * size * (1 + sum(self.dropped))
        self.steps_at_once = max(_VALUES_AT_ONCE // step_values, 1) if self.dropped else self.batches.steps
        self.epochs_at_once = max(_VALUES_AT_ONCE // (step_values * self.batches.steps + 8 * stack.runs), 1)

        schedules = [
            (each.schedule, *(each.values[k] for k in SCHEDULES[each.schedule].settings))
            for each in stack.configs
        ]
        distinct = dict(zip(schedules, stack.configs, strict=True))
        self._schedules = [SCHEDULES[each.schedule](each.values) for each in distinct.values()]
        places = {schedule: place for place, schedule in enumerate(distinct)}
        self._schedule_of_run = np.array([places[schedule] for schedule in schedules])
        self._lr = np.array([each.lr for each in stack.configs])

    def rates(self, epochs: range) -> np.ndarray:
        """[runs, epochs], before any warm-up."""
        factors = [
            [each.factor(epoch, self.stack.config.epochs) for epoch in epochs] for each in self._schedules
        ]
        return self._lr[:, None] * np.array(factors, float)[self._schedule_of_run]

    def train(self, epochs: range, order: np.ndarray | None = None) -> Totals:
        stretch = self.begin(epochs, order)
        stretch.take(self.batches.steps)
        return stretch.totals

    def begin(self, epochs: range, order: np.ndarray | None = None) -> "Stretch":
        """These epochs, counted from 0, in the `order` [epochs, rows] or else in the seeds' own."""
        steps = self.batches.steps
        varying = self.batches.operands(order[None]) if order is not None else self._shuffled(epochs)
        varying |= {"lr": self.numbers(self.rates(epochs)[..., None, None])}
        if "warmup" in self.stack.numbers:
            elapsed = np.add.outer(epochs, np.arange(1, steps + 1) / steps)
            varying["elapsed"] = self.numbers(elapsed[None, :, :, None, None])
        return Stretch(self, epochs, varying)

    def operands(self, batches: Batches, places: Sequence[np.ndarray] | np.ndarray) -> dict[str, Tensor]:
        """For the training rows at these `places` [groups, epochs, count]."""

        def chosen(values: np.ndarray) -> np.ndarray:
            return np.stack([own.take(order) for own, order in zip(values, places, strict=True)])

        weights = self._class_weights
        return batches.operands(chosen(self.rows), None if weights is None else chosen(weights))

    def _shuffled(self, epochs: range) -> dict[str, Tensor]:
        count = self.rows.shape[1]
        if self.batches.size == count:  # the order within a full batch doesn't matter
            return self.operands(self.batches, [np.arange(count)[None]] * len(self.seeds))
        last = self.stack.config.epochs
        return self.operands(self.batches, [orders(seed, count, epochs, last) for seed in self.seeds])

    def numbers(self, values: np.ndarray) -> Tensor:
        return upload(values, self.stack.like.device).to(self.stack.like.dtype)


class Stretch:
    """Some epochs that go to the engine together. A single one may go a few steps at a time."""

    def __init__(self, learner: Learner, epochs: range, varying: dict[str, Tensor]) -> None:
        self.learner, self.epochs, self.step = learner, epochs, 0
        self.totals = Totals(learner.stack, learner.source, len(epochs), learner.batches.count)
        """Over each epoch's rows, each taken just before the step that it was part of."""
        self._varying = varying | self.totals.sums
        self._streams = [
            [[generator(seed, Stream.DROPOUT, epoch, layer) for epoch in epochs] for seed in learner.seeds]
            for layer in range(len(learner.dropped))
        ]

    def take(self, stop: int, after: Sequence[Call] = ()) -> None:
        """The steps up to `stop`. The calls `after` follow an epoch's last step."""
        learner = self.learner
        for some in self._pieces(stop):
            varying = {n: t[:, :, some] if t.ndim == 5 else t for n, t in self._varying.items()}
            varying |= {name: learner.numbers(noise) for name, noise in self._noise(some).items()}
            calls = [(learner.loop, varying), *(after if some.stop == learner.batches.steps else ())]
            learner.stack.engine.run(calls, learner.stack.runs, len(self.epochs))

    def skip(self, stop: int) -> None:
        """The steps that a checkpoint has behind it."""
        for some in self._pieces(stop):
            self._noise(some)

    def _pieces(self, stop: int) -> list[slice]:
        first, self.step, most = self.step, stop, self.learner.steps_at_once
        return [slice(start, min(start + most, stop)) for start in range(first, stop, most)]

    def _noise(self, steps: slice) -> dict[str, np.ndarray]:
        noise = {}
        for layer, (width, by_seed) in enumerate(zip(self.learner.dropped, self._streams, strict=True)):
            shape = steps.stop - steps.start, width, self.learner.batches.size
            draws = [[stream.random(shape, np.float32) for stream in own] for own in by_seed]
            noise[f"noise.{layer}"] = np.array(draws)
        return noise


class Step:
    """What is traced and compiled."""

    def __init__(self, stack: Stack, source: Source, dropped: int) -> None:
        self.stack, self.source, self.dropped = stack, source, dropped

    def __call__(self, given: Matrices) -> dict[str, Any]:
        model, batch = self.stack.model(given), self.source.batch(given)
        y, masks = self.targets(given, batch.y), self.masks(given)
        params = for_batch(self.stack.params(given), given["share"], given["presence"], masks)
        descent, clocks = self.stack.descent(given, self.rate(given))
        z, new = step(model.layers, model.loss, descent, params, batch.x, y, given["share"])
        return flattened(new) | clocks | added(given, model.loss.rows(z, y), z, batch)

    def targets(self, given: Matrices, y: Any) -> Any:
        return smoothed(y, given["label_smoothing"]) if "label_smoothing" in given else y

    def masks(self, given: Matrices) -> list[Any]:
        return [dropout_mask(given[f"noise.{i}"], given["dropout"]) for i in range(self.dropped)]

    def rate(self, given: Matrices) -> Any:
        if "warmup" not in given:
            return given["lr"]
        return given["lr"] * warmed_up(given["elapsed"], given["warmup"])

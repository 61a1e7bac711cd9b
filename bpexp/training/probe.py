"""Looking into a stack while it trains, on a fixed sample of its training rows. Nothing here changes it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Parameters
from bpexp.engine.loops import Call, Loop
from bpexp.streams import Stream, generator
from bpexp.training import diagnostics
from bpexp.training.devices import upload
from bpexp.training.learning import Learner
from bpexp.training.log_config import LogConfig
from bpexp.training.records import Checks, Verdict
from bpexp.training.scoring import Totals
from bpexp.training.source import Batch, Source
from bpexp.training.stack import Matrices, Stack

SAMPLE_ROWS = 32
_HUGE_RATE = 2.0**20  # so that a step's move isn't lost in the rounding of the weights


class Probe:
    def __init__(self, learner: Learner, log_config: LogConfig, train: np.ndarray) -> None:
        self.learner, self.stack, self.log_config = learner, learner.stack, log_config
        stack, source, rows = learner.stack, learner.source, min(SAMPLE_ROWS, train.shape[1])
        streams = [generator(seed, Stream.PROBE) for seed in learner.seeds]
        sample = [stream.choice(own, rows, replace=False) for stream, own in zip(streams, train, strict=True)]
        self._index = upload(np.array(sample, np.int32)[:, None], stack.like.device)
        self._noise: dict[str, Tensor] = {}
        for i, width in enumerate(learner.dropped):
            draws = np.array([stream.random((width, rows)) for stream in streams])
            self._noise[f"noise.{i}"] = learner.numbers(draws)
        x, y, _ = source.batch(source.held | {"index": self._index})
        self._batch = Batch(stack.by_run(x), stack.by_run(y), None)
        self.due = log_config.diagnosed(stack.config.epochs)
        self.before: dict[str, Tensor] = {}
        """The weights when the epoch began."""
        if len(self.due):
            affine = [name for name in stack.weights if name.startswith(("W.", "b."))]
            self.before = {f"before.{name}": stack.engine.hold(stack.weights[name]) for name in affine}
            held = stack.held | source.held | self.before
            self._loop = Loop(partial(_measure, stack, source), held, stack.runs * len(self.due))

    def start_epoch(self) -> None:
        for name, tensor in self.before.items():
            tensor.copy_(self.stack.weights[name.removeprefix("before.")])

    def call(self) -> tuple[Call, dict[str, Tensor]]:
        """The diagnostics, and the tensors that they will be in."""
        tags = diagnostics.tags(self.stack.model(self.stack.held))
        room = self.stack.like.new_zeros(len(tags), self.stack.runs, 1, 1, 1, dtype=torch.float64)
        values = dict(zip(tags, room.unbind(), strict=True))
        return (self._loop, values | {"index": self._index[:, None, None]}), values

    def results(self, values: dict[str, Tensor], epoch: int) -> dict[str, Tensor]:
        """[runs, 1, ...] by tag, once the `call` is done."""
        held = self.stack.held
        found = {
            tag: each[..., 0, 0]
            for tag, each in values.items()
            if epoch or not tag.startswith("update_ratio")
        }
        if self.log_config.histograms:
            counts = diagnostics.histograms(self.stack.model(held), self.stack.params(held), *self._batch[:2])
            found |= {tag: each[:, None] for tag, each in counts.items()}
        return diagnostics.angles(found)

    def check_gradients(self, checks: Checks) -> list[Verdict]:
        """The equations, in float64."""
        given = self.stack.held | {name: self.stack.by_run(noise) for name, noise in self._noise.items()}
        step, (x, y, _) = self.learner.step, self._batch
        y = step.targets(_in_float64(self.stack.numbers), y.double())
        return checks.gradients(self.stack.model(given), self.stack.params(given), x, y, step.masks(given))

    def check_step(self, checks: Checks) -> list[Verdict]:
        """One step of the very code that trains, then undone. The sample is spread over its batch."""
        stack, step, size = self.stack, self.learner.step, self.learner.batches.size
        count = min(size, self._index.shape[-1])
        nearest = np.arange(size) * count // size
        real = upload(np.diff(nearest, append=count) > 0, stack.like.device).to(stack.like).view(1, 1, -1)
        batch = {"index": self._index} | self._noise
        batch = {name: tensor[..., upload(nearest, stack.like.device)] for name, tensor in batch.items()}
        batch |= {"weight": real, "share": real / count, "presence": real / count}
        rate = {"lr": stack.like.new_full((1, 1, 1), _HUGE_RATE)}
        rate |= {"elapsed": stack.like.new_full((1, 1, 1), 0.01)} if "warmup" in stack.numbers else {}
        varying = {name: tensor[:, None, None] for name, tensor in (batch | rate).items()}
        varying |= {"lr": rate["lr"][:, None]} | Totals(stack, self.learner.source, 1, count).sums

        changing = stack.weights | stack.memories
        before = {name: tensor.clone() for name, tensor in changing.items()}
        stack.engine.run([(self.learner.loop, varying)], stack.runs)
        after = {name: tensor.clone() for name, tensor in changing.items()}
        for name, tensor in changing.items():
            tensor.copy_(before[name])

        noise = {name: stack.by_run(each[..., :count]) for name, each in self._noise.items()}
        given = _in_float64(before | stack.numbers | rate | noise)
        x, y = self._batch.x[..., :count], step.targets(given, self._batch.y[..., :count].double())
        share = x.new_full((stack.runs, 1, count), 1 / count)
        descent, _ = stack.descent(given, step.rate(given))
        old, new = stack.params(before), stack.params(after)
        return checks.step(stack.model(given), old, new, x, y, share, step.masks(given), descent.update)


def _in_float64(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.double() for name, tensor in tensors.items()}


def _measure(stack: Stack, source: Source, given: Matrices) -> dict[str, Any]:
    params, (x, y, _) = stack.params(given), source.batch(given)
    before = [
        Parameters({name: given[f"before.{name}.{i}"] for name in ("W", "b") if name in p})
        for i, p in enumerate(params)
    ]
    return diagnostics.measure(stack.model(given), params, before, x, y)

"""Whole epochs of the code that trains, in float64, against autograd and `torch.optim`.

This covers what a gradient can't show: the optimizer, the schedule, and every other knob of training.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import learned
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.parts import ROWS, UNITS, Parameters
from bpexp.backprop.plugins import PLUGINS
from bpexp.checking import twins
from bpexp.checking.agreement import Agreement
from bpexp.checking.core import claimed, is_approximate, run_core
from bpexp.checking.problem import Place, Problem, Tensors, by_place, draw_masks
from bpexp.checking.reference import autograd, reference, settings
from bpexp.checking.result import Steps, comparisons
from bpexp.checking.rounding import EPSILON, EXACT, Exact, jitters
from bpexp.config.keys import checked_keywords, part_settings
from bpexp.training.fit import FIT_KEYS, fit
from bpexp.training.network import Network

Training = Mapping[str, Any]
"""A value for each of `training_keys`."""


def training_keys() -> tuple[str, ...]:
    """Those of `fit`, but for two that the check decides."""
    own = (key for key in FIT_KEYS if key not in ("last_batch", "engine"))
    return *own, *part_settings("optimizer", "schedule")


def check_steps(net: Network, x: Any, y: Any, engines: Sequence[str], **keywords: Any) -> tuple[Steps, ...]:
    """Compare how far each tensor moves. The weights themselves would agree even if a tiny step didn't.

    `keywords` are those of `fit`, and must include the loss, the rate, the batch size and the epochs.
    """
    training = checked_keywords(keywords, training_keys())
    problem, mup = Problem.of_network(net, x, y, training["loss"]), net.parametrization == "mup"
    start, count = _changing(problem), training["epochs"] * math.ceil(problem.rows / training["batch_size"])

    def moves(end: Tensors) -> Tensors:
        return {place: end[place] - start[place] for place in start}

    end = by_torch(problem, training, mup)
    expected, disturbed, results = moves(end), list[Tensors](), []
    stored = {place: expected[place] + EPSILON * end[place] for place in end}  # a stored weight is rounded
    growth = [move**problem.layers for move in expected.values()]  # a diverged pass may overflow
    for engine in engines:
        found = moves(_by_hand(net, problem, engine=engine, **training))
        agreement = Agreement.of(found, expected, also_finite=growth).with_noise(expected, [stored], [0])
        if agreement.wrong.any():
            disturbed = disturbed or [moves(by_torch(problem, training, mup, jitter)) for jitter in jitters()]
            agreement = agreement.with_noise(expected, disturbed, [0])
        results.append(Steps(training["optimizer"], engine, count, comparisons(agreement)))
    return tuple(results)


def _by_hand(net: Network, problem: Problem, **keywords: Any) -> Tensors:
    """The tensors of a float64 copy of `net`, after `fit` on the rows in their order."""
    trained, x, y = deepcopy(net), problem.x[0].T, problem.y[0].T
    trained.weights[0] = problem.params[0].W[0].clone()  # the others follow its dtype
    trained.assign([Parameters({name: t[0] for name, t in p.items()}) for p in problem.params])
    trained.feedback = [p.feedback[0] for p in problem.params if "feedback" in p]
    fit(trained, x, y, order=np.tile(np.arange(len(x)), (keywords["epochs"], 1)), **keywords)
    return _changing(Problem.of_network(trained, x, y, keywords["loss"]))


def by_torch(problem: Problem, training: Training, mup: bool, rounding: Exact = EXACT) -> Tensors:
    """The same, from autograd's gradients and `torch.optim`."""
    with autograd():
        params = [Parameters({name: t.clone() for name, t in p.items()}) for p in problem.params]
        uniform = torch.full_like(problem.y, 1 / problem.y.shape[UNITS])
        problem = replace(problem, params=params, y=problem.y.lerp(uniform, training["label_smoothing"]))
        tensors = _changing(problem)
        weights = by_place([{name: p[name] for name in learned(p)} for p in params])
        groups = [_group(problem, place, tensor, training, mup) for place, tensor in weights.items()]
        optimizer, rates = _optimizer(groups, training), [group["lr"] for group in groups]
        for epoch, factor in enumerate(_factors(training)):
            batches = list(_batches(problem, training, epoch))
            for step, batch in enumerate(batches, start=1):
                gradients, tracked = _gradients(batch, rounding)
                for place, tensor in weights.items():
                    tensor.grad = gradients[place].contiguous()
                if training["clip"]:
                    torch.nn.utils.clip_grad_norm_(weights.values(), training["clip"])
                warm = min((epoch + step / len(batches)) / training["warmup"], 1) if training["warmup"] else 1
                for group, rate in zip(groups, rates, strict=True):
                    group["lr"] = rate * factor * warm
                optimizer.step()
                for place, value in tracked.items():
                    tensors[place].copy_(value)
    return tensors


class _PluginOptimizer:
    """A plug-in's `update`, with the bookkeeping of a `torch.optim` optimizer."""

    def __init__(self, groups: list[dict[str, Any]], part: Any) -> None:
        self.groups, self.part = groups, part
        self.clocks = [groups[0]["params"][0].new_zeros(1, 1, 1) for _ in getattr(part, "clocks", ())]
        for group in groups:
            group["memories"] = [torch.zeros_like(group["params"][0]) for _ in getattr(part, "memories", ())]

    def step(self) -> None:
        part = self.part
        self.clocks = part.tick(*self.clocks) if hasattr(part, "tick") else [t + 1 for t in self.clocks]
        for group in self.groups:
            (w,), lr, decay = group["params"], group["lr"], group["weight_decay"]
            shrunk = getattr(part, "decoupled", False)
            given = (w * (1 - lr * decay), w.grad) if shrunk else (w, w.grad + decay * w)
            new = part.update(*given, w.new_full((1, 1, 1), lr), *group["memories"], *self.clocks)
            new_w, *group["memories"] = [new] if isinstance(new, Tensor) else new
            w.copy_(new_w)


def _optimizer(groups: list[dict[str, Any]], training: Training) -> Any:
    name = training["optimizer"]
    if plugin := PLUGINS.get(("optimizer", name)):
        return _PluginOptimizer(groups, plugin.instance(training))
    twin, keywords = twins.OPTIMIZERS[name](settings("optimizer", name, training))
    return getattr(torch.optim, twin)(groups, **keywords)


def _factors(training: Training) -> Iterator[float]:
    """On the rate, for each epoch."""
    name, epochs = training["schedule"], training["epochs"]
    if plugin := PLUGINS.get(("schedule", name)):
        yield from (plugin.instance(training).factor(epoch, epochs) for epoch in range(epochs))
        return
    twin, keywords = twins.SCHEDULES[name](settings("schedule", name, training), epochs)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule = getattr(torch.optim.lr_scheduler, twin)(optimizer, **keywords)
    for _ in range(epochs):
        yield schedule.get_last_lr()[0]
        optimizer.step()
        schedule.step()


def _changing(problem: Problem) -> Tensors:
    return {place: tensor for place, tensor in by_place(problem.params).items() if place.tensor != "feedback"}


def _group(problem: Problem, place: Place, tensor: Tensor, training: Training, mup: bool) -> dict[str, Any]:
    scale = training["lr_scales"][place.layer - 1] if training["lr_scales"] else 1
    if mup:
        hidden = place.layer < problem.layers, place.layer > 1 and place.tensor == "W"
        widths = problem.model.sizes[place.layer], problem.model.sizes[place.layer - 1]
        fans = (width if grows else None for width, grows in zip(widths, hidden, strict=True))
        scale *= twins.mup_factor(*fans, adaptive=OPTIMIZERS[training["optimizer"]].adaptive)
    decay = training["weight_decay"] if place.tensor == "W" else 0
    return {"params": [tensor], "lr": training["lr"] * scale, "weight_decay": decay}


def _batches(whole: Problem, training: Training, epoch: int) -> Iterator[Problem]:
    size = min(training["batch_size"], whole.rows)
    masks = draw_masks(whole, size, training["dropout"], training["seed"], epoch)
    for x, y in zip(whole.x.split(size, ROWS), whole.y.split(size, ROWS), strict=True):
        yield replace(whole, x=x, y=y, masks=[mask[..., : x.shape[ROWS]] for mask in next(masks)])


def _gradients(batch: Problem, rounding: Exact) -> tuple[Tensors, Tensors]:
    """And the running statistics after it."""
    right = reference(batch, rounding)
    if not is_approximate(batch):
        return right.tensors, right.tracked
    # Autograd doesn't know what an approximate rule sends down, so torch.optim gets the rule's own.
    own = run_core(replace(batch, x=rounding.value(batch.x), y=rounding.value(batch.y)))
    return own | claimed(batch, right.tensors), right.tracked

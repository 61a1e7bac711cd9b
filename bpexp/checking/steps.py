"""Whole epochs of the code that trains, in float64, against autograd and `torch.optim`.

This covers what a gradient can't show: the optimizer, the schedule, and every other setting of training.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.optimizers import OPTIMIZERS, WholeOptimizer
from bpexp.backprop.parts import ROWS, UNITS
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.schedules import SCHEDULES
from bpexp.checking.agreement import Agreement
from bpexp.checking.by_hand import claimed, hand_gradients, is_approximate
from bpexp.checking.problem import ParameterPath, Problem, TensorsByPath, draw_masks
from bpexp.checking.reference import autograd, reference
from bpexp.checking.result import Steps, tensor_checks
from bpexp.checking.rounding import EPSILON, EXACT, Rounding, jitters
from bpexp.config.keys import checked_keywords, part_settings
from bpexp.training import torch_reference
from bpexp.training.fit import fit
from bpexp.training.fit_loop import FIT_KEYS
from bpexp.training.network import Network
from bpexp.training.scan import map_tensors

Training = Mapping[str, Any]
"""A value for each of `training_keys`."""
Group = dict[str, Any]
"""A parameter group of `torch.optim`, with one tensor."""


def training_keys() -> tuple[str, ...]:
    """List the keys of `fit`, but for two that the check decides."""
    keys = [key for key in FIT_KEYS if key not in ("last_batch", "engine")]
    return *keys, *part_settings("optimizer", "schedule")


def check_steps(net: Network, x: Any, y: Any, engines: Sequence[str], **keywords: Any) -> tuple[Steps, ...]:
    """Compare how far each tensor moves. The weights themselves would agree even if a tiny step didn't.

    `keywords` are those of `fit`, and must include the loss, the rate, the batch size and the epochs.
    """
    training = checked_keywords(keywords, training_keys())
    problem = Problem.of_network(net, x, y, training["loss"], training["dropout"])
    start = _changing(problem)
    count = training["epochs"] * math.ceil(problem.rows / training["batch_size"])

    def moves(end: TensorsByPath) -> TensorsByPath:
        return {path: end[path] - start[path] for path in start}

    end = train_by_torch(problem, training)
    expected = moves(end)
    as_stored = {path: expected[path] + EPSILON * end[path] for path in end}  # a stored weight is rounded
    growth = [move ** len(problem.blocks) for move in expected.values()]  # a diverged pass may overflow
    reruns: list[TensorsByPath] = []
    results = []
    for engine in engines:
        found = moves(_train_by_hand(problem, engine=engine, **training))
        agreement = Agreement.of(found, expected, also_finite=growth).with_noise(expected, [as_stored], [0])
        if agreement.wrong.any():
            reruns = reruns or [moves(train_by_torch(problem, training, jitter)) for jitter in jitters()]
            agreement = agreement.with_noise(expected, reruns, [0])
        results.append(Steps(training["optimizer"], engine, count, tensor_checks(problem, agreement)))
    return tuple(results)


def _changing(problem: Problem) -> TensorsByPath:
    """Gather the tensors that a step may change, from the output layer down."""
    tensors = {}
    for slot in reversed(problem.slots):
        for name in slot.shapes:
            tensors[ParameterPath(slot.place, name)] = problem.params[slot.place][name]
    return tensors


def _train_by_hand(problem: Problem, **keywords: Any) -> TensorsByPath:
    """Return the tensors after `fit` on the rows in their order."""
    net = Network.of(problem.model, map_tensors(lambda tensor: tensor[0].clone(), problem.params))
    order = np.tile(np.arange(problem.rows), (keywords["epochs"], 1))
    fit(net, problem.x[0].T, problem.y[0].T, order=order, **keywords)
    return _changing(replace(problem, params=map_tensors(lambda tensor: tensor[None], net.tensors())))


def train_by_torch(
    problem: Problem, training: Training, rounding: Rounding = EXACT, finish: bool = True
) -> TensorsByPath:
    """Return the tensors after the same steps by autograd and `torch.optim`.

    To `finish` is to take the weights that an optimizer means to be scored, as `fit` does.
    """
    with autograd():
        classes = max(problem.y.shape[UNITS], 2)  # a single unit tells two classes apart
        uniform = torch.full_like(problem.y, 1 / classes)
        smoothed = problem.y.lerp(uniform, training["label_smoothing"])
        problem = replace(problem, params=map_tensors(torch.clone, problem.params), y=smoothed)
        trained = [path for slot in problem.slots for path in problem.trained(slot.place)]
        groups = [_group(problem, path, training) for path in trained]
        optimizer = _optimizer(groups, training)
        for epoch, factor in enumerate(_schedule(training)):
            batches = list(_batches(problem, training, epoch))
            for step, batch in enumerate(batches, start=1):
                warmup = (
                    min((epoch + step / len(batches)) / training["warmup"], 1) if training["warmup"] else 1
                )
                for group in groups:
                    group["lr"] = group["full_lr"] * factor * warmup
                running_stats = reference(batch, rounding).running_stats
                optimizer.step(partial(_set_gradients, batch, groups, training["clip"], rounding))
                for path, value in running_stats.items():
                    problem.tensor(path).copy_(value)
        if finish and isinstance(optimizer, _UsersWholeOptimizer):
            optimizer.finish()
    return _changing(problem)


def _set_gradients(batch: Problem, groups: list[Group], clip: float | None, rounding: Rounding) -> None:
    """Give each weight its gradient at the weights as they are now. This is a `torch.optim` closure."""
    gradients = reference(batch, rounding).gradients
    if is_approximate(batch):  # autograd doesn't know what the rule sends down, so the rule's own is taken
        jittered = replace(batch, x=rounding.value(batch.x), y=rounding.value(batch.y))
        gradients = hand_gradients(jittered) | claimed(batch, gradients)
    weights = [group["params"][0] for group in groups]
    for w, group in zip(weights, groups, strict=True):
        w.grad = gradients[group["path"]].contiguous()
    if clip:
        torch.nn.utils.clip_grad_norm_(weights, clip)


def _group(problem: Problem, path: ParameterPath, training: Training) -> Group:
    slot = problem.slots[path.place]
    lr = training["lr"]
    decay = training["weight_decay"] if path.name in slot.decayed else 0
    scale_index = problem.model.structure.scale_index(slot)
    if training["lr_scales"] and scale_index is not None:
        lr *= training["lr_scales"][scale_index]
    if problem.model.mup:
        block = problem.block_of(path)
        sizes = problem.mlp.sizes
        units = sizes[block.number] if block.number < len(problem.blocks) else None
        inputs = sizes[block.number - 1] if block.number > 1 and path == block.W else None
        factor = torch_reference.mup_factor(units, inputs, OPTIMIZERS[training["optimizer"]].adaptive)
        lr *= factor
        decay /= factor  # so that a step shrinks the weights alike at every width
    return {"params": [problem.tensor(path)], "path": path, "lr": lr, "full_lr": lr, "weight_decay": decay}


def _optimizer(groups: list[Group], training: Training) -> Any:
    name = training["optimizer"]
    plugin = PLUGINS.get(("optimizer", name))
    if plugin and issubclass(OPTIMIZERS[name], WholeOptimizer):
        return _UsersWholeOptimizer(groups, plugin.instance(training))
    if plugin:
        return _UsersOptimizer(groups, plugin.instance(training))
    settings = torch_reference.settings_of(OPTIMIZERS[name], training)
    class_name, keywords = torch_reference.OPTIMIZERS[name](settings)
    return getattr(torch.optim, class_name)(groups, **keywords)


class _UsersOptimizer:
    """A plug-in's `update`, with the bookkeeping of a `torch.optim` optimizer."""

    def __init__(self, groups: list[Group], part: Any) -> None:
        self.groups = groups
        self.part = part
        self.clocks = [groups[0]["params"][0].new_zeros(1, 1, 1) for _ in getattr(part, "clocks", ())]
        for group in groups:
            group["memories"] = [torch.zeros_like(group["params"][0]) for _ in getattr(part, "memories", ())]

    def step(self, closure: Callable[[], None]) -> None:
        closure()
        part = self.part
        self.clocks = part.tick(*self.clocks) if hasattr(part, "tick") else [t + 1 for t in self.clocks]
        for group in self.groups:
            (w,) = group["params"]
            lr = w.new_full((1, 1, 1), group["lr"])
            if getattr(part, "decoupled", False):
                arguments = w * (1 - lr * group["weight_decay"]), w.grad, lr
            else:
                arguments = w, w.grad + group["weight_decay"] * w, lr
            new = part.update(*arguments, *group["memories"], *self.clocks)
            new_w, *group["memories"] = [new] if isinstance(new, Tensor) else new
            w.copy_(new_w)


class _UsersWholeOptimizer:
    """A plug-in's `step`, likewise. It may call the closure at any weights, as `torch.optim.LBFGS` does."""

    def __init__(self, groups: list[Group], part: Any) -> None:
        self.groups = {"{}.{}".format(*group["path"]): group for group in groups}
        self.weights = {name: group["params"][0] for name, group in self.groups.items()}
        self.part = part
        self.is_decoupled = getattr(part, "decoupled", False)
        like = groups[0]["params"][0]
        first = part.init(self._copies()) if hasattr(part, "init") else {}
        self.state = {
            name: torch.as_tensor(first[name], dtype=like.dtype, device=like.device) for name in first
        }

    def step(self, closure: Callable[[], None]) -> None:
        def gradient(weights: dict[str, Tensor]) -> dict[str, Tensor]:
            self._assign(weights)
            closure()
            gradients = {}
            for name, w in self.weights.items():
                decay = 0 if self.is_decoupled else self.groups[name]["weight_decay"]
                gradients[name] = (w.grad + decay * w)[0]
            return gradients

        old = self._copies()
        first = next(iter(self.groups.values()))
        lr = first["params"][0].new_tensor(first["lr"])
        new, self.state = self.part.step(self._copies(), gradient, lr, self.state)
        if self.is_decoupled:
            new = {name: new[name] - lr * self.groups[name]["weight_decay"] * old[name] for name in new}
        self._assign(new)

    def finish(self) -> None:
        if hasattr(self.part, "eval_params"):
            self._assign(self.part.eval_params(self._copies(), self.state))

    def _copies(self) -> dict[str, Tensor]:
        return {name: w[0].clone() for name, w in self.weights.items()}

    def _assign(self, weights: dict[str, Tensor]) -> None:
        for name, w in self.weights.items():
            w.copy_(weights[name])


def _schedule(training: Training) -> Iterator[float]:
    """Yield each epoch's factor on the rate."""
    name = training["schedule"]
    epochs = training["epochs"]
    if plugin := PLUGINS.get(("schedule", name)):
        yield from (plugin.instance(training).factor(epoch, epochs) for epoch in range(epochs))
        return
    settings = torch_reference.settings_of(SCHEDULES[name], training)
    class_name, keywords = torch_reference.SCHEDULES[name](settings, epochs)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = getattr(torch.optim.lr_scheduler, class_name)(optimizer, **keywords)
    for _ in range(epochs):
        yield scheduler.get_last_lr()[0]
        optimizer.step()
        scheduler.step()


def _batches(problem: Problem, training: Training, epoch: int) -> Iterator[Problem]:
    size = min(training["batch_size"], problem.rows)
    full_masks = draw_masks(problem, size, training["seed"], epoch)
    for x, y in zip(problem.x.split(size, ROWS), problem.y.split(size, ROWS), strict=True):
        masks = {place: mask[..., : x.shape[ROWS]] for place, mask in next(full_masks).items()}
        yield replace(problem, x=x, y=y, masks=masks)

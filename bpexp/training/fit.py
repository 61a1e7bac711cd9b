"""Training one network in place, on tensors as they are given."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Parameters
from bpexp.config.completion import complete
from bpexp.config.keys import RunKeys, checked_keywords, part_settings
from bpexp.engine.choice import engine_for
from bpexp.engine.native.engine import Native
from bpexp.engine.native.jobs import Job
from bpexp.engine.threads import Threads
from bpexp.errors import InputError
from bpexp.training.arguments import as_inputs, as_targets
from bpexp.training.devices import full_precision
from bpexp.training.evaluation import settled
from bpexp.training.learning import Learner
from bpexp.training.network import Network
from bpexp.training.source import Source
from bpexp.training.stack import Stack

FIT_KEYS = (
    *("loss", "lr", "batch_size", "epochs", "weight_decay", "optimizer", "lr_scales", "schedule", "warmup"),
    *("clip", "label_smoothing", "dropout", "last_batch", "seed", "engine"),
)
_BRIEF, _MOST_KEPT = 200, 1 << 22  # steps; inputs


def fit(
    net: Network,
    x: Any,
    y: Any,
    loss: str = "cross_entropy",
    lr: float = 0.1,
    batch_size: int | str = 10,
    epochs: int = 1,
    weight_decay: float = 0.0,
    order: Any = None,
    **settings: Any,
) -> list[float]:
    """Train `net` in place, and return each epoch's mean loss. x isn't scaled.

    y is [rows, outputs], or a class index for each row. `order` gives each epoch's row indices, as
    [epochs, rows], and all of them are used; without it `seed` shuffles the rows. `settings` are the config's
    keys for optimizers, schedules, `lr_scales`, `warmup`, `clip`, `label_smoothing`, `dropout`, `last_batch`,
    `seed` and `engine`. Every call starts its optimizer, schedule and shuffling afresh.
    """
    settings |= {"loss": loss, "lr": lr, "batch_size": batch_size, "epochs": epochs}
    settings["weight_decay"] = weight_decay
    params, model = net.parameters(), net.model(loss)
    x = as_inputs(x, params[0].W)
    y = as_targets(y, len(x), model, x)
    if not math.isfinite(float(x.sum()) + float(y.sum())) and not (x.isfinite().all() and y.isfinite().all()):
        raise InputError("x or y holds NaN or infinity, which would turn every weight into NaN")
    parts = settings.get("optimizer", RunKeys.optimizer), settings.get("schedule", RunKeys.schedule)
    key = order is None and x.numel() <= _MOST_KEPT and settled(model, *parts)
    key = key and (*key, net.parametrization, x.shape, x.dtype, x.device, repr(settings))
    key = key and (*key, torch.is_inference_mode_enabled())  # tensors made in it can't be written outside it
    with Threads(torch.get_num_threads()) as threads:
        if key and (last := _last.pop(net, None)) and last.key == key:
            losses = last.again(params, x, y, threads)
        else:
            with full_precision(x.device), torch.autocast(x.device.type, enabled=False), torch.no_grad():
                last = _Fitting(key, net, params, x, y, settings, order, threads)
                losses = last.train()
    net.assign(last.params)
    if last.jobs:
        _last[net] = last
    return losses


class _Fitting:
    """Setting up takes far longer than a small step, so a network keeps its last brief one, to repeat it."""

    def __init__(
        self,
        key: object,
        net: Network,
        params: list[Parameters],
        x: Tensor,
        y: Tensor,
        settings: dict[str, Any],
        order: Any,
        threads: Threads,
    ) -> None:
        of_parts = part_settings("optimizer", "schedule", "loss")
        given = checked_keywords(settings, (*FIT_KEYS, *of_parts))
        self._orders = None if order is None else _orders(order, given["epochs"], len(x))
        count = len(x) if self._orders is None else self._orders.shape[1]
        if order is not None and given["last_batch"] == "auto":
            given["last_batch"] = "keep"
        model = net.model(given["loss"])
        shape = {"hidden": model.sizes[1:-1], "activation": net.activations, "output": net.output}
        shape |= {"norm": net.norm, "rule": net.rule, "parametrization": net.parametrization}
        own = {key: value for key, value in net.values.items() if given.get(key) is None}
        config = complete(given | shape | own, count)
        if idle := [key for key in of_parts if given[key] is not None and config.values.get(key) is None]:
            parts = f"optimizer={config.optimizer!r} and schedule={config.schedule!r}"
            raise InputError(f"{idle[0]} has no effect with {parts}")

        engine = engine_for(given["engine"] or "auto", x.device, x.dtype, threads)
        self.key, self.jobs = key, list[Job]()
        if key and isinstance(engine, Native) and config.epochs * config.steps(count) <= _BRIEF:
            x, y = (each.clone(memory_format=torch.contiguous_format) for each in (x, y))
            self._data, engine.jobs = (x, y), self.jobs
        self._stack = stack = Stack.of_one(model, params, config, engine)
        self.params = [Parameters({k: t[0] for k, t in p.items()}) for p in stack.params(stack.weights)]
        self._learner = Learner(stack, Source(stack, x, y), [given["seed"]], np.arange(count)[None])

    def train(self) -> list[float]:
        epochs, at_once, self._totals = range(self._stack.config.epochs), self._learner.epochs_at_once, []
        for first in epochs[::at_once]:
            some = slice(first, first + at_once)
            order = None if self._orders is None else self._orders[some]
            self._totals.append(self._learner.train(epochs[some], order).sums["loss"].view(-1))
        return self._losses()

    def again(self, params: list[Parameters], x: Tensor, y: Tensor, threads: Threads) -> list[float]:
        """The engine's jobs once more, with other numbers in their memory."""
        for own, p in zip(self.params, params, strict=True):
            for name, tensor in own.items():
                tensor.copy_(p[name])
        for table, new in zip(self._data, (x, y), strict=True):
            table.copy_(new)
        for tensor in (*self._totals, *self._stack.memories.values()):
            tensor.zero_()
        for job in self.jobs:
            job(threads)
        return self._losses()

    def _losses(self) -> list[float]:
        return [total / self._learner.batches.count for some in self._totals for total in some.tolist()]


_last = WeakKeyDictionary[Network, _Fitting]()


def _orders(order: Any, epochs: int, rows: int) -> np.ndarray:
    expected = f"order must be [{epochs}, rows]: for each epoch, row indices from 0 to {rows - 1}"
    try:
        orders = np.asarray(order.cpu() if isinstance(order, torch.Tensor) else order)
    except ValueError:
        raise InputError(f"{expected}; its epochs differ in length") from None
    if orders.ndim != 2 or len(orders) != epochs or orders.size == 0 or orders.dtype.kind not in "iu":
        raise InputError(f"{expected}; got {orders.dtype} {list(orders.shape)}")
    if orders.min() < 0 or orders.max() >= rows:
        raise InputError(f"{expected}; got indices from {orders.min()} to {orders.max()}")
    return orders

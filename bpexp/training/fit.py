"""Training one network in place, on tensors as they are given."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import first_tensor
from bpexp.config.keys import checked
from bpexp.errors import InputError
from bpexp.training.arguments import as_inputs, as_orders, as_targets, require_separate
from bpexp.training.fit_loop import FitLoop
from bpexp.training.network import Network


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
    fitting, orders = _prepare(net, x, y, order, settings, copies_data=False)
    return list(_losses(fitting, net, orders, pauses=False))


def iter_fit(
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
) -> Iterator[float]:
    """Do what `fit` does, to the same bits, but an epoch at a time, and yield each epoch's mean loss.

    Between epochs `net` is up to date and may be edited, and the optimizer keeps its state. x and y are
    copied, so later edits to them have no effect.
    """
    settings |= {"loss": loss, "lr": lr, "batch_size": batch_size, "epochs": epochs}
    settings["weight_decay"] = weight_decay
    fitting, orders = _prepare(net, x, y, order, settings, copies_data=True)
    return _losses(fitting, net, orders, pauses=True)


def _losses(fitting: FitLoop, net: Network, orders: np.ndarray | None, pauses: bool) -> Iterator[float]:
    """Train, and yield each epoch's loss. With `pauses`, the caller has the weights between epochs."""
    epochs = range(fitting.config.epochs)
    at_once = 1 if pauses else fitting.loop.epochs_at_once
    with fitting:
        for first in epochs[::at_once]:
            some = slice(first, first + at_once)
            if pauses:
                fitting.read_weights(net)
            losses = fitting.train(epochs[some], None if orders is None else orders[some])["loss"]
            if pauses:
                fitting.write_weights(net)
            yield from losses
        if not pauses or fitting.loop.stack.averaged is not None:
            fitting.write_scored_weights(net)


def _prepare(
    net: Network, x: Any, y: Any, order: Any, settings: dict[str, Any], copies_data: bool
) -> tuple[FitLoop, np.ndarray | None]:
    """Check all arguments, before any training."""
    for key in ("loss", "lr", "batch_size", "epochs"):
        if settings[key] is None:
            raise InputError(f"{key} can't be None here: only a sweep has defaults that follow the data")
    net = net.with_dropout(checked("dropout", settings.get("dropout", 0.0)))
    model, params = net.unpacked(settings["loss"])
    require_separate(net.params)
    x = as_inputs(x, model, first_tensor(params))
    y = as_targets(y, len(x), model, x)
    if not _is_finite(x) or not _is_finite(y):
        raise InputError("x or y holds NaN or infinity, which would turn every weight into NaN")
    if copies_data:
        x = x.clone()
        y = y.clone()
    orders = None
    if order is not None:
        orders = as_orders(order, checked("epochs", settings["epochs"]), len(x))
        if settings.get("last_batch", "auto") == "auto":
            settings["last_batch"] = "keep"
    count = len(x) if orders is None else orders.shape[1]
    return FitLoop.prepared(model, params, x, y, count, settings), orders


def _is_finite(tensor: Tensor) -> bool:
    """A finite sum is quick to find, and settles it."""
    return math.isfinite(tensor.sum()) or bool(torch.isfinite(tensor).all())

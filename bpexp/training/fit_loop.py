"""One network's training loop, for `fit` and the estimators, and a cache of those that are worth keeping."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model
from bpexp.backprop.parts import Tensors
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.snapshots import Snapshot
from bpexp.backprop.structure import is_built_in
from bpexp.config.completion import complete, require_suitable
from bpexp.config.keys import checked_keywords, part_settings
from bpexp.config.plugins.samples import users_slots
from bpexp.config.plugins.validation import validate
from bpexp.config.run_config import RunConfig
from bpexp.engine.threads import Threads
from bpexp.errors import InputError
from bpexp.training.arguments import require_separate
from bpexp.training.device_dataset import Carry, as_given
from bpexp.training.devices import full_precision
from bpexp.training.loop import TrainingLoop, train_step
from bpexp.training.network import Network
from bpexp.training.stack import engine_for_config, of_run, stack_of_one, with_optimizer

FIT_KEYS = (
    *("loss", "lr", "batch_size", "epochs", "weight_decay", "optimizer", "lr_scales", "schedule", "warmup"),
    *("clip", "label_smoothing", "dropout", "last_batch", "seed", "engine"),
)
_MOST_CACHED = 8
_MOST_CACHED_VALUES = 1 << 22  # of one loop's data and weights
_RECOMPILED_AT = (10, 100, 1000, 10_000, 100_000)  # uses: a loop that is called often is worth faster code

_cache: OrderedDict[Hashable, "FitLoop"] = OrderedDict()


class FitLoop:
    """It trains a copy of a network's weights. Use it in a `with` block, which ends its threads."""

    @classmethod
    def prepared(
        cls,
        model: Model,
        params: list[Tensors],
        x: Tensor,
        y: Tensor,
        count: int,
        settings: Mapping[str, Any],
        step_function: Callable[..., Any] = train_step,
    ) -> "FitLoop":
        """Return a loop for `count` rows an epoch. Setting one up is slow, so it is cached."""
        key = _cache_key(model, x, count, settings, step_function)
        fitting = _cache.pop(key, None)
        if fitting:
            fitting._start_afresh(params, x, y)
            return fitting
        if key:  # it will be given other data in this memory
            x = x.clone(memory_format=torch.contiguous_format)
            y = y.clone(memory_format=torch.contiguous_format)
        return cls(model, params, x, y, count, settings, step_function, key)

    def __init__(
        self,
        model: Model,
        params: list[Tensors],
        x: Tensor,
        y: Tensor,
        count: int,
        settings: Mapping[str, Any],
        step_function: Callable[..., Any],
        key: Hashable,
    ) -> None:
        given = checked_keywords(settings, (*FIT_KEYS, *part_settings("optimizer", "schedule", "loss")))
        self.config = validate(_config(model, given, count), model, count, given["engine"] or "auto")
        self._key = key
        self._uses = 1
        self._data = (x, y)
        self._device = x.device
        self._threads = Threads(torch.get_num_threads())
        self._engine: Any = engine_for_config(self.config, given["engine"], x.device, x.dtype, self._threads)
        of_plugins = {key: value for key, value in self.config.values.items() if "." in key}
        model = replace(model, values={**model.values, **of_plugins})
        with self._computing():
            stack = with_optimizer(stack_of_one(model, params, self.config, self._engine), [given["seed"]])
            carry = Carry(stack, as_given(stack, x, y))
            self.loop = TrainingLoop(
                carry, [given["seed"]], np.arange(len(x))[None], None, step_function, count
            )
        self._params = of_run(stack.state.params, 0)
        self._users_slots = users_slots(model.structure)
        self._note_layers()

    def __enter__(self) -> Self:
        self._threads = self._engine.threads = Threads(torch.get_num_threads())
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.close()
        if self._key:
            _cache[self._key] = self
        while len(_cache) > _MOST_CACHED:
            _cache.popitem(last=False)

    def train(
        self, epochs: range, orders: np.ndarray | None = None, rates: np.ndarray | None = None
    ) -> dict[str, list[float]]:
        """Train these epochs, and return each one's means over its rows, such as its "loss"."""
        with self._computing():
            chunk = self.loop.begin(epochs, orders, rates)
            chunk.train()
        count = self.loop.batches.count
        sums = chunk.inputs.sums
        return {name: [total / count for total in sums[name].view(-1).tolist()] for name in sums}

    def read_weights(self, net: Network) -> None:
        """Take the network's weights, which its owner may have edited."""
        for slot, snapshot in zip(self._users_slots, self._snapshots, strict=True):
            if name := snapshot.changed_attribute():
                raise InputError(
                    f"the attribute {name} of {slot} has changed, but training takes it for a constant.\n"
                    "Make it a parameter that the layer lists as `fixed`, and edit that in net.params."
                )
        require_separate(net.params)
        self._copy_in(self._as_it_trains(net).tensors())

    def write_weights(self, net: Network) -> None:
        """Give the network the weights that train."""
        self._as_it_trains(net).assign(self._params)
        self._note_layers()

    def write_scored_weights(self, net: Network) -> None:
        """Give the network the weights to keep, which an optimizer's `eval_params` may set apart."""
        if self.loop.stack.averaged is None:
            self.write_weights(net)
            return
        with self._computing():
            self.loop.average()
        self._as_it_trains(net).assign(of_run(self.loop.stack.scored_params, 0))

    def _note_layers(self) -> None:
        self._snapshots = [Snapshot(slot.layer) for slot in self._users_slots]

    def _as_it_trains(self, net: Network) -> Network:
        """Return the network with the same tensors, and with the Dropout layers that `dropout=` adds."""
        return net.with_dropout(self.config.dropout)

    def _start_afresh(self, params: list[Tensors], x: Tensor, y: Tensor) -> None:
        self._copy_in(params)
        for table, rows in zip(self._data, (x, y), strict=True):
            table.copy_(rows)
        for tensor in self.loop.stack.state.optimizer.values():
            tensor.zero_()
        self._uses += 1
        if self._uses in _RECOMPILED_AT:
            self.loop.scan.expect(self._uses * self.config.epochs * self.loop.batches.steps)

    def _copy_in(self, params: list[Tensors]) -> None:
        for held, p in zip(self._params, params, strict=True):
            for name, tensor in held.items():
                if p[name].shape != tensor.shape:
                    raise InputError(
                        f"{name} must keep its shape {list(tensor.shape)} while the network trains"
                    )
                tensor.copy_(p[name])

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with full_precision(self._device), torch.autocast(self._device.type, enabled=False), torch.no_grad():
            yield


def _config(model: Model, given: Mapping[str, Any], count: int) -> RunConfig:
    """Make a run's config of the network's settings and those that `fit` was given."""
    values = dict(model.values) | {key: value for key, value in given.items() if value is not None}
    values |= {
        "output": model.output,
        "rule": model.rule,
        "parametrization": "mup" if model.mup else "standard",
    }
    if chain := model.structure.chain:
        values |= {"hidden": chain.sizes[1:-1], "activation": chain.activations, "norm": chain.norm}
        config = complete(values, count)
    else:
        config = complete(values | {"model": "from_layers"}, count, named=())
    for key in part_settings("optimizer", "schedule", "loss"):
        if given[key] is not None and config.values.get(key) is None:
            parts = f"optimizer={config.optimizer!r} and schedule={config.schedule!r}"
            raise InputError(f"{key} has no effect with {parts}")
    require_suitable(config, model, count, given["lr_scales"])
    return config


def _cache_key(
    model: Model, x: Tensor, count: int, settings: Mapping[str, Any], step_function: Callable[..., Any]
) -> Hashable:
    """Return all that decides what the loop computes. Return None if it is large, or has users' code."""
    structure = model.structure
    if x.numel() + structure.weight_count > _MOST_CACHED_VALUES:
        return None
    if not all(is_built_in(slot.layer) for slot in structure.slots):
        return None
    if PLUGINS:
        names = {getattr(slot.layer, "name", None) for slot in structure.slots}
        names |= {
            model.rule,
            *model.losses,
            settings.get("optimizer", "sgd"),
            settings.get("schedule", "constant"),
        }
        if any(name in names for _, name in PLUGINS):
            return None
    network = (structure.chain or structure, model.output, model.rule, model.mup, *model.values.items())
    in_inference = torch.is_inference_mode_enabled()  # tensors made in that mode can't be written outside it
    return (*network, x.shape, x.dtype, x.device, count, repr(settings), step_function, in_inference)

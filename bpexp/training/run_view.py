"""The `run` that a callback or a metric is given. It holds copies on the CPU, made on demand."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Tensors
from bpexp.backprop.whole_step import true_shapes
from bpexp.config.models import part_values
from bpexp.errors import InputError
from bpexp.training.loop import TrainingLoop
from bpexp.training.network import Network
from bpexp.training.scan import map_tensors
from bpexp.training.stack import of_run

_ROWS_AT_ONCE = 4096  # that are scaled in float64
_SETTABLE = ("net", "optimizer_state", "state", "lr")


class ScaledRows:
    """Each group's training and validation rows, as the network sees them."""

    def __init__(self, loop: TrainingLoop, val: np.ndarray) -> None:
        self._loop = loop
        self._indices = {"train": loop.rows, "val": val}
        self._latest: dict[str, tuple[int, Tensor, Tensor]] = {}

    def get(self, part: str, run: int) -> tuple[Tensor, Tensor]:
        """Return a copy of x [rows, features] and y [rows, outputs]."""
        group = self._loop.group_of(run)
        latest = self._latest.get(part)
        if latest is None or latest[0] != group:
            latest = self._latest[part] = (group, *self._fetch(self._indices[part][group], group))
        return latest[1].clone(), latest[2].clone()

    def _fetch(self, indices: np.ndarray, group: int) -> tuple[Tensor, Tensor]:
        data = map_tensors(lambda tensor: tensor[group % len(tensor)][None], self._loop.carry.data)
        index = self._loop.stack.upload(indices[None, None], torch.int32)
        pieces = [data.fetch(some) for some in index.split(_ROWS_AT_ONCE, dim=-1)]
        x = torch.cat([piece.x[0].T for piece in pieces])
        y = torch.cat([piece.y[0].T for piece in pieces])
        return _copy(x), _copy(y)


class RunView:
    """One run, between two epochs."""

    def __init__(
        self,
        loop: TrainingLoop,
        rows: ScaledRows,
        params: list[Tensors],
        run: int,
        epoch: int,
        state: dict[str, Any],
    ) -> None:
        self._loop = loop
        self._rows = rows
        self._params = params
        self._run = run
        self._epoch = epoch
        self._parts: dict[str, tuple[Tensor, Tensor]] = {}
        self._stopped = False
        self.lr = float(loop.lr[run])
        """The rate, before the schedule scales it."""
        self.state = state
        """The callback's own tensors, which are checkpointed."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTABLE and not name.startswith("_"):
            raise InputError(
                f"setting run.{name} would have no effect. A callback may set {', '.join(_SETTABLE)}, "
                "and call run.stop()."
            )
        super().__setattr__(name, value)

    @property
    def epoch(self) -> int:
        """The number of epochs done so far."""
        return self._epoch

    @property
    def seed(self) -> int:
        return self._loop.seeds[self._loop.group_of(self._run)]

    @cached_property
    def net(self) -> Network:
        stack = self._loop.stack
        model = replace(stack.shared_model, values=part_values(stack.configs[self._run]))
        return Network.of(model, [{name: _copy(t[self._run]) for name, t in p.items()} for p in self._params])

    @cached_property
    def optimizer_state(self) -> Tensors:
        """What the optimizer remembers, by names such as "mean.0.W"."""
        state = map_tensors(_copy, of_run(self._loop.stack.state._replace(params=[]), self._run))
        return true_shapes(state) if state.shapes else state.optimizer

    @property
    def train(self) -> tuple[Tensor, Tensor]:
        return self._part("train")

    @property
    def val(self) -> tuple[Tensor, Tensor]:
        return self._part("val")

    @property
    def stopped(self) -> bool:
        return self._stopped

    def stop(self) -> None:
        """End the run here, without the epoch to come."""
        self._stopped = True

    def edited_parts(self) -> list[str]:
        """Say which of "train" and "val" have been changed in place."""
        return [name for name, (x, y) in self._parts.items() if x._version or y._version]

    def _part(self, name: str) -> tuple[Tensor, Tensor]:
        if name not in self._parts:
            self._parts[name] = self._rows.get(name, self._run)
        return self._parts[name]


def _copy(tensor: Tensor) -> Tensor:
    return tensor.cpu().clone(memory_format=torch.contiguous_format)

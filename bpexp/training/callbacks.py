"""Calling a stack's callback between epochs, and taking what it changed back into the stack."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.callbacks import CALLBACKS
from bpexp.config.plugins.loading import describe
from bpexp.config.plugins.seeding import Purpose, borrowed_generators, seed_generators, torch_seed
from bpexp.errors import InputError
from bpexp.settings import NOT_NEGATIVE
from bpexp.training.arguments import as_tensor
from bpexp.training.loop import TrainingLoop
from bpexp.training.run_view import RunView, ScaledRows
from bpexp.training.status import RunStatus
from bpexp.training.stopping import KeptWeights

_STATE = "callback.state."
_ORDER = "callback.order."


class Callbacks:
    def __init__(self, loop: TrainingLoop, val: np.ndarray, status: RunStatus, kept: KeptWeights) -> None:
        self._loop = loop
        self._status = status
        self._kept = kept
        self._rows = ScaledRows(loop, val)
        config = loop.stack.config
        self._name = config.callback
        self._callback = CALLBACKS[config.callback](config.values)
        self.states: list[dict[str, Any]] = [{} for _ in range(loop.stack.runs)]

    def before_epoch(self, epoch: int) -> None:
        """Call back for each run that goes on after `epoch` epochs. One that raises fails alone."""
        seeds = {seed: torch_seed(seed, epoch, Purpose.CALLBACK) for seed in self._loop.seeds}
        params = self._loop.stack.state.params
        stopped = []
        with borrowed_generators(), torch.enable_grad():
            for run in self._status.healthy_runs(epoch + 1):
                view = RunView(self._loop, self._rows, params, run, epoch, self.states[run])
                seed_generators(seeds[view.seed])
                if self._call(view, run) and view.stopped:
                    stopped.append(run)
        if stopped:
            self._stop(stopped, epoch)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the rates and the states for a checkpoint, each with a first axis of runs.

        Runs may differ in what they hold. So an entry's name tells its type and shape, and a second array
        tells its position in each run's dict, from 1, or 0 where the run has no such entry.
        """
        runs = len(self.states)
        arrays = {"callback.lr": self._loop.lr.copy()}
        for run, state in enumerate(self.states):
            for position, (key, value) in enumerate(state.items(), start=1):
                is_tensor = isinstance(value, Tensor)
                array = value.detach().cpu().numpy() if is_tensor else np.array(value)
                name = json.dumps([key, is_tensor, array.dtype.name, array.shape])
                if _STATE + name not in arrays:
                    arrays[_STATE + name] = np.zeros((runs, *array.shape), array.dtype)
                    arrays[_ORDER + name] = np.zeros(runs, np.int64)
                arrays[_STATE + name][run] = array
                arrays[_ORDER + name][run] = position
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._loop.lr[:] = arrays["callback.lr"]
        self._kept.stop_at(self._status.last_epoch)
        names = [name.removeprefix(_STATE) for name in arrays if name.startswith(_STATE)]
        for run, state in enumerate(self.states):
            positions = {int(arrays[_ORDER + name][run]): name for name in names}
            for position in sorted(positions.keys() - {0}):
                key, is_tensor, _, _ = json.loads(positions[position])
                array = np.array(arrays[_STATE + positions[position]][run])
                state[key] = torch.from_numpy(array) if is_tensor else array.item()

    def _call(self, view: RunView, run: int) -> bool:
        """Return whether all went well."""
        epoch = view.epoch
        try:
            self._callback.before_epoch(view)
        except Exception as error:
            fault = f"raised {describe(error)}"
        else:
            try:
                self._take_back(view, run)
                return True
            except InputError as error:
                fault = f"left the run unusable: {error}"
        self.states[run] = {}
        self._status.fail(run, epoch, f"after {epoch} epochs, the callback {self._name!r} {fault}")
        return False

    def _take_back(self, view: RunView, run: int) -> None:
        """Copy what the callback has asked for, and so may have edited, into the stack."""
        state = self._loop.stack.state
        if edited_parts := view.edited_parts():
            raise InputError(
                f"it changed run.{edited_parts[0]} in place, and training never sees that copy. To augment "
                "the inputs, put a layer that draws noise first in a model; else work on a .clone()."
            )
        if view.lr != self._loop.lr[run]:
            rate = view.lr.item() if isinstance(view.lr, Tensor) else view.lr
            self._loop.lr[run] = NOT_NEGATIVE.canonical("run.lr", rate)
        self.states[run] = _storable(view.state)
        if "net" in vars(view):
            if not hasattr(view.net, "params") or len(view.net.params) != len(state.params):
                raise InputError(f"run.net must stay a Network of {len(state.params)} layers")
            for place, (held, edited) in enumerate(zip(state.params, view.net.params, strict=True)):
                _copy_back(held, edited, run, f"run.net.params[{place}]", exact=True)
        if "optimizer_state" in vars(view):
            _copy_back(state.optimizer, view.optimizer_state, run, "run.optimizer_state", exact=False)

    def _stop(self, runs: list[int], epoch: int) -> None:
        self._status.last_epoch[runs] = epoch
        self._kept.stop_at(self._status.last_epoch)
        self._loop.average()
        for run in runs:
            self._kept.keep_latest(run)


def _copy_back(
    held: Mapping[str, Tensor], edited: Mapping[str, Any], run: int, what: str, exact: bool
) -> None:
    """Copy one run's tensors into the stack. Unless `exact`, a shape only needs the right size."""
    if set(edited) != set(held):
        raise InputError(f"{what} must keep its names {list(held)}; got {list(edited)}")
    for name, tensor in held.items():
        room = tensor[run]
        value = as_tensor(edited[name], f"{what}[{name!r}]")
        if value.numel() != room.numel() or (exact and value.shape != room.shape):
            raise InputError(
                f"{what}[{name!r}] must keep its shape {list(room.shape)}; got {list(value.shape)}"
            )
        room.copy_(value.reshape(room.shape))


def _storable(state: Any) -> dict[str, Any]:
    """Return the state as a checkpoint would give it back, with Python's numbers in place of numpy's."""
    if not isinstance(state, dict):
        raise InputError(f"run.state must stay a dict; got {type(state).__name__}")
    state = {key: value.item() if isinstance(value, np.generic) else value for key, value in state.items()}
    for key, value in state.items():
        if not isinstance(key, str) or not (isinstance(value, Tensor) or type(value) in (bool, int, float)):
            raise InputError(
                f"run.state is checkpointed, so it holds only tensors and plain numbers, by name; "
                f"{key!r} is a {type(value).__name__}"
            )
    return state

"""Metrics that see the run: `measure(run)`. They get copies, so that measuring changes no result."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.metrics import METRICS
from bpexp.config.models import model_of, scales_by_channel
from bpexp.config.plugins.loading import describe
from bpexp.config.plugins.seeding import Purpose, borrowed_generators, seed_generators, torch_seed
from bpexp.config.run_config import Run
from bpexp.data.dataset import Dataset
from bpexp.engine.stacked import Stacked
from bpexp.errors import InputError
from bpexp.training.device_dataset import Carry, of_splits
from bpexp.training.log_config import LogConfig
from bpexp.training.loop import TrainingLoop
from bpexp.training.run_view import RunView, ScaledRows
from bpexp.training.stack import new_stack
from bpexp.training.status import RunStatus

Arrays = dict[str, np.ndarray]


class RunMetrics:
    def __init__(self, log_config: LogConfig, loop: TrainingLoop, val: np.ndarray, status: RunStatus) -> None:
        self._metrics = {name: METRICS[name]() for name in log_config.run_metrics}
        self._names = {value.name for value in log_config.measured}
        self._loop = loop
        self._rows = ScaledRows(loop, val)
        self._status = status
        self._like: Arrays = {}
        """The first value that was seen under each name."""

    def measure(self, epochs: np.ndarray, states: Sequence[dict[str, Any]] | None) -> Arrays:
        """Return [runs, ...] by name, for each run after its `epochs`. A run that has ended gets NaN.

        `states` are the callback's. A metric that raises fails its run alone.
        """
        found: Arrays = {}
        params = self._loop.stack.scored_params
        with borrowed_generators(), torch.enable_grad():
            for run in self._status.healthy_runs(epochs):
                epoch = int(epochs[run])
                state = states[run] if states else {}
                try:
                    values = self._measure_run(params, run, epoch, state)
                except InputError as error:
                    self._fail(run, epoch, error)
                    continue
                for name, value in values.items():
                    if name not in found:
                        found[name] = np.full((len(epochs), *value.shape), np.nan, self._like[name].dtype)
                    found[name][run] = value
        return found

    def _measure_run(self, params: Any, run: int, epoch: int, state: dict[str, Any]) -> Arrays:
        values: Arrays = {}
        for name, metric in self._metrics.items():
            view = RunView(self._loop, self._rows, params, run, epoch, deepcopy(state) if state else {})
            values |= _measure(name, metric, view)
        for name, value in values.items():
            if name not in self._names:
                raise InputError(f"a metric returned {name!r}, which it didn't before training")
            first = self._like.setdefault(name, value)
            if value.shape != first.shape:
                raise InputError(f"the metric {name!r} changed its shape from {first.shape} to {value.shape}")
        return values

    def _fail(self, run: int, epoch: int, error: InputError) -> None:
        """Weights that have just blown up are no fault of the metric: their run will count as diverged."""
        weights = [tensor[run] for p in self._loop.stack.scored_params for tensor in p.values()]
        if all(tensor.isfinite().all() for tensor in weights):
            self._status.fail(run, epoch, f"after {epoch} epochs, {error}")


@torch.inference_mode(False)
def preview(name: str, run: Run, dataset: Dataset) -> Arrays:
    """Measure a run's first weights, so that a metric's names and sizes are known before anything trains."""
    model = model_of(run.config, dataset.info)
    split = dataset.split(run.seed, scales_by_channel(model.structure))
    stack = new_stack(model, [run], torch.device("cpu"), Stacked())
    loop = TrainingLoop(Carry(stack, of_splits(stack, dataset, [split])), [run.seed], split.train[None])
    view = RunView(loop, ScaledRows(loop, split.val[None]), stack.scored_params, 0, 0, {})
    with borrowed_generators(), torch.enable_grad():
        return _measure(name, METRICS[name](), view)


def _measure(name: str, metric: Any, view: RunView) -> Arrays:
    """Call a metric, and return copies of its values by their names. The caller borrows the generators."""
    seed_generators(torch_seed(view.seed, view.epoch, Purpose.METRIC))
    try:
        result = metric.measure(view)
    except Exception as error:
        raise InputError(f"the metric {name!r} raised {describe(error)}") from error
    named = result if isinstance(result, Mapping) else {name: result}
    return {key: _as_array(name, key, value) for key, value in named.items()}


def _as_array(metric: str, key: Any, value: Any) -> np.ndarray:
    if not isinstance(key, str) or not key or "/" in key:
        raise InputError(f"the metric {metric!r} must name its values by words without a /; got {key!r}")
    if isinstance(value, Tensor) and not value.is_complex():
        value = value.detach().cpu()
        value = (value if value.dtype == torch.float32 else value.double()).numpy()
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    if not is_array and not isinstance(value, Real):
        raise InputError(
            f"the metric {metric!r} must return a number, a tensor of real numbers, or a dict of these; "
            f"got {type(value).__name__}"
        )
    keeps_float32 = is_array and value.ndim > 0 and value.dtype == np.float32
    return np.array(value, np.float32 if keeps_float32 else np.float64)

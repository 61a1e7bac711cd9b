"""From overrides to a network with a real batch, for `check` and `explain`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bpexp.backprop.parts import Parameters
from bpexp.backprop.plugins import Plugin
from bpexp.checking.steps import training_keys
from bpexp.config.keys import part_settings
from bpexp.config.plugins.calls import WrongDerivative
from bpexp.config.plugins.validation import check_plugin
from bpexp.config.request import Request, make_runs
from bpexp.config.run_config import Run
from bpexp.config.schema import Job
from bpexp.config.sizes import layer_sizes
from bpexp.data.dataset import Dataset
from bpexp.streams import Stream, generator
from bpexp.training.devices import require_cuda
from bpexp.training.first_weights import first_weights
from bpexp.training.network import Network

_OF_A_NETWORK = "norm", "residual", "bias", "rule", "parametrization"
MOST_ROWS = 128  # in a checked batch: more rows would test nothing more


@dataclass(frozen=True)
class Case:
    run: Run
    data: Dataset
    device: str

    @property
    def batch_size(self) -> int:
        return min(self.run.config.batch_rows(self.data.info.sizes[0]), MOST_ROWS)

    def network(self, outputs: int | None = None) -> Network:
        """In float64, with the run's initial weights. By default it has the data's outputs."""
        config, seed = self.run.config, self.run.seed
        *sizes, own_outputs = layer_sizes(config, self.data.info)
        wanted = (*_OF_A_NETWORK, *part_settings("activation", "layer", "rule", "init", "loss"))
        settings = {key: config.values[key] for key in wanted if config.values.get(key) is not None}
        shape = [*sizes, outputs or own_outputs], config.activation, config.output, seed
        net = Network(*shape, dtype=torch.float64, device=self.device, **settings)
        mup = config.parametrization == "mup"
        first = first_weights(net.model(), config.init, seed, config.init_seed, config.init_scale, mup)
        net.assign([Parameters({name: t.to(self.device) for name, t in p.items()}) for p in first])
        return net

    def rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """x and y of the first rows that the run would train on, scaled as it would scale them."""
        split = self.data.split(self.run.seed)
        rows = split.train[generator(self.run.seed, Stream.ORDER, 0).permutation(len(split.train))[:count]]
        x, y = split.inputs(self.data.x[rows]), self.data.y[rows]
        if self.data.info.regression:
            return x, (y - split.target_mean) / split.target_std
        return x, (y[:, None] == np.arange(self.data.info.outputs)).astype(float)

    def training(self) -> dict[str, Any]:
        """The run's settings that `fit` takes, but for the batch size and the epochs."""
        values = self.run.config.values | {"seed": self.run.seed, "batch_size": None, "epochs": None}
        return {key: values[key] for key in training_keys() if values.get(key) is not None}


def keys(overrides: Sequence[str]) -> set[str]:
    """The top-level keys that they set."""
    return {text.partition("=")[0].lstrip("+~").partition(".")[0] for text in overrides}


def make_cases(jobs: Sequence[Job]) -> tuple[list[Case], Request]:
    """A case for each job."""
    request = make_runs(jobs, vet=_require_runnable)
    device = "cuda" if request.options.device == "cuda" else "cpu"
    if device == "cuda":
        require_cuda()
    return [Case(run, request.datasets[run.config.data_id], device) for run in request.runs], request


def _require_runnable(plugin: Plugin, linear_output: bool, values: dict[str, Any]) -> None:
    with suppress(WrongDerivative):  # not bad input here: finding it is the purpose
        check_plugin(plugin, linear_output, values)

"""From overrides to a network with a real batch, for `check` and `explain`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from bpexp.backprop.structure import Structure
from bpexp.checking.steps import training_keys
from bpexp.config.models import model_of, scales_by_channel
from bpexp.config.plugins.validation import Validator
from bpexp.config.request import Request, make_request
from bpexp.config.run_config import Run
from bpexp.config.schema import Job
from bpexp.data.dataset import Dataset
from bpexp.streams import Stream, generator
from bpexp.training.devices import require_cuda
from bpexp.training.first_weights import first_weights
from bpexp.training.network import Network
from bpexp.training.scan import map_tensors

MOST_ROWS = 128  # in a checked batch: more rows would test nothing more


@dataclass(frozen=True)
class Case:
    """A run with its data."""

    run: Run
    data: Dataset
    device: str

    @property
    def batch_size(self) -> int:
        return min(self.run.config.batch_rows(self.data.info.sizes[0]), MOST_ROWS)

    def network(self, one_output: bool = False) -> Network:
        """Return the run's network in float64, with its first weights. An mlp may get just `one_output`."""
        config = self.run.config
        model = model_of(config, self.data.info)
        chain = model.structure.chain
        if one_output and chain:
            narrowed = replace(chain, sizes=(*chain.sizes[:-1], 1))
            model = replace(model, structure=Structure.of_chain(narrowed, model.values))
        params = first_weights(model, config.init, self.run.seed, config.init_seed, config.init_scale)

        def placed(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(self.device, copy=True, memory_format=torch.contiguous_format)

        return Network.of(model, map_tensors(placed, params))

    def rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y of the first rows that the run would train on, scaled as it would scale them."""
        info = self.data.info
        split = self.data.split(self.run.seed, scales_by_channel(model_of(self.run.config, info).structure))
        order = generator(self.run.seed, Stream.ORDER, 0).permutation(len(split.train))
        rows = split.train[order[:count]]
        x = split.inputs(self.data.x[rows])
        y = self.data.y[rows]
        if y.ndim == 1:  # class indices
            return x, (y[:, None] == np.arange(info.outputs)).astype(float)
        return x, (y - split.target_mean) / split.target_std

    def training(self) -> dict[str, Any]:
        """Return the run's settings that `fit` takes, but for the batch size and the epochs."""
        values = {**self.run.config.values, "seed": self.run.seed}
        left_out = ["batch_size", "epochs"]
        if self.run.config.model != "mlp":
            left_out.append("dropout")  # its list has the Dropout layers already
        keys = [key for key in training_keys() if key not in left_out]
        return {key: values[key] for key in keys if values.get(key) is not None}


def overridden_keys(overrides: Sequence[str]) -> set[str]:
    """Return the top-level keys that these overrides set."""
    return {text.partition("=")[0].lstrip("+~").partition(".")[0] for text in overrides}


def make_cases(jobs: Sequence[Job]) -> tuple[list[Case], Request]:
    """Make a case of each job."""
    request = make_request(jobs, Validator(wrong_derivatives_pass=True))
    device = "cuda" if request.options.device == "cuda" else "cpu"
    if device == "cuda":
        require_cuda()
    return [Case(run, request.datasets[run.config.data_id], device) for run in request.runs], request

"""A finished run as something to predict with: its network, and the scaling of its training rows."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.structure import Structure
from bpexp.config.plugins.stored import stored_model
from bpexp.config.run_config import RunConfig
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError
from bpexp.study.checkpoints import load_checkpoint
from bpexp.study.datasets import load_info
from bpexp.study.files import Folder
from bpexp.study.index import Entry
from bpexp.training.devices import DTYPES
from bpexp.training.network import Network
from bpexp.training.packing import stored_params, unpack
from bpexp.training.prediction import logits as compute_logits
from bpexp.training.records import BY_SEED


@dataclass(frozen=True)
class Predictor:
    config: RunConfig
    info: DatasetInfo
    network: Network
    """Takes nan_to_num((x − shift) scale); a regression's value is output · target_std + target_mean."""
    shift: np.ndarray
    scale: np.ndarray
    target_mean: np.ndarray
    target_std: np.ndarray

    def __call__(self, x: np.ndarray, logits: bool = False) -> np.ndarray:
        """Return the outputs for unscaled rows, or with `logits` their zᴸ."""
        z = compute_logits(self.config, self.network, np.asarray(x), self.shift, self.scale)
        if logits:
            return z.numpy()
        outputs = OUTPUTS[self.network.output]().forward(z.T).T
        return outputs.numpy() * self.target_std + self.target_mean

    def export(self, path: Path) -> None:
        """Write the `nn.Sequential`'s state dict as safetensors, with all that it takes to use it."""
        about = {name: getattr(self, name).tolist() for name in BY_SEED} | {
            "features": self.info.features,
            "categories": self.info.layout.categories,
            "ticks": self.info.layout.ticks,
            "classes": self.info.classes,
            "targets": self.info.targets,
        }
        metadata = {name: json.dumps(value) for name, value in about.items()}
        model = self.network.to_torch()
        try:
            with path.open("xb") as file:
                file.write(save(model.state_dict(), metadata | {"model": repr(model)}))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def load_model(folder: Folder, entry: Entry) -> Predictor:
    run = entry.plan.runs[entry.place]
    if entry.result.status != "done":
        raise InputError(f"run {run.id} has no usable weights: {entry.result.error}")
    info, _ = load_info(folder, run.config.data_id)
    # The rule, the loss and the optimizer have no hand in a prediction, and may be plug-ins that aren't here.
    model = replace(stored_model(run.config, info), rule="backprop", losses=("squared_error",))
    arrays = load_checkpoint(folder.outcome(entry.plan.number), curves=False)[0].arrays
    params = []
    for slot in model.structure.slots:
        dtype = DTYPES[run.config.dtype]
        params.append({name: torch.empty(shape, dtype=dtype) for name, shape in slot.shapes.items()})
    stored = stored_params(model.structure, params)
    unpack({name: _array(arrays, name, model.structure)[entry.place] for name in stored}, stored)
    group = entry.plan.seeds.index(run.seed)
    return Predictor(run.config, info, Network.of(model, params), *(arrays[name][group] for name in BY_SEED))


def _array(arrays: dict[str, np.ndarray], name: str, structure: Structure) -> np.ndarray:
    """Find a stored array. Before format 3, a plug-in norm's tensors had short names, as in "gain.0"."""
    if name in arrays:
        return arrays[name]
    _, place, parameter = name.split(".")
    return arrays[f"{parameter}.{structure.numbers[int(place)] - 1}"]

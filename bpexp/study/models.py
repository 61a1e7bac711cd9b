"""A finished run as something to predict with: its network, and the scaling of its training rows."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.parts import Parameters
from bpexp.backprop.plugins import PLUGINS
from bpexp.config.keys import named_parts, part_settings
from bpexp.config.plugins.description import format_1_fingerprint
from bpexp.config.plugins.identity import identify
from bpexp.config.run_config import RunConfig
from bpexp.errors import InputError
from bpexp.study.checkpoints import load_checkpoint
from bpexp.study.files import Folder
from bpexp.study.index import Entry
from bpexp.training.network import Network
from bpexp.training.packing import unpacked
from bpexp.training.prediction import logits as compute_logits
from bpexp.training.records import BY_SEED

_PREDICTING = ("activation", "layer")  # the other kinds of part have no hand in a prediction


@dataclass(frozen=True)
class Predictor:
    config: RunConfig
    network: Network
    """Takes nan_to_num((x − shift) scale); a regression's value is output · target_std + target_mean."""
    shift: np.ndarray
    scale: np.ndarray
    target_mean: np.ndarray
    target_std: np.ndarray

    def __call__(self, x: np.ndarray, logits: bool = False) -> np.ndarray:
        """The outputs for unscaled rows, or with `logits` their zᴸ."""
        net = self.network
        z = compute_logits(self.config, net.model(), net.parameters(), np.asarray(x), self.shift, self.scale)
        outputs = z if logits else OUTPUTS[net.output]().forward(z.T).T
        return outputs.numpy() * self.target_std + self.target_mean

    def export(self, path: Path) -> None:
        """Write the `nn.Sequential`'s state dict as safetensors, with the scaling in its metadata."""
        metadata = {name: json.dumps(getattr(self, name).tolist()) for name in BY_SEED}
        model = self.network.to_torch()
        try:
            with path.open("xb") as file:
                file.write(save(model.state_dict(), metadata | {"model": repr(model)}))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def load_model(folder: Folder, entry: Entry) -> Predictor:
    run = entry.plan.runs[entry.place]
    config, layers = run.config, range(len(run.config.hidden) + 1)
    if entry.result.status != "done":
        raise InputError(f"run {run.id} has no usable weights: {entry.result.error}")
    _require_plugins(config)
    stored = load_checkpoint(folder.outcome(entry.plan.number), curves=False)[0].arrays

    def own(name: str, i: int) -> torch.Tensor:
        return torch.from_numpy(unpacked(stored, [f"{name}.{i}"])[f"{name}.{i}"][entry.place])

    keys = "norm", "residual", "bias", "parametrization", *part_settings(*_PREDICTING)
    settings = {key: config.values[key] for key in keys if config.values.get(key) is not None}
    weights, biases = [own("W", i) for i in layers], [own("b", i)[:, 0] for i in layers]
    network = Network.from_weights(weights, biases, config.activation, config.output, **settings)
    network.assign(
        [Parameters({name: own(name, i) for name in p}) for i, p in enumerate(network.parameters())]
    )
    group = entry.plan.seeds.index(run.seed)
    return Predictor(config, network, *(stored[name][group] for name in BY_SEED))


def _require_plugins(config: RunConfig) -> None:
    trained_with = {(kind, name): fingerprint for kind, name, fingerprint in config.plugins}
    for kind, name in (part for part in named_parts(config.values) if part[0] in _PREDICTING):
        plugin, fingerprint = PLUGINS.get((kind, name)), trained_with.get((kind, name))
        if fingerprint and not plugin:
            raise InputError(
                f"the run uses the plug-in {name!r}, and a study holds no code.\n"
                "Name its file: --plugins FILE, or in Python bpexp.load(study, plugins=[FILE])."
            )
        if plugin and not fingerprint:
            raise InputError(
                f"the run uses the built-in {name!r}, and a plug-in has taken its name.\nLeave that out."
            )
        if plugin and fingerprint != identify(plugin, config.values).fingerprint:
            if kind == "activation" and fingerprint == format_1_fingerprint(plugin):
                continue
            raise InputError(
                f"the plug-in {name!r} has changed since the run trained.\nRestore it, or sweep again."
            )

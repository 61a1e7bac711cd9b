"""From a job's checked values to a config: fill in the defaults, and refuse what can't go together."""

from collections.abc import Mapping
from typing import Any

from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.config.completion import complete, per_layer
from bpexp.config.defaults import Defaults, defaults_for
from bpexp.config.run_config import RunConfig
from bpexp.config.sizes import layer_sizes, weight_count
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError
from bpexp.limits import MAX_BATCH_VALUES, MAX_DEPTH, MAX_WEIGHTS


def resolve(values: Mapping[str, Any], info: DatasetInfo) -> RunConfig:
    """The config for this data."""
    defaults = defaults_for(info)
    hidden, output = _hidden(values, defaults), _output(values, info)
    if output == "linear":
        defaults = defaults.for_linear_output(hidden[-1] if hidden else len(info.features))
    rate = float(f"{defaults.lr(OPTIMIZERS[values['optimizer']]):.2g}")
    chosen = {
        "hidden": hidden,
        "output": output,
        "loss": values["loss"] or ("squared_error" if info.regression else "cross_entropy"),
        "lr": rate if values["lr"] is None else values["lr"],
        "batch_size": values["batch_size"] or defaults.batch_size,
        "epochs": values["epochs"] or defaults.epochs,
    }
    config = complete({**values, **chosen}, info.sizes[0], info.fingerprint)
    _require_small(config, info)
    return config


def _hidden(values: Mapping[str, Any], defaults: Defaults) -> tuple[int, ...]:
    depth, width, hidden = values["depth"], values["width"], values["hidden"]
    if hidden is None:
        if depth is None:
            layered = [value for value in (width, values["activation"]) if isinstance(value, tuple)]
            depth = len(layered[0]) if layered else defaults.depth
        return per_layer("width", width or defaults.width, depth)
    if depth not in (None, len(hidden)) or (width and per_layer("width", width, len(hidden)) != hidden):
        other = f"depth={depth}" if depth not in (None, len(hidden)) else f"width={width}"
        raise InputError(f"hidden={list(hidden)} contradicts {other}. Give hidden, or depth and width.")
    return hidden


def _output(values: Mapping[str, Any], info: DatasetInfo) -> str:
    if not info.regression:
        return "sigmoid" if values["output"] == "auto" else values["output"]
    for key, refused in (
        ("output", ("sigmoid", "softmax")),
        ("loss", ("cross_entropy",)),
        ("class_weight", ("balanced",)),
    ):
        if values[key] in refused:
            raise InputError(
                f"{key}={values[key]} is for classes, and {', '.join(info.targets)} is a regression target.\n"
                "Regression takes output=linear and loss=squared_error. If the values are classes, add "
                "data.task=classification."
            )
    if values["label_smoothing"]:
        raise InputError(f"label_smoothing is for classes, and {info.targets[0]} is a regression target.")
    return "linear"


def _require_small(config: RunConfig, info: DatasetInfo) -> None:
    sizes = layer_sizes(config, info)
    if len(config.hidden) > MAX_DEPTH:
        raise InputError(f"{len(config.hidden):,} hidden layers are beyond the limit of {MAX_DEPTH:,}")
    if (weights := weight_count(sizes)) > MAX_WEIGHTS:
        raise InputError(f"a network has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
    if (values := config.batch_rows(info.sizes[0]) * sum(sizes)) > MAX_BATCH_VALUES:
        raise InputError(
            f"one batch takes {values:,} inputs and activations, and the limit is {MAX_BATCH_VALUES:,}.\n"
            "Lower batch_size."
        )

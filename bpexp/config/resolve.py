"""From a job's checked values to a config: fill in the defaults, and refuse what can't go together."""

from collections.abc import Mapping
from typing import Any

from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.structure import Structure
from bpexp.config.completion import complete, per_layer, require_suitable
from bpexp.config.defaults import Defaults, defaults_for
from bpexp.config.models import model_of, named_keys
from bpexp.config.run_config import RunConfig
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError
from bpexp.limits import MAX_BATCH_VALUES, MAX_DEPTH, MAX_WEIGHTS


def resolve(values: Mapping[str, Any], info: DatasetInfo) -> RunConfig:
    """Return the config for this data."""
    defaults = defaults_for(info)
    hidden = _hidden(values, defaults)
    output = _output(values, info)
    if output == "linear":
        defaults = defaults.for_linear_output(hidden[-1] if hidden else len(info.features))
    rate = float(f"{defaults.lr(OPTIMIZERS[values['optimizer']]):.2g}")
    chosen = {
        "input_shape": info.shape,
        "hidden": hidden,
        "output": output,
        "loss": values["loss"]
        or ("squared_error" if output == "linear" and not info.classes else "cross_entropy"),
        "lr": rate if values["lr"] is None else values["lr"],
        "batch_size": values["batch_size"] or defaults.batch_size,
        "epochs": values["epochs"] or defaults.epochs,
    }
    if len(hidden) > MAX_DEPTH:
        raise InputError(f"{len(hidden):,} hidden layers are beyond the limit of {MAX_DEPTH:,}")
    rows = info.sizes[0]
    config = complete({**values, **chosen}, rows, info.fingerprint, named_keys(values["model"]))
    model = model_of(config, info)
    require_suitable(config, model, rows, values["lr_scales"])
    _require_small(model.structure, config.batch_rows(rows))
    return config


def _hidden(values: Mapping[str, Any], defaults: Defaults) -> tuple[int, ...]:
    """Return the hidden layers' widths, from `hidden` or from `depth` and `width`."""
    depth = values["depth"]
    width = values["width"]
    hidden = values["hidden"]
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
    if info.multilabel:
        _require_multilabel(values)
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


def _require_multilabel(values: Mapping[str, Any]) -> None:
    refused = {
        "class_weight=balanced": values["class_weight"] == "balanced",
        "label_smoothing": values["label_smoothing"] > 0,
        "output=softmax": values["output"] == "softmax",
    }
    for setting, is_given in refused.items():
        if is_given:
            raise InputError(
                f"{setting} is for rows of one class each, and under data.task=multilabel each output stands "
                "alone.\nLeave it out."
            )


def _require_small(structure: Structure, batch_rows: int) -> None:
    if structure.weight_count > MAX_WEIGHTS:
        raise InputError(
            f"a network has {structure.weight_count:,} weights, and the limit is {MAX_WEIGHTS:,}"
        )
    values = batch_rows * (structure.sizes[0] + structure.unit_count)
    if values > MAX_BATCH_VALUES:
        raise InputError(
            f"one batch takes {values:,} inputs and activations, and the limit is {MAX_BATCH_VALUES:,}.\n"
            "Lower batch_size."
        )

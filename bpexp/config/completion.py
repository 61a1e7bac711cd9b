"""From chosen settings to a config: spell out what follows from them, and refuse what can't go together."""

from collections.abc import Mapping
from typing import Any

from bpexp.backprop.layers import NORMS, BatchNorm
from bpexp.backprop.losses import LOSSES
from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.run_config import RunConfig
from bpexp.errors import InputError


def complete(values: Mapping[str, Any], rows: int, data_id: str = "") -> RunConfig:
    """The config for settings whose shape, output, loss, rate and length are chosen already."""
    depth = len(values["hidden"])
    settled = {key: values.get(key, each.default) for key, each in RunKeys.settings.items()}
    settled["activation"] = per_layer("activation", settled["activation"], depth)
    settled["lr_scales"] = _lr_scales(settled["lr_scales"], depth)
    if depth == 0:
        settled |= {"rule": "backprop", "dropout": 0.0, "norm": "none", "residual": False}
    for key, each in settings_in_force(settled).items():
        settled[key] = each.default if values.get(key) is None else each.checked(key, values[key])
    LOSSES[settled["loss"]](settled)  # refuses an output that makes no sense with it
    return RunConfig.of(settled | _batches(settled, rows), data_id)


def _batches(values: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """A few leftover rows would get a whole step, and being the last, it could undo the epoch."""
    size = rows if values["batch_size"] == "full" else min(values["batch_size"], rows)
    rest, choice = rows % size, values["last_batch"]
    dropped = rest > 0 and (choice == "drop" or (choice == "auto" and rest < size / 2))
    if NORMS.get(values["norm"]) is BatchNorm and 1 in (size, not dropped and rest):
        remedy = "Raise batch_size." if size == 1 else "The last batch has one: add last_batch=drop."
        raise InputError(f"norm=batch needs two rows or more in a batch, for their variance.\n{remedy}")
    return {"batch_size": "full" if size == rows else size, "last_batch": "drop" if dropped else "keep"}


def per_layer(key: str, value: Any, depth: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * depth
    if len(value) != depth:
        raise InputError(f"{key}={list(value)} has {len(value)} entries for {depth} hidden layers")
    return value


def _lr_scales(scales: tuple[float, ...] | None, depth: int) -> tuple[float, ...] | None:
    if scales is not None and len(scales) != depth + 1:
        raise InputError(
            f"lr_scales={list(scales)} has {len(scales)} factors, but depth={depth} has {depth + 1} layers "
            "of weights, counting the output layer."
        )
    return scales if scales and set(scales) != {1} else None

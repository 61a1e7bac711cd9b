"""From chosen settings to a run's config: spell out what follows from them, and refuse what conflicts."""

from collections.abc import Collection, Mapping
from typing import Any

from bpexp.backprop.layers import BatchNorm
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.model import Model
from bpexp.backprop.mup import BASE
from bpexp.backprop.optimizers import OPTIMIZERS, WholeOptimizer
from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.run_config import LAYER_KEYS, RunConfig
from bpexp.errors import InputError


def complete(
    values: Mapping[str, Any], rows: int, data_id: str = "", named: Collection[str] = LAYER_KEYS
) -> RunConfig:
    """Return the config for settings whose shape, output, loss, rate and length are chosen already.

    Of the keys that describe layers, only those `named` by the model's method `layers` have an effect.
    """
    settled = {key: values.get(key, setting.default) for key, setting in RunKeys.settings.items()}
    if settled["model"] == "mlp":
        settled |= _of_a_perceptron(settled)
    else:
        settled |= _of_another_model(settled, named)
        settled["input_shape"] = values.get("input_shape")
    for key, setting in settings_in_force(settled).items():
        settled[key] = setting.default if values.get(key) is None else setting.checked(key, values[key])
    LOSSES[settled["loss"]](settled)  # refuses an output that makes no sense with it
    return RunConfig.of(settled | _batches(settled, rows), data_id)


def require_suitable(config: RunConfig, model: Model, rows: int, lr_scales: tuple[float, ...] | None) -> None:
    """Refuse settings that this model can't train with. `lr_scales` is as it was given."""
    structure = model.structure
    layers = len(structure.weighted)
    if lr_scales is not None and len(lr_scales) != layers:
        owner = f"depth={layers - 1}" if structure.chain else "the model"
        raise InputError(
            f"lr_scales={list(lr_scales)} has {len(lr_scales)} factors, but {owner} has {layers} layers "
            "of weights, counting the output layer."
        )
    if issubclass(OPTIMIZERS[config.optimizer], WholeOptimizer) and (config.lr_scales or model.mup):
        key = "lr_scales" if config.lr_scales else "parametrization=mup"
        raise InputError(
            f"{key} gives each layer a rate of its own, and the step of optimizer={config.optimizer} takes "
            "one rate for the whole network.\nLeave one of them out."
        )
    size = config.batch_rows(rows)
    has_single_row = size == 1 or (config.last_batch == "keep" and rows % size == 1)
    if has_single_row and any(isinstance(slot.layer, BatchNorm) for slot in structure.slots):
        remedy = "Raise batch_size." if size == 1 else "The last batch has one: add last_batch=drop."
        norm = "norm=batch" if config.norm == "batch" else "BatchNorm"
        raise InputError(f"{norm} needs two rows or more in a batch, for their variance.\n{remedy}")


def require_mup_init(values: Mapping[str, Any]) -> None:
    """Refuse μP with first weights whose variance doesn't fall as 1 / in."""
    if values["parametrization"] == "mup" and values["init"] in ("normal", "glorot", "orthogonal"):
        raise InputError(
            f"parametrization=mup needs first weights with a variance in proportion to 1 / in, and those of "
            f"init={values['init']} aren't.\nUse init=fan_in, he or uniform."
        )


def per_layer(key: str, value: Any, depth: int) -> tuple[Any, ...]:
    """Return a value for each hidden layer, from one for all or from a list."""
    if not isinstance(value, tuple):
        return (value,) * depth
    if len(value) != depth:
        raise InputError(f"{key}={list(value)} has {len(value)} entries for {depth} hidden layers")
    return value


def _of_a_perceptron(values: Mapping[str, Any]) -> dict[str, Any]:
    require_mup_init(values)
    depth = len(values["hidden"])
    settled = {
        "activation": per_layer("activation", values["activation"], depth),
        "lr_scales": _scales(values),
    }
    if depth == 0:
        settled |= {"rule": "backprop", "dropout": 0.0, "norm": "none", "residual": False}
    if values["parametrization"] == "mup" and values["weight_decay"] and set(values["hidden"]) - {BASE}:
        settled["revision"] = 2  # a new id, since in runs stored without it the decay followed the width
    return settled


def _of_another_model(values: Mapping[str, Any], named: Collection[str]) -> dict[str, Any]:
    for key, plain in (("rule", "backprop"), ("parametrization", "standard")):
        if values[key] != plain:
            raise InputError(
                f"{key}={values[key]} is defined for a chain of dense layers, so it needs model=mlp, not "
                f"model={values['model']}."
            )
    activation = values["activation"]
    settled = {"activation": (activation,) if isinstance(activation, str) else activation}
    settled["lr_scales"] = _scales(values)
    return settled | {key: None for key in LAYER_KEYS if key not in named}


def _scales(values: Mapping[str, Any]) -> Any:
    """Factors that are all 1 are as good as none."""
    scales = values["lr_scales"]
    return scales if scales and set(scales) != {1} else None


def _batches(values: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """A few leftover rows would get a whole step, and being the last, it could undo the epoch."""
    size = rows if values["batch_size"] == "full" else min(values["batch_size"], rows)
    rest = rows % size
    choice = values["last_batch"]
    is_dropped = rest > 0 and (choice == "drop" or (choice == "auto" and rest < size / 2))
    return {"batch_size": "full" if size == rows else size, "last_batch": "drop" if is_dropped else "keep"}

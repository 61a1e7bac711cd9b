"""From a run's config to its model: the list of layers, fitted to the data."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch

from bpexp.backprop.architectures import MLP, MODELS, Chain
from bpexp.backprop.convolution import Conv, MaxPool
from bpexp.backprop.layers import Residual
from bpexp.backprop.model import Model
from bpexp.backprop.parts import Shape
from bpexp.backprop.structure import Structure
from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.plugins.loading import describe
from bpexp.config.plugins.seeding import borrowed_generator
from bpexp.config.run_config import LAYER_KEYS, RunConfig, common
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError, unknown

_OF_THE_DATA = ("outputs", "inputs", "shape")


def model_of(config: RunConfig, info: DatasetInfo) -> Model:
    """Build a run's model. A list of layers that doesn't fit the data raises `InputError`."""
    values = part_values(config)
    with borrowed_generator():  # users' layers are made and tried here, and may draw from it
        torch.default_generator.manual_seed(0)
        structure = (
            _perceptron(config, info, values) if config.model == "mlp" else _listed(config, info, values)
        )
    return Model(
        structure, config.output, (config.loss,), config.rule, config.parametrization == "mup", values
    )


def part_values(config: RunConfig) -> dict[str, Any]:
    """Return the settings of the run's parts that aren't at their defaults."""
    declared = settings_in_force(config.values)
    values = {key: value for key, value in config.values.items() if "." in key and key not in declared}
    for key, setting in declared.items():
        if config.values.get(key) not in (None, setting.default):
            values[key] = config.values[key]
    return values


def named_keys(model: str) -> tuple[str, ...]:
    """List the keys of a run that a model's `layers` names. Naming `depth` or `width` counts as `hidden`."""
    if model == "mlp":
        if MODELS[model] is not MLP:
            raise InputError("a plug-in can't take the name of the model mlp. Give it another.")
        return LAYER_KEYS
    names = [name for name in _argument_names(model) if name not in _OF_THE_DATA]
    return tuple(dict.fromkeys("hidden" if name in ("depth", "width") else name for name in names))


def scales_by_channel(structure: Structure) -> bool:
    """Tell whether some layer makes an image or a sequence of its input, and so treats positions alike."""
    return any(hasattr(slot.layer, "output_shape") and len(slot.output_shape) > 1 for slot in structure.slots)


def _argument_names(model: str) -> tuple[str, ...]:
    offered = [*_OF_THE_DATA, *(key for key in RunKeys.settings if key not in ("seed", "model"))]
    names = []
    for name, parameter in inspect.signature(MODELS[model]().layers).parameters.items():
        if name in offered:
            names.append(name)
        elif parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            raise unknown("argument of a model's layers", name, offered)
    return tuple(names)


def _perceptron(config: RunConfig, info: DatasetInfo, values: Mapping[str, Any]) -> Structure:
    sizes = (len(info.features), *config.hidden, info.outputs)
    chain = Chain(sizes, config.activation, config.norm, config.residual, config.bias, config.dropout)
    return Structure.of_chain(chain, values)


def _listed(config: RunConfig, info: DatasetInfo, values: Mapping[str, Any]) -> Structure:
    shape = config.input_shape or info.shape
    title = f"the model {config.model!r}"
    try:
        layers = MODELS[config.model](values).layers(**_arguments(config, shape, info.outputs))
    except InputError as error:
        raise InputError(f"{title}: {error}") from error
    except Exception as error:
        raise InputError(f"layers of {title} raised {describe(error)}") from error
    if shape == info.shape and isinstance(layers, list) and _looks_at_positions(layers):
        info.require_channels_first()
    try:
        structure = Structure(layers, shape)
    except InputError as error:
        raise InputError(f"in {title}, {error}") from error
    if math.prod(structure.output_shape) != info.outputs:
        raise InputError(
            f"in {title}, {structure.slots[-1]} is the last, and gives rows of shape "
            f"{list(structure.output_shape)}, but the data has {info.outputs} outputs.\n"
            "End the list with a layer such as Dense(outputs)."
        )
    return structure


def _arguments(config: RunConfig, shape: Shape, outputs: int) -> dict[str, Any]:
    """Return what a model's `layers` is given. A value that all hidden layers share comes as one value."""
    offered = config.values | {"outputs": outputs, "inputs": math.prod(shape), "shape": shape}
    offered |= {"hidden": config.hidden, "depth": len(config.hidden), "width": common(config.hidden)}
    offered["activation"] = common(config.activation)
    return {name: offered[name] for name in _argument_names(config.model)}


def _looks_at_positions(layers: list[Any]) -> bool:
    return any(
        _looks_at_positions(layer.layers)
        if isinstance(layer, Residual)
        else isinstance(layer, Conv | MaxPool)
        for layer in layers
    )

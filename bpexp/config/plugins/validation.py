"""Before a user's code trains, it is held to its promises at the run's own sizes, and gets its identity."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from bpexp.backprop.architectures import Chain
from bpexp.backprop.model import Model
from bpexp.backprop.passes import Activate
from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.backprop.structure import Structure
from bpexp.config.keys import named_parts
from bpexp.config.models import named_keys
from bpexp.config.plugins.derivatives import WrongDerivative
from bpexp.config.plugins.description import describe_values
from bpexp.config.plugins.identity import Identity, declarations, identify
from bpexp.config.plugins.loading import existing, load_plugins
from bpexp.config.plugins.promises import require_promises
from bpexp.config.plugins.samples import Sample, Setup, listed_layers, samples_of, users_slots
from bpexp.config.plugins.seeding import borrowed_generator
from bpexp.config.run_config import RunConfig
from bpexp.errors import InputError

_MOST_REMEMBERED = 256

_for_fit: dict[Hashable, tuple[tuple[str, str, str], ...]] = {}
"""The fingerprints of what `validate` has passed."""


class Validator:
    """A validator serves one command, and does each job once, so that ids hold still between rounds."""

    def __init__(self, wrong_derivatives_pass: bool = False) -> None:
        """`bpexp check` lets wrong derivatives pass here, since it reports them itself."""
        self._wrong_derivatives_pass = wrong_derivatives_pass
        self._loaded: set[str] = set()
        self._validated: set[Hashable] = set()
        self._identities: dict[Hashable, Identity] = {}

    def load(self, files: str | Sequence[str]) -> None:
        if repr(files) not in self._loaded:
            load_plugins(files)
            self._loaded.add(repr(files))

    def identity(self, plugin: Plugin, setup: Setup) -> Identity:
        """Validate the plug-in for this setup, and return its identity."""
        key = _key(plugin, setup)
        length = setup.epochs if plugin.kind == "schedule" else None
        if (key, length) not in self._validated:
            with _trying_out():
                samples = _samples(plugin, setup)
                faults = _faults(samples)
                if faults and not self._wrong_derivatives_pass:
                    raise faults[0]
                if key not in self._identities:
                    declared = declarations(plugin, setup.model.values)
                    self._identities[key] = identify(samples, setup.dtype, declared)
            self._validated.add((key, length))
        return self._identities[key]


def plugins_of(values: Mapping[str, Any], model: Model) -> list[Plugin]:
    """List the plug-ins that a run's settings name, and those that its list of layers does."""
    parts = list(named_parts(values))
    for slot in model.structure.slots:
        if isinstance(slot.layer, Activate):
            parts.append(("activation", slot.layer.name))
    return [PLUGINS[part] for part in dict.fromkeys(parts) if part in PLUGINS]


def require_same_layers(name: str, model: Model, again: Model) -> None:
    """A model's list is made anew wherever it is needed, so it must be the same every time."""
    if describe_values(model.structure.layers) != describe_values(again.structure.layers):
        raise InputError(
            f"the model {name!r} gives other layers from call to call, so no run could be repeated.\n"
            "Draw random numbers in a layer's `parameters`, where they follow the seed."
        )


def engine_notes(identities: Sequence[Identity], engine: str) -> list[str]:
    """Say which code can't be compiled. Under engine=native that is an error."""
    reasons = list(dict.fromkeys(identity.untraceable for identity in identities if identity.untraceable))
    if reasons and engine == "native":
        raise InputError(f"{reasons[0]}.\nUse engine=auto.")
    if engine != "auto":
        return []
    return [f"{reason[0].upper()}{reason[1:]}. The torch engine takes over." for reason in reasons]


def validate(config: RunConfig, model: Model, rows: int, engine: str = "auto") -> RunConfig:
    """Validate the users' code in one network, as a sweep does. Return the config with its fingerprints.

    The work is done again only if that code, or a value that it can reach, has changed.
    """
    plugins = plugins_of(config.values, model) if PLUGINS else []
    layers = [slot.layer for slot in users_slots(model.structure)]
    if not plugins and not layers:
        return config
    setup = Setup.of(config, model, rows)
    codes = [describe_values(part) for part in (*(plugin.part for plugin in plugins), *layers)]
    keys = tuple(_key(plugin, setup) for plugin in plugins)
    key = keys, repr(codes), _layout(setup), config.epochs, engine
    if key not in _for_fit:
        validator = Validator()
        identities = {(plugin.kind, plugin.name): validator.identity(plugin, setup) for plugin in plugins}
        if layers:
            identities["model", config.model] = _identity_of_list(setup)
        for note in engine_notes(list(identities.values()), engine):
            print(note, file=sys.stderr)
        if len(_for_fit) >= _MOST_REMEMBERED:
            _for_fit.clear()
        _for_fit[key] = tuple((*part, identity.fingerprint) for part, identity in identities.items())
    return replace(config, plugins=_for_fit[key])


def _identity_of_list(setup: Setup) -> Identity:
    with _trying_out():
        samples = list(listed_layers(setup))
        for sample in samples:
            require_promises(sample)
        return identify(samples, setup.dtype)


def fingerprint_of(plugin: Plugin, setup: Setup) -> str:
    """Return a plug-in's fingerprint without validating it, to tell whether it has changed."""
    with _trying_out():
        declared = declarations(plugin, setup.model.values)
        return identify(_samples(plugin, setup), setup.dtype, declared).fingerprint


def wrong_derivatives(model: Model) -> list[str]:
    """Say which of the users' layers, activations, loss and rule in a model have a wrong derivative.

    Code that can't be run or checked raises `InputError`.
    """
    setup = Setup(model, padded=False)
    norms = [slot.layer.plugin for slot in model.structure.slots if hasattr(type(slot.layer), "plugin")]
    plugins = plugins_of({"loss": model.losses, "rule": model.rule}, model)
    with _trying_out():
        faults = _faults(list(listed_layers(setup)))
        for plugin in dict.fromkeys([*plugins, *norms]):
            faults += _faults(_samples(plugin, setup))[:1]
    return [str(fault) for fault in faults]


def check_plugin(
    plugin: Plugin, linear_output: bool = False, values: Mapping[str, Any] = {}, model: Model | None = None
) -> None:
    """Raise `InputError` unless the plug-in is fit to train in the model, by default a small MLP."""
    if model is None:
        activation = plugin.name if plugin.kind == "activation" else "sigmoid"
        chain = Chain((4, 12, 5), (activation,), plugin.name if plugin.kind == "layer" else "none")
        model = Model(Structure.of_chain(chain, values), "linear" if linear_output else "sigmoid")
    setup = Setup(replace(model, values={**model.values, **values}))
    with _trying_out():
        for sample in _samples(plugin, setup):
            require_promises(sample)


def _samples(plugin: Plugin, setup: Setup) -> list[Sample]:
    """Return the plug-in's samples, once its files are known to be there."""
    files = plugin.files(setup.model.values)
    for key in plugin.settings:
        if key in files:
            existing(files[key])
        elif not hasattr(plugin.part, key.partition(".")[2]):
            raise InputError(f"{plugin} needs a file. Add {key}=FILE.")
    return samples_of(plugin, setup)


def _faults(samples: Sequence[Sample]) -> list[WrongDerivative]:
    """Return the wrong derivatives. Any other broken promise raises."""
    faults = []
    for sample in samples:
        try:
            require_promises(sample)
        except WrongDerivative as fault:
            faults.append(fault)
    return faults


@contextmanager
def _trying_out() -> Iterator[None]:
    """Set the caller's modes aside, and leave torch's generator as it was."""
    no_autocast = torch.autocast("cpu", enabled=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on small tensors, torch's threads only wait for each other
    try:
        with torch.inference_mode(False), torch.enable_grad(), no_autocast, borrowed_generator():
            yield
    finally:
        torch.set_num_threads(threads)


def _key(plugin: Plugin, setup: Setup) -> Hashable:
    """Return all that a plug-in's samples depend on, but for the number of epochs."""
    keys = [*plugin.settings, "label_smoothing"]
    if plugin.kind == "model":
        keys += named_keys(plugin.name)
    return plugin, repr([setup.model.values.get(key) for key in keys]), _layout(setup)


def _layout(setup: Setup) -> Hashable:
    """Return the sizes that samples are made at."""
    layers = []
    for slot in setup.model.structure.slots:
        activation = slot.layer.name if isinstance(slot.layer, Activate) else None
        layers.append((str(slot), activation, slot.input_shape, slot.shapes, slot.trained))
    return repr(layers), setup.model.output, setup.dtype, setup.padded

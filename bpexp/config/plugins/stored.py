"""A study holds no code, so a stored network needs the very plug-ins that it trained with."""

from bpexp.backprop.model import Model
from bpexp.backprop.plugins import PLUGINS
from bpexp.config.models import model_of
from bpexp.config.plugins.released import is_released_fingerprint
from bpexp.config.plugins.samples import Setup
from bpexp.config.plugins.validation import fingerprint_of, plugins_of
from bpexp.config.run_config import RunConfig
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError

_PREDICTING = ("model", "activation", "layer")  # the other kinds have no hand in a prediction


def stored_model(config: RunConfig, info: DatasetInfo) -> Model:
    """Build a stored run's model, or raise `InputError` if a plug-in in it is missing or has changed."""
    trained_with = {(kind, name): code for kind, name, code in config.plugins if kind in _PREDICTING}
    for kind, name in trained_with:
        if (kind, name) not in PLUGINS:
            raise InputError(
                f"the run uses the plug-in {name!r}, and a study holds no code.\n"
                "Name its file: --plugins FILE, or in Python bpexp.load(study, plugins=[FILE])."
            )
    model = model_of(config, info)
    setup = Setup.of(config, model, info.sizes[0])
    for plugin in plugins_of(config.values, model):
        if plugin.kind not in _PREDICTING:
            continue
        fingerprint = trained_with.get((plugin.kind, plugin.name))
        if not fingerprint:
            raise InputError(
                f"the run uses the built-in {plugin.name!r}, and a plug-in has taken its name.\n"
                "Leave that out."
            )
        if is_released_fingerprint(fingerprint, plugin, config.values):
            continue
        if fingerprint != fingerprint_of(plugin, setup):
            raise InputError(
                f"the plug-in {plugin.name!r} has changed since the run trained.\nRestore it, or sweep again."
            )
    return model

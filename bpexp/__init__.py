"""Fast experiments on hand-written backpropagation, checked against autograd.

Three ways through the code:

    an equation to machine code   backprop/passes, backprop/step, training/loop, engine/tracing, engine/native
    an override to a stored run   config/request, sweeps/session, training/trainer, study/writer
    a CSV row to a prediction     data/load, data/dataset, training/device_dataset; data/encode, study/models
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

_HOMES = {
    "errors": ("InputError", "RunError"),
    "training.network": ("Network",),
    "backprop.plugins": (
        *("model", "activation", "layer", "loss", "rule"),
        *("optimizer", "init", "schedule", "callback", "metric"),
    ),
    "checking.full_check": ("check",),
    "checking.walkthrough": ("explain",),
    "training.fit": ("fit", "iter_fit"),
    "results": ("Study",),
    "api": ("load", "sweep"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = list(_HOME_OF)

if TYPE_CHECKING:
    from bpexp.api import load as load
    from bpexp.api import sweep as sweep
    from bpexp.backprop.plugins import activation as activation
    from bpexp.backprop.plugins import callback as callback
    from bpexp.backprop.plugins import init as init
    from bpexp.backprop.plugins import layer as layer
    from bpexp.backprop.plugins import loss as loss
    from bpexp.backprop.plugins import metric as metric
    from bpexp.backprop.plugins import model as model
    from bpexp.backprop.plugins import optimizer as optimizer
    from bpexp.backprop.plugins import rule as rule
    from bpexp.backprop.plugins import schedule as schedule
    from bpexp.checking.full_check import check as check
    from bpexp.checking.walkthrough import explain as explain
    from bpexp.errors import InputError as InputError
    from bpexp.errors import RunError as RunError
    from bpexp.results import Study as Study
    from bpexp.training.fit import fit as fit
    from bpexp.training.fit import iter_fit as iter_fit
    from bpexp.training.network import Network as Network


def __getattr__(name: str) -> Any:
    """Import on first use, so that `bpexp --help` doesn't wait for torch, nor a network for Hydra."""
    if name == "layers":
        return import_module("bpexp.layers")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'bpexp' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"bpexp.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

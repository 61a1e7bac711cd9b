"""Fast experiments on hand-written backpropagation, checked against autograd."""

from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Network",
    "RunError",
    "Study",
    "activation",
    "check",
    "fit",
    "load",
    "loss",
    "rule",
    "sweep",
]

if TYPE_CHECKING:
    from bpexp.api import (
        InputError,
        Network,
        RunError,
        Study,
        activation,
        check,
        fit,
        load,
        loss,
        rule,
        sweep,
    )


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that `bpexp --help` doesn't wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'bpexp' has no attribute {name!r}")
    from bpexp import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

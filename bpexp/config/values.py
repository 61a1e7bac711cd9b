"""What each key may hold, taken alone. `recipe` checks how they fit together."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.initial import INITS
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES
from bpexp.config.limits import MAX_DEPTH, MAX_EPOCHS, MAX_WIDTH
from bpexp.config.schema import Config
from bpexp.errors import InputError, unknown

Check = Callable[[str, Any], Any]


def checked(key: str, value: Any) -> Any:
    """The value in its one canonical form, or an InputError that says what the key takes."""
    if value is None and getattr(Config, key, None) is None:
        return None
    return _CHECKS[key](key, value)


def _refuse(key: str, expected: str, value: Any) -> InputError:
    return InputError(f"{key} must be {expected}, not {'null' if value is None else repr(value)}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(value) < math.inf  # type: ignore[operator]


def _whole(low: int, high: int = 2**63 - 1) -> Check:
    def check(key: str, value: Any) -> int:
        if not _is_number(value) or value != int(value) or value < low:
            raise _refuse(key, f"a whole number, {low} or more", value)
        if value > high:
            raise InputError(f"{key}={value} is beyond the limit of {high:,}")
        return int(value)

    return check


def _real(expected: str, holds: Callable[[float], bool]) -> Check:
    def check(key: str, value: Any) -> float:
        if not _is_number(value) or not holds(value):
            raise _refuse(key, f"a number {expected}", value)
        return float(f"{float(value):.15g}")  # range(0.1,0.4,0.1) yields 0.30000000000000004

    return check


def _one_of(*choices: Collection[str]) -> Check:
    def check(key: str, value: Any) -> str:
        known = [name for names in choices for name in names]
        if value not in known:
            raise unknown(key, value, known)
        return str(value)

    return check


def _list_of(item: Check, or_one: bool = False) -> Check:
    def check(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(item(key, entry) for entry in value)
        if not or_one:
            raise _refuse(key, f"a list in brackets, such as '{key}=[2,1]'", value)
        return item(key, value)

    return check


def _typed(kind: type, expected: str) -> Check:
    def check(key: str, value: Any) -> Any:
        if not isinstance(value, kind) or value == "":
            raise _refuse(key, expected, value)
        return value

    return check


def _batch_size(key: str, value: Any) -> int | str:
    if isinstance(value, str) and value != "full":
        raise _refuse(key, "a number of rows, or full", value)
    return value if value == "full" else _whole(1)(key, value)


_NOT_NEGATIVE = _real("from 0 up", lambda x: x >= 0)
_POSITIVE = _real("above 0", lambda x: x > 0)
_FRACTION = _real("from 0 up to, but not including, 1", lambda x: 0 <= x < 1)
_SWITCH = _typed(bool, "true or false")

_CHECKS: dict[str, Check] = {
    "depth": _whole(0, MAX_DEPTH),
    "width": _list_of(_whole(1, MAX_WIDTH), or_one=True),
    "hidden": _list_of(_whole(1, MAX_WIDTH)),
    "activation": _list_of(_one_of(ACTIVATIONS), or_one=True),
    "output": _one_of(["auto"], OUTPUTS),
    "loss": _one_of(LOSSES),
    "class_weight": _one_of(["none", "balanced"]),
    "lr_scales": _list_of(_NOT_NEGATIVE),
    "schedule": _one_of(SCHEDULES),
    "optimizer": _one_of(OPTIMIZERS),
    "init": _one_of(INITS),
    "rule": _one_of(RULES),
    "batch_size": _batch_size,
    "epochs": _whole(1, MAX_EPOCHS),
    "keep": _one_of(["last", "best"]),
    "out": _typed(str, "a folder"),
    "plugins": _list_of(_typed(str, "a list of Python files"), or_one=True),
    "device": _one_of(["auto", "cpu", "cuda"]),
    "dtype": _one_of(["float32", "float64"]),
    "workers": _whole(1, 1024),
    "cluster": _typed(str, "a scheduler's address, such as tcp://host:8786"),
    **dict.fromkeys(("lr", "weight_decay"), _NOT_NEGATIVE),
    **dict.fromkeys(("slope", "eps", "lr_decay"), _POSITIVE),
    **dict.fromkeys(("leak", "momentum", "beta1", "beta2", "dropout"), _FRACTION),
    **dict.fromkeys(("seed", "init_seed", "check_every", "diagnostics_every"), _whole(0)),
    **dict.fromkeys(("lr_step", "patience"), _whole(1)),
    **dict.fromkeys(("report", "check", "histograms"), _SWITCH),
}

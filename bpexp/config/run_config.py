"""A config is everything but the seed that decides a run's result, with nothing left to choose."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from bpexp.config.keys import KEY_OF_KIND, RunKeys, part_settings, settings_in_force

_IN_EVERY_ID = frozenset(
    """hidden activation slope leak output loss class_weight lr lr_scales schedule lr_decay lr_step optimizer
    momentum beta1 beta2 eps init init_seed rule weight_decay dropout batch_size epochs keep patience
    dtype""".split()  # noqa: SIM905
)
"""The keys of format 1. Any other is left out at its default, so that adding a key changes no id."""
UNTRACEABLE, RANDOM = "-text", "-random"
"""What a plug-in's fingerprint may end in."""
_RESOLVED_AWAY = ("depth", "width", "seed")
_NEED_HIDDEN_LAYERS = ("rule", "dropout", "norm", "residual")


@dataclass(frozen=True, eq=False)
class RunConfig:
    """Each setting is an attribute. One that has no effect on the run is None, so that runs which differ in
    nothing else are one."""

    stored: Mapping[str, Any]
    """The settings that are part of its identity."""
    data_id: str = ""
    """The fingerprint of the data's content."""
    plugins: tuple[tuple[str, str, str], ...] = ()
    """The kind, name and fingerprint of each plug-in that it uses."""
    data: dict[str, Any] = field(default_factory=dict)
    """Where the data came from, as columns of runs.csv. It is no part of the run's identity."""

    @classmethod
    def of(cls, values: Mapping[str, Any], data_id: str = "") -> Self:
        unstated = _unstated(values)
        stored = {
            key: value
            for key, value in values.items()
            if key not in _RESOLVED_AWAY and value is not None
            if key in _IN_EVERY_ID or value != unstated.get(key)
        }
        return cls(stored, data_id)

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting, in the order of the columns."""
        return _unstated(self.stored) | dict(self.stored)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key == "stored" or key not in self.values:
            raise AttributeError(key)
        return self.values[key]

    @cached_property
    def digest(self) -> str:
        decisive = {**self.stored, "data_id": self.data_id, "plugins": self.plugins}
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunConfig) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The settings as runs.csv and TensorBoard show them."""
        own = {key: value for key, value in self.values.items() if "." not in key}
        shown = own | {"activation": _common(self.activation), "data_id": self.data_id}
        if not self.hidden:
            shown |= dict.fromkeys(_NEED_HIDDEN_LAYERS)
        width = _common(self.hidden)
        shape = {"depth": len(self.hidden), "width": width if isinstance(width, int) else None}
        of_plugins = {key: value for key, value in self.values.items() if "." in key}
        return {key: _text(value) for key, value in (self.data | shape | shown | of_plugins).items()}

    @property
    def random(self) -> bool:
        """Whether a plug-in draws from torch's generator."""
        return any(fingerprint.endswith(RANDOM) for _, _, fingerprint in self.plugins)

    @property
    def untraceable(self) -> bool:
        """Whether a plug-in keeps its step from being compiled."""
        return any(UNTRACEABLE in fingerprint for _, _, fingerprint in self.plugins)

    def batch_rows(self, rows: int) -> int:
        return rows if self.batch_size == "full" else min(int(self.batch_size), rows)

    def steps(self, rows: int) -> int:
        """In an epoch."""
        whole, rest = divmod(rows, self.batch_rows(rows))
        return whole + bool(rest and self.last_batch == "keep")

    def to_json(self) -> dict[str, Any]:
        return {**self.stored, "data_id": self.data_id, "plugins": self.plugins, "data": self.data}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = {key: _tuples(value) for key, value in stored.items() if value is not None}
        data_id, plugins, data = (values.pop(key) for key in ("data_id", "plugins", "data"))
        return cls(values, data_id, plugins, data)


@dataclass(frozen=True)
class Run:
    config: RunConfig
    seed: int

    @cached_property
    def id(self) -> str:
        """A letter and 12 hex digits. The letter keeps spreadsheets from reading 12e345... as a number."""
        return "r" + hashlib.sha256(f"{self.config.digest}/{self.seed}".encode()).hexdigest()[:12]

    @property
    def columns(self) -> dict[str, Any]:
        return self.config.columns | {"seed": self.seed}


def _unstated(named: Mapping[str, Any]) -> dict[str, Any]:
    """What each key is in a config that doesn't store it. A part's settings follow the key that names it."""
    in_force, kinds = settings_in_force(named), {key: kind for kind, key in KEY_OF_KIND.items()}
    values = {}
    for key, each in RunKeys.settings.items():
        if key not in _RESOLVED_AWAY:
            values[key] = each.default
        for own in part_settings(kinds[key]) if key in kinds else ():
            if "." not in own:
                values[own] = in_force[own].default if own in in_force else None
    return values | {"last_batch": "keep"}  # `auto` is always resolved


def _common(values: tuple[Any, ...]) -> Any:
    """The one value that all layers share, else all of them."""
    return values[0] if len(set(values)) == 1 else values or None


def _text(value: Any) -> Any:
    return f"[{','.join(map(str, value))}]" if isinstance(value, tuple | list) else value


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value

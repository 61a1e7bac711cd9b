"""A run's config is everything but the seed that decides its result, with nothing left to choose."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from bpexp.config.keys import KEY_OF_KIND, RunKeys, part_settings, settings_in_force

Value = TypeVar("Value")

LAYER_KEYS = ("hidden", "activation", "norm", "residual", "bias", "dropout")
"""The keys that have no effect under a model that doesn't name them."""
UNTRACEABLE = "-text"
"""What a plug-in's fingerprint has in it if the plug-in can't be traced. Run ids fix this spelling."""
RANDOM = "-random"
"""What it ends in if the plug-in draws random numbers."""

_IN_EVERY_ID = frozenset(
    """hidden activation slope leak output loss class_weight lr lr_scales schedule lr_decay lr_step optimizer
    momentum beta1 beta2 eps init init_seed rule weight_decay dropout batch_size epochs keep patience
    dtype""".split()  # noqa: SIM905
)
"""The keys of format 1. Any other is left out at its default, so that adding a key changes no id."""
_RESOLVED_AWAY = ("depth", "width", "seed")
_NEED_HIDDEN_LAYERS = ("rule", "dropout", "norm", "residual")
_NO_COLUMN = ("input_shape", "revision")


class _Key(Generic[Value]):
    """A typed attribute that reads the setting of its name. `unset` stands in for None."""

    def __init__(self, unset: Any = None) -> None:
        self._unset = unset

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, config: "RunConfig", owner: type) -> Value:
        value = config.values.get(self._name)
        return self._unset if value is None else value


@dataclass(frozen=True, eq=False)
class RunConfig:
    """In `values`, a setting without effect is None, so that runs which differ in nothing else are one."""

    stored: Mapping[str, Any]
    """The settings that are part of its identity: `lr` always, but `clip` only if it is set."""
    data_id: str = ""
    """The fingerprint of the data's content."""
    plugins: tuple[tuple[str, str, str], ...] = ()
    """The kind, name and fingerprint of each plug-in that it uses."""
    data: dict[str, Any] = field(default_factory=dict)
    """Where the data came from, as columns of runs.csv. It is no part of the run's identity."""
    files: dict[str, str] = field(default_factory=dict)
    """The paths that plug-ins' settings name. Their content counts, in the plug-ins' fingerprints."""

    model = _Key[str]()
    input_shape = _Key[tuple[int, ...]](())
    hidden = _Key[tuple[int, ...]](())
    activation = _Key[tuple[str, ...]](())
    norm = _Key[str]("none")
    residual = _Key[bool](False)
    bias = _Key[bool](True)
    dropout = _Key[float](0.0)
    output = _Key[str]()
    loss = _Key[str]()
    label_smoothing = _Key[float]()
    class_weight = _Key[str]()
    lr = _Key[float]()
    lr_scales = _Key[tuple[float, ...] | None]()
    schedule = _Key[str]()
    warmup = _Key[float]()
    optimizer = _Key[str]()
    clip = _Key[float | None]()
    init = _Key[str]()
    init_scale = _Key[float]()
    init_seed = _Key[int | None]()
    parametrization = _Key[str]()
    rule = _Key[str]()
    weight_decay = _Key[float]()
    batch_size = _Key[int | str]()
    last_batch = _Key[str]()
    epochs = _Key[int]()
    keep = _Key[str]()
    patience = _Key[int | None]()
    callback = _Key[str]()
    dtype = _Key[str]()

    @classmethod
    def of(cls, values: Mapping[str, Any], data_id: str = "") -> Self:
        unstated = _unstated(values)
        stored = {}
        for key, value in values.items():
            is_implied = key not in _IN_EVERY_ID and value == unstated.get(key)
            if key not in _RESOLVED_AWAY and value is not None and not is_implied:
                stored[key] = value
        return cls(stored, data_id)

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting, in the order of the columns."""
        return _unstated(self.stored) | dict(self.stored) | self.files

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
        shown = {key: value for key, value in self.values.items() if "." not in key and key not in _NO_COLUMN}
        shown |= {"activation": common(self.activation), "data_id": self.data_id}
        if self.model == "mlp" and not self.hidden:
            shown |= dict.fromkeys(_NEED_HIDDEN_LAYERS)
        width = common(self.hidden)
        shape = {
            "depth": None if self.values["hidden"] is None else len(self.hidden),
            "width": width if isinstance(width, int) else None,
        }
        dotted = {key: value for key, value in self.values.items() if "." in key}
        return {key: _text(value) for key, value in (self.data | shape | shown | dotted).items()}

    @property
    def random(self) -> bool:
        """Whether a plug-in draws from torch's generator inside a step."""
        return any(fingerprint.endswith(RANDOM) for _, _, fingerprint in self.plugins)

    @property
    def untraceable(self) -> bool:
        """Whether a plug-in keeps its step from being compiled."""
        return any(UNTRACEABLE in fingerprint for _, _, fingerprint in self.plugins)

    def batch_rows(self, rows: int) -> int:
        """Count the rows of a whole batch, if so many `rows` train."""
        return rows if self.batch_size == "full" else min(int(self.batch_size), rows)

    def steps(self, rows: int) -> int:
        """Count an epoch's steps."""
        whole, rest = divmod(rows, self.batch_rows(rows))
        return whole + bool(rest and self.last_batch == "keep")

    def to_json(self) -> dict[str, Any]:
        stored = {**self.stored, "data_id": self.data_id, "plugins": self.plugins, "data": self.data}
        return stored | {"files": self.files} if self.files else stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = {key: _tuples(value) for key, value in stored.items() if value is not None}
        data_id, plugins, data = (values.pop(key) for key in ("data_id", "plugins", "data"))
        files = values.pop("files", {})
        return cls(values, data_id, plugins, data, files)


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


def common(values: tuple[Any, ...]) -> Any:
    """Return the one value that all layers share, or else all of them, or None if there are none."""
    return values[0] if len(set(values)) == 1 else values or None


def _unstated(named: Mapping[str, Any]) -> dict[str, Any]:
    """Return what each key is in a config that doesn't store it. A part's settings follow its own key."""
    in_force = settings_in_force(named)
    kinds = {key: kind for kind, key in KEY_OF_KIND.items()}
    values = {}
    for key, setting in RunKeys.settings.items():
        if key not in _RESOLVED_AWAY:
            values[key] = setting.default
        for part_key in part_settings(kinds[key]) if key in kinds else ():
            if "." not in part_key:
                values[part_key] = in_force[part_key].default if part_key in in_force else None
    values["last_batch"] = "keep"  # `auto` is always resolved
    if named.get("model", "mlp") != "mlp":
        values |= dict.fromkeys(LAYER_KEYS)
    return values


def _text(value: Any) -> Any:
    return f"[{','.join(map(str, value))}]" if isinstance(value, tuple | list) else value


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value

"""The keys as Hydra composes against them, and as a job holds them."""

from dataclasses import field, fields, make_dataclass
from typing import Any

from bpexp.config.keys import Options, RunKeys, part_settings
from bpexp.data.options import DataOptions
from bpexp.settings import AUTO, Setting

Job = dict[str, Any]
"""One combination of a grid, as plain values under dotted keys ("lr", "data.path"). Not validated yet."""

PART_KEYS = tuple(key for key in part_settings() if "." not in key)
DATA_KEYS = tuple(f"data.{f.name}" for f in fields(DataOptions))
SETTING_KEYS = (*(key for key in RunKeys.settings if key != "dtype"), *PART_KEYS)
OPTION_KEYS = (*Options.settings, "dtype")
KEYS = (*DATA_KEYS, *SETTING_KEYS, *OPTION_KEYS, "arms")


def is_plugin_key(key: str) -> bool:
    """Tell whether it has the form PLUGIN.SETTING. Which ones exist is known once the plug-ins are loaded."""
    name, _, attribute = key.partition(".")
    return name.isidentifier() and attribute.isidentifier() and name not in ("data", "hydra", "arms")


def searched(job: Job) -> list[str]:
    """List the keys that are left to a search."""
    return [key for key in ("lr", "epochs") if job[key] == AUTO]


def _field(key: str, setting: Setting, default: Any) -> tuple[str, Any, Any]:
    """Return the name, type and default of a field of the schema."""
    kind = setting.constraint.kind
    if isinstance(default, tuple):
        return key, kind, field(default_factory=list)
    if default is None and kind is not Any:
        return key, kind | None, None
    return key, kind, default


# Hydra can't override the fields of a frozen dataclass, so it gets a twin that isn't frozen.
DataNode = make_dataclass("DataNode", [(f.name, f.type, f.default) for f in fields(DataOptions)])
Config = make_dataclass(
    "Config",
    [
        ("data", DataNode, field(default_factory=DataNode)),
        *(_field(key, setting, setting.default) for key, setting in RunKeys.settings.items()),
        *(_field(key, part_settings()[key][0], None) for key in PART_KEYS),  # the default follows the part
        *(_field(key, setting, setting.default) for key, setting in Options.settings.items()),
        ("arms", Any, None),  # names, each with the settings that it stands for
    ],
)

"""Named arms, each of which sets several keys at once: arms={ce:{loss:cross_entropy,output:softmax},...}.

In a job, `arms` holds that job's own arm as JSON text, so that it passes through any of Hydra's launchers.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from bpexp.config.quoting import quote
from bpexp.config.schema import KEYS, OPTION_KEYS, Job, is_plugin_key
from bpexp.errors import InputError, unknown

Arms = dict[str, dict[str, Any]]

_SHARED = ("seed", "arms", "experiment", *OPTION_KEYS)
_FORM = 'Write "arms={a:{loss:cross_entropy,output:softmax},b:{loss:squared_error,output:linear}}".'


def read_arms(given: object) -> Arms:
    """Check the arms, and return each one's settings under dotted keys."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(arm, Mapping) for arm in given.values()):
        raise InputError(f"arms takes names, each with its settings, not {given!r}.\n{_FORM}")
    arms = {str(name): _dotted(settings) for name, settings in given.items()}
    known = [key for key in ("data", *KEYS) if key not in _SHARED]
    for name, settings in arms.items():
        for key in settings:
            if key in _SHARED:
                raise InputError(f"the arm {name!r} sets {key}, which all arms share.\nSet it outside arms.")
            if key not in known and not is_plugin_key(key):
                raise InputError(f"in the arm {name!r}: {unknown('key', key, known)}")
    return arms


def arm_overrides(name: str, settings: Mapping[str, Any]) -> list[str]:
    """Return the overrides that make a job one of this arm's."""
    overrides = []
    for key, value in settings.items():
        prefix = "++" if is_plugin_key(key) else ""
        overrides.append(f"{prefix}{key}={_written(value)}")
    as_json = json.dumps([name, settings]).replace("$", "\\u0024")  # so that nothing in it is interpolated
    return [*overrides, f"arms={quote(as_json)}"]


def arms_of(jobs: Sequence[Job], run_ids: Sequence[str]) -> tuple[dict[str, tuple[str, ...]], Arms]:
    """Return the ids of each arm's runs, and each arm's settings."""
    ids_by_json = defaultdict[str, list[str]](list)
    for job, run_id in zip(jobs, run_ids, strict=True):
        if isinstance(job["arms"], str):
            ids_by_json[job["arms"]].append(run_id)
    members = {}
    arms = {}
    for as_json, ids in ids_by_json.items():
        name, settings = json.loads(as_json)
        members[name] = tuple(dict.fromkeys(ids))
        arms[name] = settings
    return members, arms


def swept_with(arms: Arms, swept: Sequence[str]) -> tuple[str, ...]:
    """Return the swept columns, with "arm" in the place of those that the arms set."""
    keys = {key.removesuffix(".name") for settings in arms.values() for key in settings}
    if "width" in keys:
        keys.add("hidden")  # the column that shows a list of widths
    others = tuple(key for key in swept if key not in keys)
    return ("arm", *others) if len(arms) > 1 else others


def _dotted(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _written(value: Any) -> str:
    """Write a value in Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return quote(value) if isinstance(value, str) else json.dumps(value)

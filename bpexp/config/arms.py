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
    """Each arm's settings, under dotted keys."""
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
    own = quote(json.dumps([name, settings]).replace("$", "\\u0024"))  # not to be interpolated
    return [
        *(f"{'++' * is_plugin_key(key)}{key}={_written(value)}" for key, value in settings.items()),
        f"arms={own}",
    ]


def arms_of(jobs: Sequence[Job], run_ids: Sequence[str]) -> tuple[dict[str, tuple[str, ...]], Arms]:
    """The ids of each arm's runs, and each arm's settings."""
    members = defaultdict[str, dict[str, None]](dict)
    for job, run_id in zip(jobs, run_ids, strict=True):
        if isinstance(job["arms"], str):
            members[job["arms"]][run_id] = None
    arms: Arms = dict(map(json.loads, members))
    return dict(zip(arms, map(tuple, members.values()), strict=True)), arms


def swept_with(arms: Arms, swept: Sequence[str]) -> tuple[str, ...]:
    """The swept columns, with "arm" in the place of those that the arms set."""
    keys = {key.removesuffix(".name") for settings in arms.values() for key in settings}
    if "width" in keys:
        keys.add("hidden")  # the column that shows a list of widths
    return (*(["arm"] if len(arms) > 1 else []), *(key for key in swept if key not in keys))


def _dotted(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return quote(value) if isinstance(value, str) else json.dumps(value)

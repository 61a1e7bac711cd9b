"""Notes on the keys that a sweep gives, or sweeps, in vain for some of its runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bpexp.config.keys import KEY_OF_KIND, RunKeys, part_settings
from bpexp.config.run_config import LAYER_KEYS, RunConfig

_OF_LAYERS = ("depth", "width", *LAYER_KEYS)


class Resolved(NamedTuple):
    given: dict[str, Any]
    """A job's settings, in which one that was left out is None or has its default."""
    config: RunConfig


def idle_notes(jobs: Sequence[Resolved], swept: Sequence[str]) -> list[str]:
    """Return a note for each key that has no effect on some of the runs."""
    choosers: dict[str, str] = {}
    for kind, chooser in KEY_OF_KIND.items():
        choosers |= dict.fromkeys(part_settings(kind), chooser)

    notes = []
    for key in dict.fromkeys((*choosers, *swept, *_OF_LAYERS)):
        causes: dict[str, list[str]] = {}
        for given, config in jobs:
            if cause := _cause(key, given, config, choosers.get(key), key in swept):
                causes.setdefault(cause, []).append(str(config.columns[cause]))
        once = ", so those runs train once" if key in swept else ""
        for cause, values in causes.items():
            notes.append(f"{key} has no effect with {cause}={', '.join(dict.fromkeys(values))}{once}.")

    full_sizes = {given["batch_size"] for given, config in jobs if config.batch_size == "full"}
    if "batch_size" in swept and len(full_sizes) > 1:
        notes.append("Every batch_size that holds all training rows is batch_size=full, and trains once.")
    return notes


def _cause(
    key: str, given: dict[str, Any], config: RunConfig, chooser: str | None, is_swept: bool
) -> str | None:
    """Return the key whose value makes this one idle in a run, if it was given and is idle."""
    if given.get(key) is None or config.columns.get(key) is not None:
        return None
    if key == "lr_scales" or (key == "width" and config.hidden):
        return None  # its column is empty for another reason: factors of 1, or layers of several widths
    if chooser:  # it belongs to a part that the run doesn't use
        return chooser if config.model == "mlp" or config.values[chooser] is not None else "model"
    if config.model == "mlp":
        return "depth" if is_swept else None
    return "model" if is_swept or given[key] != RunKeys.settings[key].default else None

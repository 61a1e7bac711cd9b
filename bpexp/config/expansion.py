"""From overrides with comma lists, ranges and arms to one list of overrides for each combination."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.types import Override, RangeSweep
from omegaconf import OmegaConf

from bpexp.config.arms import Arms, arm_overrides, read_arms
from bpexp.config.grammar import count, parse
from bpexp.config.quoting import protect
from bpexp.config.schema import OPTION_KEYS
from bpexp.errors import InputError
from bpexp.limits import MAX_RUNS


def expand(
    params: Mapping[str, object], arms: Any, overrides: Sequence[str], loader: ConfigLoader | None
) -> list[list[str]]:
    """List every combination, in the order of Hydra's own sweeper, arm by arm.

    The `params` and `arms` are an experiment's, and the `overrides` replace them key by key.
    """
    stored = _by_key([protect(f"{key}={value}") for key, value in params.items()])
    typed = _by_key(overrides)
    arms = _arms(arms, (stored | typed).get("arms"))
    if "arms" in typed:  # they replace what the experiment says of their keys
        for settings in arms.values():
            stored = {key: override for key, override in stored.items() if key not in settings}
    by_key = stored | typed
    by_key.pop("arms", None)
    _require_apart(arms, by_key, typed)
    axes = [_values(override, loader) for override in by_key.values()]
    _require_few(math.prod(map(len, axes)) * max(len(arms), 1))
    by_arm = [arm_overrides(name, settings) for name, settings in arms.items()] or [["arms=null"]]
    return [[*combination, *of_arm] for of_arm in by_arm for combination in itertools.product(*axes)]


def _arms(configured: Any, override: Override | None) -> Arms:
    if override:
        return read_arms(None if override.is_delete() else _one_value(override))
    if OmegaConf.is_config(configured):
        return read_arms(OmegaConf.to_container(configured))
    return read_arms(configured)


def _by_key(texts: Sequence[str]) -> dict[str, Override]:
    by_key = {}
    for override in map(parse, texts):
        is_arms = override.key_or_group == "arms"  # with or without a + or a ~
        by_key["arms" if is_arms else override.get_key_element()] = override
    return by_key


def _one_value(override: Override) -> Any:
    if override.is_sweep_override():
        key = override.get_key_element()
        raise InputError(f"{key} holds for the whole sweep, so it takes one value: {override.input_line}")
    return override.value()


def _require_apart(arms: Arms, by_key: Mapping[str, Override], typed: Mapping[str, Override]) -> None:
    """Refuse an override that the arms would undo."""
    for element, override in by_key.items():
        key = override.key_or_group
        setters = [name for name, settings in arms.items() if key in settings]
        if setters and override.is_sweep_override():
            raise InputError(
                f"{key} is both swept ({override.input_line}) and set by the arm {setters[0]!r}.\n"
                "Leave it out of one of them."
            )
        if setters and len(setters) == len(arms) and element in typed:
            raise InputError(
                f"{override.input_line} would have no effect: every arm sets {key}.\n"
                "Leave it out, or change the arms."
            )


def _values(override: Override, loader: ConfigLoader | None) -> list[str]:
    """Return an override for each of the values that this one sweeps."""
    shared = override.key_or_group in (*OPTION_KEYS, "experiment") or override.is_hydra_override()
    if shared or not override.is_sweep_override():
        _one_value(override)
        return [str(override.input_line)]
    key = override.get_key_element()
    sweep = override.value()
    if not override.is_discrete_sweep():
        raise InputError(
            f"{override.input_line} isn't a list of values. It needs a sweeper such as Optuna's."
        )
    if isinstance(sweep, RangeSweep):
        _require_few(count(sweep))
    override.config_loader = loader  # glob(*) lists a group's files
    values = [f"{key}={value}" for value in override.sweep_string_iterator()]
    if not values:
        raise InputError(f"{override.input_line} has no values")
    return values


def _require_few(runs: float) -> None:
    if not runs <= MAX_RUNS:
        raise InputError(
            f"the grid has {runs:,.0f} runs or more, and the limit is {MAX_RUNS:,}.\n"
            "Sweep a part of it at a time; the parts can share a study."
        )

"""Which of Hydra's launchers and sweepers can drive bpexp. The others are refused before they start."""

import re
from collections.abc import Iterable
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from bpexp.config.schema import Job, searched
from bpexp.errors import InputError

_SORTED_RANGE = re.compile(r"sort\s*\(.*range\s*\(")


class Refusal(BaseException):
    """This carries an `InputError` out of a callback, where Hydra makes a warning of an `Exception`."""


class RequireSupported(Callback):
    """This callback of Hydra's refuses a launcher or a sweeper that can't drive bpexp."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            require_local_launcher(config)
            _require_capable_sweeper(config)
        except InputError as error:
            raise Refusal(error) from None


def require_local_launcher(config: DictConfig) -> None:
    if not config.hydra.launcher._target_.endswith((".BatchLauncher", ".BasicLauncher")):
        raise other_launcher(config.hydra.runtime.choices["hydra/launcher"])


def other_launcher(name: str) -> InputError:
    return InputError(
        f"hydra/launcher={name} can't be used: a study has one writer, which hands out the work itself.\n"
        "Leave it out to use every core. For several machines, give cluster= a Dask scheduler's address."
    )


def require_no_search(jobs: Iterable[Job]) -> None:
    """Refuse a search among jobs that may be only a part of their sweep."""
    for job in jobs:
        if keys := searched(job):
            raise InputError(
                f"{keys[0]}=auto needs the whole sweep at once, and so bpexp's own sweeper and launcher.\n"
                f"Leave out hydra/sweeper and hydra/launcher, or give {keys[0]} a number."
            )


def _require_capable_sweeper(config: DictConfig) -> None:
    sweeper = config.hydra.sweeper
    if sweeper._target_.endswith(".GridSweeper"):
        return
    if config.get("arms"):
        raise InputError("arms need bpexp's own sweeper.\nLeave out hydra/sweeper, or the arms.")
    params = sweeper.get("params") or {}
    for text in (*config.hydra.overrides.task, *map(str, params.values())):
        if _SORTED_RANGE.search(text):
            raise InputError(f"Hydra's own sweepers may get other values from {text}.\nLeave out the sort().")

"""The Hydra app behind `bpexp train` and `bpexp sweep`."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from bpexp.config.compose import as_input_errors, to_job
from bpexp.config.grammar import parse
from bpexp.config.launching import Refusal, require_no_search
from bpexp.config.loader import CONF, own_hydra
from bpexp.config.quoting import protect
from bpexp.config.schema import Job
from bpexp.errors import InputError

if TYPE_CHECKING:
    from bpexp.sweeps.session import Session


def run_app(command: str, argv: Sequence[str], flags: Sequence[str] = ()) -> "Session | None":
    """Run Hydra on these arguments. Returns None if it only printed something, as for --cfg."""
    overrides = [argument for argument in argv if "=" in argument and not argument.startswith("-")]
    others = [argument for argument in argv if argument not in overrides]
    protected = [protect(text) for text in overrides]
    typed_arms = any(parse(text).key_or_group == "arms" for text in protected)
    if typed_arms:
        protected.insert(0, "arms=null")  # or Hydra would merge them into an experiment's
    start = Path.cwd()
    session = None

    def batch(jobs: Sequence[Job], whole: bool, choices: Mapping[str, str]) -> list[float]:
        nonlocal session
        from bpexp.sweeps.session import Session  # imports torch, which --help and --cfg can do without

        if not whole:
            require_no_search(jobs)
        if session is None:
            typed = shlex.join(["bpexp", command, *argv])
            session = Session(typed, [*overrides, *_chosen_by_files(choices, overrides)])
        with chdir(start):  # paths are as they were typed, also under hydra.job.chdir
            return [result.val_error for result in session.train(jobs)]

    def task(config: DictConfig) -> float:
        """Returns the validation error, for Hydra's searching sweepers to minimise."""
        job = to_job(config)
        alone = HydraConfig.get().mode == RunMode.RUN
        if alone:
            if typed_arms and job["arms"]:
                raise InputError("arms make a sweep.\nUse bpexp sweep, or add --multirun.")
            job["arms"] = None  # an experiment's are left aside with the rest of its grid
        return batch([job], alone, HydraConfig.get().runtime.choices)[0]

    task.batch = batch  # type: ignore[attr-defined]  # for bpexp's launcher
    # Hydra reads sys.argv, allows no flag among the overrides, and by default prints errors its own way.
    sys.argv = [f"bpexp {command}", *protected, *others, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        with own_hydra(), as_input_errors(), _help_unchecked():
            hydra.main(str(CONF), "config", version_base="1.3")(task)()
    except Refusal as refusal:
        raise refusal.args[0] from None
    return session


def _chosen_by_files(choices: Mapping[str, str], overrides: Sequence[str]) -> Iterator[str]:
    """Yield overrides for a sweeper or launcher that an experiment's file chose, for the sweep's record."""
    for group in ("hydra/sweeper", "hydra/launcher"):
        override = f"{group}={choices[group]}"
        if choices[group] != "bpexp" and override not in overrides:
            yield override


@contextmanager
def _help_unchecked() -> Iterator[None]:
    """Let Hydra 1.3 have a help text that isn't a string, which argparse refuses from Python 3.14 on."""
    argparse.ArgumentParser._check_help = lambda parser, action: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del argparse.ArgumentParser._check_help  # type: ignore[attr-defined]  # it inherits the real one

"""The Hydra app behind `bpexp train` and `bpexp sweep`."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import chdir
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
    if typed_arms := "arms" in [parse(text).key_or_group for text in protected]:
        protected.insert(0, "arms=null")  # or Hydra would merge them into an experiment's
    session, start = None, Path.cwd()

    def batch(jobs: Sequence[Job], whole: bool) -> list[float]:
        nonlocal session
        from bpexp.sweeps.session import Session  # imports torch, which --help and --cfg can do without

        if not whole:
            require_no_search(jobs)
        session = session or Session(shlex.join(["bpexp", command, *argv]), overrides)
        with chdir(start):  # paths are as they were typed, also under hydra.job.chdir
            return [result.val_error for result in session.train(jobs)]

    def task(config: DictConfig) -> float:
        """Returns the validation error, for Hydra's searching sweepers to minimise."""
        job = to_job(config)
        if alone := HydraConfig.get().mode == RunMode.RUN:
            if typed_arms and job["arms"]:
                raise InputError("arms make a sweep.\nUse bpexp sweep, or add --multirun.")
            job["arms"] = None  # an experiment's are left aside with the rest of its grid
        return batch([job], alone)[0]

    task.batch = batch  # type: ignore[attr-defined]  # for bpexp's launcher
    # Hydra reads sys.argv, allows no flag among the overrides, and by default prints errors its own way.
    sys.argv = [f"bpexp {command}", *protected, *others, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        with own_hydra(), as_input_errors():
            hydra.main(str(CONF), "config", version_base="1.3")(task)()
    except Refusal as refusal:
        raise refusal.args[0] from None
    return session

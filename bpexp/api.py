"""Sweeps and studies from Python."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bpexp.config.compose import compose_jobs
from bpexp.config.plugins.loading import load_plugins
from bpexp.errors import InputError
from bpexp.results import Study
from bpexp.sweeps.session import Session


def sweep(
    *overrides: str,
    data: tuple[Any, Any] | None = None,
    val: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
    cluster: Any = None,
    config_dir: str | Path | None = None,
    quiet: bool = False,
) -> Study:
    """Train every combination of `overrides`, as `bpexp sweep` does, and return the study.

        study = bpexp.sweep("depth=1,2,4", "lr=0.1,1", "seed=range(5)", "out=study")

    `data` is your own `(x, y)`: arrays, tensors or pandas objects. `val` and `test` are like pairs, to score
    in place of rows that are set aside. With `val`, all of `data` trains.
    `cluster` is a Dask `Client`. `config_dir` holds experiments of your own.
    Runs that fail have that `status`, and raise nothing.
    """
    if strays := [override for override in overrides if not isinstance(override, str)]:
        raise InputError(
            f'each override is a string of its own, as in sweep("lr=0.1,1", "depth=2"); got {strays[0]!r}'
        )
    if data is not None and not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError('data takes a pair (x, y). To name a set or a file, use an override: "data=digits".')
    if val is not None and not (data is not None and isinstance(val, tuple | list) and len(val) == 2):
        raise InputError("val takes a pair (x, y), beside data=(x, y).")
    if test is not None and not (data is not None and isinstance(test, tuple | list) and len(test) == 2):
        raise InputError("test takes a pair (x, y), beside data=(x, y). For a file, set data.test_path.")
    extra = [] if config_dir is None else ["--config-dir", str(config_dir)]
    session = Session(
        shlex.join(["bpexp", "sweep", *extra, *overrides]), overrides, data, cluster, quiet, test, val
    )
    session.train(compose_jobs(overrides, config_dir))
    study = Study(session.options.out)
    if session.options.report:
        study.report()
    return study


def load(path: str | Path, plugins: Iterable[str | Path] = ()) -> Study:
    """Open a study. To use networks that have a plug-in activation, name its file in `plugins`."""
    load_plugins(plugins)
    return Study(path)

"""Views of a study: its runs, their means over seeds, and few enough of those to take in at a glance."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bpexp.board.logs import STEP, VALUE, Log, Logs
from bpexp.study import hparams

View = dict[str, Log]

RUNS, MEANS, OVERVIEW = "", "/means", "/overview"  # where they are served
OVERVIEW_CURVES = 24
_RELOAD_SECONDS = 2
# What ranks settings, with the sign that makes more better. A curve serves until its run has finished.
_SCORES = {
    f"{hparams.FINAL}val_accuracy": 1,
    f"{hparams.FINAL}val_rmse": -1,
    "val/accuracy": 1,
    "val/rmse": -1,
}


class LiveStudy:
    def __init__(self, path: Path) -> None:
        self.path, self.logs = path, Logs(path / "tensorboard")
        self._views: dict[str, View] = {RUNS: {}, MEANS: {}, OVERVIEW: {}}
        self._lock, self._due = threading.Lock(), 0.0

    def view(self, name: str) -> View:
        """Reloading waits for a request, so a board that nobody looks at costs nothing."""
        with self._lock:
            if time.monotonic() >= self._due:
                if self.logs.reload():
                    runs = {name: log for name, log in self.logs.runs.items() if hparams.START in log.hparams}
                    settings = means(runs)
                    self._views = {RUNS: runs, MEANS: settings, OVERVIEW: overview(settings)}
                self._due = time.monotonic() + _RELOAD_SECONDS
            return self._views[name]


def means(runs: Mapping[str, Log]) -> View:
    """One entry for each setting. One with a single seed is that run itself."""
    seeds = defaultdict(list)
    for name in sorted(runs):
        seeds[tuple(runs[name].settings.items())].append(name)
    view: View = {}
    for names in seeds.values():
        logs = [runs[name] for name in names]
        if len(logs) == 1:
            view[names[0]] = logs[0]
            continue
        name = f"{names[0].rpartition(',seed=')[0]},mean of {len(logs)}"
        if broken := sum(log.broke_down for log in logs):
            name += f" ({broken} diverged or failed)"
        if name in view:  # long settings are cut short, perhaps to the same text
            name += f" #{len(view)}"
        view[name] = _mean(name, logs)
    return view


def overview(settings: View) -> View:
    """All settings if they are few. Else each at its best rate, and of those the best."""
    if len(settings) <= OVERVIEW_CURVES:
        return settings
    arms: dict[tuple[float | str, ...], str] = {}
    ranked = sorted(settings, key=lambda name: _merit(settings[name]), reverse=True)
    for name in ranked:
        arms.setdefault(tuple(value for key, value in settings[name].settings.items() if key != "lr"), name)
    chosen = list(arms.values()) if len(arms) > 1 else ranked
    return {name: settings[name] for name in chosen[:OVERVIEW_CURVES]}


def _mean(name: str, logs: Sequence[Log]) -> Log:
    """Every point is a mean over all of the seeds, so it ends with the shortest curve.

    Going on with those that are left would flatter a setting for losing its worst seeds.
    """
    scalars = {}
    for tag in set.intersection(*(set(log.scalars) for log in logs)):
        curves = [log.scalars[tag] for log in logs]
        steps, counts = np.unique(np.concatenate(curves)[:, STEP], return_counts=True)
        if len(shared := steps[counts == len(logs)]):  # diagnostics may have been taken at other epochs
            points = np.stack([curve[curve[:, STEP].searchsorted(shared)] for curve in curves])
            with np.errstate(invalid="ignore"):
                scalars[tag] = points.mean(0)
    sessions = {hparams.START: hparams.start_info(name, logs[0].settings | {"seed": hparams.NO_NUMBER})}
    # A setting has failed once any of its seeds has, and has succeeded once all have.
    worst = min(logs, key=lambda log: (not log.broke_down, hparams.END in log.hparams))
    return Log(scalars, hparams=worst.hparams | sessions)


def _merit(log: Log) -> tuple[float, float]:
    """The validation score, with ties going to the lower loss. Test rows play no part."""
    tag = next((tag for tag in _SCORES if tag in log.scalars), None)
    if tag is None or log.broke_down:
        return -math.inf, -math.inf
    loss = log.scalars.get(f"{hparams.FINAL}val_loss", log.scalars["val/loss"])
    score, gain = np.nan_to_num([_SCORES[tag] * log.scalars[tag][-1, VALUE], -loss[-1, VALUE]], nan=-math.inf)
    return round(score, 6), gain  # equal means of float32 accuracies may differ in their last bits

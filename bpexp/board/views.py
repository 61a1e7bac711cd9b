"""Views of a study: its runs, their means over seeds, few enough of those for a glance, and one's layers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from bpexp.analysis.ranking import rank_settings
from bpexp.board.logs import STEP, VALUE, Log
from bpexp.study import hparams
from bpexp.study.names import brief_label, column_keys, telling_keys

OVERVIEW, MEANS, RUNS, LAYERS = "/overview", "/means", "", "/layers"  # where they are served
TITLES = {OVERVIEW: "Overview", MEANS: "Means over seeds", RUNS: "All runs", LAYERS: "Layers"}
OVERVIEW_CURVES = 24
_LOGARITHMIC = ("delta_norm", "gradient_norm", "update_ratio")

Groups = dict[str, list[Log]]
"""The seeds of each setting at each of its rates, by the name of their mean."""


@dataclass(frozen=True)
class View:
    logs: dict[str, Log] = field(default_factory=dict)  # by the name that TensorBoard shows
    caption: str = "No epochs have been logged yet. They appear here as a sweep writes them."
    columns: bytes = b""  # those of the HParams tab


def make_views(logs: Sequence[Log], stored_columns: bytes, growing: Collection[str]) -> dict[str, View]:
    """Return each view by its address.

    The stored columns tell apart the runs that are yet to start as well, so names stay as these arrive.
    The runs whose ids are `growing` are those of epochs=auto, whose ids and epochs change with each round.
    """
    if not logs:
        return dict.fromkeys(TITLES, View())
    stored = HParamsPluginData.FromString(stored_columns).experiment
    planned = [info.name for info in stored.hparam_infos if info.name != "seed"]
    settings = _by_setting(logs, planned)
    rows = [seeds[0].settings for seeds in settings]
    keys = telling_keys(rows, always=planned) or column_keys(rows)

    runs: dict[str, Log] = {}
    groups: Groups = {}
    for seeds in settings:
        grows = any(log.id in growing for log in seeds)
        label = brief_label(seeds[0].settings | ({"epochs": "auto"} if grows else {}), keys)
        groups[_unused(_mean_name(label, seeds), groups)] = seeds
        for log in seeds:
            name = f"{label},seed={log.seed}" if grows else f"{label},seed={log.seed},{log.id}"
            runs[_unused(name, runs)] = log
    means = {name: _mean(name, seeds) for name, seeds in groups.items()}
    chosen, choice = _overview(groups)

    first_shown = [info.name for info in stored.hparam_infos if info.differs and info.name in keys]
    columns = list(dict.fromkeys([*first_shown, *keys]))
    metrics = [info.display_name for info in stored.metric_infos]
    by_setting = hparams.experiment(rows, columns, metrics)
    by_run = hparams.experiment(rows, [*columns, "seed"], metrics) if len(runs) > len(rows) else by_setting
    few = {name: means[name] for name in chosen}
    return {
        OVERVIEW: View(few, f"{choice}, as a mean over seeds.", by_setting),
        MEANS: View(means, "Every setting, as a mean over seeds.", by_setting),
        RUNS: View(runs, "Every run.", by_run),
        LAYERS: max((_layers(name, means[name]) for name in chosen), key=lambda view: len(view.logs)),
    }


def _by_setting(logs: Sequence[Log], planned: Sequence[str]) -> list[list[Log]]:
    """Group the seeds, and give all runs the same keys. One that older runs lack counts only if `planned`."""
    key_sets = [set(keys) for keys in {tuple(log.settings) for log in logs}]
    known = set.union(*key_sets)
    keys = [key for key in planned if key in known]
    keys += sorted(set.intersection(*key_sets).difference(keys))
    groups = defaultdict(list)
    for log, row in zip(logs, hparams.with_same_keys([log.settings for log in logs]), strict=True):
        settings = {key: row[key] for key in keys}
        deciding = tuple(settings[key] for key in keys if key != "data.path")  # a file may move between seeds
        groups[deciding].append(replace(log, settings=settings))
    return list(groups.values())


def _mean_name(label: str, seeds: Sequence[Log]) -> str:
    """No name has brackets, so each works as a filter."""
    if len(seeds) > 1:
        label += f",mean of {len(seeds)}"
    if broken := sum(log.broke_down for log in seeds):
        label += f",{broken} diverged or failed"
    return label


def _unused(name: str, taken: Collection[str]) -> str:
    """Long values are cut short, perhaps to the same text."""
    return f"{name} #{len(taken)}" if name in taken else name


def _mean(name: str, seeds: Sequence[Log]) -> Log:
    """Average the curves. Every point is a mean over all seeds, so a mean ends with the shortest curve.

    Going on with those that are left would flatter a setting for losing its worst seeds.
    """
    if len(seeds) == 1:
        return seeds[0]
    scalars = {}
    for tag in set.intersection(*(set(log.scalars) for log in seeds)):
        curves = [log.scalars[tag] for log in seeds]
        steps, counts = np.unique(np.concatenate(curves)[:, STEP], return_counts=True)
        shared = steps[counts == len(seeds)]  # diagnostics may have been taken at other epochs
        if len(shared):
            points = np.stack([curve[curve[:, STEP].searchsorted(shared)] for curve in curves])
            with np.errstate(invalid="ignore"):
                scalars[tag] = points.mean(axis=0)
    worst_first = [api_pb2.STATUS_FAILURE, api_pb2.STATUS_UNKNOWN, api_pb2.STATUS_SUCCESS]
    status = min((log.status for log in seeds), key=worst_first.index)
    return Log(scalars, settings=seeds[0].settings, id=name, status=status)


def _overview(groups: Groups) -> tuple[list[str], str]:
    """Choose few enough means for a glance, the best first, and say how they were chosen."""
    best = rank_settings(_results(groups))
    ranked = [*best, *(name for name in groups if name not in best)]
    if len(ranked) <= OVERVIEW_CURVES:
        return ranked, "Every setting"
    at_best_rate: dict[tuple[float | str, ...], str] = {}
    for name in ranked:
        but_rate = tuple(value for key, value in groups[name][0].settings.items() if key != "lr")
        at_best_rate.setdefault(but_rate, name)
    choice = "Each setting"
    if 1 < len(at_best_rate) < len(ranked):
        ranked = list(at_best_rate.values())
        choice += " at its best rate"
    if len(ranked) > OVERVIEW_CURVES:
        choice += f" (the best {OVERVIEW_CURVES} of {len(ranked):,})"
    return ranked[:OVERVIEW_CURVES], f"{choice} on validation"


def _results(groups: Groups) -> Iterator[tuple[str, float, float, float]]:
    """Yield each sound run as `rank_settings` takes it. Its curves stand in until it has finished."""
    for name, seeds in groups.items():
        for log in seeds:
            prefix = f"{hparams.FINAL}val_" if log.status == api_pb2.STATUS_SUCCESS else "val/"
            if log.broke_down or f"{prefix}loss" not in log.scalars:
                continue
            if f"{prefix}accuracy" in log.scalars:
                score = log.scalars[f"{prefix}accuracy"][-1, VALUE]
            else:
                score = -log.scalars[f"{prefix}rmse"][-1, VALUE]
            loss = log.scalars[f"{prefix}loss"][-1, VALUE]
            if np.isfinite([score, loss]).all():
                yield name, float(log.settings["lr"]), score, loss


def _layers(name: str, log: Log) -> View:
    """Make a run of each layer, so that one chart has them all. Norms span decades, so take logarithms."""
    layers = defaultdict[str, dict[str, np.ndarray]](dict)
    for tag, points in log.scalars.items():
        measure, _, number = tag.partition("/layer_")
        if measure in _LOGARITHMIC:
            measure = f"log10_{measure}"
            points = points[points[:, VALUE] > 0]
            points[:, VALUE] = np.log10(points[:, VALUE])
        if number and len(points):
            layers[f"layer_{number}"][f"layers/{measure}"] = points
    if not layers:
        return View(caption="No diagnostics have been logged yet.")
    logs = {layer: Log(scalars) for layer, scalars in layers.items()}
    return View(logs, f"The layers of {name}. Layer 1 is next to the input.")

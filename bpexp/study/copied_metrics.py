"""A run that is trained again, to measure more, keeps what plug-ins measured the first time."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from bpexp.study.index import Index
from bpexp.training.records import History, Plan, Progress, Series, State


def with_copied_metrics(
    progress: Progress, plan: Plan, index: Index, load: Callable[[Plan], tuple[State, History] | None]
) -> Progress:
    """Add the copied columns and curves to a finished stack's, from the runs' earlier results."""
    results = list(progress.results or ())
    histories: dict[int, History] = {}
    pieces: dict[str, dict[int, Series]] = {}
    for place, run in enumerate(plan.runs):
        earlier = index.finished.get(run.id)
        if earlier is None:
            continue
        had = earlier.result.metrics
        copied = {name: had[name] for name in plan.log_config.copied_columns if name in had}
        results[place] = replace(results[place], metrics=results[place].metrics | copied)

        if earlier.plan.number not in histories:
            outcome = load(earlier.plan)
            histories[earlier.plan.number] = outcome[1] if outcome else {}
        for tag, (epochs, values) in histories[earlier.plan.number].items():
            if tag in plan.log_config.copied_curves:
                pieces.setdefault(tag, {})[place] = Series(epochs, values[earlier.place])
    curves = {tag: _stacked(by_place, len(plan.runs)) for tag, by_place in pieces.items()}
    return replace(progress, history=progress.history | curves, results=results)


def _stacked(by_place: dict[int, Series], runs: int) -> Series:
    """Put single runs' curves side by side, with NaN where one has no point."""
    epochs = reduce(np.union1d, (curve.epochs for curve in by_place.values()))
    first = next(iter(by_place.values())).values
    values = np.full((runs, len(epochs), *first.shape[1:]), np.nan, np.promote_types(first.dtype, np.float32))
    for place, curve in by_place.items():
        values[place, epochs.searchsorted(curve.epochs)] = curve.values
    return Series(epochs, values)

"""runs.csv, which every contender writes with the same columns, and the accuracy that it shows."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import isfinite, nan
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import Workload


class Result(NamedTuple):
    depth: int
    loss: str
    lr: float
    seed: int
    val_loss: float
    val_accuracy: float
    test_accuracy: float


def unstack(workload: Workload, depth: int, seeds: Iterable[int], scores: np.ndarray) -> Iterator[Result]:
    """Yield one depth's results, from its validation loss and two accuracies as [seeds, settings, 3]."""
    for seed, of_seed in zip(seeds, scores.tolist(), strict=True):
        for (loss, lr), of_run in zip(workload.settings, of_seed, strict=True):
            yield Result(depth, loss, lr, seed, *of_run)


def write_results(folder: Path, results: Iterable[Result]) -> None:
    folder.mkdir(exist_ok=True)
    with (folder / "runs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Result._fields, *results])


def read_results(folder: Path) -> list[Result]:
    with (folder / "runs.csv").open(newline="", encoding="utf-8-sig") as file:
        return [
            Result(
                int(row["depth"]),
                row["loss"],
                float(row["lr"]),
                int(row["seed"]),
                *(float(row[score] or nan) for score in ("val_loss", "val_accuracy", "test_accuracy")),
            )
            for row in csv.DictReader(file)
        ]


def tuned_accuracy(results: Iterable[Result]) -> float | None:
    """Return the mean test accuracy, with the rate chosen on validation for each depth, loss and seed."""
    rivals = defaultdict(list)
    for result in results:
        if isfinite(result.val_loss):
            rivals[result.depth, result.loss, result.seed].append(result)
    chosen = [max(runs, key=lambda run: (run.val_accuracy, -run.val_loss)) for runs in rivals.values()]
    return fmean(run.test_accuracy for run in chosen) if chosen else None

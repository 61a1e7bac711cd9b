"""What runs on a core, a GPU or another machine: a few seconds of one stack at a time, on plain data."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch

from bpexp.backprop.plugins import Plugin
from bpexp.data.dataset import Dataset
from bpexp.study.records import Plan, Progress, State
from bpexp.training.devices import training_mode
from bpexp.training.trainer import Trainer

SECONDS = 2.0  # between a stack's checkpoints, and between updates of its curves


@dataclass(frozen=True)
class Crash:
    """An exception, as text: it may be of a class that only the worker knows."""

    summary: str
    traceback: str


class Worker:
    """Its results depend on the arguments of `advance` alone; all that it keeps is a cache."""

    def __init__(
        self, datasets: dict[str, Dataset], plugins: Sequence[Plugin], device: str, threads: int = 1
    ) -> None:
        for plugin in plugins:
            plugin.install()
        self.datasets, self.device, self.threads = datasets, torch.device(device), threads
        self._split = {
            key: lru_cache(max(16, 10_000_000 // len(data.x)))(data.split) for key, data in datasets.items()
        }
        self._trainer: Trainer | None = None

    def advance(self, plan: Plan, state: State | None) -> Progress | Crash:
        trainer, self._trainer = self._trainer, None
        try:
            with training_mode(self.threads if plan.threaded else 1):
                if not (
                    trainer and state and (trainer.plan.number, trainer.epoch) == (plan.number, state.epoch)
                ):
                    trainer, key = None, plan.recipe.data_id  # free the old one first
                    splits = [self._split[key](seed) for seed in plan.seeds]
                    trainer = Trainer(plan, self.datasets[key], splits, self.device, state)
                progress = trainer.advance(SECONDS)
        except Exception as error:
            return Crash(f"{type(error).__name__}: {error}".splitlines()[0], traceback.format_exc())
        self._trainer = None if progress.results else trainer
        return progress

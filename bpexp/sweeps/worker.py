"""What runs on a core, a GPU or another machine: a few seconds of one stack at a time, on plain data."""

import gc
import threading
import traceback
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import lru_cache

import torch

from bpexp.checking.monitoring import CHECKS
from bpexp.data.dataset import Dataset
from bpexp.engine.choice import engine_for
from bpexp.engine.threads import Threads
from bpexp.training.devices import DTYPES, full_precision
from bpexp.training.records import Plan, Progress, State
from bpexp.training.trainer import Trainer

SECONDS = 2.0  # between a stack's checkpoints, and between updates of its curves


@dataclass(frozen=True)
class Crash:
    """An exception, as text: it may be of a class that only the worker knows."""

    summary: str
    traceback: str


_torchs_generator = threading.Lock()


class Worker:
    """Its results depend on the arguments of `advance` alone; all that it keeps is a cache."""

    def __init__(self, datasets: dict[str, Dataset], device: str, engine: str, threads: Threads) -> None:
        self.datasets, self.engine, self.threads = datasets, engine, threads
        self.device = torch.device(device)
        self._split = {
            key: lru_cache(max(16, 10_000_000 // len(data.x)))(data.split) for key, data in datasets.items()
        }
        self.trainers: dict[int, Trainer] = {}
        """Of the stacks that it left unfinished."""
        self._crashed = False
        self._setting_up: AbstractContextManager = threading.Lock()
        """The first stacks are set up one by one, so that one trains while the others' code is compiled."""

    def advance(self, plan: Plan, state: State | None) -> Progress | Crash:
        """Several threads may call this at once, each for a stack of its own."""
        trainer = self.trainers.pop(plan.number, None)
        if self._crashed and self.device.type == "cuda":
            # Memory may have run out. The exception's frames may still hold some, and while a graph is
            # being captured the allocator can't fall back on its cache.
            gc.collect()
            torch.cuda.empty_cache()
        self._crashed = False
        try:
            with ExitStack() as settings, full_precision(self.device), torch.no_grad():
                if plan.config.random:
                    settings.enter_context(_torchs_generator)
                    gpus = [self.device] if self.device.type == "cuda" else []
                    settings.enter_context(torch.random.fork_rng(gpus))
                if not (trainer and state and (trainer.epoch, trainer.step) == (state.epoch, state.step)):
                    with self._setting_up:
                        trainer = self._start(plan, state)
                    self._setting_up = nullcontext()
                progress = trainer.advance(SECONDS)
        except (Exception, SystemExit) as error:
            self._crashed = True
            return Crash(f"{type(error).__name__}: {error}".splitlines()[0], traceback.format_exc())
        if not progress.results:
            self.trainers[plan.number] = trainer
        return progress

    def _start(self, plan: Plan, state: State | None) -> Trainer:
        key, name = plan.config.data_id, "torch" if plan.config.untraceable else self.engine
        engine = engine_for(name, self.device, DTYPES[plan.config.dtype], self.threads)
        splits = list(map(self._split[key], plan.seeds))
        return Trainer(plan, self.datasets[key], splits, self.device, engine, CHECKS, state)

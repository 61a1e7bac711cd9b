"""What runs on a core, a GPU or another machine: a few seconds of one stack at a time, on plain data."""

import gc
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch

from bpexp.checking.monitoring import CHECKS
from bpexp.config.models import model_of, scales_by_channel
from bpexp.data.dataset import Dataset
from bpexp.engine.threads import Threads
from bpexp.training.devices import DTYPES, full_precision
from bpexp.training.records import Plan, Progress, State
from bpexp.training.stack import engine_for_config
from bpexp.training.trainer import Trainer

SECONDS = 2.0  # between a stack's checkpoints, and between updates of its curves


@dataclass(frozen=True)
class Crash:
    """An exception, as text: it may be of a class that only the worker knows."""

    summary: str
    traceback: str
    out_of_memory: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Self:
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        return cls(summary, "".join(traceback.format_exception(error)), out_of_memory)


class Worker:
    """Trains stacks. Its results depend on the arguments of `advance` alone: all that it keeps is a cache."""

    def __init__(self, datasets: dict[str, Dataset], device: str, engine: str, threads: Threads) -> None:
        self.datasets = datasets
        self.device = torch.device(device)
        self.engine = engine
        self.threads = threads
        self.trainers: dict[int, Trainer] = {}
        """The stacks that it left unfinished, by number."""
        self._split = {
            key: lru_cache(max(16, 10_000_000 // len(data.x)))(data.split) for key, data in datasets.items()
        }
        self._setting_up: AbstractContextManager = threading.Lock()
        """The first stacks are set up one by one, so that one trains while the others' code is compiled."""

    def advance(self, plan: Plan, state: State | None) -> Progress | Crash:
        """Train a stack on from `state`. Several threads may call this at once, each for its own stack."""
        try:
            with self._torch_settings():
                return self._train(plan, state)
        except (Exception, SystemExit) as error:
            crash = Crash.of(error)
        if crash.out_of_memory:
            gc.collect()  # the exception's frames may still hold the stack
        return crash

    def _train(self, plan: Plan, state: State | None) -> Progress:
        trainer = self.trainers.pop(plan.number, None)
        if not (trainer and state and (trainer.epoch, trainer.step) == (state.epoch, state.step)):
            with self._setting_up:
                trainer = self._start(plan, state)
            self._setting_up = nullcontext()
        progress = trainer.advance(SECONDS)
        if not progress.results:
            self.trainers[plan.number] = trainer
        return progress

    def _start(self, plan: Plan, state: State | None) -> Trainer:
        config = plan.config
        data = self.datasets[config.data_id]
        engine = engine_for_config(config, self.engine, self.device, DTYPES[config.dtype], self.threads)
        by_channel = scales_by_channel(model_of(config, data.info).structure)
        splits = [self._split[config.data_id](seed, by_channel) for seed in plan.seeds]
        return Trainer(plan, data, splits, self.device, engine, CHECKS, state)

    @contextmanager
    def _torch_settings(self) -> Iterator[None]:
        # A new thread starts on GPU 0, whichever one its caller has chosen.
        on_gpu = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with on_gpu, full_precision(self.device), torch.no_grad():
            yield

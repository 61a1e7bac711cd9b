"""One stack of a sweep, from its first weights to its results."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from bpexp.config.models import model_of
from bpexp.config.plugins.seeding import seeded_generator, torch_seed
from bpexp.data.dataset import Dataset, Split
from bpexp.engine.loops import Engine
from bpexp.training import device_dataset
from bpexp.training.batches import balance
from bpexp.training.callbacks import Callbacks
from bpexp.training.device_dataset import Carry
from bpexp.training.devices import GpuSync
from bpexp.training.evaluation import Evaluation
from bpexp.training.loop import EpochChunk, TrainingLoop
from bpexp.training.packing import Stored, pack, stored_optimizer, stored_params, unpack
from bpexp.training.records import BY_SEED, Checks, Plan, Progress, State
from bpexp.training.stack import new_stack

LONG_EPOCH = 1.0  # seconds: a longer one is taken in pieces, with checkpoints between them
FIRST_STEPS = 1024  # at most, before the pace is known
_FIRST_WORK = 10**10  # multiply-adds, likewise


class Trainer:
    def __init__(
        self,
        plan: Plan,
        data: Dataset,
        splits: Sequence[Split],
        device: torch.device,
        engine: Engine,
        checks: Checks,
        state: State | None,
    ) -> None:
        """Start the stack, or take it up from `state`. `splits` go with the plan's seeds."""
        self.plan = plan
        self.splits = splits
        self.epoch = state.epoch if state else 0
        self.stack = new_stack(model_of(plan.config, data.info), plan.runs, device, engine)
        train = self._by_seed("train")
        class_weights = balance(data.y[train]) if plan.config.class_weight == "balanced" else None
        carry = Carry(self.stack, device_dataset.of_splits(self.stack, data, splits))
        self.loop = TrainingLoop(carry, plan.seeds, train, class_weights)
        self._gpu_sync = GpuSync(device)
        self._seconds_an_epoch = np.inf
        self._begun: EpochChunk | None = None
        """A long epoch that is under way."""

        with self._seeded():
            self.loop.average()
            self.evaluation = Evaluation(plan, self.loop, data, splits, checks)
            self.status = self.evaluation.status
            self.callbacks = None
            if plan.config.callback != "none":
                assert self.evaluation.kept  # a callback may stop a run, so its weights are kept apart
                self.callbacks = Callbacks(self.loop, self._by_seed("val"), self.status, self.evaluation.kept)
                self.evaluation.callback_states = self.callbacks.states
            if state:
                self._restore(state)
                # A checkpoint's weights may just have blown up, as the next epoch would show.
                self.evaluation.check_step(self.epoch + 1)
            else:
                self.evaluation.check_step(0)
                self.evaluation.train_and_measure(None)

    @property
    def step(self) -> int:
        """How many steps it is into the next epoch."""
        return self._begun.step if self._begun else 0

    @property
    def is_finished(self) -> bool:
        return self.epoch >= self.status.last_epoch.max()

    def advance(self, seconds: float) -> Progress:
        """Train for about this long. Where the breaks fall has no effect on the results."""
        deadline = time.monotonic() + seconds
        while not self.is_finished:
            if self.callbacks and not self._begun:
                self.callbacks.before_epoch(self.epoch)
                if self.is_finished:
                    break
            with self._seeded():
                self._train(deadline - time.monotonic())
            if time.monotonic() >= deadline:
                break
        history = self.evaluation.take_history()
        state = self._state()  # before the last check, which a longer run wouldn't have had
        if not self.is_finished:
            return Progress(state, history)
        with self._seeded():
            return Progress(state, history, self.evaluation.results())

    def _train(self, seconds: float) -> None:
        """Take some whole epochs, or some steps of a long one."""
        start = time.perf_counter()  # on Windows, monotonic() may not tick in so short a time
        steps = self.loop.batches.steps
        first = self.step
        chunk = self._begun or self._begin(self._next_epochs(seconds))
        stop = min(first + self._next_steps(seconds), steps) if len(chunk.epochs) == 1 else steps
        if stop < steps:
            chunk.train(stop)
            self._begun = chunk
        else:
            self.evaluation.train_and_measure(chunk)
            self.epoch = chunk.epochs.stop
            self._begun = None
        self._gpu_sync.wait()
        epochs_done = len(chunk.epochs) * (stop - first) / steps
        self._seconds_an_epoch = (time.perf_counter() - start) / epochs_done

    def _next_epochs(self, seconds: float) -> int:
        """Choose as many epochs as can go to the engine in one call."""
        if self.plan.config.random or self.callbacks:
            return 1
        most = min(
            seconds / max(self._seconds_an_epoch, 1e-9),
            self.loop.epochs_at_once,
            self.evaluation.next_pause(self.epoch) - self.epoch,
            self.status.last_epoch.max() - self.epoch,
        )
        return max(int(most), 1)

    def _next_steps(self, seconds: float) -> int:
        """Choose how much of a single epoch to take. Torch's generator isn't in a checkpoint."""
        batches = self.loop.batches
        if self._seconds_an_epoch < LONG_EPOCH or self.plan.config.random:
            return batches.steps
        step_work = self.stack.runs * self.stack.shared_model.structure.multiply_adds * batches.size
        least = min(max(_FIRST_WORK // step_work, 1), FIRST_STEPS)
        return max(int(seconds / self._seconds_an_epoch * batches.steps), least)

    def _begin(self, epochs: int) -> EpochChunk:
        chunk = self.loop.begin(range(self.epoch, self.epoch + epochs))
        self.evaluation.begin_epochs(chunk)
        return chunk

    def _seeded(self) -> AbstractContextManager[None]:
        """Seed torch's generator for a plug-in that draws from it. Such a run is alone in its stack."""
        if not self.plan.config.random:
            return nullcontext()
        return seeded_generator(torch_seed(self.plan.seeds[0], self.epoch), self.stack.device)

    def _stored(self, finished: bool) -> Stored:
        """Name every tensor that it takes to go on. Once finished, the kept weights have the plain names."""
        structure = self.stack.shared_model.structure
        params = self.stack.state.params
        stored = stored_optimizer(self.stack)
        if kept := self.evaluation.kept:
            stored |= {name: [tensor] for name, tensor in kept.best._asdict().items()}
            stored |= stored_params(structure, params, "trained" if finished else "")
            stored |= stored_params(structure, kept.kept, "" if finished else "kept")
        else:
            stored |= stored_params(structure, params)
        if self._begun and not finished:
            stored |= stored_params(structure, self.evaluation.diagnostics.before, "before")
            stored |= {f"sum.{name}": [total] for name, total in self._begun.inputs.sums.items()}
        return stored

    def _state(self) -> State:
        arrays = pack(self._stored(self.is_finished))
        arrays |= {name: self._by_seed(name) for name in BY_SEED}
        arrays |= {name: array.copy() for name, array in self.status.arrays().items()}
        if self.callbacks:
            arrays |= self.callbacks.arrays()
        return State(self.epoch, arrays, dict(self.status.failures), 0 if self.is_finished else self.step)

    def _restore(self, state: State) -> None:
        self.status.restore(state)
        if self.callbacks:
            self.callbacks.restore(state.arrays)
        if state.step:
            self._begun = self._begin(1)
            self._begun.skip(state.step)
        unpack(state.arrays, self._stored(finished=False))

    def _by_seed(self, name: str) -> np.ndarray:
        return np.stack([getattr(split, name) for split in self.splits])

"""One stack from its first weights to its results."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bpexp.config.sizes import layer_sizes, weight_count
from bpexp.data.dataset import Dataset, Split
from bpexp.engine.loops import Engine
from bpexp.streams import Stream, generator
from bpexp.training.batches import balance
from bpexp.training.devices import DTYPES, GpuSync
from bpexp.training.learning import Learner, Stretch
from bpexp.training.log_config import next_after
from bpexp.training.meters import Meters
from bpexp.training.packing import packed, unpacked
from bpexp.training.probe import Probe
from bpexp.training.records import BY_SEED, Checks, History, Plan, Progress, Result, Series, State, thinned
from bpexp.training.scoring import Scorer
from bpexp.training.source import Source
from bpexp.training.stack import Stack
from bpexp.training.standings import Standings
from bpexp.training.stopping import BestWeights

LONG_EPOCH = 1.0  # seconds: a longer one is taken in pieces, with checkpoints between them
FIRST_STEPS, _FIRST_WORK = 1024, 10**10  # before the pace is known, at most these, or these weights × rows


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
        config, self.plan, self.data, self.splits = plan.config, plan, data, splits
        self.epoch, self._checks = state.epoch if state else 0, checks
        self._seed_torch()
        like = torch.empty(0, dtype=DTYPES[config.dtype], device=device)
        self.stack = stack = Stack.initial(plan.runs, layer_sizes(config, data.info), like, engine)
        source, train = Source.of(stack, data, splits), self._by_seed("train")
        class_weights = balance(data.y[train]) if config.class_weight == "balanced" else None
        self.learner = Learner(stack, source, plan.seeds, train, class_weights)
        self.scorer = Scorer(stack, source, data.info.sizes[1], self.learner.batches.size)
        self._validation = self.scorer.operands(self._by_seed("val"))
        self.probe = Probe(self.learner, plan.log_config, train)
        chooses = any(each.keep == "best" or each.patience for each in stack.configs)
        self.best = BestWeights(stack, self.scorer.call(*self._validation)[1]) if chooses else None
        self.score = "rmse" if data.info.regression else "accuracy"
        self.standings = Standings(stack.runs, config.epochs, self.score)
        self._evaluated, names = plan.log_config.evaluated(config.epochs), plan.log_config.names
        self.meters = Meters(names, self.learner, self.scorer, self._by_seed("val"), len(self._evaluated))
        self._validates_all = chooses or plan.log_config.eval_every == 1
        self._log: dict[str, list[tuple[range, Tensor]]] = defaultdict(list)
        self._gpu_sync, self._seconds_an_epoch = GpuSync(device), np.inf
        self._begun: Stretch | None = None
        """A long epoch that is under way."""

        if state:
            self._restore(state)
        else:
            self._measure(range(0, 1), None)
        if (
            plan.log_config.check
        ):  # a checkpoint's weights may just have blown up, as the next epoch would show
            self.standings.note_step(self.epoch + 1 if state else 0, self.probe.check_step(checks))

    @property
    def step(self) -> int:
        return self._begun.step if self._begun else 0

    def advance(self, seconds: float) -> Progress:
        """Train for about this long. Where the breaks fall has no effect on the results."""
        deadline, first = time.monotonic() + seconds, self.epoch
        while self.epoch < self.standings.last_epoch.max():
            self._work(deadline - time.monotonic())
            if time.monotonic() >= deadline:
                break
        history = self._collect()
        if self.epoch > first:
            rates = self.learner.rates(range(first, self.epoch))
            history["train/lr"] = Series(np.arange(first, self.epoch) + 1, rates)
        history |= self.standings.enter(history, self.best)
        if self.plan.log_config.eval_every != 1:
            history = thinned(history, self.plan)
        if self.epoch < self.standings.last_epoch.max():
            return Progress(self._state(), history)
        if self.best:
            self.best.restore()
        state = self._state()  # without the last check, which a longer run wouldn't have had
        return Progress(state, history, self._finish())

    def _work(self, seconds: float) -> None:
        """Some whole epochs, or some steps of a long one."""
        start, first, steps = time.monotonic(), self.step, self.learner.batches.steps
        stretch = self._begun or self._begin(self._next_epochs(seconds))
        stop = min(first + self._next_steps(seconds), steps) if len(stretch.epochs) == 1 else steps
        self._begun = stretch if stop < steps else None
        if self._begun:
            stretch.take(stop)
        else:
            self._measure(range(self.epoch + 1, stretch.epochs.stop + 1), stretch)
        self._gpu_sync.wait()
        self._seconds_an_epoch = (time.monotonic() - start) / len(stretch.epochs) * steps / (stop - first)

    def _next_epochs(self, seconds: float) -> int:
        """As many as can go to the engine in one call. One with diagnostics goes alone."""
        first, every = self.epoch + 1, self.plan.log_config.check_every
        pauses = self.plan.log_config.metrics or not self._validates_all
        last = min(
            self.epoch + min(seconds / max(self._seconds_an_epoch, 1e-9), self.learner.epochs_at_once),
            first if self.plan.config.random else np.inf,
            next_after(self.epoch, self.probe.due) - 1,
            next_after(self.epoch, self._evaluated) if pauses else np.inf,
            self.standings.last_epoch.max(),
            first + -first % every if every else np.inf,
        )
        return max(int(last) - self.epoch, 1)

    def _next_steps(self, seconds: float) -> int:
        """Of a single epoch. Torch's generator, which a plug-in may draw from, isn't in a checkpoint."""
        batches, stack = self.learner.batches, self.stack
        if self._seconds_an_epoch < LONG_EPOCH or self.plan.config.random:
            return batches.steps
        step_work = stack.runs * weight_count(stack.sizes) * batches.size
        least = min(max(_FIRST_WORK // step_work, 1), FIRST_STEPS)
        return max(int(seconds / self._seconds_an_epoch * batches.steps), least)

    def _begin(self, epochs: int) -> Stretch:
        self._seed_torch()
        if self._is_due(self.epoch + epochs, self.probe.due):
            self.probe.start_epoch()
        return self.learner.begin(range(self.epoch, self.epoch + epochs))

    def _measure(self, epochs: range, stretch: Stretch | None) -> None:
        """End these epochs, counted from 1, with what is due. Epoch 0 is the first weights."""
        last, log_config, latest = epochs[-1], self.plan.log_config, epochs[-1:]
        checked = log_config.check and (
            last == 0 or (log_config.check_every and last % log_config.check_every == 0)
        )
        evaluated = self._is_due(last, self._evaluated)
        validated = epochs if self._validates_all else latest if evaluated or checked else range(0)
        calls, diagnosed = [], None
        if validated:
            validate, validation = self.scorer.call(*self._validation, len(validated))
            calls += [validate, self.best.call(epochs, validation)] if self.best and last else [validate]
        if self._is_due(last, self.probe.due):
            diagnose, diagnosed = self.probe.call()
            calls.append(diagnose)
        together = stretch and validated == epochs
        if stretch:
            stretch.take(self.learner.batches.steps, calls if together else ())
            self._note(epochs, stretch.totals.means(), "train/")
        if calls and not together:
            self.stack.engine.run(calls, self.stack.runs)
        if validated:
            self._note(validated, validation.means(), "val/")
        if diagnosed:
            self._note(latest, self.probe.results(diagnosed, last))
        if evaluated:
            self._note(latest, {tag: each[:, None] for tag, each in self.meters.curves().items()})
        self.epoch = last
        if checked:
            self.standings.checks[last] = self.probe.check_gradients(self._checks)

    @staticmethod
    def _is_due(epoch: int, marks: np.ndarray) -> bool:
        return next_after(epoch - 1, marks) == epoch

    def _note(self, epochs: range, values: dict[str, Tensor], prefix: str = "") -> None:
        for name, each in values.items():
            self._log[prefix + name].append((epochs, each))  # it stays on the device until it is collected

    def _restore(self, state: State) -> None:
        self.standings.restore(state)
        if state.step:
            self._begun = self._begin(1)
            self._begun.skip(state.step)
        for name, array in unpacked(state.arrays, tensors := self._tensors()).items():
            tensors[name].copy_(torch.from_numpy(array).view_as(tensors[name]))

    def _seed_torch(self) -> None:
        """For a plug-in that draws from torch's generator. Its runs train alone, an epoch at a time."""
        if self.plan.config.random:
            torch.manual_seed(generator(self.plan.seeds[0], Stream.PLUGINS, self.epoch).integers(2**63))

    def _collect(self) -> History:
        log, self._log = self._log, defaultdict(list)
        return {
            tag: Series(
                np.concatenate([np.arange(epochs.start, epochs.stop) for epochs, _ in parts]),
                torch.cat([values for _, values in parts], dim=1).cpu().numpy(),
            )
            for tag, parts in log.items()
        }

    def _finish(self) -> list[Result]:
        scores = {f"test_{name}": values for name, values in self.scorer(self._by_seed("test")).items()}
        for part in ("val", "test") if self.data.info.unbalanced else ():
            rows = self._by_seed(part)
            scores[f"{part}_balanced_accuracy"] = self.scorer(rows, balance(self.data.y[rows]))["accuracy"]
        for part in ("val", "test") if self.data.info.regression else ():
            scores[f"{part}_baseline_rmse"] = self._baseline(part)
        scores |= self.meters.columns(self._by_seed("test"))
        sums = torch.stack([each.sum((1, 2)) for each in self.stack.weights.values()])
        finite = sums.isfinite().all(0).cpu().numpy()
        verdicts = self.probe.check_gradients(self._checks) if self.plan.log_config.check else None
        return self.standings.results(scores, finite, verdicts)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = self.stack.stored | self.stack.memories | (self.best.state if self.best else {})
        if self._begun:
            tensors |= self.probe.before | {f"sum.{name}": t for name, t in self._begun.totals.sums.items()}
        return tensors

    def _state(self) -> State:
        arrays = packed({name: tensor.cpu().numpy() for name, tensor in self._tensors().items()})
        arrays |= {name: self._by_seed(name) for name in BY_SEED}
        return State(self.epoch, arrays | self.standings.arrays(), dict(self.standings.failures), self.step)

    def _by_seed(self, name: str) -> np.ndarray:
        return np.stack([getattr(split, name) for split in self.splits])

    def _baseline(self, part: str) -> np.ndarray:
        """For each run, the RMSE of always answering with the mean of its training targets."""
        errors = [
            np.square(self.data.y[getattr(split, part)] - split.target_mean).mean() for split in self.splits
        ]
        return np.sqrt(errors).repeat(self.stack.runs // len(self.splits))

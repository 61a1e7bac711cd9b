"""Everything that is measured of a stack: at the ends of its epochs, and once it has finished."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Tensors
from bpexp.data.dataset import Dataset, Split
from bpexp.engine.loops import Call
from bpexp.training import self_check
from bpexp.training.batches import balance
from bpexp.training.compiled_metrics import Metrics
from bpexp.training.diagnostics import Diagnostics
from bpexp.training.log_config import next_after
from bpexp.training.loop import EpochChunk, TrainingLoop
from bpexp.training.records import Checks, History, Plan, Result, Series, joined, thinned
from bpexp.training.run_metrics import RunMetrics
from bpexp.training.scoring import means, new_scorer
from bpexp.training.status import RunStatus
from bpexp.training.stopping import KeptWeights


class Evaluation:
    def __init__(
        self, plan: Plan, loop: TrainingLoop, data: Dataset, splits: Sequence[Split], checks: Checks
    ) -> None:
        self._plan = plan
        self._log_config = log_config = plan.log_config
        self._loop = loop
        self._stack = stack = loop.stack
        self._data = data
        self._splits = splits
        self._checks = checks
        self._evaluated = log_config.evaluated(plan.config.epochs)
        self._diagnosed = log_config.diagnosed(plan.config.epochs)
        self._has_callback = plan.config.callback != "none"
        self.callback_states: list[dict[str, Any]] | None = None

        self._val = val = self._rows("val")
        self._scorer = new_scorer(loop.carry, val.shape[1], loop.batches.size)
        self._val_batches = self._scorer.batches(val)
        self._sample = self_check.draw_sample(loop)
        self.status = RunStatus(stack.runs, plan.config.epochs, data.info.score)
        self.diagnostics = Diagnostics(loop.carry, self._sample, log_config.histograms, len(self._diagnosed))
        of_runs = log_config.run_metrics
        compiled = [name for name in log_config.names if name not in of_runs]
        self._metrics = Metrics(compiled, loop, self._scorer.size, val, len(self._evaluated))
        self._run_metrics = RunMetrics(log_config, loop, val, self.status) if of_runs else None
        chooses = any(config.keep == "best" or config.patience for config in stack.configs)
        keeps_apart = chooses or self._has_callback or stack.averaged is not None
        self.kept = KeptWeights(stack, val.shape[1]) if keeps_apart else None
        self._validates_all = keeps_apart or log_config.eval_every == 1

        self._on_device: dict[str, list[tuple[range, Tensor]]] = defaultdict(list)
        """The points of each curve, which stay on the device until they are collected."""
        self._collected: list[History] = []

    def next_pause(self, epoch: int) -> float:
        """Return the last epoch that can go to the engine together with the one after `epoch`."""
        pauses = [next_after(epoch, self._diagnosed) - 1]  # an epoch with diagnostics goes alone
        if self._log_config.metrics or not self._validates_all:
            pauses.append(next_after(epoch, self._evaluated))
        if every := self._log_config.check_every:
            pauses.append(math.ceil((epoch + 1) / every) * every)
        return min(pauses)

    def begin_epochs(self, chunk: EpochChunk) -> None:
        if _is_among(chunk.epochs.stop, self._diagnosed):
            self.diagnostics.begin_epoch()

    def train_and_measure(self, chunk: EpochChunk | None) -> None:
        """Train the rest of a chunk, and measure what is due. Without one, measure the first weights."""
        epochs = range(chunk.epochs.start + 1, chunk.epochs.stop + 1) if chunk else range(1)
        epoch = epochs[-1]
        is_evaluated = _is_among(epoch, self._evaluated)
        is_checked = self._is_checked(epoch)
        validated = epochs
        if not self._validates_all:
            validated = epochs[-1:] if is_evaluated or is_checked else range(0)

        calls: list[Call] = []
        if validated:
            validate, validation = self._scorer.call(self._val_batches, len(validated))
            calls += [*self._loop.averaging(), validate]
            if self.kept and epoch > 0:
                calls.append(self.kept.call(epochs, validation))
        diagnostics = None
        if _is_among(epoch, self._diagnosed):
            diagnose, diagnostics = self.diagnostics.call()
            calls.append(diagnose)
        self._run(chunk, calls, after_each_epoch=validated == epochs)

        if chunk:
            self._log(epochs, means(chunk.inputs.sums, self._loop.batches.count), "train/")
            self._log(epochs, {"lr": torch.from_numpy(chunk.rates)}, "train/")
        if validated:
            self._log(validated, means(validation, self._val.shape[1]), "val/")
        if diagnostics:
            self._log(epochs[-1:], self.diagnostics.curves(diagnostics, epoch))
        if is_evaluated:
            self._log(epochs[-1:], {tag: value[:, None] for tag, value in self._metrics.curves().items()})
        if is_checked:
            self.status.gradient_checks[epoch] = self_check.check_gradients(
                self._loop, self._sample, self._checks
            )
        if self._has_callback or self._run_metrics:
            self._collect()  # users' code is called only for the runs that are known to go on
        if self._run_metrics and is_evaluated:
            values = self._run_metrics.measure(np.full(self._stack.runs, epoch), self.callback_states)
            point = np.array([epoch])
            self._collected.append({name: Series(point, value[:, None]) for name, value in values.items()})

    def check_step(self, epoch: int) -> None:
        """Check the compiled step. A failure counts for the runs that reach `epoch`."""
        if self._log_config.check:
            self.status.step_checks[epoch] = self_check.check_step(self._loop, self._sample, self._checks)

    def take_history(self) -> History:
        """Return the curves since the last call, and bring the runs' status up to date with them."""
        self._collect()
        history = joined(*self._collected)
        self._collected = []
        return history if self._log_config.eval_every == 1 else thinned(history, self._plan)

    def results(self) -> list[Result]:
        """Score the kept weights, and check the gradients a last time. The stack trains no further."""
        if self.kept:
            self.kept.restore()
        scores = self._final_scores() | self._metrics.columns(self._rows("test"))
        if self._run_metrics:
            values = self._run_metrics.measure(self.status.kept_epoch, self.callback_states)
            scores |= {name: value for name, value in values.items() if value.ndim == 1}
        sums = [tensor.sum((1, 2)) for p in self._stack.scored_params for tensor in p.values()]
        finite = torch.stack(sums).isfinite().all(0).cpu().numpy()
        verdicts = None
        if self._log_config.check:
            verdicts = self_check.check_gradients(self._loop, self._sample, self._checks)
        return self.status.results(scores, finite, verdicts)

    def _final_scores(self) -> dict[str, np.ndarray]:
        info = self._data.info
        scores: dict[str, np.ndarray] = {}
        # A callback may have edited a run's weights as it stopped the run, after their validation.
        for part in ("val", "test") if self._has_callback else ("test",):
            scores |= {
                f"{part}_{name}": value for name, value in self._scorer.scores(self._rows(part)).items()
            }
        for part in ("val", "test"):
            if info.unbalanced:
                rows = self._rows(part)
                balanced = self._scorer.scores(rows, balance(self._data.y[rows]))
                scores[f"{part}_balanced_accuracy"] = balanced["accuracy"]
            if info.score == "rmse":
                by_seed = [self._data.baseline_rmse(split, part) for split in self._splits]
                scores[f"{part}_baseline_rmse"] = np.repeat(by_seed, self._stack.runs // len(by_seed))
        return scores

    def _run(self, chunk: EpochChunk | None, calls: list[Call], after_each_epoch: bool) -> None:
        if chunk and after_each_epoch:
            chunk.train(after=calls)
            return
        if chunk:
            chunk.train()
        if calls:
            self._stack.engine.run(calls, self._stack.runs)

    def _is_checked(self, epoch: int) -> bool:
        every = self._log_config.check_every
        return self._log_config.check and (epoch == 0 or (every > 0 and epoch % every == 0))

    def _log(self, epochs: range, values: Tensors, prefix: str = "") -> None:
        for name, points in values.items():
            self._on_device[prefix + name].append((epochs, points))

    def _collect(self) -> None:
        history = {}
        for tag, pieces in self._on_device.items():
            epochs = np.array([epoch for some, _ in pieces for epoch in some])
            history[tag] = Series(epochs, torch.cat([points for _, points in pieces], dim=1).cpu().numpy())
        self._on_device.clear()
        self._collected.append(history | self.status.update(history, self.kept))

    def _rows(self, part: str) -> np.ndarray:
        return np.stack([getattr(split, part) for split in self._splits])


def _is_among(epoch: int, marks: np.ndarray) -> bool:
    return next_after(epoch - 1, marks) == epoch

"""Each run's status, kept on the host: whether it has diverged, failed or stopped, and its results so far."""

import math

import numpy as np

from bpexp.training.records import History, Result, Series, State, Verdict
from bpexp.training.stopping import KeptWeights

BLOWN_UP = 1e10  # a loss this many times the first loss, plus one, has diverged though it is finite
NEVER = -1


class RunStatus:
    """Every array has an entry for each run of a stack."""

    def __init__(self, runs: int, epochs: int, score: str) -> None:
        self.last_epoch = np.full(runs, epochs)
        self.kept_epoch = np.full(runs, epochs)
        self.diverged_epoch = np.full(runs, NEVER)
        self.first_loss = np.full(runs, np.nan)
        self.final_loss_diverged = np.full(runs, False)
        self.grad_error = np.full(runs, np.nan)
        columns = ["train_loss", "val_loss", f"train_{score}", f"val_{score}"]
        self.scores = {column: np.full(runs, np.nan) for column in columns}
        """The scores at the kept epoch, by their columns in runs.csv."""
        self.failures: dict[int, str] = {}
        self.gradient_checks: dict[int, list[Verdict]] = {}
        """The checks that `update` hasn't seen yet, by epoch."""
        self.step_checks: dict[int, list[Verdict]] = {}

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays themselves, under the names that a checkpoint gives them."""
        return self.scores | {
            "first_loss": self.first_loss,
            "grad_error": self.grad_error,
            "kept_epoch": self.kept_epoch,
            "last_epoch": self.last_epoch,
            "diverged_epoch": self.diverged_epoch,
            "ends_blown": self.final_loss_diverged,
        }

    def restore(self, state: State) -> None:
        for name, array in self.arrays().items():
            if name in state.arrays:
                array[:] = state.arrays[name]
        self.failures = dict(state.failures)

    def is_healthy(self, epoch: int | np.ndarray) -> np.ndarray:
        """Tell which runs reached this epoch without diverging. The others' weights prove nothing."""
        has_diverged = (self.diverged_epoch != NEVER) & (self.diverged_epoch <= epoch)
        return (epoch <= self.last_epoch) & ~has_diverged

    def healthy_runs(self, epoch: int | np.ndarray) -> list[int]:
        """List the runs that reached this epoch, and have neither diverged nor failed."""
        return [run for run in np.flatnonzero(self.is_healthy(epoch)).tolist() if run not in self.failures]

    def fail(self, run: int, epoch: int, reason: str) -> None:
        self.failures.setdefault(run, reason)
        self.last_epoch[run] = epoch

    def update(self, history: History, kept: KeptWeights | None) -> History:
        """Take in the curves of the latest epochs, and their checks. Return the curve of those checks."""
        if not history:
            return {}
        nothing = Series(np.zeros(0), np.zeros((len(self.last_epoch), 0)))
        validation = history.get("val/loss", nothing)
        if 0 in validation.epochs[:1]:
            self.first_loss[:] = validation.values[:, 0]
        if kept:
            self.kept_epoch[:] = kept.kept_epochs()
            ends = kept.patience_ends()
            np.minimum(self.last_epoch, ends, out=self.last_epoch, where=ends <= validation.epochs[-1])
        else:
            self.kept_epoch[:] = self.last_epoch
        if training := history.get("train/loss"):
            self._note_divergence(self._blown(training))
        # The validation loss counts only at a run's end, since `eval_every` must change no result.
        blown = self._blown(validation)
        _copy_at(self.last_epoch, blown, self.final_loss_diverged)
        for column, values in self.scores.items():
            if series := history.get(column.replace("_", "/", 1)):
                _copy_at(self.kept_epoch, series, values)
        return self._note_checks(blown)

    def results(
        self, scores: dict[str, np.ndarray], finite: np.ndarray, verdicts: list[Verdict] | None
    ) -> list[Result]:
        """Conclude from the kept weights' `scores`, whether they are `finite`, and their last check."""
        diverges_last = (~finite | self.final_loss_diverged) & (self.diverged_epoch == NEVER)
        np.copyto(self.diverged_epoch, self.last_epoch, where=diverges_last)
        if verdicts:
            self._note_gradient_check("after training", self.last_epoch, verdicts, ~finite)
        arrays = {"kept_epoch": self.kept_epoch, **self.scores, "grad_error": self.grad_error, **scores}
        columns = {name: values.tolist() for name, values in arrays.items()}
        results = []
        for run in range(len(self.last_epoch)):
            metrics = {name: values[run] for name, values in columns.items() if math.isfinite(values[run])}
            results.append(self._result(run, metrics))
        return results

    def _result(self, run: int, metrics: dict[str, float]) -> Result:
        evidence = {"grad_error": metrics["grad_error"]} if "grad_error" in metrics else {}
        if run in self.failures:
            return Result("failed", evidence, self.failures[run])
        if self.diverged_epoch[run] != NEVER:
            reason = f"the loss blew up in epoch {self.diverged_epoch[run]}; try a lower lr"
            return Result("diverged", evidence, reason)
        return Result("done", metrics)

    def _blown(self, losses: Series) -> Series:
        limit = BLOWN_UP * (1 + self.first_loss[:, None])
        return Series(losses.epochs, ~(losses.values < limit))

    def _note_divergence(self, blown: Series) -> None:
        applies = blown.values & (blown.epochs <= self.last_epoch[:, None])
        runs = applies.any(1)
        self.diverged_epoch[runs] = blown.epochs[applies[runs].argmax(1)]
        self.last_epoch[runs] = self.diverged_epoch[runs]

    def _note_checks(self, blown: Series) -> History:
        """The gradient checks go first, since they have more to say if both kinds fail."""
        errors = {}
        for epoch, verdicts in self.gradient_checks.items():
            is_blown = blown.values[:, blown.epochs.searchsorted(epoch)]
            errors[epoch] = self._note_gradient_check(f"at epoch {epoch}", epoch, verdicts, is_blown)
        for epoch, verdicts in self.step_checks.items():
            self._note_failures("the check of the compiled step", epoch, verdicts, self.is_healthy(epoch))
        self.gradient_checks = {}
        self.step_checks = {}
        if not errors:
            return {}
        return {"check/grad_error": Series(np.array(list(errors)), np.stack(list(errors.values()), axis=1))}

    def _note_gradient_check(
        self, when: str, epoch: int | np.ndarray, verdicts: list[Verdict], is_blown: np.ndarray
    ) -> np.ndarray:
        applies = self.is_healthy(epoch) & ~is_blown
        errors = np.where(applies, [verdict.error for verdict in verdicts], np.nan)
        np.fmax(self.grad_error, errors, out=self.grad_error)
        self._note_failures(f"the gradient check {when}", epoch, verdicts, applies)
        return errors

    def _note_failures(
        self, check: str, epoch: int | np.ndarray, verdicts: list[Verdict], applies: np.ndarray
    ) -> None:
        epochs = np.broadcast_to(epoch, applies.shape)
        for run, verdict in enumerate(verdicts):
            if verdict.failure is not None and applies[run]:
                self.fail(run, epochs[run], f"{check} failed: {verdict.failure}")


def _copy_at(epochs: np.ndarray, series: Series, values: np.ndarray) -> None:
    """Set each run's value to its point of the series at its own epoch, if there is such a point."""
    runs, points = np.nonzero(series.epochs == epochs[:, None])
    values[runs] = series.values[runs, points]

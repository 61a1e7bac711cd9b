"""Each run's standing, kept on the host: whether it has diverged, failed or stopped, and its metrics."""

import numpy as np

from bpexp.training.records import History, Result, Series, State, Verdict
from bpexp.training.stopping import BestWeights

BLOWN_UP = 1e10  # a loss this many times the first loss, plus one, has diverged though it is finite


class Standings:
    def __init__(self, runs: int, epochs: int, score: str) -> None:
        self._curves = {
            f"{part}_{name}": f"{part}/{name}" for name in ("loss", score) for part in ("train", "val")
        }
        self._values = {name: np.full(runs, np.nan) for name in (*self._curves, "first_loss", "grad_error")}
        self._values |= {"kept_epoch": np.full(runs, epochs), "last_epoch": np.full(runs, epochs)}
        self._values |= {"diverged_epoch": np.full(runs, -1), "ends_blown": np.full(runs, False)}
        self.failures: dict[int, str] = {}
        self.checks: dict[int, list[Verdict]] = {}
        """By epoch, those that `enter` hasn't seen yet."""
        self._steps: tuple[int, list[Verdict]] = 0, []

    @property
    def last_epoch(self) -> np.ndarray:
        return self._values["last_epoch"]

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values.copy() for name, values in self._values.items()}

    def restore(self, state: State) -> None:
        self._values = {name: state.arrays.get(name, unset).copy() for name, unset in self._values.items()}
        self.failures = dict(state.failures)

    def note_step(self, epoch: int, verdicts: list[Verdict]) -> None:
        """Those on the compiled step wait for the gradient check, which has more to say if both fail."""
        self._steps = epoch, verdicts

    def enter(self, history: History, best: BestWeights | None) -> History:
        """Take in the latest epochs. Returns the curve of their checks."""
        if not history:
            return {}
        epochs, val_loss = history.get("val/loss", (np.zeros(0), np.zeros((len(self.last_epoch), 0))))
        if 0 in epochs[:1]:
            self._values["first_loss"] = val_loss[:, 0].copy()
        if best:
            self._values["kept_epoch"] = best.state["kept_epoch"].flatten().long().cpu().numpy()
            patience_ends = best.last_epoch().cpu().numpy()
            np.minimum(self.last_epoch, patience_ends, out=self.last_epoch, where=patience_ends <= epochs[-1])
        else:
            self._values["kept_epoch"] = self.last_epoch.copy()
        limit = BLOWN_UP * (1 + self._values["first_loss"][:, None])
        if losses := history.get("train/loss"):
            self._note_divergence(losses.epochs, ~(losses.values < limit))
        blown = ~(val_loss < limit)  # it counts only at a run's end: `eval_every` must change no result
        runs, places = np.nonzero(epochs == self.last_epoch[:, None])
        self._values["ends_blown"][runs] = blown[runs, places]
        for name, tag in self._curves.items():
            if series := history.get(tag):
                runs, places = np.nonzero(series.epochs == self._values["kept_epoch"][:, None])
                self._values[name][runs] = series.values[runs, places]
        checks, self.checks = self.checks, {}
        errors = [
            self._note_check(f"at epoch {epoch}", epoch, verdicts, blown[:, epochs.searchsorted(epoch)])
            for epoch, verdicts in checks.items()
        ]
        (epoch, verdicts), self._steps = self._steps, (0, [])
        if verdicts:
            self._fail("the check of the compiled step", epoch, verdicts, self._alive(epoch))
        if not checks:
            return {}
        return {"check/grad_error": Series(np.array(list(checks)), np.stack(errors, axis=1))}

    def results(
        self, scores: dict[str, np.ndarray], finite: np.ndarray, verdicts: list[Verdict] | None
    ) -> list[Result]:
        """From the kept weights' test `scores`, whether they are `finite`, and their last check."""
        diverged = self._values["diverged_epoch"]
        np.copyto(diverged, self.last_epoch, where=(~finite | self._values["ends_blown"]) & (diverged < 0))
        if verdicts:
            self._note_check("after training", self.last_epoch, verdicts, ~finite)
        columns = {name: self._values[name] for name in ("kept_epoch", *self._curves, "grad_error")} | scores
        results = []
        for run, values in enumerate(zip(*(column.tolist() for column in columns.values()), strict=True)):
            metrics = {
                name: value for name, value in zip(columns, values, strict=True) if abs(value) < np.inf
            }
            evidence = {"grad_error": metrics["grad_error"]} if "grad_error" in metrics else {}
            if run in self.failures:
                results.append(Result("failed", evidence, self.failures[run]))
            elif diverged[run] >= 0:
                reason = f"the loss blew up in epoch {diverged[run]}; try a lower lr"
                results.append(Result("diverged", evidence, reason))
            else:
                results.append(Result("done", metrics))
        return results

    def _note_divergence(self, epochs: np.ndarray, blown: np.ndarray) -> None:
        blown &= epochs <= self.last_epoch[:, None]
        runs = blown.any(1)
        self.last_epoch[runs] = self._values["diverged_epoch"][runs] = epochs[blown[runs].argmax(1)]

    def _note_check(
        self, when: str, epoch: int | np.ndarray, verdicts: list[Verdict], blown: np.ndarray
    ) -> np.ndarray:
        alive = self._alive(epoch) & ~blown
        errors = np.where(alive, [verdict.error for verdict in verdicts], np.nan)
        np.fmax(self._values["grad_error"], errors, out=self._values["grad_error"])
        self._fail(f"the gradient check {when}", epoch, verdicts, alive)
        return errors

    def _fail(self, check: str, epoch: int | np.ndarray, verdicts: list[Verdict], alive: np.ndarray) -> None:
        failed = alive & [verdict.failure is not None for verdict in verdicts]
        for run in np.flatnonzero(failed).tolist():
            self.failures.setdefault(run, f"{check} failed: {verdicts[run].failure}")
        np.copyto(self.last_epoch, epoch, where=failed)

    def _alive(self, epoch: int | np.ndarray) -> np.ndarray:
        """The runs that a check counts for: the weights of a diverged one prove nothing."""
        diverged = self._values["diverged_epoch"]
        return (epoch <= self.last_epoch) & ((diverged < 0) | (epoch < diverged))

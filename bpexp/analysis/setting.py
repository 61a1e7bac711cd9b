"""One combination of the swept keys, with its rate tuned on validation rows."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from bpexp.analysis.measures import Clock, Measure
from bpexp.analysis.ranking import best_by_seed, by_seed, rank_settings
from bpexp.analysis.runs import ScoredRun, Value
from bpexp.analysis.task import Task

FLAT = 0.005  # a rate is no better than its neighbour within this much accuracy, or this share of the RMSE


@dataclass(frozen=True, eq=False)
class TunedSetting:
    """One arm in one context, with its runs at every rate and seed."""

    context: dict[str, Value]
    arm: dict[str, Value]  # one entry, or none when nothing is compared
    task: Task
    runs: tuple[ScoredRun, ...]

    @property
    def values(self) -> dict[str, Value]:
        return self.context | self.arm

    @cached_property
    def usable(self) -> list[ScoredRun]:
        return [run for run in self.runs if run.usable]

    @cached_property
    def by_seed(self) -> dict[int, list[ScoredRun]]:
        return by_seed(self.runs)

    @cached_property
    def chosen(self) -> dict[int, ScoredRun]:
        return best_by_seed(self.runs)

    def scores(self, measure: Measure) -> list[float]:
        """Return the values of those chosen runs that have one."""
        return [run[measure] for run in self.chosen.values() if not math.isnan(run[measure])]

    def at_rate(self, rate: float) -> list[ScoredRun]:
        return [run for run in self.usable if run.lr == rate]

    @cached_property
    def epochs(self) -> int:
        return min(run.epochs for run in self.runs)

    def ticks(self, clock: Clock) -> int:
        """Return the length of an epoch on that clock."""
        return self.runs[0].steps if clock == "steps" else 1

    @cached_property
    def lost_seeds(self) -> list[int]:
        """The seeds on which every rate diverged."""
        return [seed for seed, runs in self.by_seed.items() if all(run.status == "diverged" for run in runs)]

    @cached_property
    def at_chance(self) -> bool:
        """This is judged on the test rows, which no choice has flattered."""
        return bool(self.chosen) and self.task.at_chance(self.chosen.values(), "test")

    @cached_property
    def learned(self) -> bool:
        """This is judged on the validation rows, as test rows must have no say in what is said of rates."""
        return bool(self.chosen) and not self.task.at_chance(self.chosen.values(), "val")

    @cached_property
    def perfect(self) -> bool:
        """Whether no other rate or budget could score detectably more."""
        if not self.learned:
            return False
        score = _mean_val(self.chosen.values())
        return score >= 1 - FLAT if self.task.score.percent else score <= FLAT * self.task.baseline("val")

    @cached_property
    def rates(self) -> list[float]:
        return sorted({run.lr for run in self.runs})

    @property
    def results(self) -> list[tuple["TunedSetting", float, float, float]]:
        """The usable runs, as `rank_settings` takes them."""
        return [(self, run.lr, run.score.sign * run.val, run.row["val_loss"]) for run in self.usable]

    @cached_property
    def rate(self) -> float:
        """The best rate over all seeds. It is NaN if several were tried and none learned."""
        if not self.learned and len(self.rates) > 1:
            return math.nan
        return rank_settings(self.results).get(self, math.nan)

    @cached_property
    def open_end(self) -> str | None:
        """The end of the rates, "lowest" or "highest", beyond which a better one may lie."""
        if len(self.rates) < 2 or self.perfect:
            return None
        if self.lost_seeds:
            return "lowest"
        ends = {self.rates[0]: ("lowest", self.rates[1]), self.rates[-1]: ("highest", self.rates[-2])}
        if self.rate not in ends or self.rate == 0:
            return None
        end, neighbour = ends[self.rate]
        edge = self.at_rate(self.rate)
        inner = self.at_rate(neighbour)
        if len(inner) < len(edge):
            return end
        score = self.task.score
        flat = FLAT if score.percent else FLAT * _mean_val(edge)
        return end if score.sign * (_mean_val(edge) - _mean_val(inner)) > flat else None


def _mean_val(runs: Iterable[ScoredRun]) -> float:
    return statistics.fmean(run.val for run in runs)

"""Which rates a setting tries next. They come from one sequence: ... 0.1, 0.3, 1, 3, 10 ..."""

import math
from dataclasses import dataclass, replace
from typing import Self

from bpexp.analysis.setting import TunedSetting
from bpexp.limits import MAX_RUNGS

FIRST_STEPS = 2  # the first grid reaches this far to either side of the default rate
STEPS_AT_CHANCE = 4  # and this far if none of its rates learns
FIRST_SIZE = 2 * FIRST_STEPS + 1


def rate_at(step: int) -> float:
    """Return the rate of a step. Step 0 is a rate of 1, and two steps make a factor of 10."""
    mantissa = 3 if step % 2 else 1
    return float(f"{mantissa}e{step // 2}")


def step_of(rate: float) -> int:
    return round(2 * math.log10(rate))


@dataclass(frozen=True)
class RateGrid:
    """The rates from step `low` to step `high`, both included."""

    default: int
    low: int
    high: int

    @classmethod
    def around(cls, default_rate: float) -> Self:
        default = step_of(default_rate)
        return cls(default, default - FIRST_STEPS, default + FIRST_STEPS)

    @property
    def rates(self) -> list[float]:
        return [rate_at(step) for step in range(self.low, self.high + 1)]

    def including(self, step: int) -> Self:
        return replace(self, low=min(self.low, step), high=max(self.high, step))

    def capped(self) -> Self:
        low = max(self.low, self.default - MAX_RUNGS)
        high = min(self.high, self.default + MAX_RUNGS)
        return replace(self, low=low, high=high)

    def widened(self, setting: TunedSetting, fastest_rate: float) -> Self:
        """Add a rate at each end beyond which the best rate, or the fastest, may lie."""
        if not setting.learned and not setting.lost_seeds:
            return self._widened_at_chance(setting)
        grid = self
        if setting.open_end == "lowest":
            grid = grid.including(self.low - 1)
        if setting.open_end == "highest" or fastest_rate == setting.rates[-1]:
            grid = grid.including(self.high + 1)
        return grid

    def _widened_at_chance(self, setting: TunedSetting) -> Self:
        """No rate is best, so go to both sides, unless the highest rate diverges already."""
        if not setting.chosen:
            return self
        grid = self.including(self.default - STEPS_AT_CHANCE)
        if any(run.usable and run.lr == setting.rates[-1] for run in setting.runs):
            grid = grid.including(self.default + STEPS_AT_CHANCE)
        return grid

    def trimmed(self, setting: TunedSetting, fastest_rate: float) -> Self:
        """Keep the rates that are worth more epochs: the best, the fastest, and one on either side."""
        if not setting.learned or setting.lost_seeds:
            return self
        if any(run.status == "failed" for run in setting.runs):
            return self  # a failure must reach the last round, where it is reported
        kept = [step_of(rate) for rate in (setting.rate, fastest_rate) if not math.isnan(rate)]
        return replace(self, low=min(kept) - 1, high=max(kept) + 1).capped()

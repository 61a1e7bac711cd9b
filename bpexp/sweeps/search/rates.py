"""Which rates a setting tries next. They are rungs of one ladder: ... 0.1, 0.3, 1, 3, 10 ..."""

import math
from dataclasses import dataclass, replace
from typing import Self

from bpexp.analysis.setting import TunedSetting
from bpexp.limits import MAX_RUNGS

FIRST, AT_CHANCE = 2, 4  # rungs to either side of the default rate


@dataclass(frozen=True)
class Rungs:
    """From `low` to `high`, both included. Rung 0 is a rate of 1."""

    default: int
    low: int
    high: int

    @classmethod
    def around(cls, rate: float) -> Self:
        return cls(rung := _rung(rate), rung - FIRST, rung + FIRST)

    @property
    def rates(self) -> list[float]:
        return [float(f"{3 if rung % 2 else 1}e{rung // 2}") for rung in range(self.low, self.high + 1)]

    def wanted(self, setting: TunedSetting, fastest: float) -> Self:
        """Wider where the best rate, or the `fastest`, may lie beyond an end."""
        if not setting.learned and not setting.lost_seeds:  # no rate is best, so there is no side to go to
            useless = not any(run.usable and run.lr == setting.rates[-1] for run in setting.runs)
            high = self.high if useless else max(self.high, self.default + AT_CHANCE)
            low = min(self.low, self.default - AT_CHANCE)
            return replace(self, low=low, high=high) if setting.chosen else self
        higher = setting.open_end == "highest" or fastest == setting.rates[-1]
        return replace(self, low=self.low - (setting.open_end == "lowest"), high=self.high + higher)

    def capped(self) -> Self:
        low, high = max(self.low, self.default - MAX_RUNGS), min(self.high, self.default + MAX_RUNGS)
        return replace(self, low=low, high=high)

    def trimmed(self, setting: TunedSetting, fastest: float) -> Self:
        """Those worth more epochs: the best rate and the fastest, with a neighbour on either side."""
        if not setting.learned or setting.lost_seeds or any(run.status == "failed" for run in setting.runs):
            return self  # a failure must reach the last round, where it is reported
        kept = [_rung(rate) for rate in (setting.rate, fastest) if not math.isnan(rate)]
        return replace(self, low=min(kept) - 1, high=max(kept) + 1).capped()


def _rung(rate: float) -> int:
    return round(2 * math.log10(rate))

"""How many epochs the settings on one data set get next."""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Self

from bpexp.analysis.progress import DOUBLING_GAIN, DOUBLING_RMSE_GAIN, Pace
from bpexp.analysis.setting import TunedSetting
from bpexp.limits import MAX_DOUBLINGS


@dataclass(frozen=True)
class Budget:
    first: int
    epochs: int

    @classmethod
    def below(cls, default: int) -> Self:
        """The first is always doubled, so none ends short of the default."""
        return cls(half := math.ceil(default / 2), half)

    @property
    def cap(self) -> int:
        return self.first * 2**MAX_DOUBLINGS

    def doubled(self) -> Self:
        return replace(self, epochs=2 * self.epochs)


def unfinished(setting: TunedSetting, pace: Pace, halfway: TunedSetting | None) -> bool:
    """`halfway` is the setting on half the epochs. It shows gains that a falling rate hides."""
    if not setting.chosen:
        return False  # what diverged stays diverged
    if halfway is None or (not pace.stopped and (not setting.learned or pace.improving)):
        return True
    if setting.perfect or not halfway.chosen:
        return False
    before, after = (statistics.fmean(run.val for run in each.chosen.values()) for each in (halfway, setting))
    if setting.task.info.regression:
        return after < (1 - DOUBLING_RMSE_GAIN) * before
    return after > before + DOUBLING_GAIN

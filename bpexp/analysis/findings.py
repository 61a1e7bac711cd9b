"""Everything that is worked out from a sweep. The table, the verdict and the figures only present it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

from bpexp.analysis.grid import Grid, build_grid
from bpexp.analysis.measures import CLOCKS, Clock
from bpexp.analysis.pairs import Difference, find_differences
from bpexp.analysis.progress import Pace, measure_progress
from bpexp.analysis.selected import Curve, scalar_curves
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import seeds_needed
from bpexp.analysis.tags import family
from bpexp.errors import unknown

if TYPE_CHECKING:
    from bpexp.study.reader import StoredStudy


@dataclass(frozen=True)
class Findings:
    study: "StoredStudy"
    grid: Grid
    progress: dict[TunedSetting, Pace]
    differences: list[Difference]
    clock: Clock
    _curves: dict[str, dict[str, Curve]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, study: "StoredStudy", key: str | None = None, metric: str | None = None, clock: Clock = "epochs"
    ) -> Self:
        if clock not in CLOCKS:
            raise unknown("unit of time", clock, CLOCKS)
        grid = build_grid(study, key, metric)
        progress = measure_progress(study, grid.settings)
        return cls(study, grid, progress, find_differences(grid, progress, clock), clock)

    @cached_property
    def tests(self) -> int:
        """The size of the family that Holm's adjustment covers."""
        return sum(not math.isnan(difference.p_holm) for difference in self.differences)

    def tags(self, name: str) -> list[str]:
        """The tag or family of that name, as far as the chosen runs have it. Histograms don't count."""
        return [tag for tag in family(name, self.study.tags) if self._read(tag)]

    def curves(self, setting: TunedSetting, tag: str) -> list[Curve]:
        """Of the setting's chosen runs, if they have that tag."""
        return [curve for run in setting.chosen.values() if (curve := self._read(tag).get(run.id))]

    def _read(self, tag: str) -> dict[str, Curve]:
        if tag not in self._curves:
            ids = [run.id for setting in self.grid.settings for run in setting.chosen.values()]
            self._curves[tag] = scalar_curves(self.study, ids, tag)
        return self._curves[tag]

    def seeds_to_settle(self, difference: Difference) -> int | None:
        """Under cross-validation, whole rounds of the folds."""
        needed, folds = seeds_needed(difference.estimate, self.tests), difference.arm.task.info.folds or 1
        return needed and folds * math.ceil(max(needed, len(difference.by_seed) + 1) / folds)

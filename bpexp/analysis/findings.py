"""Everything that is worked out from a sweep. The table, the verdict and the figures only present it."""

import math
from functools import cached_property

import numpy as np

from bpexp.analysis.grid import build_grid
from bpexp.analysis.measures import CLOCKS, Clock
from bpexp.analysis.pairs import Difference, find_differences
from bpexp.analysis.progress import measure_progress
from bpexp.analysis.ranking import Place, leaderboard, rivals
from bpexp.analysis.runs import Value
from bpexp.analysis.selected import Curve, family, scalar_curves
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import seeds_needed
from bpexp.config.sweep_record import SearchRecord
from bpexp.errors import unknown
from bpexp.study.reader import StoredStudy


class Findings:
    def __init__(
        self, study: StoredStudy, key: str | None = None, metric: str | None = None, clock: Clock = "epochs"
    ) -> None:
        if clock not in CLOCKS:
            raise unknown("unit of time", clock, CLOCKS)
        self.study = study
        self.clock = clock
        self.grid = build_grid(study, key, metric)
        self.progress = measure_progress(study, self.grid.settings)
        self.differences = find_differences(self.grid, self.progress, clock, study.latest.searching)
        self._curves: dict[str, dict[str, Curve]] = {}

    @cached_property
    def leaderboard(self) -> list[Place]:
        return leaderboard(self.grid.settings)

    @cached_property
    def rivals(self) -> list[Place]:
        return rivals(self.leaderboard)

    @cached_property
    def best_first(self) -> list[TunedSetting]:
        """The settings by rank, and then those that have none."""
        return list(dict.fromkeys([*(place.setting for place in self.leaderboard), *self.grid.settings]))

    @cached_property
    def tests(self) -> int:
        """The size of the family that Holm's adjustment covers."""
        return sum(not math.isnan(difference.p_holm) for difference in self.differences)

    @cached_property
    def searches(self) -> list[SearchRecord]:
        """The searches of the selected sweeps, each once."""
        found = [search for number in self.study.selected if (search := self.study.sweeps[number].search)]
        return [search for place, search in enumerate(found) if search not in found[:place]]

    def as_swept(self, setting: TunedSetting) -> dict[str, Value]:
        """Return a setting's values in the sweep's order, whichever key is compared."""
        keys = (*self.study.latest.swept, "data_id")
        return {key: setting.values[key] for key in keys if key in setting.values}

    def seeds_to_settle(self, difference: Difference) -> int | None:
        """Count the seeds that would establish a gap. Under cross-validation they are whole rounds."""
        needed = seeds_needed(difference.estimate, self.tests)
        if needed is None:
            return None
        folds = difference.arm.task.info.folds or 1
        return folds * math.ceil(max(needed, len(difference.by_seed) + 1) / folds)

    def tags(self, name: str) -> list[str]:
        """List the tag or family of that name, as far as the chosen runs have it as a curve."""
        return [tag for tag in family(name, self.study.tags) if self._read(tag)]

    def curves(self, setting: TunedSetting, tag: str) -> Curve:
        """Return the epochs, and the values of the setting's chosen runs as [epochs, seeds].

        A run that stopped early keeps its last value, so that the other seeds don't take over.
        """
        stored = self._read(tag)
        curves = [stored[run.id] for run in setting.chosen.values() if run.id in stored]
        epochs = max((epochs for epochs, _ in curves), key=len, default=np.zeros(0))
        return epochs, np.array([np.interp(epochs, *curve) for curve in curves]).T

    def _read(self, tag: str) -> dict[str, Curve]:
        if tag not in self._curves:
            ids = [run.id for setting in self.grid.settings for run in setting.chosen.values()]
            self._curves[tag] = scalar_curves(self.study, ids, tag)
        return self._curves[tag]

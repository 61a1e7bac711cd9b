"""Which runs train together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.run_config import Run, RunConfig
from bpexp.config.sizes import layer_sizes
from bpexp.data.info import DatasetInfo
from bpexp.sweeps.cost import GPU_SECONDS_A_LAYER, run_values, step_seconds

_MAX_VALUES = {"cpu": 16_000_000, "cuda": 1_500_000_000}
_SPREAD = 8  # stacks for a cluster, if the runs take this many seconds or more
_WORTH_A_STACK_FOR_EACH_LOSS = 1.0  # seconds: in a shared stack, every run computes every loss


@dataclass(frozen=True)
class Grouping:
    """Runs that can share a stack, as groups of equal size: one for each seed."""

    groups: tuple[tuple[Run, ...], ...]
    info: DatasetInfo

    @property
    def runs(self) -> int:
        return len(self.groups) * len(self.groups[0])

    @property
    def config(self) -> RunConfig:
        return self.groups[0][0].config

    @property
    def shape(self) -> tuple[tuple[int, ...], int]:
        """The layers' sizes, and a batch's rows."""
        return layer_sizes(self.config, self.info), self.config.batch_rows(self.info.sizes[0])

    def seconds(self, device: str = "cpu") -> float:
        """On one core or one GPU, with validation at about a third of training's cost for each row."""
        train, val, _ = self.info.sizes
        overhead = GPU_SECONDS_A_LAYER * (len(self.config.hidden) + 1) * (device == "cuda")
        work = self.runs * step_seconds(*self.shape, device) * (1 + val / train / 3)
        return self.config.epochs * self.config.steps(train) * (overhead + work)

    def by_loss(self) -> list[Self]:
        """Itself alone if its seeds differ in their losses."""
        losses = [[run.config.loss for run in group] for group in self.groups]
        if any(own != losses[0] for own in losses):
            return [self]
        return [self._with_loss(loss) for loss in dict.fromkeys(losses[0])]

    def halves(self) -> list[Self]:
        """Split between seeds if there are several: the runs of one seed share their batches."""
        if len(self.groups) > 1:
            middle = (len(self.groups) + 1) // 2
            return [replace(self, groups=part) for part in (self.groups[:middle], self.groups[middle:])]
        group, middle = self.groups[0], (self.runs + 1) // 2
        return [replace(self, groups=(part,)) for part in (group[:middle], group[middle:])]

    def _with_loss(self, loss: str) -> Self:
        groups = tuple(tuple(run for run in group if run.config.loss == loss) for group in self.groups)
        return replace(self, groups=groups)


def gather(runs: Iterable[Run], infos: Mapping[str, DatasetInfo]) -> list[Grouping]:
    """As few groupings as hold the runs."""
    by_seed: dict[tuple[object, int], list[Run]] = defaultdict(list)
    structure, place = cache(_structure), cache(_place)
    for run in runs:
        by_seed[structure(run.config), run.seed].append(run)
    groupings: dict[object, list[tuple[Run, ...]]] = defaultdict(list)
    for (shared, _), group in sorted(by_seed.items(), key=lambda item: item[0][1]):
        group.sort(key=lambda run: place(run.config))
        groupings[shared, len(group)].append(tuple(group))
    found = [Grouping(tuple(groups), infos[groups[0][0].config.data_id]) for groups in groupings.values()]
    return sorted(found, key=lambda grouping: grouping.groups[0][0].id)  # however the command was worded


def divide(groupings: list[Grouping], device: str, for_cluster: bool = False) -> list[Grouping]:
    """Stacks of a size that suits the device, the longest first. One machine's cores all share in each."""
    total = sum(each.seconds() for each in groupings)
    longest = max(total / _SPREAD, 1) if for_cluster and device == "cpu" else total
    stacks, waiting = [], list[Grouping]()
    for each in groupings:
        apart = device == "cpu" and each.seconds() > _WORTH_A_STACK_FOR_EACH_LOSS
        waiting += each.by_loss() if apart else [each]
    while waiting:
        each = waiting.pop()
        values = each.runs * (run_values(*each.shape) + 20 * each.config.epochs)
        if each.runs > 1 and (values > _MAX_VALUES[device] or each.seconds() > longest or each.config.random):
            waiting += each.halves()
        else:
            stacks.append(each)
    return sorted(stacks, key=lambda each: -each.seconds())


def _place(config: RunConfig) -> tuple[str, str]:
    """In its group. Torch's rounding depends on it, so it mustn't follow the id, in which test rows count."""
    return config.loss, repr(sorted(config.stored.items()))


def _structure(config: RunConfig) -> str:
    """What the runs of a stack have in common: all that shapes the graph of a step."""
    declared, values = RunKeys.settings | settings_in_force(config.values), config.values
    effects = [
        values.get(key) if each.effect == "graph" else values[key] == each.default
        for key, each in declared.items()
        if each.effect != "number" and key in values
    ]
    return repr((effects, config.data_id, config.plugins))

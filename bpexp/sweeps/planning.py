"""Which runs train together: `group_runs` finds those that can, and `divide` sizes the stacks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from bpexp.backprop.structure import Structure
from bpexp.config.keys import RunKeys, settings_in_force
from bpexp.config.models import model_of, named_keys
from bpexp.config.run_config import Run, RunConfig
from bpexp.data.dataset import Dataset
from bpexp.data.info import DatasetInfo
from bpexp.sweeps.cost import GPU_SECONDS_A_LAYER, run_values, step_seconds

_MAX_VALUES = {"cpu": 16_000_000, "cuda": 1_500_000_000}  # that one stack holds
_CLUSTER_STACKS = 8  # at least, if the runs take this many seconds or more
_WORTH_A_STACK_FOR_EACH_LOSS = 1.0  # seconds: in a shared stack, every run computes every loss


@dataclass(frozen=True)
class Grouping:
    """Runs that can share a stack, as groups of equal size: one for each seed."""

    groups: tuple[tuple[Run, ...], ...]
    info: DatasetInfo
    structure: Structure

    @property
    def runs(self) -> tuple[Run, ...]:
        return tuple(run for group in self.groups for run in group)

    @property
    def size(self) -> int:
        return len(self.groups) * len(self.groups[0])

    @property
    def config(self) -> RunConfig:
        return self.groups[0][0].config

    @property
    def batch_rows(self) -> int:
        return self.config.batch_rows(self.info.sizes[0])

    def values(self) -> int:
        """Estimate how many numbers the stack holds, with its curves."""
        one_run = run_values(self.structure, self.batch_rows)
        return self.size * (one_run + 20 * self.config.epochs)

    def seconds(self, device: str = "cpu") -> float:
        """Estimate its time on one core or one GPU. A validation row costs a third of a training row."""
        train, val, _ = self.info.sizes
        step = self.size * step_seconds(self.structure, self.batch_rows, device, self.config.dtype)
        step *= 1 + val / train / 3
        if device == "cuda":
            step += GPU_SECONDS_A_LAYER * len(self.structure.heads)
        return self.config.epochs * self.config.steps(train) * step

    def by_loss(self) -> list[Self]:
        """Split it into one grouping for each loss, unless its seeds differ in their losses."""
        first, *others = ([run.config.loss for run in group] for group in self.groups)
        if any(losses != first for losses in others):
            return [self]
        return [self._with_loss(loss) for loss in dict.fromkeys(first)]

    def halves(self) -> list[Self]:
        """Split it between seeds if there are several, since the runs of one seed share their batches."""
        if len(self.groups) > 1:
            middle = (len(self.groups) + 1) // 2
            return [replace(self, groups=self.groups[:middle]), replace(self, groups=self.groups[middle:])]
        (group,) = self.groups
        middle = (len(group) + 1) // 2
        return [replace(self, groups=(group[:middle],)), replace(self, groups=(group[middle:],))]

    def _with_loss(self, loss: str) -> Self:
        groups = tuple(tuple(run for run in group if run.config.loss == loss) for group in self.groups)
        return replace(self, groups=groups)


def group_runs(runs: Iterable[Run], datasets: Mapping[str, Dataset]) -> list[Grouping]:
    """Put the runs into as few groupings as possible, in an order that the command's wording can't change."""
    structure_of = cache(_structure)
    sort_key = cache(_sort_key)
    by_seed: dict[tuple[int, str], list[Run]] = defaultdict(list)
    for run in runs:
        by_seed[run.seed, structure_of(run.config)].append(run)

    # Seeds stack if they have as many runs, and as many rows, which uneven groups in the data can prevent.
    by_size: dict[object, list[tuple[Run, ...]]] = defaultdict(list)
    for (seed, structure), group in sorted(by_seed.items()):
        group.sort(key=lambda run: sort_key(run.config))
        rows = datasets[group[0].config.data_id].sizes(seed)
        by_size[structure, len(group), rows].append(tuple(group))

    groupings = []
    for groups in sorted(by_size.values(), key=lambda groups: groups[0][0].id):
        info = datasets[groups[0][0].config.data_id].info
        groupings.append(Grouping(tuple(groups), info, model_of(groups[0][0].config, info).structure))
    return groupings


def divide(groupings: list[Grouping], device: str, for_cluster: bool = False) -> list[Grouping]:
    """Cut stacks of a size that suits the device, the longest first. A machine's cores all share in each."""
    max_seconds = sum(grouping.seconds() for grouping in groupings)
    if for_cluster and device == "cpu":
        max_seconds = max(max_seconds / _CLUSTER_STACKS, 1)

    waiting = []
    for grouping in groupings:
        if device == "cpu" and grouping.seconds() > _WORTH_A_STACK_FOR_EACH_LOSS:
            waiting += grouping.by_loss()
        else:
            waiting.append(grouping)

    stacks = []
    while waiting:
        stack = waiting.pop()
        too_large = stack.values() > _MAX_VALUES[device] or stack.seconds() > max_seconds
        if stack.size > 1 and (too_large or stack.config.random):  # torch's generator is seeded for one run
            waiting += stack.halves()
        else:
            stacks.append(stack)
    return sorted(stacks, key=Grouping.seconds, reverse=True)


def _sort_key(config: RunConfig) -> tuple[str, str]:
    """Order a seed's runs. Torch's rounding depends on it, so the id, in which test rows count, won't do."""
    return config.loss, repr(sorted(config.stored.items()))


def _structure(config: RunConfig) -> str:
    """Describe what the runs of a stack have in common: all that shapes the graph of a step."""
    values = config.values
    effects = []
    for key, setting in (RunKeys.settings | settings_in_force(values)).items():
        if key not in values or setting.effect == "number":
            continue
        if setting.effect == "graph":
            effects.append(values[key])
        else:  # it matters only whether it is switched on
            effects.append(values[key] == setting.default)
    if config.model != "mlp":  # its layers may depend in any way on the keys that it names
        effects += [values[key] for key in named_keys(config.model)]
    return repr((effects, config.data_id, config.plugins))

"""Pairs of arms, compared seed by seed on each measure, and what may be concluded from each pair."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from bpexp.analysis.grid import Grid
from bpexp.analysis.measures import Clock, Measure
from bpexp.analysis.progress import Pace
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import ALPHA, Estimate, holm, mean, paired, turning_points

ALL_PAIRS = 8  # with more arms than this, each is compared with the first alone

# What makes a gap large.
LARGE_POINTS = 0.05  # of accuracy,
LARGE_ROWS = 3  # and at least so many test rows
LARGE_RATIO = 2  # of times
LARGE_SHARE = 0.2  # of any other measure


class Outcome(StrEnum):
    DETECTED = "difference"
    UNDETECTED = "no detectable difference"
    UNSETTLED = "a gap that the seeds cannot establish"
    TURNS = "no trend, as it rises and falls"
    SURVIVORS = "no verdict, as the arm that leads diverged on some seeds"
    CHANCE = "no verdict, as both are at chance"
    IDLE_LEADER = "no verdict, as the arm that leads is at chance"
    OTHER_LOSS = "no verdict, as the two minimise different losses"
    UNREACHED = "no verdict, as neither reaches the level"
    MISSED = "no verdict within the epoch budget"
    COARSE = "no verdict, as validation is too seldom to tell"
    ERRATIC = "no verdict, as the times vary too much from seed to seed"
    ONE_SEED = "no verdict from one seed"
    UNPAIRED = "no verdict, as no seed has finished well in both"
    SAME = "the setting has no effect, so these are the same runs"


@dataclass(frozen=True, eq=False)
class Difference:
    """`arm` minus `reference`, on one measure."""

    arm: TunedSetting
    reference: TunedSetting
    measure: Measure
    by_seed: tuple[float, ...]
    estimate: Estimate
    outcome: Outcome
    p_holm: float = math.nan
    missed: dict[TunedSetting, int] = field(default_factory=dict)  # on how many seeds an arm missed the level
    coarse: bool = False  # whether the lead could lie wholly between two validations
    trend: tuple[TunedSetting, ...] = ()  # if given, the difference is that of a line through these arms

    @property
    def ranked(self) -> tuple[TunedSetting, TunedSetting]:
        """The arm that leads, or where no way is better the higher, and then the other."""
        arm_leads = (self.measure.sign or 1) * self.estimate.mean > 0
        return (self.arm, self.reference) if arm_leads else (self.reference, self.arm)

    @property
    def means(self) -> list[float]:
        """The mean score of each of its arms."""
        return [mean(arm.scores(self.measure)) for arm in self.trend or self.ranked]

    @property
    def large_gap(self) -> float:
        """The smallest gap that counts as large."""
        if self.measure.clock:
            return math.log2(LARGE_RATIO)
        if self.measure.percent:
            return max(LARGE_POINTS, min(LARGE_ROWS / self.arm.task.size("test"), LARGE_SHARE))
        return LARGE_SHARE * max(map(abs, self.means))

    @property
    def size(self) -> float:
        """The gap, in units of one that is just large."""
        return abs(self.estimate.mean) / self.large_gap if self.large_gap else 0.0


def find_differences(
    grid: Grid, progress: dict[TunedSetting, Pace], clock: Clock, provisional: bool
) -> list[Difference]:
    """All of a report's tests form one family, so the chance of any false winner in it is ALPHA at most.

    A search that is under way gives each setting rates of its own, and its verdict is `provisional`.
    """
    needed_rates = len(grid.rates) if grid.unfinished and not provisional else 0
    found = []
    for arms in grid.contexts:
        whole = {arm: _whole_seeds(arm, needed_rates) for arm in arms}
        measures = grid.measures(arms[0].task)
        for reference, arm in _pairs(arms):
            seeds = sorted(whole[arm] & whole[reference])
            found += [_in_score((reference, arm), seeds, measure) for measure in measures]
            found.append(_in_speed(arm, reference, seeds, progress, clock))
        line = tuple(arm for arm in arms if whole[arm])
        if grid.key != "lr" and grid.is_ordered(grid.key) and len(line) > 2:  # too high a rate is bad too
            seeds = sorted(set.intersection(*(whole[arm] for arm in line)))
            found.append(replace(_in_score(line, seeds, measures[0]), trend=line))

    p_values = [gap.estimate.p if gap.outcome is Outcome.UNDETECTED else math.nan for gap in found]
    return [
        replace(gap, outcome=_conclusion(gap, p_holm), p_holm=p_holm)
        for gap, p_holm in zip(found, holm(p_values).tolist(), strict=True)
    ]


def _whole_seeds(setting: TunedSetting, needed_rates: int) -> set[int]:
    """Return the seeds with a result and no gap in their rates. A gap would handicap the arm."""
    seeds = set()
    for seed in setting.chosen:
        runs = setting.by_seed[seed]
        if len(runs) >= needed_rates and not any(run.status == "failed" or run.flaw for run in runs):
            seeds.add(seed)
    return seeds


def _pairs(arms: Sequence[TunedSetting]) -> Iterator[tuple[TunedSetting, TunedSetting]]:
    if len(arms) <= ALL_PAIRS:
        return itertools.combinations(arms, 2)
    return itertools.product(arms[:1], arms[1:])


def _in_score(arms: Sequence[TunedSetting], seeds: Sequence[int], measure: Measure) -> Difference:
    """Take the rise of each seed's least-squares line, from first arm to last. For two, it is their gap."""
    places = np.linspace(-0.5, 0.5, len(arms))
    scores = np.array([[arm.chosen[seed][measure] for arm in arms] for seed in seeds]).reshape(-1, len(arms))
    rises = (scores * (places / (places @ places))).sum(axis=1)
    by_seed = tuple(rises[np.isfinite(rises)].tolist())
    estimate = arms[0].task.estimate(by_seed, measure)
    return Difference(arms[-1], arms[0], measure, by_seed, estimate, _obstacle(arms, measure, len(by_seed)))


def _in_speed(
    arm: TunedSetting,
    reference: TunedSetting,
    seeds: Sequence[int],
    progress: dict[TunedSetting, Pace],
    clock: Clock,
) -> Difference:
    """A miss counts as arriving just after the shorter of the two budgets, which can only flatter the arm.

    So the end of the interval that says how slow that arm may be is no bound, and is left out.
    """
    sides = (arm, reference)
    measure = Measure.speed(clock)
    ticks = {side: side.ticks(clock) for side in sides}
    never = min(side.epochs * ticks[side] for side in sides) + 1
    times, earliest = {}, {}
    for side in sides:
        arrivals = [progress[side].arrivals[seed] for seed in seeds]
        times[side] = [min(arrival.epoch * ticks[side], never) for arrival in arrivals]
        earliest[side] = [min(arrival.after * ticks[side] + 1, never) for arrival in arrivals]
    missed = {side: times[side].count(never) for side in sides if never in times[side]}

    by_seed = tuple(math.log2(ours / theirs) for ours, theirs in zip(*times.values(), strict=True))
    soonest = min(times[arm] + times[reference], default=never)
    estimate = paired(by_seed, arm.task.overlap("val"), math.log2(1 + min(ticks.values()) / soonest))
    outcome = _obstacle(sides, measure, len(seeds))
    if len(missed) == 2:
        estimate = Estimate()
        if outcome in (Outcome.UNDETECTED, Outcome.ONE_SEED):
            outcome = Outcome.UNREACHED if soonest == never else Outcome.MISSED
    elif missed:
        estimate = replace(estimate, high=math.nan) if arm in missed else replace(estimate, low=math.nan)

    leader, other = sides if estimate.mean < 0 else sides[::-1]
    coarse = sum(map(math.log2, earliest[other])) < sum(map(math.log2, times[leader]))
    return Difference(arm, reference, measure, by_seed, estimate, outcome, missed=missed, coarse=coarse)


def _obstacle(arms: Sequence[TunedSetting], measure: Measure, seeds: int) -> Outcome:
    """Say why the arms cannot be tested. Those that can are UNDETECTED until their test says otherwise."""
    if len({arm.runs[0].id for arm in arms}) == 1:
        return Outcome.SAME
    if not seeds:
        return Outcome.UNPAIRED
    if measure.name == "loss" and any(arm.runs[0].objective != arms[0].runs[0].objective for arm in arms):
        return Outcome.OTHER_LOSS
    if _needs_learning(measure) and all(arm.at_chance for arm in arms):
        return Outcome.CHANCE
    return Outcome.ONE_SEED if seeds == 1 else Outcome.UNDETECTED


def _needs_learning(measure: Measure) -> bool:
    """Tell whether a lead means nothing at chance. A network that only guesses is well calibrated."""
    return measure.sign != 0 and measure.rows != "train"


def _conclusion(difference: Difference, p_holm: float) -> Outcome:
    if difference.outcome is not Outcome.UNDETECTED:
        return difference.outcome
    leader, other = difference.ranked
    estimate = difference.estimate
    notable = estimate.p < ALPHA or difference.size >= 1

    turns = difference.trend and turning_points(difference.means)
    if turns and (notable or np.ptp(difference.means) >= difference.large_gap):
        return Outcome.TURNS
    if leader in difference.missed:
        return Outcome.MISSED  # its lead may be all due to the times that were cut short
    if difference.missed and not estimate.p < ALPHA:
        return Outcome.MISSED
    if difference.measure.clock and min(-estimate.low, estimate.high) > difference.large_gap:
        return Outcome.ERRATIC  # either arm may be twice as fast as the other
    if not notable:
        return Outcome.UNDETECTED
    if leader.at_chance and _needs_learning(difference.measure) and not difference.trend:
        return Outcome.IDLE_LEADER
    if difference.coarse:
        return Outcome.COARSE
    if not p_holm < ALPHA:
        return Outcome.UNSETTLED
    # Seeds without a result are missing from the pairs, which flatters the arm that lost them.
    return Outcome.SURVIVORS if set(leader.lost_seeds) - set(other.lost_seeds) else Outcome.DETECTED

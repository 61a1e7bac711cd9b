"""Comparisons as sentences. Those that are alike share one, and each says what it rests on."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Clock
from bpexp.analysis.pairs import Difference, Outcome
from bpexp.analysis.phrases import arm_name, decimals, describe, label, listed, score, significant
from bpexp.analysis.progress import Stage
from bpexp.analysis.runs import grouped
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import ALPHA, MOST_SEEDS, Estimate, turning_points
from bpexp.data.wording import count

Group = Sequence[Difference]

SENTENCES = 3  # about the winners on one measure, or about its trends

# What is said of one arm, and of both.
_UNFINISHED = {
    Stage.IMPROVING: ("has not converged", "neither has converged"),
    Stage.CHANCE: ("has not left chance", "neither has left chance"),
    Stage.MEMORISED: ("fits only the training rows", "both fit only the training rows"),
}
_TRENDS = {
    Outcome.DETECTED: "a {direction} trend",
    Outcome.UNSETTLED: "there seems to be a {direction} trend, but the seeds cannot establish it",
    Outcome.UNDETECTED: "no detectable trend",
    Outcome.TURNS: "it rises and falls",
    Outcome.ONE_SEED: "this is one seed",
}


def on_pairs(findings: Findings, pairs: Group) -> Iterator[str]:
    """Say what the pairs of one measure show: the winners first, and then each other outcome once."""
    yield from on_winners(findings, pairs, SENTENCES)
    one_pair = is_one_pair(pairs)
    others = [pair for pair in pairs if pair.outcome is not Outcome.DETECTED]
    groups = grouped(others, lambda pair: pair.outcome).values()
    told = [group for group in groups if group[0].outcome in (Outcome.UNSETTLED, Outcome.UNDETECTED)]
    told.sort(key=lambda group: group[0].outcome is Outcome.UNDETECTED)
    untested = [group for group in groups if group not in told]
    if len(untested) == 1:
        told += untested
    for group in told:
        if group[0].outcome is Outcome.UNSETTLED:
            yield _open_gap(findings, group, one_pair)
        else:
            yield _no_winner(findings, group, len(pairs), one_pair)
    if len(untested) > 1:
        yield f"{sum(map(len, untested)):,} of {len(pairs):,} pairs: no verdict; differences.csv says why."


def on_winners(findings: Findings, pairs: Group, most: int) -> Iterator[str]:
    """An arm that beats the same others in the same contexts gets one sentence for all of that."""
    one_pair = is_one_pair(pairs)
    wins = [pair for pair in pairs if pair.outcome is Outcome.DETECTED]
    wins.sort(key=lambda pair: -pair.size)
    claims: dict[Hashable, list[Difference]] = defaultdict(list)
    for group in grouped(wins, lambda pair: tuple(map(_name, pair.ranked))).values():
        contexts = frozenset(describe(pair.arm.context) for pair in group)
        claims[_name(group[0].ranked[0]), contexts] += group
    groups = sorted(claims.values(), key=len, reverse=True)
    if len(groups) == most + 1:  # saying it takes no more room than counting it
        most += 1
    for group in groups[:most]:
        yield _lead(findings, group, one_pair) + "."
    if unlisted := sum(map(len, groups[most:])):
        yield f"differences.csv has {count(unlisted, 'more difference')}."


def on_trends(findings: Findings, trends: Group) -> Iterator[str]:
    """Give the means at the ends and at any turn, and then what a line through them shows."""
    trends = sorted((trend for trend in trends if trend.outcome in _TRENDS), key=lambda trend: -trend.size)
    groups = list(grouped(trends, _trend_words).values())
    for group in groups[:SENTENCES]:
        trend = group[0]
        scope = _contexts(findings, group)
        words = _trend_words(trend)
        if trend.outcome is Outcome.UNDETECTED and len(group) > 1:
            yield _sentence(scope, f"{words} as {findings.grid.key} grows", [])
            continue
        places = [0, *turning_points(trend.means), -1]
        first, *others = [
            f"{score(trend.means[at], trend.arm.task, trend.measure)} at {describe(trend.trend[at].arm)}"
            for at in places
        ]
        course = f"from {first} to {', then '.join(others)}{_when(findings, [trend])}"
        if len(group) > 1:
            yield _sentence(scope, f"{words}, most at {describe(trend.arm.context)}: {course}", [])
            continue
        if trend.outcome not in (Outcome.TURNS, Outcome.ONE_SEED):
            words += f" ({_signed(trend)} along a fitted line, {_interval(trend, trend.estimate, '+')})"
        yield _sentence(scope, f"{course}: {words}", [])


def pair_name(pair: Difference) -> str:
    return f"{_name(pair.arm)} against {_name(pair.reference)}"


def is_one_pair(pairs: Group) -> bool:
    """Tell whether all are of the same two arms. A title then names them, and the sentences need not."""
    return len(set(map(pair_name, pairs))) == 1


def _trend_words(trend: Difference) -> str:
    return _TRENDS[trend.outcome].format(direction="rising" if trend.estimate.mean > 0 else "falling")


def _lead(findings: Findings, group: Group, one_pair: bool, reservation: str = "") -> str:
    """Say who leads whom, by how much and where. With a `reservation`, the lead only seems to be there."""
    first = group[0]
    leader = _name(first.ranked[0])
    trailing = {_name(pair.ranked[1]) for pair in group}
    losers = listed(name for name in map(_name, findings.grid.settings) if name in trailing)
    gaps = [abs(pair.estimate.mean) for pair in group]
    size = " to ".join(dict.fromkeys([_amount(first, min(gaps)), _amount(first, max(gaps))]))
    if any(pair.missed for pair in group):
        size = f"at least {size}"

    if first.measure.clock:
        verb = "seems to learn" if reservation else "learns"
        against = "" if one_pair else f" as {losers}"
        claim = f"{leader} {verb} {size} times as fast{against} in {first.measure.clock}"
    else:
        if not first.measure.sign:
            way, than = "higher", "than"
        elif reservation or _when(findings, group):
            way, than = "ahead", "of"
        else:
            way, than = "better", "than"
        against = "" if one_pair else f" {than} {losers}"
        claim = f"{leader} {'seems' if reservation else 'is'} {way}{against} by {size}{_unit(first)}"
        claim += _when(findings, group)

    scope = _contexts(findings, group)
    if findings.grid.context and not scope:
        claim += f" {_everywhere(findings, 'every')}"
    if len(group) == 1:
        estimate = first.estimate if first.estimate.mean > 0 else -first.estimate
        claim += f" ({_interval(first, estimate)})"
    return _sentence(scope, claim + reservation, _provisos(findings, group), end="")


def _open_gap(findings: Findings, group: Group, one_pair: bool) -> str:
    """Name the largest gap that the seeds leave open, and say why they do."""
    gap = max(group, key=lambda pair: pair.size)
    reservation = f", but {count(len(gap.by_seed), 'seed')} cannot establish it"
    if gap.estimate.p < ALPHA:
        reservation += f" after Holm's adjustment for {count(findings.tests, 'test')}"
    if needed := findings.seeds_to_settle(gap):
        reservation += f"; about {needed} seeds would"
    elif gap.estimate.overlap:
        reservation += "; more are unlikely to, as seeds share rows"
    else:
        reservation += f"; even {MOST_SEEDS} are unlikely to"
    others = f" So it is with {count(len(group) - 1, 'smaller gap')}." if len(group) > 1 else ""
    return f"{_lead(findings, [gap], one_pair, reservation)}.{others}"


def _no_winner(findings: Findings, group: Group, total: int, one_pair: bool) -> str:
    """Say an outcome once for a group, which is among so many pairs in `total`."""
    first = group[0]
    claim = first.outcome.value
    scope = ""
    if len(group) == total > 1:
        if first.outcome is Outcome.UNDETECTED:
            claim += f" {_everywhere(findings, 'any')}"
    elif one_pair:
        scope = _contexts(findings, group)
    elif len(group) == 1:
        scope = ", ".join(filter(None, [_contexts(findings, group), pair_name(first)]))
    else:
        scope = f"{len(group):,} of {total:,} pairs"
    return _sentence(scope, claim + _evidence(findings, group), _provisos(findings, group))


def _evidence(findings: Findings, group: Group) -> str:
    """Give the figures behind an outcome that names no winner, where they mean something."""
    first = group[0]
    if first.outcome is Outcome.UNDETECTED and len(group) > 1:
        estimates = [_as_said(pair) for pair in group]
        low = _amount(first, min(estimate.low for estimate in estimates), "+")
        high = _amount(first, max(estimate.high for estimate in estimates), "+")
        return f"{_when(findings, group)} (every 95% CI lies within {low} to {high}{_unit(first)})"
    if len(group) > 1:
        return ""
    if first.outcome is Outcome.MISSED:
        return f" ({_misses(first)})"
    if first.outcome is Outcome.ONE_SEED and not first.missed:
        return f" ({_signed(first)})"
    if first.outcome in (Outcome.UNDETECTED, Outcome.SURVIVORS, Outcome.IDLE_LEADER) and not first.missed:
        return f"{_when(findings, group)} ({_signed(first)}, {_interval(first, _as_said(first), '+')})"
    return ""


def _provisos(findings: Findings, group: Group) -> list[str]:
    """Say what more training, other rates or another unit of time could overturn."""
    clauses: Counter[str] = Counter()
    for pair in group:
        if pair.outcome in (Outcome.DETECTED, Outcome.UNSETTLED):
            clauses.update([*_stages(findings, pair), *_other_unit(findings, pair), *_rate(findings, pair)])
        elif pair.outcome is Outcome.UNDETECTED:
            clauses.update(_stages(findings, pair))
    if len(group) == 1:
        return list(clauses)
    return [words if n == len(group) else f"in {n:,} of these {words}" for words, n in clauses.most_common(1)]


def _stages(findings: Findings, pair: Difference) -> list[str]:
    """Speed is measured on the way, so it doesn't matter to it where the arms ended."""
    if pair.measure.clock:
        return []
    stages = {arm: findings.progress[arm].stage for arm in pair.trend or pair.ranked}
    stages = {arm: stage for arm, stage in stages.items() if stage in _UNFINISHED}
    if len(stages) == 2 and len(set(stages.values())) == 1 and not pair.trend:
        return [_UNFINISHED[stages[pair.arm]][1]]
    return [f"{_name(arm)} {_UNFINISHED[stage][0]}" for arm, stage in stages.items()]


def _when(findings: Findings, group: Group) -> str:
    """A comparison of arms that haven't finished holds for their number of epochs alone."""
    if not any(_stages(findings, pair) for pair in group):
        return ""
    epochs = sorted({arm.epochs for pair in group for arm in pair.ranked})
    if len(epochs) == 1:
        return f" after {count(epochs[0], 'epoch')}"
    return f" after {epochs[0]:,} to {epochs[-1]:,} epochs"


def _other_unit(findings: Findings, pair: Difference) -> list[str]:
    """Where an epoch has more steps in one arm, the two units tell different stories."""
    if not pair.measure.clock or pair.arm.ticks("steps") == pair.reference.ticks("steps"):
        return []
    unit: Clock = "steps" if pair.measure.clock == "epochs" else "epochs"
    times = []
    for arm in pair.ranked:
        ticks = arm.ticks(unit)
        epochs = findings.progress[arm].median_epochs
        times.append(f"over {arm.epochs * ticks:,}" if math.isinf(epochs) else f"{epochs * ticks:,.10g}")
    return [f"in {unit} it takes {times[0]} against {times[1]}"]


def _rate(findings: Findings, pair: Difference) -> list[str]:
    """A rate that wasn't tried could help the arm that trails."""
    other = pair.ranked[1]
    if not findings.grid.rates or not pair.measure.sign:
        return []
    if len(other.rates) == 1:
        return [f"{_name(other)} was tried at lr={label(other.rates[0])} alone"]
    if pair.measure.clock:
        limited = findings.progress[other].rate == other.rates[-1]
        return [f"{_name(other)} was fastest at the highest rate tried"] if limited else []
    return [f"{_name(other)} did best at the {other.open_end} rate tried"] if other.open_end else []


def _contexts(findings: Findings, group: Group) -> str:
    """Name the contexts of a group, unless it has them all."""
    grid = findings.grid
    present = {describe(pair.arm.context) for pair in group}
    contexts = [arms[0].context for arms in grid.contexts if describe(arms[0].context) in present]
    if len(contexts) == len(grid.contexts):
        return ""
    if len(contexts) == 1:
        return describe(contexts[0])
    # They may be all the contexts in which one key has certain values.
    for key in grid.context:
        values = dict.fromkeys(context[key] for context in contexts)
        matching = sum(arms[0].context[key] in values for arms in grid.contexts)
        if len(values) <= 6 and matching == len(contexts):
            return f"{key}={','.join(map(label, values))}"
    return f"{len(contexts):,} of {len(grid.contexts):,} settings"


def _everywhere(findings: Findings, quantifier: str) -> str:
    keys = findings.grid.context
    if not keys:
        return f"in {quantifier} pair"
    is_noun = len(keys) == 1 and "." not in keys[0]
    return f"at {quantifier} {keys[0]}" if is_noun else f"in {quantifier} setting"


def _as_said(pair: Difference) -> Estimate:
    """A time is said as a speed, so its sign turns."""
    return -pair.estimate if pair.measure.clock else pair.estimate


def _signed(pair: Difference) -> str:
    """Set `arm` against `reference`, whichever leads."""
    return _amount(pair, _as_said(pair).mean, "+z") + _unit(pair)


def _interval(pair: Difference, estimate: Estimate, sign: str = "") -> str:
    low = _amount(pair, estimate.low, sign)
    if pair.missed:
        return f"95% CI {low} or more; {_misses(pair)}"
    text = f"95% CI {low} to {_amount(pair, estimate.high, sign)}"
    if len(pair.by_seed) < len(pair.arm.by_seed | pair.reference.by_seed):
        text += f", on {len(pair.by_seed)} seeds"
    return text


def _misses(pair: Difference) -> str:
    (first, seeds), *others = pair.missed.items()
    text = f"{_name(first)} missed the level on {seeds:,} of {len(pair.by_seed):,} seeds"
    return text + "".join(f", and {_name(other)} on {n:,}" for other, n in others)


def _amount(pair: Difference, value: float, sign: str = "") -> str:
    if pair.measure.clock:
        return f"{2**value:.{1 if value >= 0 else 2}f}"
    if pair.measure.percent:
        return f"{100 * value:{sign}.{decimals(pair.arm.task)}f}"
    return significant(value, 3, sign)


def _unit(pair: Difference) -> str:
    if pair.measure.clock:
        return f" times as fast in {pair.measure.clock}"
    return " points" if pair.measure.percent else ""


def _name(setting: TunedSetting) -> str:
    return arm_name(setting.arm)


def _sentence(scope: str, claim: str, provisos: Sequence[str], end: str = ".") -> str:
    text = "; ".join([claim, *provisos]) + end
    return f"{scope}: {text}" if scope else text

"""The answer in plain words."""

from pathlib import Path

from bpexp.analysis import sentences
from bpexp.analysis.commands import train_alone
from bpexp.analysis.courses import courses
from bpexp.analysis.findings import Findings
from bpexp.analysis.grid import Grid
from bpexp.analysis.measures import BALANCED, ROWS, Measure
from bpexp.analysis.pairs import Difference, Outcome
from bpexp.analysis.phrases import Section, arm_name, describe, first_few, label, listed, score
from bpexp.analysis.ranking import Place, best_run
from bpexp.analysis.runs import grouped
from bpexp.analysis.statistics import mean
from bpexp.data.wording import count

LISTED_MEANS = 6  # settings whose means a published result is set beside


def answer(findings: Findings, out: Path | None = None) -> list[Section]:
    """Commands name the study as `out`. Without it they keep the path as typed, as a shared file should."""
    grid = findings.grid
    if not any(setting.chosen for setting in grid.settings):
        why = "Every run diverged." if grid.all_diverged else "No run has a result that can be used."
        return [Section("No result", [why])]

    if grid.ranked:
        sections = [_best(findings, out), _winners(findings)]
    else:
        sections = [*_own_result(findings), _best(findings, out)]
    sections = [section for section in sections if section.lines]
    if findings.study.latest.searching or grid.unfinished:
        sections[0] = Section(f"{sections[0].title} (provisional)", sections[0].lines)
    return sections


def _own_result(findings: Findings) -> list[Section]:
    """Open with the experiment's curves, or its means, and set the published result beside them."""
    grid = findings.grid
    sections = list(courses(findings))
    if "published" not in grid.question:
        return [*sections, *_comparisons(findings)]
    measures = {grid.measures(task)[0] for task in grid.tasks}
    has_curves = any(map(findings.tags, grid.question.get("plots", ())))
    if 1 < len(grid.settings) <= LISTED_MEANS and len(measures) == 1 and not has_curves:
        sections.insert(0, _means(grid, measures.pop()))
    first, *others = [*sections, *_comparisons(findings)]
    return [Section(first.title, [*first.lines, f"Published: {label(grid.question['published'])}"]), *others]


def _means(grid: Grid, measure: Measure) -> Section:
    lines = []
    for arms in grid.contexts:
        means = []
        for arm in arms:
            value = score(mean(arm.scores(measure)), arm.task, measure)
            means.append(f"{value} for {arm_name(arm.arm)}" if arm.arm else value)
        context = describe(arms[0].context)
        lines.append(f"{context}: {listed(means)}." if context else f"{listed(means)}.")
    return Section(_title(grid, measure), lines)


def _comparisons(findings: Findings) -> list[Section]:
    """Give a section to each measure. Unless the experiment orders them, those with a winner come first."""
    by_measure = grouped(findings.differences, lambda difference: difference.measure)
    if not by_measure:
        return [_no_comparison(findings.grid)]

    def standing(measure: Measure) -> tuple[bool, bool]:
        undecided = all(difference.outcome is not Outcome.DETECTED for difference in by_measure[measure])
        return undecided and not findings.grid.metric, bool(measure.clock)

    measures = list(findings.grid.answering.values()) or sorted(by_measure, key=standing)
    return [_comparison(findings, measure, by_measure.get(measure, [])) for measure in measures]


def _comparison(findings: Findings, measure: Measure, differences: list[Difference]) -> Section:
    trends = [difference for difference in differences if difference.trend]
    pairs = [difference for difference in differences if not difference.trend]
    subject = f"by {findings.grid.key}"
    if sentences.is_one_pair(pairs):
        subject = sentences.pair_name(pairs[0])
    elif len({arm_name(pair.reference.arm) for pair in pairs}) == 1:
        subject += f", each against {arm_name(pairs[0].reference.arm)}"
    lines = [*sentences.on_trends(findings, trends), *sentences.on_pairs(findings, pairs)]
    return Section(f"{_title(findings.grid, measure)}, {subject}", lines)


def _winners(findings: Findings) -> Section:
    """Beside a ranking, only what holds along the compared key is worth a line."""
    grid = findings.grid
    measure = grid.tasks[0].score
    pairs = [gap for gap in findings.differences if gap.measure == measure and not gap.trend]
    subject = sentences.pair_name(pairs[0]) if len(grid.order.get(grid.key or "", ())) == 2 and pairs else ""
    title = f"{_title(grid, measure)}, {subject or f'by {grid.key}'}"
    return Section(title, list(sentences.on_winners(findings, pairs, most=1)))


def _no_comparison(grid: Grid) -> Section:
    task = grid.tasks[0]
    if len(grid.tasks) > 1:
        why = "Scores on different data sets are listed side by side, and never pooled or paired."
        return Section("No comparison", [why])
    if grid.key:
        return Section("No comparison", [f"No two values of {grid.key} have finished in the same setting."])
    if len(grid.settings) > 1:
        return Section("No comparison", [])
    measure = grid.measures(task)[0]
    scores = grid.settings[0].scores(measure)
    seeds = f"as the mean of {len(scores):,} seeds" if len(scores) > 1 else "on one seed"
    return Section(_title(grid, measure), [f"{score(mean(scores), task, measure)}, {seeds}."])


def _best(findings: Findings, out: Path | None) -> Section:
    """Name the setting and the run that `best`, `predict` and `export` take."""
    title = "Best setting on validation"
    if not findings.leaderboard or len(findings.grid.runs) == 1:
        return Section(title, [])
    best, *others = findings.leaderboard
    task = best.setting.task
    run = best_run(best.runs)
    assert run is not None
    result = f"{_setting(findings, best)}: {task.score.validation.noun} {score(best.score, task)}"
    if not best.setting.learned:
        result += ", which is no better than chance"
    lines = [f"{result}."]

    rivals = findings.rivals
    if others and len(best.runs) == 1:
        lines.append("One seed can't tell how much of the order is luck.")
    elif rivals and len(rivals) == len(others) and not findings.grid.ranked:
        lines.append("No other is detectably worse.")
    elif rivals:
        names = first_few([_setting(findings, place) for place in rivals], 2)
        which = f": {names}" if findings.grid.ranked else ""
        lines.append(f"{len(rivals):,} of {count(len(others), 'other')} can't be told from it{which}.")
    elif others:
        lines.append("All others are detectably worse.")

    lines.append(f"predict and export use its run {run.id}.")
    if not findings.grid.ranked:
        return Section(title, [" ".join(lines)])
    lines[-1] += f" To train that alone:\n{train_alone(findings.study, run, out)}"
    return Section(title, lines)


def _setting(findings: Findings, place: Place) -> str:
    values = findings.as_swept(place.setting)
    if findings.grid.rates or not values:
        values["lr"] = place.rate
    return describe(values)


def _title(grid: Grid, measure: Measure) -> str:
    """Name a measure, with the rows that it really comes from."""
    if measure.clock:
        return "Speed of learning"
    if not measure.rows:
        return label(measure.noun)
    noun = "Balanced test accuracy" if measure == BALANCED else measure.noun[0].upper() + measure.noun[1:]
    sources = {task.info.rows_of(measure.rows) for task in grid.tasks}
    if sources != {measure.rows}:
        noun += f" (on the {listed(ROWS[rows] for rows in sorted(sources))} rows)"
    if any(task.info.splitting == "by_time" for task in grid.tasks):
        noun += " in one period"
    return label(noun)

"""What a reader must know before trusting the verdict, and what to run next. The gravest comes first."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bpexp.analysis.commands import advice, is_sweep, may_search, more_epochs
from bpexp.analysis.findings import Findings
from bpexp.analysis.pairs import Outcome
from bpexp.analysis.phrases import RATE_REACH, Section, describe, first_few, label, listed
from bpexp.analysis.progress import Stage
from bpexp.analysis.runs import value_of
from bpexp.analysis.setting import TunedSetting
from bpexp.data.wording import count
from bpexp.limits import MAX_RUNS

STEP = 3  # a grid of rates is extended by this factor, twice
NAMED = 2  # settings in one note. The table marks them all.
ENOUGH_SEEDS = 10

_STAND_INS = {
    "train": "The scores are from the training rows: they show fitting, not generalisation.",
    "val": "The test scores are from the validation rows, which also chose the rates and the best setting.",
}


def caveats(findings: Findings, out: Path | None = None) -> Section:
    return Section("Read with care", _lines(findings, out))


def _lines(findings: Findings, out: Path | None) -> list[str]:
    if findings.grid.all_diverged:
        return [*_missing(findings, out), _lower_rates(findings, out)]
    return [
        *_missing(findings, out),
        *_rows(findings),
        *_unanswered(findings),
        *_lost_seeds(findings),
        *_training(findings, out),
        *_caps(findings),
        *_rates(findings, out),
        *_divergence(findings),
        *_seeds(findings, out),
    ]


def _missing(findings: Findings, out: Path | None) -> Iterator[str]:
    study, grid = findings.study, findings.grid
    for flaw, runs in Counter(run.flaw for run in grid.runs if run.flaw).items():
        note = f"Left out for a flaw, {runs:,} of {count(len(grid.runs), 'run')}: {label(flaw).rstrip('.')}."
        yield note + advice(study, out, "To train sound ones")
    if study.latest.searching:
        yield "The search for rates or epochs has not finished." + advice(study, out, "To finish it")
    elif grid.unfinished:
        total = len(grid.runs) + grid.unfinished
        yield (
            f"{grid.unfinished:,} of the sweep's {total:,} runs have not finished. A seed that lacks a rate "
            f"is left out of the comparisons.{advice(study, out, 'To finish them')}"
        )
    if failed := sum(run.status == "failed" for run in grid.runs):
        yield f"{count(failed, 'run')} failed, and the `error` column of runs.csv says why."


def _rows(findings: Findings) -> Iterator[str]:
    """Say which rows the scores are from, where they aren't test rows that each seed draws anew."""
    notes = []
    for task in findings.grid.tasks:
        info = task.info
        if info.rows_of("test") != "test":
            notes.append(_STAND_INS[info.rows_of("test")])
        elif info.rows_of("val") != "val":
            notes.append("There are no validation rows, so the training rows made every choice.")
        if info.splitting == "by_time":
            period = f" ({label(info.order)} {' to '.join(map(label, info.period))})" if info.period else ""
            notes.append(
                f"The scores cover one period{period}, and another may differ. The intervals cover "
                "training's luck alone."
            )
        elif findings.differences and info.rows_of("test") == "test" and not task.overlap("test"):
            notes.append("Every seed has the same test rows, so the intervals cover training's luck alone.")
    yield from dict.fromkeys(notes)


def _unanswered(findings: Findings) -> Iterator[str]:
    question = findings.grid.question
    lacking = [name for name in question.get("compare_metrics", ()) if name not in findings.grid.answering]
    if "plots" in question:
        from bpexp.analysis.figures import can_draw  # imports matplotlib, which other verdicts do without

        lacking += [name for name in question["plots"] if not can_draw(findings, name)]
    if lacking:
        yield f"The experiment asks for {listed(map(label, lacking))}, which these runs don't give."
    if question.get("compare_by", findings.grid.key) != findings.grid.key:
        yield f"The experiment compares by {label(question['compare_by'])}, which these runs don't vary."


def _training(findings: Findings, out: Path | None) -> Iterator[str]:
    if at_chance := _in_stage(findings, Stage.CHANCE):
        yield f"No better than chance: {_names(findings, at_chance)}."
    if memorised := _in_stage(findings, Stage.MEMORISED):
        yield f"Fits the training rows, but not yet the test rows: {_names(findings, memorised)}."
    improving = _in_stage(findings, Stage.IMPROVING)
    if short := [setting for setting in improving if not findings.progress[setting].stopped]:
        note = f"Still improving, so more epochs may change the result: {_names(findings, short)}."
        yield note + more_epochs(findings.study, out, findings.grid.settings)
    if stopped := [setting for setting in improving if findings.progress[setting].stopped]:
        remedy = "more patience" if value_of(stopped[0].runs[0].row.get("patience")) else "a later stop"
        yield f"Still improving, so {remedy} may change the result: {_names(findings, stopped)}."


def _caps(findings: Findings) -> Iterator[str]:
    """Say where a cap ended a search."""
    for search in findings.searches:
        if search["rate_capped"]:
            yield f"lr=auto stopped at its cap, {RATE_REACH}. To go further, list the rates."
        for budget in search["budgets"]:
            if budget["cut_short"]:
                yield (
                    f"epochs=auto stopped at its cap of {budget['cap']:,} on {label(budget['data'])}, before "
                    "every setting had converged. To go further, give epochs a number."
                )


def _rates(findings: Findings, out: Path | None) -> Iterator[str]:
    """The advice is the same whichever key is compared, as it looks at each setting by itself."""
    study, grid = findings.study, findings.grid
    sweep = study.latest
    settings = [setting for setting in grid.tunings if setting.chosen or setting.lost_seeds]
    rates = sorted({run.lr for run in grid.runs})
    widest = _listed([*rates, *_beyond(rates[0], "lowest"), *_beyond(rates[-1], "highest")])
    searched = sweep.other_sweeper or (sweep.search and sweep.search["rates"])
    if searched or all(setting.perfect for setting in settings) or not rates[-1]:
        return

    if "lr" not in sweep.swept:
        remedy = advice(study, out, "To tune it", "lr=auto" if may_search(sweep) else widest)
        if grid.key and remedy:
            yield f"The rate was not tuned, and one rate seldom suits every arm.{remedy}"
    elif at_edge := [setting for setting in settings if setting.open_end]:
        cases = []
        for end in ("lowest", "highest"):
            if these := [setting for setting in at_edge if setting.open_end == end]:
                edge = rates[0] if end == "lowest" else rates[-1]
                names = sorted(describe(findings.as_swept(setting)) for setting in these)
                which = f", for {first_few(names, NAMED)}" if any(names) else ""
                cases.append(f"the {end}, {label(edge)}{which}")
                rates = sorted([*rates, *_beyond(edge, end)])
        remedy = advice(study, out, "To extend the grid", _listed(rates))
        yield f"The best rate is at the grid's edge: {', and '.join(cases)}.{remedy}"
    elif not any(setting.learned for setting in settings) and not _in_stage(findings, Stage.MEMORISED):
        yield "No rate learned anything in this time." + advice(study, out, "To widen the grid", widest)


def _lower_rates(findings: Findings, out: Path | None) -> str:
    lowest = min(run.lr for run in findings.grid.runs)
    factors = (1000, 100, 10) if is_sweep(findings.study.latest) else (100,)
    lower = _listed(lowest / factor for factor in factors)
    return f"A rate of {label(lowest)} is too high." + advice(findings.study, out, "To try lower", lower)


def _beyond(rate: float, end: str) -> list[float]:
    """Round to one digit, and 9 up to 10, so that 0.1, 0.3, 1 goes on as 3, 10."""
    step = 1 / STEP if end == "lowest" else STEP
    return [float(f"{rate * factor:.0e}".replace("9e", "10e")) for factor in (step, step**2)]


def _listed(rates: Iterable[float]) -> str:
    return f"lr={','.join(map(label, sorted(set(rates))))}"


def _divergence(findings: Findings) -> Iterator[str]:
    runs = findings.grid.runs
    if rates := [run.lr for run in runs if run.status == "diverged"]:
        lowest = label(min(rates))
        yield f"{len(rates):,} of {count(len(runs), 'run')} diverged, none at a rate below {lowest}."


def _lost_seeds(findings: Findings) -> Iterator[str]:
    lost = [
        f"{describe(setting.values)} ({len(setting.lost_seeds)} of {len(setting.by_seed)} seeds)".strip()
        for setting in findings.grid.settings
        if setting.lost_seeds
    ]
    if lost:
        yield f"Diverged at every rate, and left out of the means: {first_few(lost, NAMED)}."


def _seeds(findings: Findings, out: Path | None) -> Iterator[str]:
    study, grid = findings.study, findings.grid
    folds = max(task.info.folds or 1 for task in grid.tasks)
    seeds = {run.seed for run in grid.runs}

    def rounds(number: int) -> int:
        return folds * math.ceil(number / folds)

    def with_seeds(purpose: str, start: int, number: int) -> str:
        if number * len(grid.runs) / len(seeds) > MAX_RUNS:
            return ""
        return advice(study, out, purpose, f"seed=range({f'{start},' if start else ''}{start + number})")

    if len(seeds) == 1 and findings.differences:
        yield "One seed gives no interval." + with_seeds("For a verdict", 0, rounds(ENOUGH_SEEDS))
    elif len({sum(seed % folds == fold for seed in seeds) for fold in range(folds)}) > 1:
        note = f"The seeds don't test on the {folds} folds equally often."
        yield note + with_seeds("To even them out", 0, rounds(len(seeds)))

    open_gaps = [gap for gap in findings.differences if gap.outcome is Outcome.UNSETTLED]
    if grid.answering:
        open_gaps = [gap for gap in open_gaps if gap.measure in grid.answering.values()]
    open_gaps.sort(key=lambda gap: (bool(gap.measure.clock), -gap.size))
    needed = next(filter(None, map(findings.seeds_to_settle, open_gaps)), None)
    if needed and not grid.ranked:
        remedy = with_seeds("To settle it on fresh ones", rounds(max(seeds) + 1), needed)
        yield f"Adding seeds until a gap shows makes false winners.{remedy}"


def _in_stage(findings: Findings, stage: Stage) -> list[TunedSetting]:
    return [setting for setting in findings.best_first if findings.progress[setting].stage is stage]


def _names(findings: Findings, settings: Sequence[TunedSetting]) -> str:
    if len(settings) == len(findings.grid.settings):
        return "every setting" if len(settings) > 1 else "this setting"
    return first_few([describe(setting.values) for setting in settings], NAMED)

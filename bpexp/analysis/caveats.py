"""What a reader must know before trusting the verdict, and what to run next."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bpexp.analysis.findings import Findings
from bpexp.analysis.grid import Grid
from bpexp.analysis.pairs import Outcome
from bpexp.analysis.phrases import describe, first_few, label
from bpexp.analysis.progress import Stage
from bpexp.analysis.searches import searches, shortfalls
from bpexp.analysis.setting import TunedSetting
from bpexp.config.sweep_record import SweepRecord
from bpexp.data.wording import count

STEP = 3  # a grid of rates is extended by this factor, twice
NAMED = 12  # settings in one note. The table marks them all.

_STAGES = {
    Stage.CHANCE: "No better than chance",
    Stage.MEMORISED: "Fits the training rows, but nothing carries over to the test rows yet",
    Stage.IMPROVING: "Still improving when training ended, so more epochs may change the result",
}
_IMPATIENT = "Still improving when patience ended training, so more patience may change the result"


def caveats(findings: Findings, out: Path | None) -> list[str]:
    grid = findings.grid
    if grid.all_diverged:
        return [*_missing(findings, out), _lower_rates(findings, out)]
    return [
        *_missing(findings, out),
        *_divergence(grid),
        *_rates(findings, out),
        *_training(findings, out),
        *(line for search in searches(findings.study) for line in shortfalls(search)),
        *_seeds(findings, out),
        *_rows(findings),
    ]


def _missing(findings: Findings, out: Path | None) -> Iterator[str]:
    grid = findings.grid
    for flaw, runs in Counter(run.flaw for run in grid.runs if run.flaw).items():
        yield (
            f"Left out for a flaw, {runs:,} of {count(len(grid.runs), 'run')}: {label(flaw).rstrip('.')}. "
            f"To train sound ones:\n{_command(findings, out)}"
        )
    if findings.study.latest.searching:
        yield f"The search for rates or epochs has not finished. To finish it:\n{_command(findings, out)}"
    elif grid.unfinished:
        total = len(grid.runs) + grid.unfinished
        yield (
            f"{grid.unfinished:,} of the sweep's {total:,} runs have not finished. A seed that lacks a rate "
            f"is left out of the comparisons. To finish them:\n{_command(findings, out)}"
        )
    if failed := sum(run.status == "failed" for run in grid.runs):
        yield f"{count(failed, 'run')} failed, and the `error` column of runs.csv says why."


def _divergence(grid: Grid) -> Iterator[str]:
    if diverged := [run for run in grid.runs if run.status == "diverged"]:
        lowest = label(min(run.lr for run in diverged))
        yield f"{len(diverged):,} of {count(len(grid.runs), 'run')} diverged, none at a rate below {lowest}."
    if lost := [setting for setting in grid.settings if setting.lost_seeds]:
        cases = [f"{_name(each)} ({len(each.lost_seeds)} of {len(each.by_seed)} seeds)" for each in lost]
        yield f"Some seeds diverged at every rate, and the means leave them out: {first_few(cases, NAMED)}."


def _lower_rates(findings: Findings, out: Path | None) -> str:
    lowest = min(run.lr for run in findings.grid.runs)
    command = _command(findings, out, _listed(lowest / factor for factor in (1000, 100, 10)))
    return f"A rate of {label(lowest)} is too high. To try lower ones:\n{command}"


def _rates(findings: Findings, out: Path | None) -> Iterator[str]:
    """The advice is the same whichever key is compared, as it looks at each setting by itself."""
    grid, swept = findings.grid, findings.study.latest.swept
    settings = [each for each in grid.tunings if each.chosen or each.lost_seeds]
    rates = sorted({run.lr for run in grid.runs})
    wider = {"lowest": _beyond(rates[0], 1 / STEP), "highest": _beyond(rates[-1], STEP)}
    widest = _command(findings, out, _listed([*rates, *wider["lowest"], *wider["highest"]]))
    if all(each.perfect for each in settings) or not rates[-1]:
        return
    if "lr" not in swept:
        if grid.key:
            yield f"The rate was not tuned, and one rate seldom suits every arm. Set lr=auto, or:\n{widest}"
    elif ends := sorted({each.open_end for each in settings if each.open_end}, reverse=True):
        cases, extended = [], set(rates)
        for end in ends:
            these = [each for each in settings if each.open_end == end]
            edges = sorted({each.rates[0 if end == "lowest" else -1] for each in these})
            extended |= {lr for edge in edges for lr in _beyond(edge, 1 / STEP if end == "lowest" else STEP)}
            values = [
                {key: each.values[key] for key in (*swept, "data_id") if key in each.values} for each in these
            ]
            names = first_few(sorted(map(describe, values)), NAMED)
            cases.append(f"the {end}, {' or '.join(map(label, edges))}" + (f", for {names}" if names else ""))
        command = _command(findings, out, _listed(extended))
        yield f"The best rate is at the grid's edge: {', and '.join(cases)}. To extend the grid:\n{command}"
    elif not any(each.learned for each in settings) and not _in_stage(findings, Stage.MEMORISED):
        yield f"No rate learned anything. Train for longer, or try a wider grid:\n{widest}"


def _beyond(rate: float, step: float) -> list[float]:
    """To one digit, and 9 up to 10, so that 0.1, 0.3, 1 goes on as 3, 10."""
    return [float(f"{rate * factor:.0e}".replace("9e", "10e")) for factor in (step, step**2)]


def _listed(rates: Iterable[float]) -> str:
    return f"lr={','.join(map(label, sorted(set(rates))))}"


def _training(findings: Findings, out: Path | None) -> Iterator[str]:
    groups = {words: _in_stage(findings, stage) for stage, words in _STAGES.items()}
    improving = groups.pop(_STAGES[Stage.IMPROVING])
    short = [each for each in improving if not findings.progress[each].stopped]
    groups |= {_STAGES[Stage.IMPROVING]: short, _IMPATIENT: [each for each in improving if each not in short]}
    for words, some in groups.items():
        if some:
            every = len(some) == len(findings.grid.settings) > 1
            yield f"{words}: {'every setting' if every else first_few([*map(_name, some)], NAMED)}."
    if short and _may_search_epochs(findings.study.latest):
        yield f"To train until every setting has converged:\n{_command(findings, out, 'epochs=auto')}"


def _may_search_epochs(sweep: SweepRecord) -> bool:
    """Not if it has, if the epochs are what it varies, or if another sweeper or launcher drives it."""
    varied = "epochs" in sweep.swept or any("epochs" in own for own in sweep.arm_settings.values())
    driven = any(text.startswith(("hydra/sweeper", "hydra/launcher")) for text in sweep.overrides)
    return not (varied or driven or (sweep.search and sweep.search["budgets"]))


def _in_stage(findings: Findings, stage: Stage) -> Sequence[TunedSetting]:
    return [setting for setting, progress in findings.progress.items() if progress.stage is stage]


def _seeds(findings: Findings, out: Path | None) -> Iterator[str]:
    folds = max(task.info.folds or 1 for task in findings.grid.tasks)
    seeds = {run.seed for run in findings.grid.runs}
    if any(difference.outcome is Outcome.ONE_SEED for difference in findings.differences):
        yield f"One seed gives no interval. For a verdict, add 'seed=range({folds * math.ceil(10 / folds)})'."
    elif len({sum(seed % folds == fold for seed in seeds) for fold in range(folds)}) > 1:
        whole = folds * math.ceil(len(seeds) / folds)
        yield f"The seeds don't test on the {folds} folds equally often. 'seed=range({whole})' does."
    open_gaps = [each for each in findings.differences if each.outcome is Outcome.UNSETTLED]
    open_gaps.sort(key=lambda each: (bool(each.measure.clock), -each.size))
    if needed := next(filter(None, map(findings.seeds_to_settle, open_gaps)), None):
        start = folds * math.ceil((max(seeds) + 1) / folds)
        command = _command(findings, out, f"seed=range({start},{start + needed})")
        yield f"Adding seeds until a gap shows makes false winners. Settle it on fresh seeds:\n{command}"


def _rows(findings: Findings) -> Iterator[str]:
    splittings = {task.info.splitting for task in findings.grid.tasks if not task.info.folds}
    if "all_rows" in splittings:
        yield (
            "A truth table trains and is scored on all its rows: the scores show fitting, not generalisation."
        )
    if findings.differences and splittings & {"official", "fixed_test"}:
        yield "Every seed has the same test rows, so the intervals cover training's luck, not the test set's."


def _name(setting: TunedSetting) -> str:
    return describe(setting.values) or "this setting"


def _command(findings: Findings, out: Path | None, *changes: str) -> str:
    """The sweep again, into the same study, where finished runs are kept."""
    changes = (*changes, f"out={out}") if out else changes
    replaced = {change.partition("=")[0] for change in changes}
    arguments = shlex.split(findings.study.latest.command)[2:]
    kept = [each for each in arguments if each.partition("=")[0].lstrip("+") not in replaced]
    if findings.grid.tasks[0].info.name == "arrays":  # no command line can name these
        return f"bpexp.sweep({', '.join(map(repr, [*kept, *changes]))}, data=(x, y))"
    return shlex.join(["bpexp", "sweep", *kept, *changes])

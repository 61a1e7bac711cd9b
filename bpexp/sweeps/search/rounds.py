"""The rounds of a search. Each follows from stored results alone, so a repeat retraces it for free."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from bpexp.analysis.progress import Pace, measure_progress
from bpexp.analysis.ranking import best_run
from bpexp.analysis.selected import read_tasks, rows_by_id
from bpexp.analysis.setting import TunedSetting
from bpexp.config.request import Request
from bpexp.config.run_config import Run
from bpexp.config.schema import Job, searched
from bpexp.config.sweep_record import BudgetRecord, SearchRecord
from bpexp.data.wording import count
from bpexp.errors import InputError
from bpexp.limits import MAX_RUNS
from bpexp.settings import AUTO
from bpexp.study.reader import StoredStudy
from bpexp.sweeps.search.budgets import (
    Budget,
    first_budget_past,
    highest_good_rate,
    is_unfinished,
    score_to_beat,
)
from bpexp.sweeps.search.rates import FIRST_SIZE, RateGrid, rate_at, step_of


@dataclass(eq=False)
class Setting:
    """Jobs that differ only in the seed, or in rates that the verdict chooses among."""

    data_id: str
    grid: RateGrid | None  # None unless lr=auto
    budget: Budget | None  # None unless epochs=auto. The settings on one data set share it
    jobs: dict[int, Job] = field(default_factory=dict)  # by their place in the sweep
    runs: list[Run] = field(default_factory=list)  # those of the latest round,
    result: TunedSetting = field(init=False)  # their scores,
    pace: Pace = field(init=False)  # and what their curves say
    shorter: TunedSetting | None = None  # the result on the budget before

    def next_jobs(self) -> list[Job]:
        jobs = list(self.jobs.values())
        if self.budget:
            jobs = [job | {"epochs": self.budget.epochs} for job in jobs]
        if self.grid:
            jobs = [job | {"lr": rate} for rate in self.grid.rates for job in jobs]
        return jobs

    def scout_jobs(self) -> list[Job]:
        """Take one seed on to the cap, at two rates, to see whether the setting only rests on a plateau."""
        if not self.budget or not self.budget.doublings or not self.result.chosen:
            return []
        if self.result.perfect or self.pace.stopped:
            return []
        seed, run = next(iter(self.result.chosen.items()))
        if not self.result.task.info.regression and score_to_beat(run, self.result.task) >= 1:
            return []
        good = highest_good_rate(self.result)
        if self.grid:
            rates = [good, rate_at(step_of(good) + 1)]
        else:
            rates = [rate for rate in self.result.rates if rate >= good][:2]
        job = next(iter(self.jobs.values()))
        return [job | {"seed": seed, "lr": rate, "epochs": self.budget.cap} for rate in rates]


class Search:
    def __init__(self, jobs: Sequence[Job], make_request: Callable[[Sequence[Job]], Request]) -> None:
        _require_alone(jobs)
        self._make_request = make_request
        at_defaults = make_request([job | dict.fromkeys(searched(job)) for job in jobs])
        self._swept = at_defaults.swept
        compares_rates = set(self._swept) <= {"lr", "seed"}
        within_a_setting = ("seed",) if compares_rates else ("seed", "lr")

        self._budgets: dict[str, Budget] = {}  # by data set, as any two settings on it may be compared
        settings: dict[str, Setting] = {}
        for place, (job, run) in enumerate(zip(jobs, at_defaults.runs, strict=True)):
            config = run.config
            label = _label(job, *within_a_setting)
            if label not in settings:
                grid = budget = None
                if job["lr"] == AUTO:
                    grid = RateGrid.around(config.lr)
                if job["epochs"] == AUTO:
                    budget = self._budgets.setdefault(config.data_id, Budget.for_default(config.epochs))
                settings[label] = Setting(config.data_id, grid, budget)
            settings[label].jobs[place] = job
        self._settings = list(settings.values())

        self._stored: StoredStudy | None = None
        self._rounds = 0
        self._tried: set[Run] = set()
        self._rate_capped = False
        self._unfinished: set[str] = set()  # the data sets on which some setting needs more epochs

    def rounds(self) -> Iterator[tuple[Request, str]]:
        """Yield each round, and a few words about it. Train each before asking for the next."""
        while True:
            self._request, runs = self._plan(Setting.next_jobs)
            yield self._recorded(self._request), _described(self._request.runs)
            self._read_results(runs)
            if self._widen_and_double():
                continue

            scouting, scouts = self._plan(Setting.scout_jobs)
            if not scouting.runs:
                return
            both = replace(self._request, runs=[*self._request.runs, *scouting.runs])
            yield self._recorded(both, scouting.runs), f"{_described(scouting.runs)}, to rule out a plateau"
            if not self._follow(scouts):
                return

    def outcome(self) -> Request:
        """Return the last round of all seeds, as the sweep that the search amounts to."""
        return self._recorded(self._request, finished=True)

    def chosen(self) -> list[Run]:
        """Return each job's best run of the last round."""
        chosen = {}
        for setting in self._settings:
            scored = {run.id: run for run in setting.result.runs}
            for i, place in enumerate(setting.jobs):
                at_each_rate = {run.id: run for run in setting.runs[i :: len(setting.jobs)]}
                best = best_run(scored[run_id] for run_id in at_each_rate)
                chosen[place] = at_each_rate[best.id] if best else setting.runs[i]
        return [chosen[place] for place in sorted(chosen)]

    def _plan(self, jobs_of: Callable[[Setting], list[Job]]) -> tuple[Request, dict[Setting, list[Run]]]:
        """Make a round of the settings' jobs. Returns it, and each setting's runs."""
        jobs = {setting: jobs_of(setting) for setting in self._settings}
        all_jobs = [job for setting in self._settings for job in jobs[setting]]
        if not all_jobs:
            return replace(self._request, runs=[]), {}
        request = self._make_request(all_jobs)
        self._rounds += 1
        self._tried.update(request.runs)
        runs = iter(request.runs)
        return request, {setting: [next(runs) for _ in jobs[setting]] for setting in self._settings}

    def _study(self) -> StoredStudy:
        """Return the study with all that has trained so far. Each stack is read once."""
        if self._stored is None:
            self._stored = StoredStudy(self._request.options.out)
        self._stored.read_new_runs()
        return self._stored

    def _read_results(self, runs: dict[Setting, list[Run]]) -> None:
        """Score the settings as the verdict would."""
        study = self._study()
        tasks = read_tasks(study, rows_by_id(study, [run.id for run in self._request.runs]))
        scored = {run.id: run for task in tasks.values() for run in task.runs}
        for setting in self._settings:
            setting.runs = runs[setting]
            distinct = dict.fromkeys(scored[run.id] for run in setting.runs)
            setting.result = TunedSetting({}, {}, tasks[setting.data_id], tuple(distinct))
        paces = measure_progress(study, [setting.result for setting in self._settings])
        for setting in self._settings:
            setting.pace = paces[setting.result]

    def _widen_and_double(self) -> bool:
        """Set the next round's rates and budgets. Returns whether any changed."""
        changed = False
        self._rate_capped = False
        self._unfinished = set()
        for setting in self._settings:
            if tried := setting.grid:
                wanted = tried.widened(setting.result, setting.pace.rate)
                setting.grid = wanted.capped()
                self._rate_capped |= setting.grid != wanted
                changed |= setting.grid != tried
                if setting.grid.high > tried.high:
                    continue  # it may be slow only for want of a higher rate, which costs less to find out
            if setting.budget and is_unfinished(setting.result, setting.pace, setting.shorter):
                self._unfinished.add(setting.data_id)
        for data_id in self._unfinished:
            if longer := self._budgets[data_id].doublings:
                self._lengthen(data_id, longer[0])
                changed = True
        return changed

    def _follow(self, scouts: dict[Setting, list[Run]]) -> bool:
        """Give all seeds the epochs and the rate with which a scout did better. Returns whether one did."""
        study = self._study()
        needed: dict[str, int] = {}
        better: list[tuple[Setting, Run]] = []
        for setting, runs in scouts.items():
            task = setting.result.task
            done = [run for run in runs if study.entry(run.id).result.status == "done"]
            curves = study.curves([run.id for run in done], task.score.tag)
            for run in done:
                score = score_to_beat(setting.result.chosen[run.seed], task)
                if epochs := first_budget_past(score, curves[run.id], self._budgets[setting.data_id], task):
                    needed[setting.data_id] = max(epochs, needed.get(setting.data_id, 0))
                    better.append((setting, run))
        for data_id, epochs in needed.items():
            self._lengthen(data_id, epochs)
        for setting, run in better:
            if setting.grid:
                setting.grid = setting.grid.including(step_of(run.config.lr)).capped()
        return bool(better)

    def _lengthen(self, data_id: str, epochs: int) -> None:
        self._budgets[data_id].epochs = epochs
        for setting in self._settings:
            if setting.budget and setting.data_id == data_id:
                setting.shorter = setting.result
                if setting.grid:
                    setting.grid = setting.grid.trimmed(setting.result, setting.pace.rate)

    def _recorded(self, request: Request, scouts: Sequence[Run] = (), finished: bool = False) -> Request:
        """Add what the study is to remember of the search."""
        tunes_rates = any(setting.grid for setting in self._settings)
        budgets = [
            BudgetRecord(
                data=request.datasets[data_id].info.name,
                first=budget.first,
                epochs=budget.epochs,
                cap=budget.cap,
                cut_short=finished and data_id in self._unfinished,
            )
            for data_id, budget in self._budgets.items()
        ]
        record = SearchRecord(
            finished=finished,
            rounds=self._rounds,
            runs=len(self._tried),
            rates=sorted({run.config.lr for run in self._tried}) if tunes_rates else [],
            rate_capped=self._rate_capped,
            budgets=budgets,
            scouts=[run.id for run in scouts],
        )
        swept = [key for key in self._swept if key != "seed"]
        if tunes_rates and "lr" not in swept:
            swept.append("lr")
        if "seed" in self._swept:
            swept.append("seed")
        return replace(request, swept=tuple(swept), search=record)


def _described(runs: Sequence[Run]) -> str:
    *shorter, longest = sorted({run.config.epochs for run in runs})
    lengths = " or ".join([*(f"{epochs:,}" for epochs in shorter), count(longest, "epoch")])
    low = min(run.config.lr for run in runs)
    high = max(run.config.lr for run in runs)
    rates = f"lr={low:g}" if low == high else f"rates from {low:g} to {high:g}"
    return f"{count(len(set(runs)), 'run')} of {lengths}, {rates}"


def _label(job: Job, *ignored: str) -> str:
    return repr([value for key, value in sorted(job.items()) if key not in ignored])


def _require_alone(jobs: Sequence[Job]) -> None:
    for key in ("lr", "epochs"):
        is_auto = defaultdict(set)
        for job in jobs:
            is_auto[_label(job, key)].add(job[key] == AUTO)
        if {True, False} in is_auto.values():
            raise InputError(
                f"{key}=auto can't be one value of a list.\nGive it alone, or compare it with a number as "
                f'arms: "arms={{tuned:{{{key}:auto}},fixed:{{{key}:1}}}}"'
            )
    runs = sum(FIRST_SIZE if job["lr"] == AUTO else 1 for job in jobs)
    if runs > MAX_RUNS:
        raise InputError(
            f"lr=auto would start with {runs:,} runs, and the limit is {MAX_RUNS:,}.\n"
            "Sweep a part of the grid at a time; the parts can share a study."
        )

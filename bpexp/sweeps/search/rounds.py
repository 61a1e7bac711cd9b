"""The rounds of a search. Each follows from stored results alone, so a repeat retraces it for free."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from bpexp.analysis.progress import Pace, measure_progress
from bpexp.analysis.ranking import best_run
from bpexp.analysis.selected import read_rows, read_tasks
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
from bpexp.sweeps.search.budgets import Budget, unfinished
from bpexp.sweeps.search.rates import FIRST, Rungs


@dataclass(eq=False)
class Searched:
    """One setting: jobs that differ only in the seed, or in rates that the verdict chooses among."""

    jobs: dict[int, Job]
    """By their place in the sweep."""
    data_id: str
    rungs: Rungs | None
    """None unless lr=auto."""
    halfway: TunedSetting | None = None

    @property
    def has_budget(self) -> bool:
        return next(iter(self.jobs.values()))["epochs"] == AUTO


class Search:
    def __init__(self, jobs: Sequence[Job], make_runs: Callable[[Sequence[Job]], Request]) -> None:
        _require_alone(jobs)
        self._make_runs = make_runs
        at_defaults = make_runs([_at_defaults(job) for job in jobs])
        self._swept = at_defaults.swept
        compares_rates = set(self._swept) <= {"lr", "seed"}
        settings: dict[str, Searched] = {}
        self._budgets: dict[str, Budget] = {}
        """By data set, as any two settings on it may come to be compared."""
        for place, (job, run) in enumerate(zip(jobs, at_defaults.runs, strict=True)):
            label = _label(job, "seed") if compares_rates else _label(job, "seed", "lr")
            rungs = Rungs.around(run.config.lr) if job["lr"] == AUTO else None
            settings.setdefault(label, Searched({}, run.config.data_id, rungs)).jobs[place] = job
            if job["epochs"] == AUTO:
                self._budgets[run.config.data_id] = Budget.below(run.config.epochs)
        self._settings = list(settings.values())
        self._tried: set[tuple[str, float]] = set()
        self._rounds, self._rate_capped, self._unfinished = 0, False, set[str]()

    def rounds(self) -> Iterator[Request]:
        """Train each before asking for the next."""
        while True:
            jobs = {setting: self._jobs(setting) for setting in self._settings}
            self._request = self._make_runs([job for own in jobs.values() for job in own])
            runs = iter(self._request.runs)
            self._runs = {setting: [next(runs) for _ in own] for setting, own in jobs.items()}
            self._tried |= {(run.id, run.config.lr) for run in self._request.runs}
            self._rounds += 1
            yield self._named(finished=False)
            self._found = _read(self._request, self._runs)
            if not self._advance():
                return

    def outcome(self) -> Request:
        """The last round, as the sweep that the search amounts to."""
        return self._named(finished=True)

    def chosen(self) -> list[Run]:
        """For each job, its best run of the last round."""
        chosen = {}
        for setting, runs in self._runs.items():
            scored = {run.id: run for run in self._found[setting][0].runs}
            for i, place in enumerate(setting.jobs):
                own = {run.id: run for run in runs[i :: len(setting.jobs)]}
                best = best_run(scored[key] for key in own)
                chosen[place] = own[best.id] if best else runs[i]
        return [chosen[place] for place in sorted(chosen)]

    def _jobs(self, setting: Searched) -> list[Job]:
        budget = {"epochs": self._budgets[setting.data_id].epochs} if setting.has_budget else {}
        rates = [{"lr": rate} for rate in setting.rungs.rates] if setting.rungs else [{}]
        return [job | budget | rate for rate in rates for job in setting.jobs.values()]

    def _advance(self) -> bool:
        """Set the next round's rates and budgets. Returns whether any changed."""
        widened, self._rate_capped, self._unfinished = False, False, set()
        for each, (tuned, pace) in self._found.items():
            higher = False  # it may be slow only for want of a higher rate, which costs less to find out
            if tried := each.rungs:
                wanted = tried.wanted(tuned, pace.rate)
                each.rungs = wanted.capped()
                self._rate_capped |= each.rungs != wanted
                widened, higher = widened or each.rungs != tried, each.rungs.high > tried.high
            if each.has_budget and not higher and unfinished(tuned, pace, each.halfway):
                self._unfinished.add(each.data_id)
        longer = {key for key in self._unfinished if self._budgets[key].epochs < self._budgets[key].cap}
        self._budgets |= {key: self._budgets[key].doubled() for key in longer}
        for each, (tuned, pace) in self._found.items():
            if each.has_budget and each.data_id in longer:
                each.rungs, each.halfway = each.rungs and each.rungs.trimmed(tuned, pace.rate), tuned
        return widened or bool(longer)

    def _named(self, finished: bool) -> Request:
        tunes = any(setting.rungs for setting in self._settings)
        record = SearchRecord(
            finished=finished,
            rounds=self._rounds,
            runs=len(self._tried),
            rates=sorted({rate for _, rate in self._tried}) if tunes else [],
            rate_capped=self._rate_capped,
            budgets=[
                BudgetRecord(
                    data=self._request.datasets[key].info.name,
                    first=each.first,
                    epochs=each.epochs,
                    cap=each.cap,
                    cut_short=finished and key in self._unfinished,
                )
                for key, each in self._budgets.items()
            ],
        )
        swept = dict.fromkeys([*self._swept, *["lr"] * tunes])
        return replace(self._request, swept=tuple(sorted(swept, key="seed".__eq__)), search=record)


def described(request: Request) -> str:
    """A round, in a few words."""
    epochs = sorted({run.config.epochs for run in request.runs})
    low, high = (pick(run.config.lr for run in request.runs) for pick in (min, max))
    rates = f"lr={low:g}" if low == high else f"rates from {low:g} to {high:g}"
    lengths = "".join(f"{each:,} or " for each in epochs[:-1]) + count(epochs[-1], "epoch")
    return f"{count(len(set(request.runs)), 'run')} of {lengths}, {rates}"


def _read(request: Request, runs: dict[Searched, list[Run]]) -> dict[Searched, tuple[TunedSetting, Pace]]:
    """As the verdict would see them."""
    study = StoredStudy(request.options.out)
    study.latest = replace(study.latest, run_ids=tuple(run.id for run in request.runs), arms={})
    tasks = read_tasks(study, read_rows(study))
    scored = {run.id: run for task in tasks.values() for run in task.runs}
    tuned = {
        each: TunedSetting({}, {}, tasks[each.data_id], tuple(dict.fromkeys(scored[run.id] for run in own)))
        for each, own in runs.items()
    }
    paces = measure_progress(study, list(tuned.values()))
    return {each: (setting, paces[setting]) for each, setting in tuned.items()}


def _at_defaults(job: Job) -> Job:
    return job | dict.fromkeys(searched(job))


def _label(job: Job, *ignored: str) -> str:
    return repr([value for key, value in sorted(job.items()) if key not in ignored])


def _require_alone(jobs: Sequence[Job]) -> None:
    for key in ("lr", "epochs"):
        kinds = defaultdict(set)
        for job in jobs:
            kinds[_label(job, key)].add(job[key] == AUTO)
        if any(len(each) > 1 for each in kinds.values()):
            raise InputError(
                f"{key}=auto can't be one value of a list.\nGive it alone, or compare it with a number as "
                f"arms: 'arms={{tuned:{{{key}:auto}},fixed:{{{key}:1}}}}'"
            )
    if (runs := sum(2 * FIRST + 1 if job["lr"] == AUTO else 1 for job in jobs)) > MAX_RUNS:
        raise InputError(
            f"lr=auto would start with {runs:,} runs, and the limit is {MAX_RUNS:,}.\n"
            "Sweep a part of the grid at a time; the parts can share a study."
        )

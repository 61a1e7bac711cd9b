"""Which runs a study holds, read from its stacks' records."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from bpexp.config.run_config import Run
from bpexp.errors import InputError
from bpexp.study.checkpoints import REMEDY
from bpexp.study.files import FORMAT, Folder, read_json, verified, write_checksummed
from bpexp.study.format_1 import Format1Stacks
from bpexp.training.records import Plan, Result

Sources = Mapping[str, dict[str, Any]]
"""By fingerprint, where a data set was found, as columns of runs.csv."""


class Entry(NamedTuple):
    """A finished run."""

    plan: Plan
    place: int
    result: Result

    @property
    def run(self) -> Run:
        return self.plan.runs[self.place]


class _StackRecord(NamedTuple):
    plan: Plan
    sweep: int
    results: list[Result] | None  # None until it has finished
    format: int


class Index:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.finished: dict[str, Entry] = {}
        self.unfinished: dict[int, Plan] = {}
        self.sweep_of: dict[int, int] = {}
        """For each stack, the number of the sweep that finished it, or else planned it."""
        self.format_1 = Format1Stacks(folder)
        self._plans: dict[int, Plan] = {}
        self.read_new()

    def read_new(self) -> None:
        """Read the stacks that hadn't finished when last read. A later one's result replaces an earlier's."""
        folder = self.folder
        for number in folder.numbers("stacks", ".json"):
            if number in self._plans and number not in self.unfinished:
                continue
            try:
                self._enter(read_json(folder.plan(number), partial(_parse, number), REMEDY))
            except InputError:
                if folder.plan(number).exists():  # a sweep that is running may have discarded it just now
                    raise

    def store(self, plan: Plan, sweep: int, results: list[Result] | None = None) -> None:
        outcome = None if results is None else [vars(result) for result in results]
        stored = plan.to_json() | {"format": FORMAT, "sweep": sweep, "results": outcome}
        write_checksummed(self.folder.plan(plan.number), stored, durable=results is not None)
        self._enter(_StackRecord(plan, sweep, results, FORMAT))

    def runs(self) -> list[Run]:
        """List the runs, finished or not."""
        runs = {run.id: run for plan in self.unfinished.values() for run in plan.runs}
        runs |= {run_id: entry.run for run_id, entry in self.finished.items()}
        return list(runs.values())

    def finished_plans(self) -> list[Plan]:
        by_number = {entry.plan.number: entry.plan for entry in self.finished.values()}
        return list(by_number.values())

    def sources(self, sweep: int) -> dict[str, dict[str, Any]]:
        """Say where each data set was when it last trained, up to this sweep."""
        sources = {}
        for number in sorted(self._plans, key=lambda number: self.sweep_of[number]):
            if self.sweep_of[number] <= sweep:
                config = self._plans[number].config
                sources[config.data_id] = config.data
        return sources

    def flaw(self, entry: Entry) -> str | None:
        """Say why the run can't be trusted, if it can't."""
        return self.format_1.flaw(entry.plan, entry.run.config, entry.result.status == "diverged")

    def flaws(self) -> dict[str, str]:
        if not self.format_1.numbers:
            return {}
        return {run_id: flaw for run_id, entry in self.finished.items() if (flaw := self.flaw(entry))}

    def _enter(self, record: _StackRecord) -> None:
        plan = record.plan
        self._plans[plan.number] = plan
        self.sweep_of[plan.number] = record.sweep
        if record.format == 1:
            self.format_1.numbers.add(plan.number)
        else:
            self.format_1.numbers.discard(plan.number)
        if record.results is None:
            self.unfinished[plan.number] = plan
            return
        self.unfinished.pop(plan.number, None)
        for place, (run, result) in enumerate(zip(plan.runs, record.results, strict=True)):
            self.finished[run.id] = Entry(plan, place, result)


def _parse(number: int, stored: dict[str, Any]) -> _StackRecord:
    plan = Plan.from_json(number, verified(stored))
    results = stored["results"] and [Result(**fields) for fields in stored["results"]]
    return _StackRecord(plan, stored["sweep"], results, stored.get("format", 1))

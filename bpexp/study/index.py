"""Which runs a study holds, read from its stacks' records."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from bpexp.config.run_config import Run
from bpexp.errors import InputError
from bpexp.study.checkpoints import REMEDY
from bpexp.study.files import FORMAT, Folder, read_json, unsealed, write_sealed
from bpexp.study.flawed_runs import Flaws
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


class Index:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.finished: dict[str, Entry] = {}
        self.unfinished: dict[int, Plan] = {}
        self.sweep_of: dict[int, int] = {}
        """For each stack, the number of the sweep that finished it, or else planned it."""
        self._plans: dict[int, Plan] = {}
        self._in_format_1: set[int] = set()
        self.known_flaws = Flaws(folder)
        for number in folder.numbers("stacks", ".json"):  # a later stack's result replaces an earlier one's
            try:
                self._enter(*read_json(folder.plan(number), partial(_parse, number), REMEDY))
            except InputError:
                if folder.plan(number).exists():  # a sweep that is running may have discarded it just now
                    raise

    def store(self, plan: Plan, sweep: int, results: list[Result] | None = None) -> None:
        outcome = None if results is None else [vars(result) for result in results]
        stored = plan.to_json() | {"format": FORMAT, "sweep": sweep, "results": outcome}
        write_sealed(self.folder.plan(plan.number), stored, durable=results is not None)
        self._enter(plan, sweep, results, FORMAT)

    def runs(self) -> list[Run]:
        """Finished or not."""
        planned = {run.id: run for plan in self.unfinished.values() for run in plan.runs}
        return [*(planned | {key: entry.run for key, entry in self.finished.items()}).values()]

    def finished_plans(self) -> list[Plan]:
        return list({entry.plan.number: entry.plan for entry in self.finished.values()}.values())

    def in_format_1(self, plan: Plan) -> bool:
        return plan.number in self._in_format_1

    def sources(self, sweep: int) -> dict[str, dict[str, Any]]:
        """Where each data set was when it last trained, up to this sweep."""
        numbers = sorted((n for n in self._plans if self.sweep_of[n] <= sweep), key=self.sweep_of.__getitem__)
        return {self._plans[n].config.data_id: self._plans[n].config.data for n in numbers}

    def flaw(self, entry: Entry) -> str | None:
        """Why the run can't be trusted."""
        if entry.plan.number not in self._in_format_1:
            return None
        return self.known_flaws.of(entry.run.config, entry.result.status == "diverged")

    def flaws(self) -> dict[str, str]:
        entries = self.finished.items() if self._in_format_1 else ()
        return {key: flaw for key, entry in entries if (flaw := self.flaw(entry))}

    def may_resume(self, plan: Plan) -> bool:
        """Not if its checkpoint may hold a flaw."""
        return plan.number not in self._in_format_1 or not any(
            self.known_flaws.of(run.config, diverged=True) for run in plan.runs
        )

    def _enter(self, plan: Plan, sweep: int, results: list[Result] | None, format: int) -> None:
        self.sweep_of[plan.number], self._plans[plan.number] = sweep, plan
        if format == 1:
            self._in_format_1.add(plan.number)
        else:
            self._in_format_1.discard(plan.number)
        if results is None:
            self.unfinished[plan.number] = plan
            return
        self.unfinished.pop(plan.number, None)
        for place, (run, result) in enumerate(zip(plan.runs, results, strict=True)):
            self.finished[run.id] = Entry(plan, place, result)


def _parse(number: int, stored: dict[str, Any]) -> tuple[Plan, int, list[Result] | None, int]:
    plan, results = Plan.from_json(number, unsealed(stored)), stored["results"]
    return plan, stored["sweep"], results and [Result(**each) for each in results], stored.get("format", 1)

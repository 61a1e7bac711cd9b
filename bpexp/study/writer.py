"""The one writer of a study. Its files are written in an order that lets the process die at any moment."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

from filelock import FileLock, Timeout

from bpexp.config.run_config import Run
from bpexp.config.sweep_record import SweepRecord
from bpexp.data.dataset import Dataset
from bpexp.errors import InputError, RunError
from bpexp.study.checkpoints import load_checkpoint, save_checkpoint
from bpexp.study.continuing import Predecessors
from bpexp.study.copied_metrics import with_copied_metrics
from bpexp.study.datasets import save_info
from bpexp.study.events import EventLog
from bpexp.study.files import FORMAT, NAMES, Folder, read_json, remove_file, replace_file, write_json
from bpexp.study.index import Entry, Index, Sources
from bpexp.study.run_table import RunTable
from bpexp.training.log_config import LogConfig
from bpexp.training.records import History, Plan, Progress, Result, Series, State, joined


class StudyWriter:
    """A context manager that holds the study's lock. An existing study stays as it is until `begin`."""

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.folder = Folder(path)
        self._note = note
        self._lock = FileLock(path / ".bpexp-lock", timeout=1)  # time for a killed command to end
        self._histories: dict[int, History] = {}
        self._checkpoints = defaultdict[int, _Throttle](_Throttle)
        self._table = _Throttle(least=3.0)
        self._stale: list[Plan] = []
        """The unfinished stacks that this sweep replaces."""
        self._raised: dict[str, Result] = {}
        """For the finished runs that raised as they were trained again. The study keeps what they had."""
        self._lacking: dict[str, LogConfig] = {}
        """For the finished runs that lack only a measurement, what they were measured with."""
        self._sources: Sources = {}
        self._begun = False
        self._format = self._found_format = FORMAT

    def __enter__(self) -> Self:
        try:
            self._open()
            self.index = Index(self.folder)
            self.predecessors = Predecessors(self.index)
            self._earlier = self.index.runs()
            self._last_number = max(self.folder.numbers("stacks"), default=0)
            self._unrecorded = max(self.folder.numbers("sweeps"), default=0) + 1  # the first free number
            self._sweep = self._unrecorded
            self.last = self._last_sweep()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if self._begun:
                self._write_table(last=True)
        except OSError as failure:
            error = error or failure
        finally:
            self._lock.release()
        if isinstance(error, OSError):
            raise RunError(
                f"cannot write to {self.folder.path}: {error}\nWhat had finished is kept. Make room or grant "
                "access, then repeat the command."
            ) from error

    def take_up_search(self, command: str) -> None:
        """Go on with an unfinished search. It is one sweep: each round's record replaces the last."""
        if self.last and self.last.searching and self.last.command == command:
            self._sweep = self._unrecorded - 1

    def outstanding(
        self, wanted: Mapping[str, Run], measures_enough: Callable[[Plan], bool]
    ) -> tuple[list[Plan], list[Run], dict[str, LogConfig]]:
        """Find what is left to train: stacks that were planned before, and runs that have no stack yet.

        Last, for the finished runs that lack only a measurement, return what they were measured with.
        """
        self._sources = {run.config.data_id: run.config.data for run in wanted.values()}
        usable = self._usable_plans(wanted)
        plans = {plan.number: plan for plan in usable.values()}
        measured = {number: plan for number, plan in plans.items() if measures_enough(plan)}
        damaged = {number: plan for number, plan in measured.items() if not self._outcome(plan)}
        todo = dict(wanted)
        self._lacking = {}
        for run_id, plan in usable.items():
            if plan.number not in measured:
                self._lacking[run_id] = plan.log_config
            elif plan.number not in damaged:
                del todo[run_id]

        begun = []
        for plan in (*self.index.unfinished.values(), *damaged.values()):
            ids = {run.id for run in plan.runs}
            # A command that died while it planned left no record of its sweep, and only some of its stacks.
            abandoned = plan.number not in damaged and self.index.sweep_of[plan.number] >= self._unrecorded
            all_wanted = ids <= todo.keys()  # a stack is replayed whole or not at all
            if (
                all_wanted
                and not abandoned
                and self.index.format_1.may_resume(plan)
                and measures_enough(plan)
            ):
                begun.append(plan)
                for run_id in ids:
                    del todo[run_id]
            elif abandoned or not wanted.keys().isdisjoint(ids):
                self._stale.append(plan)
        return begun, list(todo.values()), self._lacking

    def begin(self, sweep: SweepRecord, datasets: Iterable[Dataset], plans: Sequence[Plan]) -> None:
        """Record the sweep, once all of the `plans` that it will train have been added."""
        self._begun = True
        self._raise_format()
        self.folder.remove_partial_files()
        for data in datasets:
            self.index.format_1.record_flaws(data)
            save_info(self.folder, data)
        scouts = set(sweep.search.get("scouts", ())) if sweep.search else set()
        run_ids = tuple(key for key in sweep.run_ids if key not in scouts)
        sweep = replace(sweep, run_ids=run_ids, sources=dict(self._sources), trials=self._trials(sweep))
        self.last = sweep
        superseded = sweep.superseded
        runs = [entry.run for key, entry in self.index.finished.items() if key not in superseded]
        runs += [run for plan in plans for run in plan.runs if run.id not in superseded]
        extras = {name for plan in (*self.index.finished_plans(), *plans) for name in plan.log_config.columns}
        self._events = EventLog(self.folder, sweep.swept, runs, self._earlier, sorted(extras))
        for plan in self._stale:  # only now: without its record, a run's folder would pass for a user's
            self.discard(plan)
            self._events.logged -= {run.id for run in plan.runs}  # it may have begun to replace their events
        write_json(self.folder.sweep(self._sweep), vars(sweep))
        training = {run.id for plan in plans for run in plan.runs}
        shown: Iterable[str] = sweep.run_ids
        if self._found_format < FORMAT:  # log all anew, as HParams can't mix older types with today's
            self._events.logged.clear()
            shown = self.index.finished.keys() - superseded
        self._restore_events(self.index.finished[key] for key in shown if key not in training)

    def add(self, runs: tuple[Run, ...], log_config: LogConfig) -> Plan:
        self._raise_format()
        self._last_number += 1
        plan = Plan(self._last_number, runs, log_config)
        self.index.store(plan, self._sweep)
        return plan

    def discard(self, plan: Plan) -> None:
        """Forget a stack, unless it has results. Its runs go into others."""
        if self.index.unfinished.pop(plan.number, None):
            remove_file(self.folder.checkpoint(plan.number))
            remove_file(self.folder.outcome(plan.number))
            remove_file(self.folder.plan(plan.number))
        self._histories.pop(plan.number, None)

    def resume(self, plan: Plan) -> State | None:
        """Return the stack's last checkpoint, if it is sound, or else where its runs' shorter forms ended."""
        self._histories[plan.number] = {}
        path = self.folder.checkpoint(plan.number)
        stored = (path.exists() and self._load(path, plan)) or self.predecessors.inherit(plan, self._outcome)
        if not stored:
            return None
        state, self._histories[plan.number] = stored
        self._events.append(plan, self._histories[plan.number], state.last_epochs)
        return state

    def record(self, plan: Plan, progress: Progress) -> None:
        if progress.results and (plan.log_config.copied_columns or plan.log_config.copied_curves):
            progress = with_copied_metrics(progress, plan, self.index, self._outcome)
        history = joined(self._histories[plan.number], progress.history)
        self._histories[plan.number] = history
        self._events.append(plan, progress.history, progress.state.last_epochs, progress.results)
        path = self.folder.checkpoint(plan.number)
        if progress.results is None:
            self._checkpoints[plan.number].maybe(lambda: save_checkpoint(path, plan, progress.state, history))
            return
        save_checkpoint(self.folder.outcome(plan.number), plan, progress.state, history, durable=True)
        for run in plan.runs:
            if run.id in self.index.finished:  # it may have raised before
                remove_file(self.folder.traceback(run.id))
        self._finish(plan, progress.results)

    def fail(self, plan: Plan, summary: str, traceback: str) -> None:
        """Record that the stack's one run raised."""
        key = plan.runs[0].id
        path = self.folder.traceback(key)
        replace_file(path, traceback.encode(errors="backslashreplace"))
        where = path.relative_to(self.folder.path).as_posix()
        results = [Result("failed", error=f"{summary} (traceback in {where})")]
        if key in self._lacking and self._outcome(self.index.finished[key].plan):
            self._raised[key] = results[0]
            self._events.logged.discard(key)
            self._restore_events([self.index.finished[key]])
            self.discard(plan)
        else:
            self._events.append(plan, {}, None, results)
            self._finish(plan, results)

    def result(self, run: Run) -> Result:
        return self._raised.get(run.id) or self.index.finished[run.id].result

    def _usable_plans(self, run_ids: Iterable[str]) -> dict[str, Plan]:
        """Return the stack of each of these runs that has finished, without failing or a flaw."""
        plans = {}
        for run_id in run_ids:
            entry = self.index.finished.get(run_id)
            if entry and entry.result.status != "failed" and not self.index.flaw(entry):
                plans[run_id] = entry.plan
        return plans

    def _last_sweep(self) -> SweepRecord | None:
        with suppress(InputError):  # there is none, or it is damaged, which needn't stop this one
            return read_json(self.folder.sweep(self._unrecorded - 1), SweepRecord.from_json, "")
        return None

    def _trials(self, sweep: SweepRecord) -> tuple[str, ...]:
        """List the runs that only a search has asked for."""
        trials = set(self.last.trials if self.last else ())
        if sweep.searching:
            return tuple(sorted(trials | (set(sweep.run_ids) - self.index.finished.keys())))
        return tuple(sorted(trials.difference(sweep.run_ids)))

    def _restore_events(self, reused: Iterable[Entry]) -> None:
        """Log these runs again if their TensorBoard folders are gone."""
        by_stack = defaultdict[int, list[Entry]](list)
        for entry in reused:
            if entry.run.id not in self._events.logged:
                by_stack[entry.plan.number].append(entry)
        for number, entries in by_stack.items():
            plan = replace(entries[0].plan, runs=tuple(entry.run for entry in entries))
            places = [entry.place for entry in entries]
            results = [entry.result for entry in entries]
            try:
                state, history = load_checkpoint(self.folder.outcome(number))
            except InputError:  # its run raised, or it is damaged and of another sweep
                if self.folder.traceback(plan.runs[0].id).exists():
                    self._events.append(plan, {}, None, results)
                continue
            curves = {tag: Series(epochs, values[places]) for tag, (epochs, values) in history.items()}
            self._events.append(plan, curves, state.last_epochs[places], results)

    def _finish(self, plan: Plan, results: list[Result]) -> None:
        self.index.store(plan, self._sweep, results)  # from here on the stack counts as finished
        remove_file(self.folder.checkpoint(plan.number))
        del self._histories[plan.number]
        self._table.maybe(self._write_table)

    def _write_table(self, last: bool = False) -> None:
        path = self.folder.path / "runs.csv"
        sources = self.index.sources(self._sweep) | dict(self._sources)
        table = RunTable(self.index, sources, self.last.superseded if self.last else ())
        try:
            replace_file(path, table.csv().encode(errors="backslashreplace"))
        except PermissionError:  # as on Windows, while Excel has it open
            if last:
                self._note(
                    f"{path} is behind: it can't be replaced, perhaps as another program has it open. The "
                    "runs are kept. Close it and repeat the command."
                )

    def _outcome(self, plan: Plan) -> tuple[State, History] | None:
        return self._load(self.folder.outcome(plan.number), plan)

    def _load(self, path: Path, plan: Plan) -> tuple[State, History] | None:
        try:
            return load_checkpoint(path, plan=plan)
        except InputError as error:
            self._note(f"{str(error).splitlines()[0]} Its runs start again.")
            return None

    def _raise_format(self) -> None:
        """Mark the study as newer, before anything is written that an older bpexp would misread."""
        if self._format < FORMAT:
            write_json(self.folder.marker, {"bpexp_format": FORMAT}, durable=True)
            self._format = FORMAT

    def _open(self) -> None:
        path = self.folder.path
        try:
            # Looked for before the marker, which a command that has just started writes first.
            taken = [name for name in NAMES if os.path.lexists(path / name)]
            if os.path.lexists(self.folder.marker):
                self._format = self._found_format = self.folder.require_study()
            elif taken:
                raise InputError(f"{path} isn't a study, and has its own {taken[0]}.\nChoose another out.")
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            if not self.folder.marker.exists():
                self._format = 0
                self._raise_format()
        except Timeout:
            raise InputError(
                f"another command is writing to {path}.\nWait for it, or choose another out."
            ) from None
        except OSError as error:
            reason = "it isn't a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"cannot write to out={path}: {reason}.\nChoose another out.") from None


class _Throttle:
    """Skips a recurring write while it would take more than a twentieth of the time."""

    def __init__(self, least: float = 0.0) -> None:
        """Also wait for `least` seconds before each write."""
        self._least = least
        self._next = time.monotonic() + least

    def maybe(self, write: Callable[[], None]) -> None:
        start = time.monotonic()
        if start >= self._next:
            write()
            self._next = start + max(20 * (time.monotonic() - start), self._least)

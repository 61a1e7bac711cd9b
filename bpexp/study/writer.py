"""The one writer of a study. Its files are written in an order that lets the process die at any moment."""

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

from filelock import FileLock, Timeout

from bpexp.config.recipe import Run
from bpexp.data.dataset import Dataset
from bpexp.errors import InputError, RunError
from bpexp.study.cards import save_card
from bpexp.study.checkpoints import load_checkpoint, save_checkpoint
from bpexp.study.events import EventLog
from bpexp.study.files import FORMAT, NAMES, Folder, replace_file, write_json
from bpexp.study.index import Index
from bpexp.study.records import History, Monitor, Plan, Progress, Result, State, SweepRecord, joined


class StudyWriter:
    """A context manager that holds the study's lock."""

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.folder, self._note = Folder(path), note
        self._lock = FileLock(path / ".lock", timeout=1)
        self._histories: dict[int, History] = {}
        self._checkpoints, self._table = _Pace(), _Pace()

    def __enter__(self) -> Self:
        try:
            self._open()
            self.index = Index(self.folder)
        except BaseException:
            self._lock.release()
            raise
        self._last_number = max(self.folder.numbers("stacks"), default=0)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self.index.write_csv()
        except OSError as failure:
            error = error or failure
        finally:
            self._lock.release()
        if isinstance(error, OSError):
            raise RunError(
                f"cannot write to {self.folder.path}: {error}\nWhat had finished is kept. Make room or grant "
                "access, then repeat the command."
            ) from error

    def begin(self, sweep: SweepRecord, datasets: Iterable[Dataset]) -> None:
        for data in datasets:
            save_card(self.folder, data)
        write_json(self.folder.sweep(max(self.folder.numbers("sweeps"), default=0) + 1), vars(sweep))
        self._events = EventLog(self.folder.path / "tensorboard", sweep.swept)

    def outstanding(self, wanted: Mapping[str, Run]) -> tuple[list[Plan], list[Run]]:
        """What is left to train: stacks that were planned before, and runs that have no stack yet."""
        self._events.arrange(
            [*(e.plan.runs[e.place] for e in self.index.finished.values()), *wanted.values()]
        )
        entries = {key: entry for key in wanted if (entry := self.index.finished.get(key))}
        good = {key: entry.plan for key, entry in entries.items() if entry.result.status != "failed"}
        plans = {plan.number: plan for plan in good.values()}
        lost = {number: plan for number, plan in plans.items() if not self._is_intact(plan)}
        todo = {key: run for key, run in wanted.items() if key not in good or good[key].number in lost}
        begun = []
        for plan in (*self.index.unfinished.values(), *lost.values()):
            ids = {run.id for run in plan.runs}
            if ids <= todo.keys():  # a stack is replayed whole or not at all
                begun.append(plan)
                for key in ids:
                    del todo[key]
            elif plan.number not in lost and not ids.isdisjoint(todo):
                self.discard(plan)
        return begun, list(todo.values())

    def add(self, runs: tuple[Run, ...], monitor: Monitor, threaded: bool) -> Plan:
        self._last_number += 1
        plan = Plan(self._last_number, runs, monitor, threaded)
        self.index.store(plan, None)
        return plan

    def discard(self, plan: Plan) -> None:
        """Forget an unfinished stack, whose runs go into others."""
        if self.index.unfinished.pop(plan.number, None):
            self.folder.checkpoint(plan.number).unlink(missing_ok=True)
            self.folder.plan(plan.number).unlink()
        self._histories.pop(plan.number, None)

    def resume(self, plan: Plan) -> State | None:
        """The stack's last checkpoint, if it has a sound one."""
        self._histories[plan.number] = {}
        if not self.folder.checkpoint(plan.number).exists():
            return None
        try:
            state, history = load_checkpoint(self.folder.checkpoint(plan.number))
        except InputError as error:
            self._note(f"{str(error).splitlines()[0]} Its runs start again.")
            return None
        self._histories[plan.number] = history
        self._events.append(plan, history, state.last_epochs)
        return state

    def record(self, plan: Plan, progress: Progress) -> None:
        history = self._histories[plan.number] = joined(self._histories[plan.number], progress.history)
        self._events.append(plan, progress.history, progress.state.last_epochs, progress.results)
        path = self.folder.checkpoint(plan.number)
        if progress.results is None:
            self._checkpoints.maybe(plan.number, lambda: save_checkpoint(path, progress.state, history))
            return
        save_checkpoint(self.folder.outcome(plan.number), progress.state, history)
        self._finish(plan, progress.results)

    def fail(self, plan: Plan, summary: str, traceback: str) -> None:
        """Record that the stack's one run raised."""
        path = Path("errors", f"{plan.runs[0].id}.txt")
        replace_file(self.folder.path / path, traceback.encode(errors="backslashreplace"))
        results = [Result("failed", error=f"{summary} (traceback in {path.as_posix()})")]
        self._events.append(plan, {}, None, results)
        self._finish(plan, results)

    def result(self, run: Run) -> Result:
        return self.index.finished[run.id].result

    def _finish(self, plan: Plan, results: list[Result]) -> None:
        self.index.store(plan, results)  # from here on the stack counts as finished
        self.folder.checkpoint(plan.number).unlink(missing_ok=True)
        del self._histories[plan.number]
        self._table.maybe(0, self.index.write_csv)

    def _is_intact(self, plan: Plan) -> bool:
        try:
            load_checkpoint(self.folder.outcome(plan.number))
        except InputError as error:
            self._note(f"{str(error).splitlines()[0]} Its runs start again.")
            return False
        return True

    def _open(self) -> None:
        path = self.folder.path
        try:
            if not self.folder.marker.exists():
                if taken := [name for name in NAMES if name != ".lock" and (path / name).exists()]:
                    raise InputError(
                        f"{path} isn't a study, and has its own {taken[0]}.\nChoose another out."
                    )
                path.mkdir(parents=True, exist_ok=True)
            else:
                self.folder.require_study()
            self._lock.acquire()
            if not self.folder.marker.exists():
                write_json(self.folder.marker, {"bpexp_format": FORMAT})
        except Timeout:
            raise InputError(
                f"another command is writing to {path}.\nWait for it, or choose another out."
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to out={path}: {error.strerror}.\nChoose another out.") from None


class _Pace:
    """Skips a recurring write while it would take more than a twentieth of the time."""

    def __init__(self) -> None:
        self._next: dict[int, float] = {}

    def maybe(self, key: int, write: Callable[[], None]) -> None:
        if (start := time.monotonic()) >= self._next.get(key, 0):
            write()
            self._next[key] = start + max(20 * (time.monotonic() - start), 1)

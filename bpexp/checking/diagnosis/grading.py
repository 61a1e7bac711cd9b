"""Many people's backward passes, each in a process of its own: a crash or an endless loop costs one row."""

import csv
import io
import json
import multiprocessing
import os
import time
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from multiprocessing.connection import wait
from typing import Any

import cloudpickle
import torch

from bpexp.backprop.plugins import PLUGINS
from bpexp.checking.diagnosis.calling import load_backward
from bpexp.checking.pages import aligned
from bpexp.checking.trials import Trial, summarise
from bpexp.errors import InputError
from bpexp.spreadsheet import as_text

SECONDS_TO_START = 60  # a new process may have to import torch before it runs the file
MOST_AT_ONCE = 60  # Windows can wait for no more than 63 pipes
_STARTED = b"started"


@dataclass(frozen=True)
class Grade:
    file: str
    passed: bool
    diagnosis: str
    """One line. For a pass it is empty, or names the convention."""
    details: str = ""
    checks: list[dict[str, Any]] = field(default_factory=list)


def grade(
    sources: Sequence[str], trials: Sequence[Trial], accept: Collection[str], seconds: float
) -> list[Grade]:
    """Grade each file, which has so many seconds for each trial."""
    task = cloudpickle.dumps((list(PLUGINS.values()), trials, accept))
    sources = list(dict.fromkeys(sources))
    at_once = min(torch.get_num_threads(), MOST_AT_ONCE)
    waiting = deque(sources)
    running: list[_Worker] = []
    grades: dict[str, Grade] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append(_Worker(waiting.popleft(), task, seconds * len(trials)))
            next_deadline = min(worker.deadline for worker in running)
            ready = wait([worker.pipe for worker in running], next_deadline - time.monotonic())
            for worker in list(running):
                result = worker.receive() if worker.pipe in ready else worker.check_deadline()
                if result:
                    grades[worker.source] = result
                    running.remove(worker)
                    worker.stop()
    finally:
        for worker in running:
            worker.stop()
    return [grades[source] for source in sources]


def as_table(grades: Sequence[Grade], verbose: bool = False) -> str:
    rows = [[grade.file, "PASSED" if grade.passed else "FAILED", grade.diagnosis] for grade in grades]
    paragraphs = ["\n".join(aligned(rows))]
    if verbose:
        paragraphs += [f"── {grade.file}\n{grade.details}" for grade in grades if grade.details]
    paragraphs.append(f"{sum(grade.passed for grade in grades)} of {len(grades)} passed")
    return "\n\n".join(paragraphs)


def as_csv(grades: Sequence[Grade]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["file", "passed", "diagnosis"])
    for grade in grades:
        writer.writerow([as_text(grade.file), grade.passed, as_text(grade.diagnosis)])
    return text.getvalue()


class _Worker:
    """A process that grades one file. Where processes can fork, they share one import of torch."""

    def __init__(self, source: str, task: bytes, seconds: float) -> None:
        context: Any = multiprocessing.get_context("forkserver" if hasattr(os, "fork") else "spawn")
        context.set_forkserver_preload([__name__])
        self.source = source
        self.seconds = seconds
        self.pipe, workers_end = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(source, task, workers_end))
        self.process.start()
        workers_end.close()
        self.deadline = time.monotonic() + SECONDS_TO_START

    def receive(self) -> Grade | None:
        """Read its next message, and return its grade if it has ended."""
        try:
            message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            self.process.join(1)
            return Grade(self.source, False, f"It crashed with status {self.process.exitcode}.")
        if message == _STARTED:
            self.deadline = time.monotonic() + self.seconds
            return None
        return Grade(**json.loads(message))

    def check_deadline(self) -> Grade | None:
        if time.monotonic() < self.deadline:
            return None
        return Grade(self.source, False, f"It took over {self.seconds:g} s.")

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _work(source: str, task: bytes, pipe: Any) -> None:
    for stream in (1, 2):  # what a submission prints isn't part of the table
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    torch.set_num_threads(1)
    plugins, trials, accept = cloudpickle.loads(task)
    for plugin in plugins:
        plugin.install()
    pipe.send_bytes(_STARTED)
    pipe.send_bytes(json.dumps(asdict(_judge(source, trials, accept))).encode())


def _judge(source: str, trials: Sequence[Trial], accept: Collection[str]) -> Grade:
    try:
        backward = load_backward(source)
        checks = [trial.run(backward, accept) for trial in trials]
    except InputError as error:
        return Grade(source, False, " ".join(str(error).split()), str(error))
    shown = min(checks, key=lambda check: check.result.passed)  # the first failure, if there is one
    result = shown.result
    if result.passed:
        line = f"Conventions: {', '.join(result.conventions)}." if result.conventions else ""
    else:
        line = " ".join(result.findings) or result.verdict
        if len(checks) > 1:
            line = f"With {shown.label}: {line}"
    return Grade(source, result.passed, line, summarise(checks), [check.to_json() for check in checks])

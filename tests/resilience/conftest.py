import csv
import multiprocessing
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import bpexp
from bpexp.sweeps import worker

_CHILD = """
import os, signal, sys
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
os.dup2(os.open({log!r}, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
os.dup2(2, 1)
from bpexp.cli.main import main
from bpexp.sweeps import worker
worker.SECONDS = 0.01
{setup}
sys.exit(main({argv!r}))
"""


class Folder:
    """A study's folder, read with none of bpexp's code."""

    def __init__(self, path):
        self.path = Path(path)

    def arguments(self, overrides):
        return [f"out={self.path}", "report=false", "device=cpu", "workers=1", *overrides.split()]

    def sweep(self, overrides, **options):
        return bpexp.sweep(*self.arguments(overrides), **{"quiet": True} | options)

    def rows(self):
        with (self.path / "runs.csv").open() as file:
            return {row["id"]: row for row in csv.DictReader(file)}

    def curves(self):
        """Every scalar in every event file, repeats included: TensorBoard's own reader."""
        curves = {}
        for path in sorted(self.path.glob("tensorboard/*/*tfevents*")):
            for event in LegacyEventFileLoader(str(path)).Load():
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        key = path.parent.name.rpartition(",")[2], value.tag
                        curves.setdefault(key, []).append((event.step, repr(value.simple_value)))
        return curves

    def files(self, pattern="**/*"):
        return {path: path.read_bytes() for path in self.path.glob(pattern) if path.is_file()}

    def wait_for(self, pattern):
        wait_until(lambda: any(self.path.glob(pattern)))


class Command:
    """`bpexp sweep` in a process group of its own, forked from a server that has already imported torch."""

    def __init__(self, folder, overrides, setup=""):
        self.log = folder.path.with_suffix(".log")
        code = _CHILD.format(log=str(self.log), setup=setup, argv=["sweep", *folder.arguments(overrides)])
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["bpexp.sweeps.session", "bpexp.cli.sweep"])
        self.process = context.Process(target=exec, args=(code, {}))
        self.process.start()
        self.pid = self.process.pid

    def members(self):
        """The living processes of its group."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == self.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def finish(self):
        """Its exit status and output, once none of its workers is left."""
        self.process.join(60)
        wait_until(lambda: not self.members())
        return self.process.exitcode, self.log.read_text()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


@pytest.fixture(name="wait_until")
def _wait_until():
    return wait_until


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "study")


@pytest.fixture
def other(tmp_path):
    return Folder(tmp_path / "other")


@pytest.fixture
def command():
    if os.name != "posix":
        pytest.skip("needs signals and process groups")
    started = []

    def start(*arguments):
        started.append(Command(*arguments))
        return started[-1]

    yield start
    for each in started:
        for process in each.members():
            process.kill()
        each.process.join()


@pytest.fixture
def every_epoch(monkeypatch):
    """Break off, and so checkpoint, as often as can be."""
    monkeypatch.setattr(worker, "SECONDS", 0)
    monkeypatch.setattr("bpexp.study.writer._Throttle.maybe", lambda self, write: write())


@pytest.fixture
def trained(monkeypatch):
    """The ids and first epoch of each piece of work that is done in this process."""
    calls, advance = [], worker.Worker.advance

    def spy(self, plan, state):
        calls.append(({run.id for run in plan.runs}, state.epoch if state else 0))
        return advance(self, plan, state)

    monkeypatch.setattr(worker.Worker, "advance", spy)
    return calls

"""Places to run a `Worker` on this machine: the calling process, or one process for each core."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Protocol

import torch

from bpexp.backprop.plugins import Plugin
from bpexp.data.dataset import Dataset
from bpexp.study.records import Plan, Progress, State
from bpexp.training.worker import Crash, Worker


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """How many stacks it works on at once."""

    def submit(self, plan: Plan, state: State | None) -> Future[Progress | Crash]:
        """The future raises `BrokenExecutor` if its worker died. It may then be submitted again."""

    def close(self) -> None: ...


class InProcess:
    slots = 1

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def submit(self, plan: Plan, state: State | None) -> Future[Progress | Crash]:
        future: Future[Progress | Crash] = Future()
        future.set_result(self.worker.advance(plan, state))
        return future

    def close(self) -> None:
        pass


class Processes:
    """Single-threaded workers. Neither way of starting them imports the user's script again."""

    def __init__(self, slots: int, datasets: dict[str, Dataset], plugins: list[Plugin], fork: bool) -> None:
        self.slots, self._cargo, self._fork = slots, (datasets, plugins), fork
        self._start()

    def _start(self) -> None:
        # The workers leave when this pipe closes, which happens however the parent ends.
        listen, self._lifeline = multiprocessing.Pipe(duplex=False)
        self._executor: Executor
        if self._fork:
            context, arguments = multiprocessing.get_context("fork"), (listen, self._lifeline, *self._cargo)
            self._executor = ProcessPoolExecutor(self.slots, context, _start_worker, arguments)
        else:
            import loky  # spawns without a __main__ guard, and sends plug-ins by value

            self._executor = loky.ProcessPoolExecutor(
                self.slots, initializer=_start_worker, initargs=(listen, None, *self._cargo)
            )

    def submit(self, plan: Plan, state: State | None) -> Future[Progress | Crash]:
        try:
            return self._executor.submit(_advance, plan, state)
        except BrokenExecutor:
            self.close()
            self._start()
            return self._executor.submit(_advance, plan, state)

    def close(self) -> None:
        self._lifeline.close()
        self._executor.shutdown()


def can_fork() -> bool:
    """A forked worker starts at once and shares the data. A spawned one first imports torch, for 2 s."""
    if sys.platform != "linux" or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return False
    if torch.version.cuda is None and torch.version.hip is None:
        return True
    # With a GPU present, autograd refuses to run in the child of a process that has used it.
    probe = multiprocessing.get_context("fork").Process(target=_try_autograd)
    probe.start()
    probe.join()
    return probe.exitcode == 0


def _try_autograd() -> None:
    with suppress(RuntimeError), torch.inference_mode(False), torch.enable_grad():
        torch.ones((), requires_grad=True).backward()
        os._exit(0)
    os._exit(1)


_worker: Worker


def _start_worker(
    listen: Connection, inherited: Connection | None, datasets: dict[str, Dataset], plugins: list[Plugin]
) -> None:
    global _worker
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # Ctrl-C reaches the whole group, and is the parent's business
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if inherited:
        inherited.close()
    threading.Thread(target=_leave_with_parent, args=(listen,), daemon=True).start()
    torch.set_num_threads(1)
    _worker = Worker(datasets, plugins, "cpu")


def _leave_with_parent(listen: Connection) -> None:
    with suppress(EOFError, OSError):
        listen.recv_bytes()
    os._exit(0)


def _advance(plan: Plan, state: State | None) -> Progress | Crash:
    return _worker.advance(plan, state)

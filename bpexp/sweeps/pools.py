"""Places that train stacks: this machine's threads here, and a Dask cluster in `cluster`."""

import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Protocol

import numpy as np

from bpexp.engine.threads import POLL
from bpexp.sweeps.worker import Crash, Worker
from bpexp.training.devices import torch_threads
from bpexp.training.records import Plan, Progress, State

Outcome = Progress | Crash | None
"""What came of a few seconds of training. It is None if the worker died."""

_SWITCH_INTERVAL = 2e-4  # seconds that a thread back from native code may have to wait for the GIL


class Pool(Protocol):
    def has_room(self) -> bool:
        """Tell whether it can take a stack now. With no stack under way it always can."""

    def submit(self, plan: Plan, state: State | None) -> None:
        """Start a few seconds of training, on the worker that was freed last: it may still hold the stack."""

    def collect(self) -> tuple[int, Outcome]:
        """Wait for any stack that was submitted. Return its number, and what came of it."""

    def close(self) -> None: ...


class Local:
    """This machine, with a thread for each stack under way.

    Such a thread mostly waits for native code, which runs without the GIL. Meanwhile the caller's thread
    writes the study.
    """

    def __init__(self, worker: Worker, slots: int, threads_for_torch: int) -> None:
        self._worker = worker
        self._slots = slots
        self._running: dict[Future[Outcome], int] = {}
        # Once glibc has seen a block this large freed, it stops handing smaller ones back to the system,
        # where each of the checks' tensors would have to be fetched again page by page.
        np.empty(30 << 20, np.uint8)
        self._cleanup = ExitStack()
        self._cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL)
        self._cleanup.enter_context(torch_threads(threads_for_torch))
        self._pool = self._cleanup.enter_context(ThreadPoolExecutor(slots, "bpexp-stack"))
        self._cleanup.callback(worker.threads.close)

    def has_room(self) -> bool:
        return len(self._running) < self._slots

    def submit(self, plan: Plan, state: State | None) -> None:
        self._running[self._pool.submit(self._worker.advance, plan, state)] = plan.number

    def collect(self) -> tuple[int, Outcome]:
        while not (done := wait(self._running, POLL, FIRST_COMPLETED).done):
            pass
        future = min(done, key=self._running.__getitem__)
        return self._running.pop(future), future.result()

    def close(self) -> None:
        self._cleanup.close()

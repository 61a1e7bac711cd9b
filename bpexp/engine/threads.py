"""The threads that native code runs on, and the way to stop them."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Self

import joblib
import torch

POLL = 0.2  # seconds: on Windows a wait without a limit is deaf to Ctrl-C

if sys.platform != "win32":
    # A forked child has none of the threads of torch's pool, and would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
_WORTH_SHARING = 500_000  # numbers, which take about a millisecond


class Stopped(BaseException):
    """Raised in work that was under way when its threads were closed."""


def cores() -> int:
    """Count the cores that this process may use, under its affinity and its container's quota."""
    return joblib.cpu_count()


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Round denormals to 0 in this thread. Vanishing gradients make them, and they are very slow."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


class Threads:
    """A thread pool. Several engines may share it, and then keep at most `count` cores busy between them."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or cores()
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()
        self._interrupts: set[Callable[[], None]] = set()
        self._closed = False

    def share(self, work: Callable[[], None], members: int, interrupt: Callable[[], None]) -> None:
        """Call `work` on up to this many threads. Once one has returned, nothing is left to begin."""
        futures: list[Future[None]] = []
        try:
            with self._lock:
                self.require_open()
                self._interrupts.add(interrupt)
                self._pool = self._pool or ThreadPoolExecutor(self.count, "bpexp-native")
                futures += (self._pool.submit(work) for _ in range(members))
            while not wait(futures, POLL, FIRST_COMPLETED).done:
                pass
            begun = [future for future in futures if not future.cancel()]
            while wait(begun, POLL).not_done:
                pass
            for future in begun:
                future.result()
        finally:
            interrupt()  # if it is Ctrl-C that led here, the others still use the caller's memory
            wait([future for future in futures if not future.cancel()])
            self._interrupts.discard(interrupt)
        self.require_open()

    def do_all(self, tasks: Sequence[Callable[[], object]], numbers: int) -> None:
        """Do tasks that let go of the GIL, side by side if they go through enough numbers between them."""
        remaining = iter(tasks)

        def work() -> None:
            for task in remaining:
                task()

        if numbers < _WORTH_SHARING or self.count == 1:
            work()
        else:
            self.share(work, self.count, interrupt=lambda: None)

    def require_open(self) -> None:
        if self._closed:
            raise Stopped

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for interrupt in list(self._interrupts):
            interrupt()
        if self._pool:
            self._pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

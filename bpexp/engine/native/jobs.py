"""Compiled loops with their operands, as the driver's tables, and the threads that go through them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpexp.engine.native import operands
from bpexp.engine.native.driver import COUNTER_WORDS, STOP, driver
from bpexp.engine.native.machine import Machine
from bpexp.engine.native.program import Program
from bpexp.engine.threads import Threads, denormals_flushed

# These are in multiply-adds.
_WORTH_THREADS = 20_000_000  # the job from which other threads are worth waking
_WORTH_A_TEAM = 4_000_000  # the step from which they can share one run
_BETTER_IN_A_TEAM = 100_000_000  # the step from which a run's weights are better spread over their caches


class BoundLoop(NamedTuple):
    program: Program
    kernels: np.ndarray
    """The driver's table of kernels."""
    operands: np.ndarray
    """The driver's table of operands, in the order of the program's names."""
    steps: int

    def row(self) -> tuple[int, ...]:
        """Return its row of the driver's table of loops."""
        operands = len(self.operands), max(self.program.by_step, 1), self.operands.ctypes.data
        return self.steps, *operands, len(self.kernels), self.kernels.ctypes.data


class Job:
    def __init__(self, machine: Machine, loops: Sequence[BoundLoop], runs: int, epochs: int) -> None:
        self._machine = machine
        self._loops = loops
        self._runs = runs
        self._epochs = epochs
        self._table = np.array([loop.row() for loop in loops], np.int64)
        self._counters = operands.aligned(8 * COUNTER_WORDS).view(np.int64)
        self._scratch_bytes = max(loop.program.scratch_bytes for loop in loops)

    def run(self, threads: Threads) -> None:
        """Do the job on this thread, on several that work apart, or on a team."""
        work = self._runs * self._epochs * sum(loop.steps * loop.program.work for loop in self._loops)
        step = max(loop.program.work for loop in self._loops)
        has_idle_cores = self._runs < threads.count and step > _WORTH_A_TEAM
        has_large_weights = any(loop.program.work_a_block > _BETTER_IN_A_TEAM for loop in self._loops)
        if work <= _WORTH_THREADS:
            self._drive()
        elif threads.count > 1 and (has_idle_cores or has_large_weights):
            shared = operands.aligned(self._scratch_bytes)
            members = min(threads.count, step // _WORTH_A_TEAM + 1)
            threads.share(lambda: self._drive(shared), members, self._stop)
        else:
            threads.share(self._drive, min(threads.count, self._runs), self._stop)

    def _stop(self) -> None:
        self._counters[STOP] = 1

    def _drive(self, team_scratch: np.ndarray | None = None) -> None:
        """Work on this thread until nothing is left."""
        scratch = operands.aligned(self._scratch_bytes) if team_scratch is None else team_scratch
        bases = np.full(1 + max(len(loop.operands) for loop in self._loops), scratch.ctypes.data, np.int64)
        loops = self._table.ctypes.data, len(self._table)
        with denormals_flushed():
            drive = driver(self._machine, team=team_scratch is not None)
            drive(*loops, self._runs, self._epochs, self._counters.ctypes.data, bases.ctypes.data)

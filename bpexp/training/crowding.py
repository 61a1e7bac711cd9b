"""Giving up threads when other programs want the cores.

torch's threads wait for one another after every op, by spinning. If one of them has to share its core, they
all wait out its turns, and two threads can be several times slower than one.
"""

import sys
import time
from typing import NamedTuple

import torch

_WINDOW = 0.15  # seconds
_CROWDED = 40  # times a second that the system takes a core away; an idle machine does it a few times


class _Reading(NamedTuple):
    threads: int
    wall: float
    cpu: float
    preemptions: int


class Courtesy:
    """Lowers torch's thread count. `training_mode` raises it again for the next few seconds of training."""

    def __init__(self) -> None:
        self._last = _read()

    def check(self) -> None:
        last, threads = self._last, torch.get_num_threads()
        if threads == last.threads and (threads == 1 or time.monotonic() - last.wall < _WINDOW):
            return
        now = self._last = _read()
        seconds = now.wall - last.wall
        if threads == last.threads and now.preemptions - last.preemptions > _CROWDED * seconds:
            granted = (now.cpu - last.cpu) / seconds
            if granted < threads - 0.3:
                torch.set_num_threads(max(int(granted), 1))


def _read() -> _Reading:
    preemptions = 0
    if sys.platform != "win32":
        import resource

        preemptions = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
    return _Reading(torch.get_num_threads(), time.monotonic(), time.process_time(), preemptions)

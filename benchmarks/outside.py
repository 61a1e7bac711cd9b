"""The CPU time that a sweep spends outside native code, which more cores don't shorten.

python -m benchmarks.outside OVERRIDES...
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from time import process_time, thread_time
from typing import Any
from unittest.mock import patch

import bpexp
import bpexp.api
from bpexp.engine.native.jobs import Job


@dataclass
class CpuSeconds:
    native: float = 0.0
    outside: float = 0.0


@contextmanager
def cpu_seconds() -> Iterator[CpuSeconds]:
    """Divide the CPU time of all threads during the block. The result is filled in at its end."""
    seconds = CpuSeconds()
    in_native_code = []
    drive = Job._drive

    def timed_drive(*arguments: Any) -> None:
        start = thread_time()
        drive(*arguments)
        in_native_code.append(thread_time() - start)

    start = process_time()
    with patch.object(Job, "_drive", timed_drive):
        yield seconds
    seconds.native = sum(in_native_code)
    seconds.outside = process_time() - start - seconds.native


def main() -> None:
    with TemporaryDirectory() as folder:
        os.environ["BPEXP_CACHE"] = f"{folder}/kernels"
        with cpu_seconds() as seconds:
            bpexp.sweep(*sys.argv[1:], f"out={folder}/study", quiet=True)
    print(f"CPU seconds in native code: {seconds.native:.2f}; outside it: {seconds.outside:.2f}")


if __name__ == "__main__":
    main()

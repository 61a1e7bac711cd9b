"""Call a function in a fresh Python process, and watch its time and memory from outside."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from threading import Event, Thread
from time import thread_time
from typing import Any

import psutil

from benchmarks.job import stopwatch


class Crash(Exception):
    """The process gave no usable answer. The message holds the end of its stderr."""


@dataclass(frozen=True)
class Finished:
    answer: Any
    seconds: float  # the whole command, from starting Python to its exit
    peak_bytes: int


def call(function: str, argument: object, folder: Path, timeout: float, env: dict[str, str]) -> Finished:
    """Run `function`, named as module:name, on `argument`, with `folder` as its working directory."""
    (folder / "question").write_bytes(pickle.dumps(argument))
    clock = stopwatch()
    with (folder / "stderr").open("wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.process", function],
            cwd=folder,
            env={**os.environ, **env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
        )
    root = psutil.Process(process.pid)
    samples = [0]
    ended = Event()
    Thread(target=_sample_memory, args=(root, samples, ended), daemon=True).start()
    try:
        status = process.wait(timeout)
        failure = f"exit status {status}" if status else None
    except subprocess.TimeoutExpired:
        failure = f"no answer within {timeout:g} s"
    finally:
        ended.set()
        for member in _tree(root):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
    if failure:
        tail = (folder / "stderr").read_text(errors="replace").splitlines()[-25:]
        raise Crash("\n".join([failure, *tail]))
    return Finished(pickle.loads((folder / "answer").read_bytes()), clock(), max(samples))


def _tree(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _sample_memory(process: psutil.Process, samples: list[int], ended: Event) -> None:
    """Record the tree's proportional set size, which counts a page shared by forked workers once."""
    pause = 0.1
    while not ended.wait(pause):
        start = thread_time()
        total = 0
        for member in _tree(process):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
        samples.append(total)
        pause = max(0.1, 50 * (thread_time() - start))  # reading page tables gets at most 2% of one core


def _answer(function: str) -> None:
    module, name = function.split(":")
    answer = getattr(import_module(module), name)(pickle.loads(Path("question").read_bytes()))
    Path("answer").write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _answer(sys.argv[1])

"""How many threads there are, and that a forked child waits for none that it lacks."""

import builtins
import io
import os
import subprocess
import sys

import pytest

from bpexp.engine.threads import cores

FORKING = """
import multiprocessing
import torch
import bpexp

def train(width):
    x = torch.rand(600, 300)
    return bpexp.fit(bpexp.Network([300, width, 2]), x, x[:, :2], batch_size=300, engine=ENGINE)

torch.set_num_threads(2)
for ENGINE in ("auto", "torch"):
    train(7)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(len(pool.apply_async(train, [7]).get(60)), torch.get_num_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_child_trains_after_its_parent_has():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert done.stdout == "1 2\n1 2\n", done.stderr


def test_a_containers_quota_counts(monkeypatch):
    quota = "/sys/fs/cgroup/cpu.max"
    real_open = builtins.open
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
        patch.setattr(os.path, "exists", lambda path: path == quota)
        patch.setattr(
            builtins, "open", lambda path: io.StringIO("300000 100000") if path == quota else real_open(path)
        )
        assert cores() == 3


@pytest.mark.parametrize("numbers", [0, 10**9], ids=["here", "shared"])
def test_each_task_is_done_once(threads, numbers):
    done = []
    threads.do_all([lambda i=i: done.append(i) for i in range(100)], numbers)
    assert sorted(done) == list(range(100))

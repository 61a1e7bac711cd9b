"""Native code reads nothing beyond its buffers: here each ends at a page that can't be touched."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, mmap, sys
import numpy as np
import bpexp
from bpexp.engine.native import operands

def before_a_wall(size):
    room = size + -size % operands.ALIGNMENT
    end = room + -room % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + 16 * mmap.PAGESIZE), np.uint8)
    wall = ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(16 * mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(*wall, 0) == 0
    return memory[end - room :][:size]

assert operands.aligned
operands.aligned = before_a_wall
assert set(bpexp.sweep(*sys.argv[1:], quiet=True).runs.status) == {"done"}
"""


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_a_sweep_whose_matrices_fill_no_whole_vectors(tmp_path):
    sweep = "data=modular activation=relu width=128,19 batch_size=full,7 optimizer=adam epochs=1 device=cpu"
    arguments = [*sweep.split(), "report=false", f"out={tmp_path}"]
    assert subprocess.run([sys.executable, "-c", SCRIPT, *arguments]).returncode == 0

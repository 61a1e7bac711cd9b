"""How much is compiled: kernels are shared between shapes, and their number is bounded."""

import os

import pytest
import torch

from bpexp.engine.loops import Loop
from bpexp.engine.native import cache, library
from bpexp.engine.native.engine import Native
from bpexp.engine.native.machine import instruction_set


@pytest.fixture
def compiled(monkeypatch):
    """The sizes of each kernel that a new library writes, with None for a general one."""
    sizes, emit = [], library.emit
    monkeypatch.setattr(library, "emit", lambda *version: sizes.append(version[1]) or emit(*version))
    return sizes


@pytest.fixture
def run_width(threads):
    engine = Native(instruction_set(), torch.float32, threads)
    engine.library = library.Library(engine.machine)

    def run(width, steps_ahead=1):
        first = torch.rand(1, width, width)
        held = {"W": engine.hold(first)}
        loop = Loop(lambda given: {"W": given["W"] @ given["W"] / width}, held, steps_ahead)
        engine.run([(loop, {})], 1)
        torch.testing.assert_close(held["W"], first @ first / width)

    return run


def test_new_shapes_compile_nothing_new(compiled, run_width):
    run_width(5)
    first = list(compiled)
    for width in range(6, 40):
        run_width(width)
    assert compiled == first and set(first) == {None}


def test_exact_kernels_are_made_for_much_work_and_only_so_many(compiled, run_width, monkeypatch):
    monkeypatch.setattr(library, "_MOST_EXACT_VERSIONS", 3)
    for width in range(5, 12):
        run_width(width, steps_ahead=10**9)
    assert len([sizes for sizes in compiled if sizes]) == 3


def test_a_loop_that_is_called_again_and_again_gets_exact_kernels(compiled, threads, monkeypatch):
    monkeypatch.setattr(library, "_WORTH_OPTIMISING", 1_000_000)
    engine = Native(instruction_set(), torch.float32, threads)
    engine.library = library.Library(engine.machine)
    loop = Loop(lambda given: {"W": given["W"] + 1}, {"W": engine.hold(torch.zeros(1, 30, 30))})
    engine.run([(loop, {})], 1)
    assert compiled == [None]
    for _ in range(299):
        engine.run([(loop, {})], 1)
    assert compiled[-1] is not None and (loop.held["W"] == 300).all()


def test_the_folder_keeps_the_files_used_last_and_whatever_is_not_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("BPEXP_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_FILES", 10)
    monkeypatch.setattr(cache, "_WRITES_BETWEEN_PRUNINGS", 1)
    (tmp_path / "notes.txt").write_text("mine")
    os.utime(tmp_path / "notes.txt", (0, 0))
    names = [f"k{i:040x}" for i in range(40)]
    for i, name in enumerate(names):
        cache.write([name], b"code")
        os.utime(tmp_path / name, (i, i))
        assert cache.read(names[0]) == b"code"
    kept = {path.name for path in tmp_path.iterdir()}
    assert len(kept) <= 11 and {"notes.txt", names[0], names[-1]} <= kept

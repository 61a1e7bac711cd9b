"""The cache of compiled code, and stopping that code."""

import ctypes
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import pytest
import torch

from bpexp import InputError
from bpexp.engine.choice import engine_for
from bpexp.engine.loops import Loop
from bpexp.engine.native.engine import Native
from bpexp.engine.native.machine import INSTRUCTION_SETS, Machine, instruction_set, supported
from bpexp.engine.stacked import Stacked
from bpexp.engine.threads import Stopped

SEVEN = "define i64 @entry_point() { ret i64 7 }"


def answer(machine=None):
    """From a new machine, which knows only what is on disk."""
    machine = machine or Machine(instruction_set())
    return ctypes.CFUNCTYPE(ctypes.c_int64)(machine.address(SEVEN))()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BPEXP_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_cached_code_is_not_compiled_again(cache, monkeypatch):
    assert answer() == 7
    monkeypatch.delattr(Machine, "object_code")
    assert answer() == 7


def test_functions_that_were_compiled_together_are_found_alone(cache, monkeypatch):
    Machine(instruction_set()).addresses([SEVEN.replace("7", "8"), SEVEN])
    monkeypatch.delattr(Machine, "object_code")
    assert answer() == 7


def test_a_file_may_bring_a_function_that_is_loaded_already(cache):
    machine = Machine(instruction_set())
    assert answer(machine) == 7
    (file,) = cache.iterdir()
    file.unlink()
    eight = SEVEN.replace("7", "8")
    Machine(instruction_set()).addresses([eight, SEVEN])
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(machine.address(eight))() == 8
    assert answer(machine) == 7


@pytest.mark.parametrize(
    "damage", [lambda code: b"", lambda code: code[:99], lambda code: code.replace(b"\7", b"\6")]
)
def test_a_damaged_file_is_replaced(cache, damage):
    answer()
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert (answer(), file.read_bytes()) == (7, whole)


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.write_text("a file, where the folder should be")
    assert answer() == 7


def test_several_writers_leave_one_sound_file(cache):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [None] * 8)) == [7] * 8
    assert len(list(cache.iterdir())) == 1


def test_an_instruction_set_that_is_unknown_or_absent_is_refused(monkeypatch):
    absent = "avx2" if "neon" in supported() else "neon"
    for name, message in (("avx-2", "Did you mean 'avx2'"), (absent, "this processor lacks")):
        monkeypatch.setenv("BPEXP_ISA", name)
        with pytest.raises(InputError, match=message):
            instruction_set()


@pytest.fixture
def pretend(monkeypatch):
    """Replaces what llvmlite says about this process."""
    supported.cache_clear()
    yield lambda name, function: monkeypatch.setattr(llvm, name, function)
    supported.cache_clear()


@pytest.mark.parametrize(
    ("triple", "name", "magic"),
    [
        ("x86_64-pc-windows-msvc", "avx2", b"\x7fELF"),
        ("arm64-apple-darwin23.0.0", "neon", b"\xcf\xfa\xed\xfe"),
        ("aarch64-unknown-linux-gnu", "neon", b"\x7fELF"),
    ],
)
def test_other_systems_get_code_in_the_format_that_their_loader_takes(pretend, triple, name, magic):
    pretend("get_process_triple", lambda: triple)
    pretend("get_host_cpu_features", lambda: dict.fromkeys(INSTRUCTION_SETS[name].needs, True))
    assert supported() == [name]
    assert Machine(INSTRUCTION_SETS[name]).object_code(SEVEN).startswith(magic)


@pytest.mark.skipif("avx2" not in supported() or sys.platform != "linux", reason="needs Linux on x86")
def test_code_for_windows_runs_with_a_frame_that_needs_probing(pretend, cache):
    here = Machine(INSTRUCTION_SETS["avx2"])
    llvm.add_symbol("__chkstk", here.address("define void @entry_point() { ret void }"))
    pretend("get_process_triple", lambda: "x86_64-pc-windows-msvc")
    windows = Machine(INSTRUCTION_SETS["avx2"])
    text = """define double @entry_point() {
        %frame = alloca [2000 x double]
        store volatile double 0.1, ptr %frame
        %value = load volatile double, ptr %frame
        %sum = fadd double %value, 0.2
        ret double %sum }"""
    assert b"__chkstk" in windows.object_code(text)
    assert ctypes.CFUNCTYPE(ctypes.c_double)(windows.address(text))() == 0.1 + 0.2


def forbidden():
    raise OSError(13, "cannot allocate executable memory")


@pytest.mark.parametrize(
    "obstacle",
    [("get_process_triple", lambda: "aarch64-pc-windows-msvc"), ("check_jit_execution", forbidden)],
)
def test_torch_takes_over_where_compiled_code_cannot_run(pretend, obstacle, threads):
    pretend(*obstacle)
    assert isinstance(engine_for("auto", torch.device("cpu"), torch.float32, threads), Stacked)
    with pytest.raises(InputError, match="Use engine=auto"):
        engine_for("native", torch.device("cpu"), torch.float32, threads)


def test_only_auto_falls_back_on_torch_for_a_loop_that_cannot_be_traced(threads):
    def sort_on(name):
        engine = engine_for(name, torch.device("cpu"), torch.float32, threads)
        held = {"W": engine.hold(torch.tensor([[[2.0, 1.0]]]))}
        engine.run([(Loop(lambda given: {"W": given["W"].sort().values}, held), {})], 1)
        return held["W"].tolist()

    assert sort_on("auto") == [[[1, 2]]]
    with pytest.raises(InputError, match="because of sort"):
        sort_on("native")


SCATTERED = """
import ctypes, mmap
from bpexp.engine.native.machine import Machine, instruction_set

machine = Machine(instruction_set())
machine.address("define void @entry_point() { ret void }")
pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20_000)]  # they fill every gap
wall = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, prot=0)
pages += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20_000)]
pages[19_000].close()  # the only free page on this side of the wall
print(ctypes.CFUNCTYPE(ctypes.c_double)(machine.address("define double @entry_point() { ret double 0.1 }"))())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it follows Linux's placing of memory")
def test_code_reaches_its_constants_when_free_pages_lie_gigabytes_apart():
    done = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True)
    assert done.stdout == "0.1\n", done.stderr


@pytest.mark.parametrize("runs", [1, 2], ids=["a team", "apart"])
def test_closing_the_threads_stops_a_job_that_would_take_days(threads, runs):
    engine = Native(instruction_set(), torch.float32, threads)
    loop = Loop(
        lambda given: {"W": (given["W"] @ given["W"]).tanh()}, {"W": engine.hold(torch.ones(runs, 200, 200))}
    )
    engine.run([(loop, {})], runs)
    threading.Timer(0.1, threads.close).start()
    with pytest.raises(Stopped):
        engine.run([(loop, {})], runs, epochs=10**10)

"""The native loops over runs, epochs, steps and kernels. They follow tables, so they are compiled only once.

    a loop's row     steps, its operands, how many move with the step, their table, kernels, their table
    an operand's     bytes from epoch to epoch, bytes from step to step, its address for each run
    a kernel's       its address, its arguments, its parts, how many parts a thread takes at once
    counters         stop, then on cache lines of their own: taken, done

Threads that work *apart* each take the next run that no other has. A *team* goes through every run together,
and each member takes the next parts of a kernel. One that falls behind just finds them taken.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial

from bpexp.engine.native.assembly import Code, Index
from bpexp.engine.native.machine import Machine

LOOP_WORDS = 6
KERNEL_WORDS = 4
COUNTER_WORDS = 24
STOP, TAKEN, DONE = 0, 8, 16
_PARAMETERS = "ptr %yield, ptr %loops, i64 %calls, i64 %runs, i64 %epochs, ptr %counters, ptr %bases"


@cache
def driver(machine: Machine, team: bool) -> Callable[..., None]:
    """Load the driver. Its `bases` is a thread's own list of addresses, which starts with scratch memory."""
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    signature = ctypes.CFUNCTYPE(None, pointer, pointer, number, number, number, pointer, pointer)
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    text = (_Team() if team else _Apart()).emit()
    function = signature(machine.address(text))  # ctypes lets go of the GIL during a call
    return partial(function, give_way)


class _Driver:
    """Writes the loops that both ways of working have in common."""

    def __init__(self) -> None:
        self.code = Code(lanes=1)
        self.stop = self.code.at("%counters", "i64", (STOP, 1))
        self.taken = self.code.at("%counters", "i64", (TAKEN, 1))
        self.done = self.code.at("%counters", "i64", (DONE, 1))

    def emit(self) -> str:
        self.all_runs()
        return self.code.function("entry_point", _PARAMETERS)

    def all_runs(self) -> None:
        raise NotImplementedError

    def do_parts(self, call: Callable[[Index, Index], None], parts: str, at_once: str) -> None:
        raise NotImplementedError

    def one_run(self, run: Index) -> None:
        def one_epoch(epoch: Index) -> None:
            self.code.loop(0, "%calls", partial(self.one_loop, run, epoch))

        self.code.loop(0, "%epochs", one_epoch)

    def one_loop(self, run: Index, epoch: Index, i: Index) -> None:
        code = self.code
        row = code.at("%loops", "i64", (i, LOOP_WORDS))
        steps = code.word(row, (0, 1))
        operands = code.word(row, (1, 1))
        moving = code.word(row, (2, 1))
        operand_table = code.word(row, (3, 1), kind="ptr")
        kernels = code.word(row, (4, 1))
        kernel_table = code.word(row, (5, 1), kind="ptr")

        def set_base(step: Index, k: Index) -> None:
            operand = code.at(operand_table, "i64", (k, code.add("%runs", 2)))
            by_epoch = code.multiply(code.word(operand, (0, 1)), epoch)
            by_step = code.multiply(code.word(operand, (1, 1)), step)
            address = code.add(code.word(operand, (2, 1), (run, 1)), code.add(by_epoch, by_step))
            code.lines.append(f"store i64 {address}, ptr {code.at('%bases', 'i64', (k, 1), (1, 1))}")

        def one_step(step: Index) -> None:
            is_first = code(f"icmp eq i64 {step}, 0")
            changed = code(f"select i1 {is_first}, i64 {operands}, i64 {moving}")
            code.loop(0, changed, partial(set_base, step))
            code.loop(0, kernels, partial(self.one_kernel, kernel_table))

        code.loop(0, steps, one_step)

    def one_kernel(self, table: str, i: Index) -> None:
        code = self.code
        code.branch(code(f"icmp ne i64 {self.read(self.stop)}, 0"), code.leave)
        row = code.at(table, "i64", (i, KERNEL_WORDS))
        address = code.word(row, (0, 1), kind="ptr")
        arguments = code.word(row, (1, 1), kind="ptr")

        def call(start: Index, end: Index) -> None:
            code.lines.append(f"call void {address}(ptr %bases, ptr {arguments}, i64 {start}, i64 {end})")

        self.do_parts(call, parts=code.word(row, (2, 1)), at_once=code.word(row, (3, 1)))

    def read(self, counter: str, order: str = "monotonic") -> str:
        return self.code(f"load atomic i64, ptr {counter} {order}, align 8")


class _Apart(_Driver):
    """The counter `taken` counts runs."""

    def all_runs(self) -> None:
        code = self.code

        def next_run() -> str:
            run = code(f"atomicrmw add ptr {self.taken}, i64 1 monotonic")
            code.branch(code(f"icmp sge i64 {run}, %runs"), code.leave)
            self.one_run(run)
            return "true"

        code.repeat(next_run)

    def do_parts(self, call: Callable[[Index, Index], None], parts: str, at_once: str) -> None:
        call(0, parts)


class _Team(_Driver):
    """The counters `taken` and `done` count the parts of all kernels so far."""

    def all_runs(self) -> None:
        self.position = self.code.reserve(1, "i64")  # where this thread's next kernel begins, in that count
        self.code.lines.append(f"store i64 0, ptr {self.position}")
        self.code.loop(0, "%runs", self.one_run)

    def do_parts(self, call: Callable[[Index, Index], None], parts: str, at_once: str) -> None:
        code = self.code
        first = code.word(self.position)
        end = code.add(first, parts)
        code.lines.append(f"store i64 {end}, ptr {self.position}")

        def wait() -> str:
            """Wait for all earlier kernels, holding no part, and giving way to other threads."""
            unfinished = code(f"icmp slt i64 {self.read(self.done, 'acquire')}, {first}")
            code.branch(unfinished, lambda: code("call i32 %yield()"))
            return unfinished

        def look_for_parts() -> str:
            start = self.read(self.taken)
            any_left = code(f"icmp slt i64 {start}, {end}")
            code.branch(any_left, partial(try_to_take, start))
            return any_left

        def try_to_take(start: str) -> None:
            stop = code.least(code.add(start, at_once), end)
            swap = code(f"cmpxchg ptr {self.taken}, i64 {start}, i64 {stop} monotonic monotonic")
            code.branch(code(f"extractvalue {{i64, i1}} {swap}, 1"), partial(work, start, stop))

        def work(start: Index, stop: Index) -> None:
            call(code(f"sub i64 {start}, {first}"), code(f"sub i64 {stop}, {first}"))
            count = code(f"sub i64 {stop}, {start}")
            code(f"atomicrmw add ptr {self.done}, i64 {count} release")

        code.repeat(wait)
        code.repeat(look_for_parts)

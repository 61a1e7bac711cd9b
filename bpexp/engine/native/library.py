"""The kernels that this process has compiled, and how much compiling each one deserves.

A kernel has three versions, with the same bits. Each is compiled once enough work has been asked of it:

    general, unoptimised   compiles in a third of the time of the next
    general, optimised     serves all sizes
    exact                  is optimised for one set of sizes

Code is never unloaded, so only so many exact versions are made.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from bpexp.engine.native.codegen import emit
from bpexp.engine.native.kernels import Kernel, Launch, Sizes
from bpexp.engine.native.machine import Machine
from bpexp.engine.native.tiling import exact_tiling, general_tiling, work

# In multiply-adds: the work from which a version saves more time than it takes to compile.
_WORTH_OPTIMISING = 150_000_000
_WORTH_AN_EXACT_VERSION = 600_000_000
_FEW_SIZES = 4
_MOST_EXACT_VERSIONS = 2000  # each may take two of the 65,000 memory mappings that Linux allows a process
_MOST_SIZES_TALLIED = 10_000


class Version(NamedTuple):
    kernel: Kernel
    sizes: Sizes | None
    """None for a general version."""
    optimised: bool


class Compiled(NamedTuple):
    address: int
    parts: int


class Library:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._addresses: dict[Version, int] = {}
        self._exact: set[Version] = set()
        self._work_by_size = Counter[Version]()
        self._general_work = Counter[Kernel]()
        self._sizes_seen = Counter[Kernel]()

    def compile(self, launches: Sequence[Launch], times: int) -> list[Compiled]:
        """Find code for launches that will each be made about so many times."""
        versions = self._choose(launches, times)
        new = [version for version in dict.fromkeys(versions) if version not in self._addresses]
        for optimised in (False, True):
            together = [version for version in new if version.optimised == optimised]
            if together:
                texts = [emit(version.kernel, version.sizes) for version in together]
                self._addresses.update(zip(together, self._machine.addresses(texts, optimised), strict=True))
        compiled = []
        for launch, version in zip(launches, versions, strict=True):
            kernel, sizes = launch.kernel, launch.sizes
            tiling = exact_tiling(kernel, sizes) if version.sizes else general_tiling(kernel)
            compiled.append(Compiled(self._addresses[version], tiling.parts(sizes)))
        return compiled

    def _choose(self, launches: Sequence[Launch], times: int) -> list[Version]:
        if len(self._work_by_size) > _MOST_SIZES_TALLIED:
            self._work_by_size.clear()
        exact_versions = [Version(launch.kernel, launch.sizes, optimised=True) for launch in launches]
        for launch, exact in zip(launches, exact_versions, strict=True):
            asked = times * work(launch.kernel, launch.sizes)
            if exact not in self._work_by_size:
                self._sizes_seen[launch.kernel] += 1
            self._work_by_size[exact] += asked
            if self._deserves(exact):
                self._exact.add(exact)
            if exact not in self._exact:
                self._general_work[launch.kernel] += asked
        return [exact if exact in self._exact else self._general(exact.kernel) for exact in exact_versions]

    def _deserves(self, exact: Version) -> bool:
        """Say whether to make an exact version. For a few sizes it costs no more than the general one."""
        is_shared = self._sizes_seen[exact.kernel] > _FEW_SIZES
        worth = _WORTH_AN_EXACT_VERSION if is_shared else _WORTH_OPTIMISING
        return self._work_by_size[exact] > worth and len(self._exact) < _MOST_EXACT_VERSIONS

    def _general(self, kernel: Kernel) -> Version:
        return Version(kernel, None, optimised=self._general_work[kernel] > _WORTH_OPTIMISING)


library_for = cache(Library)

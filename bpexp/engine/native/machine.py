"""From LLVM IR to code that this processor runs, by way of a cache on disk."""

import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite
import llvmlite.binding as llvm

from bpexp.engine.native import cache as kernel_cache
from bpexp.errors import InputError, unknown


@dataclass(frozen=True)
class InstructionSet:
    processors: tuple[str, ...]
    """As LLVM's triples name them."""
    model: str
    needs: tuple[str, ...]
    vector_bytes: int
    registers: int


_X86 = ("x86_64",)
_AVX2 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe")
INSTRUCTION_SETS = {
    "avx512": InstructionSet(
        _X86, "x86-64-v4", (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"), 64, 32
    ),
    "avx2": InstructionSet(_X86, "x86-64-v3", _AVX2, 32, 16),
    "neon": InstructionSet(("aarch64", "arm64"), "generic", (), 16, 32),
}
_compiling = threading.Lock()


def instruction_set() -> InstructionSet | None:
    """Return the one that BPEXP_ISA names, or else the widest that this processor has, if it has one."""
    name = os.environ.get("BPEXP_ISA", "").lower()
    if name and name not in INSTRUCTION_SETS:
        raise unknown("BPEXP_ISA", name, INSTRUCTION_SETS)
    if name and name not in supported():
        raise InputError(f"BPEXP_ISA={name} names instructions that this processor lacks. Unset it.")
    return INSTRUCTION_SETS.get(name or next(iter(supported()), ""))


@cache
def supported() -> list[str]:
    """Name the instruction sets that this process can run, which may be an emulated one."""
    processor, _, system = llvm.get_process_triple().partition("-")
    if "windows" in system and processor not in _X86:  # only x86 has a known way to load code there
        return []
    try:
        llvm.check_jit_execution()
    except OSError:  # a policy such as SELinux forbids running new code
        return []
    names = []
    for name, instructions in INSTRUCTION_SETS.items():
        if processor not in instructions.processors:
            continue
        if all(llvm.get_host_cpu_features().get(feature) for feature in instructions.needs):
            names.append(name)
    return names


class Machine:
    def __init__(self, instructions: InstructionSet) -> None:
        self.instructions = instructions
        self._system = llvm.get_process_triple().partition("-")[2]

    def addresses(self, texts: Sequence[str], optimised: bool = True) -> list[int]:
        """Load the function `entry_point` of each text, for as long as the process lasts.

        If not `optimised` they compile in a third of the time, and run slower to the same bits.
        """
        names = [self._name(text, optimised) for text in texts]
        with _compiling:
            missing = {}
            for name, text in zip(names, texts, strict=True):
                if not self._is_loaded(name) and (code := kernel_cache.read(name)):
                    self._load(code)
                if not self._is_loaded(name):
                    missing[name] = text.replace("@entry_point", f"@{name}")
            if missing:  # together, since a third of a small function's time goes into starting LLVM's passes
                code = self.object_code(_one_module(missing.values()), optimised)
                kernel_cache.write(list(missing), code)
                self._load(code)
            return [self._loader.get_function_address(name) for name in names]

    def address(self, text: str) -> int:
        return self.addresses([text])[0]

    def _name(self, text: str, optimised: bool) -> str:
        about = llvmlite.__version__, self._system, self.instructions, optimised, text
        return "k" + hashlib.sha256(repr(about).encode()).hexdigest()[:40]

    def _is_loaded(self, name: str) -> bool:
        return self._loader.get_function_address(name) != 0

    def _load(self, code: bytes) -> None:
        self._loader.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._loader.finalize_object()

    def object_code(self, text: str, optimised: bool = True) -> bytes:
        with llvm.parse_assembly(text) as module:
            return self._compilers[optimised].emit_object(module)

    @cached_property
    def _compilers(self) -> list[llvm.TargetMachine]:
        return [self._target_machine(level) for level in (0, 1)]

    @cached_property
    def _loader(self) -> llvm.ExecutionEngine:
        """llvmlite's memory manager keeps code beside its constants. LLVM's may put them out of reach."""
        return llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target_machine(0), use_lmm=True)

    def _target_machine(self, level: int) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{self.instructions.processors[0]}-{self._system}"
        addressing = {"reloc": "pic", "codemodel": "small"}
        if "windows" in triple:  # as in Numba: the loader takes ELF, and big frames call a far-off __chkstk
            triple += "-elf"
            addressing = {"reloc": "static", "codemodel": "large"}
        target = llvm.Target.from_triple(triple)
        return target.create_target_machine(self.instructions.model, opt=level, jit=True, **addressing)


machine_for = cache(Machine)


def _one_module(texts: Iterable[str]) -> str:
    """Join functions, and declare only once what several of them call."""
    lines = "\n".join(texts).splitlines()
    declarations = {line for line in lines if line.startswith("declare ")}
    return "\n".join([line for line in lines if line not in declarations] + sorted(declarations))

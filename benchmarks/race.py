"""Measure the contenders on one workload, taking turns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.hardware import cores
from benchmarks.job import Job
from benchmarks.process import Crash, call
from benchmarks.results import read_results, tuned_accuracy
from benchmarks.workloads import Workload
from bpexp.data.options import DataOptions

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Contender:
    label: str
    function: str  # as module:name
    scaled: bool = False  # trains one run at a time, so it is timed on a sample of the runs
    threaded: bool = False  # leaves threading to its BLAS, so it gets the better of one thread and all cores


CONTENDERS = {
    "bpexp": Contender("bpexp", "bpexp_sweep:measure"),
    "autograd": Contender("Hydra + autograd", "hydra_autograd:measure", scaled=True, threaded=True),
    "sklearn": Contender("scikit-learn", "scikit_learn:measure", scaled=True, threaded=True),
    "vmap": Contender("torch.func.vmap", "torch_vmap:measure", threaded=True),
    "graphs": Contender("vmap + CUDA graphs", "cuda_graphs:measure"),
    "jax": Contender("JAX", "jax_scan:measure"),
    "jax_runs": Contender("JAX, a run to a core", "jax_steps:measure"),
    "jax_mapped": Contender("JAX, steps under vmap", "jax_steps:measure_mapped"),
    "torch_runs": Contender("PyTorch, a run to a core", "torch_runs:measure"),
}


@dataclass(frozen=True)
class Measurement:
    seconds: float  # for the whole workload, scaled where fewer runs were trained
    without_compiling: float | None
    outside_kernels: float | None
    command_seconds: float
    peak_bytes: int
    gpu_bytes: int | None
    accuracy: float | None
    accuracy_at_depth_1: float | None
    runs_trained: int
    threads: int | None


@dataclass
class Entry:
    """One contender's record on one workload."""

    measurements: list[Measurement] = field(default_factory=list)
    crash: str | None = None

    def median(self, name: str) -> float | None:
        values = [getattr(measurement, name) for measurement in self.measurements]
        return median(values) if values and None not in values else None


@dataclass(frozen=True)
class Race:
    workload: Workload
    data: DataOptions
    device: str
    flops: int
    timeout: float
    entries: dict[str, Entry]

    def run(self, repeats: int) -> Iterator[str]:
        """Fill the entries, yielding a contender's name after each turn. One that crashes drops out."""
        for _ in range(repeats):
            for name, entry in self.entries.items():
                if entry.crash:
                    continue
                contender = CONTENDERS[name]
                try:
                    tries = [self._measure(contender, n) for n in self._thread_counts(contender, entry)]
                    entry.measurements.append(min(tries, key=lambda measurement: measurement.seconds))
                except Crash as crash:
                    entry.crash = str(crash)
                yield name

    def _thread_counts(self, contender: Contender, entry: Entry) -> list[int | None]:
        """The first turn tries both counts, and later turns keep the winner. None leaves the choice to it."""
        if entry.measurements:
            return [entry.measurements[0].threads]
        if contender.threaded and self.device == "cpu":
            return [*sorted({1, len(cores())})]
        return [None]

    def _measure(self, contender: Contender, threads: int | None) -> Measurement:
        workload = self.workload.sample() if contender.scaled else self.workload
        env = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
        with TemporaryDirectory(prefix="bpexp-benchmark-") as scratch:
            job = Job(workload, self.data, self.device, Path(scratch, "study"))
            function = f"benchmarks.contenders.{contender.function}"
            finished = call(function, job, Path(scratch), self.timeout, env)
            try:
                results = read_results(job.out)
            except (OSError, KeyError, ValueError) as error:
                raise Crash(f"its runs.csv is unreadable: {error!r}") from error
        if not contender.scaled and len(results) != workload.runs:
            raise Crash(f"runs.csv has {len(results)} runs, not {workload.runs}")
        timing = finished.answer
        untrained = (timing.seconds - timing.loading) * (self.workload.runs / len(results) - 1)
        return Measurement(
            seconds=timing.seconds + untrained,
            without_compiling=None if timing.compiling is None else timing.seconds - timing.compiling,
            outside_kernels=timing.outside_kernels,
            command_seconds=finished.seconds + untrained,
            peak_bytes=finished.peak_bytes,
            gpu_bytes=timing.gpu_bytes,
            accuracy=tuned_accuracy(results),
            accuracy_at_depth_1=tuned_accuracy(result for result in results if result.depth == 1),
            runs_trained=len(results),
            threads=threads,
        )

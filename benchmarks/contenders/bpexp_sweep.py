"""bpexp as its users call it, with every default on but the report."""

import os
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

import bpexp.api
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.outside import cpu_seconds
from benchmarks.torch_device import peak_gpu_bytes, start_device

_ROOT = Path(__file__).parents[2]


def measure(job: Job) -> Timing:
    overrides = overrides_for(job)
    os.environ.setdefault("BPEXP_CACHE", f"{job.out}-kernels")  # empty, unless one is named
    start_device(job.device)
    clock = stopwatch()
    with cpu_seconds() as cpu:
        bpexp.sweep(*overrides)
    return Timing(clock(), outside_kernels=cpu.outside, gpu_bytes=peak_gpu_bytes(job.device))


def overrides_for(job: Job) -> list[str]:
    workload = job.workload
    overrides = [
        f"data={job.data.name}",
        f"width={workload.width}",
        f"depth={','.join(map(str, workload.depths))}",
        f"lr={','.join(map(str, workload.rates))}",
        f"loss={','.join(workload.losses)}",
        f"seed=range({workload.seeds})",
        f"batch_size={workload.batch_size}",
        f"epochs={workload.epochs}",
        f"optimizer={workload.optimizer}",
        f"activation={workload.activation}",
        f"dropout={workload.dropout}",
        f"device={job.device}",
        "report=false",
        f"out={_quoted(job.out)}",
        *workload.overrides,
    ]
    if job.data.path:
        overrides.append(f"data.path={_quoted(job.data.path)}")
    if workload.deep:
        overrides += ["norm=layer", "residual=true"]
    if workload.convolutions:
        overrides += ["model=convolutions", f"convolutions.workload={workload.name}", "output=softmax"]
    if workload.convolutions or workload.overrides:
        overrides.append(f"plugins={_quoted(_ROOT / 'benchmarks' / 'plugins.py')}")
    if workload.optimizer == "sam":
        overrides.append(f"plugins={_quoted(_ROOT / 'examples' / 'sam.py')}")
    return overrides


def _quoted(path: str | Path) -> str:
    return QuotedString(str(path), Quote.single).with_quotes()

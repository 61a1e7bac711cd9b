"""Where a sweep trains: on CPUs or GPUs, of this machine or of a cluster."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from bpexp.config.request import Request
from bpexp.engine.choice import engine_for
from bpexp.engine.threads import Threads, cores
from bpexp.errors import InputError
from bpexp.sweeps.cost import GPU_SECONDS_TO_START, cpu_slowdown
from bpexp.sweeps.planning import divide, group_runs
from bpexp.sweeps.pools import Local, Pool
from bpexp.sweeps.worker import Worker
from bpexp.training.devices import cuda_works, require_cuda
from bpexp.training.records import Plan

if TYPE_CHECKING:
    from bpexp.sweeps.cluster import Cluster


class Placement:
    def __init__(self, request: Request, device: str, cluster: object, note: Callable[[str], None]) -> None:
        """Reach the cluster, if there is one, and settle `device=auto`. Refuse a place that can't train."""
        self._request = request
        self._note = note
        self.remote = None if cluster is None else _connect(cluster, request, note)
        try:
            self.device = self._fastest_device() if device == "auto" else device
            self.has_fallback = device == "auto" and self.device == "cuda"
            """Whether the CPU takes over the runs that have trouble on the GPU."""
            self._require_usable()
        except BaseException:
            self.close()
            raise

    def describe(self) -> str:
        if self.remote:
            return f"{self.device} (Dask cluster)"
        if self.device == "cuda":
            return f"cuda ({torch.cuda.get_device_name()})"
        return self.device

    def pool(self, plans: list[Plan]) -> Pool:
        if self.remote:
            return self.remote
        options = self._request.options
        workers = options.workers or cores()
        device = "cpu"
        torch_threads = 1
        if self.device == "cuda":
            device = f"cuda:{torch.cuda.current_device()}"  # the caller's, whichever thread trains
            slots = 1
        elif options.engine == "torch" or all(plan.config.untraceable for plan in plans):
            slots = workers  # the stacks divide the cores among them
            torch_threads = max(workers // len(plans), 1)
        elif workers == 1:
            slots = 1
        else:
            # Native code spreads each stack over all cores. A few stacks under way keep them busy while one
            # is being compiled or checked.
            runs_per_stack = sum(len(plan.runs) for plan in plans) // len(plans)
            slots = max(workers // runs_per_stack, 2) + 1
        worker = Worker(self._request.datasets, device, options.engine, Threads(workers))
        return Local(worker, slots, torch_threads)

    def close(self) -> None:
        if self.remote:
            self.remote.close()

    def _fastest_device(self) -> str:
        has_gpu = self.remote.has_cuda() if self.remote else torch.cuda.is_available()
        if not has_gpu or self._request.options.engine == "native" or not gpu_is_faster(self._request):
            return "cpu"
        if self.remote or cuda_works():
            return "cuda"
        self._note("The GPU is full, or this build of torch can't use it, so the CPU trains.")
        return "cpu"

    def _require_usable(self) -> None:
        engine = self._request.options.engine
        if self.remote:
            self.remote.use(self.device, engine, needs_gpus=self.device == "cuda" and not self.has_fallback)
            return
        if self.device == "cuda" and not self.has_fallback:
            require_cuda()
        engine_for(engine, torch.device(self.device), torch.float32, Threads(1))


def gpu_is_faster(request: Request) -> bool:
    """Tell whether a GPU would win by a margin, since both sides are estimates."""
    groupings = group_runs(dict.fromkeys(request.runs), request.datasets)
    engine = request.options.engine
    on_one_core = sum(grouping.seconds() * cpu_slowdown(grouping.config, engine) for grouping in groupings)
    on_cpu = on_one_core / min(request.options.workers or cores(), len(request.runs))
    on_gpu = GPU_SECONDS_TO_START + sum(stack.seconds("cuda") for stack in divide(groupings, "cuda"))
    return on_cpu > 1.5 * on_gpu


def _connect(cluster: object, request: Request, note: Callable[[str], None]) -> "Cluster":
    if not find_spec("distributed"):
        raise InputError("a cluster needs Dask.\nOn every machine, in bpexp's folder: pip install '.[dask]'")
    from bpexp.sweeps.cluster import Cluster

    return Cluster(cluster, request.datasets, request.plugins, note)

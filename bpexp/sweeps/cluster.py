"""A Dask cluster as a pool. Each worker gets the data once, and then one stack at a time.

The scheduler handles only bytes and a key, so it needs neither bpexp nor torch.
"""

import operator
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
from distributed import Client, Future, get_worker
from distributed.versions import get_versions

from bpexp.backprop.plugins import Plugin
from bpexp.config.plugins.loading import is_users
from bpexp.data.dataset import Dataset
from bpexp.engine.threads import Threads
from bpexp.errors import InputError, RunError
from bpexp.sweeps.pools import Outcome
from bpexp.sweeps.worker import Worker
from bpexp.training.devices import cuda_works, torch_threads
from bpexp.training.records import Plan, State

TIMEOUT = 4.0  # seconds to reach the scheduler
_PACKAGES = ("bpexp", "torch", "numpy")
_POLL = 0.5  # seconds between looks for new workers


@dataclass(frozen=True, eq=False)
class _Payload:
    """What a worker keeps for one sweep. Dask drops it when the client leaves, however that happens."""

    datasets: dict[str, Dataset]
    plugins: bytes
    device: str = "cpu"
    engine: str = "auto"

    def __call__(self, job: bytes) -> bytes:
        """Train a stack for a few seconds. This runs on a worker."""
        with _process_lock, torch_threads(1):
            if self not in _workers:
                threads = Threads(get_worker().state.nthreads)
                worker = Worker(self.datasets, self.device, self.engine, threads)
                _workers[self] = worker, pickle.loads(self.plugins)
            worker, plugins = _workers[self]
            plan, state = pickle.loads(job)
            for plugin in plugins:  # every time: another sweep may use the same name
                plugin.install()
            for number in worker.trainers.keys() - {plan.number}:  # it has gone on elsewhere
                del worker.trainers[number]
            return pickle.dumps(worker.advance(plan, state))


# Torch's settings and the table of plug-ins belong to the process, so its threads take turns.
_process_lock = threading.Lock()
_workers = WeakKeyDictionary[_Payload, tuple[Worker, list[Plugin]]]()


def _try_out(plugins: bytes) -> bool:
    """Load the plug-ins, and tell whether there is a GPU. This runs on a worker."""
    pickle.loads(plugins)
    return cuda_works()


class Cluster:
    def __init__(
        self,
        cluster: object,
        datasets: dict[str, Dataset],
        plugins: list[Plugin],
        note: Callable[[str], None],
    ) -> None:
        """Reach the scheduler by its address or a client, wait for a worker, and see that all can train."""
        self._payload = _Payload(datasets, pack(plugins))
        self._note = note
        self._client = _connect(cluster)
        self._owns_client = isinstance(cluster, str)
        self._needs_gpus = False
        self._address = self._client.scheduler.address
        self._has_cuda: dict[str, bool] = {}
        """By address, the workers that passed inspection."""
        self._sent: dict[str, Future] = {}
        """By address, the payload that each worker holds."""
        self._idle: list[str] = []
        self._busy: dict[Future, tuple[str, int]] = {}
        """For each task under way, its worker and its stack's number."""
        self._done = SimpleQueue[Future]()
        self._undelivered: list[int] = []
        self._next_refresh = 0.0
        try:
            self.has_room()
        except BaseException as error:
            self.close()
            if isinstance(error, RunError):  # nothing has been written yet
                raise InputError(str(error)) from None
            raise

    def has_cuda(self) -> bool:
        return all(self._has_cuda.values())

    def use(self, device: str, engine: str, needs_gpus: bool) -> None:
        """Choose how the workers train. With `needs_gpus`, a worker without a GPU is an error."""
        self._payload = replace(self._payload, device=device, engine=engine)
        self._needs_gpus = needs_gpus
        if problem := self._lacks_gpu():
            raise InputError(problem)

    def has_room(self) -> bool:
        if not self._idle and time.monotonic() >= self._next_refresh:
            self._refresh_workers()
        while not (self._idle or self._busy):
            time.sleep(max(self._next_refresh - time.monotonic(), 0))
            self._refresh_workers()
            if not self._idle:
                self._note(f"Waiting for a worker to join {self._address}. Ctrl-C stops.")
        return bool(self._idle)

    def submit(self, plan: Plan, state: State | None) -> None:
        worker = self._idle.pop()
        job = pickle.dumps((plan, state))
        try:
            future = self._start(worker, job)
        except Exception as error:
            self._lose(worker, error)
            self._undelivered.append(plan.number)
            return
        self._busy[future] = worker, plan.number
        future.add_done_callback(self._done.put)

    def collect(self) -> tuple[int, Outcome]:
        if self._undelivered:
            return self._undelivered.pop(), None
        future = self._done.get()
        worker, number = self._busy.pop(future)
        try:
            answer = future.result()
        except Exception as error:  # never the training's own, which comes back as a `Crash`
            self._lose(worker, error)
            return number, None
        self._idle.append(worker)
        return number, pickle.loads(answer)

    def close(self) -> None:
        for future in (*self._busy, *self._sent.values()):
            future.release()
        if self._owns_client:
            self._client.close()

    def _start(self, worker: str, job: bytes) -> Future:
        if worker not in self._sent:
            self._sent[worker] = self._send_payload(worker)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a state is sent once and never shared
            # Left to itself, Dask would give a worker a stack for each of its threads.
            return self._client.submit(
                operator.call, self._sent[worker], job, workers=[worker], allow_other_workers=True, pure=False
            )

    def _lose(self, worker: str, error: Exception) -> None:
        """Dask raises all kinds of errors for a worker that has gone, depending on the moment."""
        self._sent.pop(worker, None)
        self._refresh_workers()
        self._note(f"Lost the worker {worker} ({type(error).__name__}). Its stack goes to another.")

    def _send_payload(self, worker: str) -> Future:
        """Send it under a key of its own: Dask drops second copies of a key that no task is using."""
        return self._client.scatter([self._payload], workers=[worker], hash=False)[0]

    def _refresh_workers(self) -> None:
        """Take on the workers that have joined, and forget those that have left."""
        try:
            if self._client.status != "running":
                raise ConnectionError
            present = self._client.nthreads()
            if new := [worker for worker in present if worker not in self._has_cuda]:
                self._inspect(new)
        except OSError:
            raise RunError(
                f"lost the Dask scheduler at {self._address}.\nRepeat the command once it is back."
            ) from None
        self._has_cuda = {worker: cuda for worker, cuda in self._has_cuda.items() if worker in present}
        self._sent = {worker: sent for worker, sent in self._sent.items() if worker in present}
        busy = {worker for worker, _ in self._busy.values()}
        self._idle = sorted(self._has_cuda.keys() - busy, key=self._sent.__contains__)  # the last goes first
        self._next_refresh = time.monotonic() + _POLL
        if problem := self._lacks_gpu():
            raise RunError(problem)

    def _inspect(self, workers: list[str]) -> None:
        # Versions come first, by a function of Dask's own: a plug-in's bytecode can crash another Python.
        ours = _releases(get_versions(_PACKAGES))
        found = self._ask(workers, get_versions, _PACKAGES)
        for worker, versions in found.items():
            wrong = []
            for name, release in _releases(versions).items():
                if release != ours[name]:
                    wrong.append(f"{name} {release} (here: {ours[name]})")
            if wrong:
                raise RunError(
                    f"the worker {worker} has {', '.join(wrong)}.\nInstall the same versions everywhere."
                )
        if found:
            self._has_cuda |= self._ask(list(found), _try_out, self._payload.plugins)

    def _ask(self, workers: list[str], function: Callable[..., Any], argument: object) -> dict[str, Any]:
        """Call a function on these workers, and return the answers of those that can still be reached."""
        answers = self._client.run(function, argument, workers=workers, on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise RunError(
                    f"the worker {worker} cannot load bpexp or a plug-in: {type(answer).__name__}: {answer}\n"
                    "Install the packages that they import on every machine."
                )
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    def _lacks_gpu(self) -> str | None:
        if not self._needs_gpus or self.has_cuda():
            return None
        worker = next(worker for worker, cuda in self._has_cuda.items() if not cuda)
        return f"device=cuda needs a GPU on every worker, and {worker} has none.\nUse device=cpu."


def pack(plugins: Sequence[Plugin]) -> bytes:
    """Pickle plug-ins by value, with the user's modules that they refer to, so a worker needs no file."""
    homes = {type(plugin.part).__module__ for plugin in plugins}
    already = cloudpickle.list_registry_pickle_by_value()
    modules = []
    for name, module in list(sys.modules.items()):
        can_register = type(module) is ModuleType and module.__name__ == name and name not in already
        if can_register and (name in homes or is_users(module)):
            modules.append(module)
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(plugins)
    except Exception as error:
        names = ", ".join(plugin.name for plugin in plugins)
        raise InputError(
            f"cannot send the plug-ins ({names}) to a worker: {error}\n"
            "Keep open files, locks and the like out of them."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _connect(cluster: object) -> Client:
    if isinstance(cluster, Client) and cluster.status == "running" and not cluster.asynchronous:
        return cluster
    if not isinstance(cluster, str):
        raise InputError(
            f"cluster takes a scheduler's address or an open, blocking Dask Client, not {cluster!r}"
        )
    try:
        return Client(cluster, timeout=TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {cluster}: {error}\n"
            "Start one with `dask scheduler`, and give its address, such as cluster=tcp://host:8786."
        ) from None


def _releases(versions: dict[str, Any]) -> dict[str, str]:
    """Strip from Dask's versions what makes no difference: Python's patch level, and a build like +cpu."""
    found = versions["packages"]
    releases = {name: (found[name] or "missing").partition("+")[0] for name in _PACKAGES}
    return {"Python": ".".join(found["python"].split(".")[:2]), **releases}

"""Two simulated GPUs, which compute real values on the CPU and keep CUDA's rules.

A tensor "on a GPU" is a CPU tensor whose storage carries an `Allocation`, so its views are on that GPU too.
A torch function mode sees every call. It answers `.device`, marks the results, and refuses what CUDA refuses.
`install` puts it in every thread, and replaces the calls of `torch.cuda` that need a driver.

It has no concurrency, and it rounds as the CPU does. Each GPU has a generator, of the CPU's kind.
"""

import ctypes
import threading
import warnings
import weakref
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
GPUS = (torch.device("cuda", 0), torch.device("cuda", 1))

METADATA = {"shape", "ndim", "dtype", "size", "dim", "numel", "stride", "__len__", "untyped_storage"}
"""These are the same on every device. They pass unexamined, which saves time."""
WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__repr__", "__format__"),
    *("equal", "allclose", "nonzero", "argwhere", "masked_select", "unique", "bincount", "__contains__"),
    *("svd", "linalg_svd", "linalg_svdvals", "linalg_eigh", "linalg_eigvalsh", "linalg_pinv"),
    *("inverse", "linalg_inv", "linalg_solve", "linalg_cholesky"),
}
"""These need a value on the host: to return it, to size their result, or to check a solver's status."""
RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "multinomial"),
    *("normal", "normal_", "uniform_", "bernoulli", "bernoulli_", "dropout"),
}
FROM_DATA = {"tensor", "as_tensor", "new_tensor"}
IN_PLACE_OPERATORS = {
    "__setitem__",
    "__iadd__",
    "__isub__",
    "__imul__",
    "__itruediv__",
    "__ior__",
    "__iand__",
}


class Machine:
    """What a test can set, and what it can look at afterwards."""

    def __init__(self):
        self.capacity = float("inf")  # bytes on each GPU
        self.fault = None  # an error that every kernel raises
        self.allocated = 0  # bytes of live tensors and of live graphs' pools
        self.cached = 0  # bytes of dead graphs' pools, which no other graph can use
        self.kernels = dict.fromkeys(GPUS, 0)  # those launched one by one
        self.generators = {gpu: torch.Generator() for gpu in GPUS}
        self.captures = 0
        self.replays = 0
        self.syncs = 0
        self.graphs = weakref.WeakSet()

    def empty_cache(self):
        self.cached = 0

    def reserve(self, size):
        if self.allocated + self.cached + size > self.capacity and not thread.capture:
            self.empty_cache()  # the allocator may not do this during a capture
        if self.allocated + self.cached + size > self.capacity:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.allocated += size


class ThreadState(threading.local):
    """As in CUDA, a new thread starts on GPU 0 and on the default stream."""

    device = 0
    stream = None
    capture = None


machine = Machine()
thread = ThreadState()
settings = SimpleNamespace(sync_debug_mode=0)


class Allocation:
    """Lives as long as the storage that carries it."""

    size = 0

    def __init__(self, device, size):
        self.device = device
        self.machine = machine
        self.in_pool = thread.capture is not None
        machine.reserve(size)
        self.size = size

    def __del__(self):
        self.machine.allocated -= self.size
        if self.in_pool:
            self.machine.cached += self.size


def storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # inside torch.func.vmap or grad
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def gpu_of(tensor):
    allocation = getattr(storage_of(tensor), "allocation", None)
    return allocation and allocation.device


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    found = []
    if isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, Tensor):
                found.append(item)
            elif isinstance(item, list | tuple):
                found += tensors_in(item)
    return found


def resolved(device):
    """A bare "cuda" is the thread's current GPU."""
    if isinstance(device, int):
        return GPUS[device]
    device = torch.device(device)
    if device.type != "cuda":
        return device
    return GPUS[thread.device if device.index is None else device.index]


def synchronize(reason):
    if thread.capture:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({reason})")
    machine.syncs += 1
    if settings.sync_debug_mode in (2, "error"):
        raise RuntimeError("called a synchronizing CUDA operation")
    if settings.sync_debug_mode in (1, "warn"):
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)


def drawing_on(device, function):
    """Make a random function draw from a GPU's generator. A capture doesn't move that on."""

    def draw(*args, **kwargs):
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(generator_of(device).get_state())
            result = function(*args, **kwargs)
            if not thread.capture:
                generator_of(device).set_state(torch.get_rng_state())
        return result

    return draw


def generator_of(device="cuda"):
    return machine.generators[resolved(device)]


def launch(device, function, args, kwargs, target=None):
    """Run a call on a GPU, or record it during a capture. `target` is what it changes in place."""
    if machine.fault:
        raise machine.fault
    graph = thread.capture
    if graph and device != graph.device:
        raise RuntimeError(f"a kernel on {device} would be missing from a graph of {graph.device}")
    if graph and any(not storage_of(tensor).allocation.in_pool for tensor in tensors_in(target)):
        result = target  # a capture computes nothing, so memory outside its pool stays as it is
    else:
        result = function(*args, **kwargs)
    made = []
    for place, tensor in enumerate(tensors_in(result)):
        storage = storage_of(tensor)
        if target is None and not hasattr(storage, "allocation"):
            storage.allocation = Allocation(device, storage.nbytes())
            made.append((place, tensor))
    if graph and (made or target is not None):
        graph.record(function, args, kwargs, made)
    elif made or target is not None:
        machine.kernels[device] += 1
    return result


def move(tensor, device, dtype, non_blocking=False, copy=False, **options):
    """`Tensor.to`, with its arguments parsed."""
    source = gpu_of(tensor) or tensor.device
    if source != device and {source, device} & {*GPUS}:
        copy = True
        if CPU in (source, device) and (thread.capture or not non_blocking):
            synchronize("a copy between host and device")
    if device not in GPUS:
        return tensor.to(device, dtype, copy=copy, **options)
    return launch(device, Tensor.to, (tensor, dtype), {"copy": copy, **options})


def to(tensor, *args, device=None, dtype=None, **options):
    for value in args:
        if isinstance(value, Tensor):
            device = gpu_of(value) or value.device
            dtype = value.dtype
        elif isinstance(value, torch.dtype):
            dtype = value
        elif isinstance(value, bool):
            options["non_blocking"] = value
        elif value is not None:
            device = value
    device = gpu_of(tensor) or tensor.device if device is None else resolved(device)
    return move(tensor, device, dtype or tensor.dtype, **options)


def copy_(target, source, non_blocking=False):
    device = gpu_of(target)
    crosses = isinstance(source, Tensor) and bool(device) != bool(gpu_of(source))
    if crosses and (thread.capture or not non_blocking):
        synchronize("a copy between host and device")
    if not device:
        return target.copy_(source)
    return launch(device, Tensor.copy_, (target, source), {}, target)


def to_numpy(tensor, *, force=False):
    if gpu_of(tensor) and not force:
        raise TypeError(
            f"can't convert {gpu_of(tensor)} device type tensor to numpy. Use Tensor.cpu() first."
        )
    return to(tensor, CPU).numpy(force=force)


def pin_memory(tensor):
    if gpu_of(tensor):
        raise RuntimeError("only dense CPU tensors can be pinned")
    return tensor.clone()


SPECIAL = {
    "device": lambda tensor: gpu_of(tensor) or tensor.device,
    "is_cuda": lambda tensor: bool(gpu_of(tensor)),
    "is_cpu": lambda tensor: tensor.is_cpu and not gpu_of(tensor),
    "to": to,
    "cpu": lambda tensor: to(tensor, CPU),
    "cuda": lambda tensor, device="cuda": to(tensor, device),
    "type_as": lambda tensor, other: to(tensor, other),
    "copy_": copy_,
    "numpy": to_numpy,
    "__array__": lambda tensor, dtype=None: np.asarray(to_numpy(tensor), dtype),
    "pin_memory": pin_memory,
}


def common_gpu(name, tensors):
    """The GPU of a call's tensors, if any. Only a CPU tensor without axes may join them, as a number."""
    devices = {gpu_of(tensor) or (CPU if tensor.ndim and tensor.is_cpu else None) for tensor in tensors}
    devices.discard(None)
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {found}")
    return None if devices == {CPU} else next(iter(devices), None)


def examine_indices(tensor, index):
    """A GPU's tensor takes indices from the host too, at the price of a copy."""
    for part in index if isinstance(index, tuple) else [index]:
        if isinstance(part, Tensor) and not gpu_of(tensor):
            if gpu_of(part) and part.ndim:
                raise RuntimeError("indices should be either on cpu or on the same device as the tensor")
        elif isinstance(part, Tensor):
            if part.dtype == torch.bool or bool(gpu_of(part)) != bool(part.ndim):
                synchronize("an index that the host must know, or send")
        elif isinstance(part, list | np.ndarray) and gpu_of(tensor):
            synchronize("an index from the host")


class Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        if name in METADATA or name == "__set__" or set(types) - {Tensor, torch.nn.Parameter}:
            return function(*args, **kwargs)
        if name in SPECIAL and args and isinstance(args[0], Tensor):
            return SPECIAL[name](*args, **kwargs)
        if function is torch._C._nn._parse_to or function is torch._has_compatible_shallow_copy_type:
            return function(*args, **kwargs)

        tensors = tensors_in([*args, *kwargs.values()])
        if name in ("__getitem__", "__setitem__"):
            examine_indices(args[0], args[1])
            if name == "__setitem__" and tensors_in(args[2]) and gpu_of(args[2]) != gpu_of(args[0]):
                args = (*args[:2], to(args[2], args[0]))
            tensors = args[:1]
        elif name in ("view_as", "expand_as", "reshape_as", "new_tensor"):
            tensors = args[:1]
        device = common_gpu(name, tensors)

        wanted = resolved(kwargs["device"]) if kwargs.get("device") is not None else device
        if wanted in GPUS and "device" in kwargs:
            kwargs = kwargs | {"device": CPU}
        if name in FROM_DATA and isinstance(args[-1], Tensor):
            copy = name != "as_tensor"
            dtype = args[0].dtype if kwargs.get("dtype") is None else kwargs["dtype"]
            return to(args[-1], wanted, dtype=dtype, copy=copy)
        if name in FROM_DATA and wanted in GPUS:
            return to(function(*args, **kwargs), wanted)
        if wanted not in GPUS:
            return function(*args, **kwargs)

        if name in WAITING or (name == "where" and len(args) + len(kwargs) == 1):
            synchronize(name)
        in_place = name in IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
        target = args[0] if in_place and args else kwargs.get("out")
        if not all(map(gpu_of, tensors_in(target))):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} writes to the cpu")
        if name in RANDOM:
            function = drawing_on(wanted, function)
        return launch(wanted, function, args, kwargs, target)


class CUDAGraph:
    """Replays its kernels on the addresses that they had in the capture, with the numbers of that time."""

    def __init__(self):
        self.kernels = []
        self.borrowed = []  # weak references: a graph doesn't keep memory outside its pool alive
        self.invalid = None
        machine.graphs.add(self)

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if thread.stream is None or thread.stream.device != GPUS[thread.device]:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream of the current device")
        self.device = GPUS[thread.device]
        thread.capture = self
        machine.captures += 1

    def capture_end(self):
        thread.capture = None
        if self.invalid:
            raise RuntimeError(f"CUDA error: operation failed due to {self.invalid} during capture")

    def record(self, function, args, kwargs, made):
        kwargs = {name: self._frozen(value) for name, value in kwargs.items()}
        self.kernels.append((function, self._frozen(args), kwargs, made))

    def replay(self):
        if machine.fault:
            raise machine.fault
        if any(storage() is None for storage in self.borrowed):
            raise RuntimeError("CUDA error: a graph uses memory that has been freed")
        machine.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for function, args, kwargs, made in self.kernels:
                results = tensors_in(function(*args, **kwargs))
                for place, tensor in made:
                    tensor.copy_(results[place])

    def _frozen(self, value):
        if type(value) in (list, tuple):
            return type(value)(map(self._frozen, value))
        if not isinstance(value, Tensor):
            return value
        if not gpu_of(value):
            return value.clone()
        storage = value.untyped_storage()
        if storage.allocation.in_pool or not storage.nbytes():
            return value
        self.borrowed.append(weakref.ref(storage))
        memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        flat = torch.frombuffer(memory, dtype=value.dtype)
        return flat.as_strided(value.shape, value.stride(), value.storage_offset())

    def __del__(self):
        if thread.capture and self.kernels:
            thread.capture.invalid = "the destruction of another graph"


class Stream:
    def __init__(self, device="cuda"):
        self.device = resolved(device)

    def record_event(self):
        return self

    def synchronize(self):
        if thread.capture:
            synchronize("a wait for a stream")


@contextmanager
def on_device(device):
    index = resolved(device).index
    if index is None:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    before = thread.device
    thread.device = index
    try:
        yield
    finally:
        thread.device = before


@contextmanager
def on_stream(stream):
    with patch.object(thread, "stream", stream), on_device(stream.device):
        yield


DRIVER = {
    "is_available": lambda: True,
    "is_bf16_supported": lambda: True,
    "device_count": lambda: len(GPUS),
    "get_device_name": lambda device=None: "simulated GPU",
    "current_device": lambda: thread.device,
    "set_device": lambda device: setattr(thread, "device", resolved(device).index),
    "device": on_device,
    "Stream": Stream,
    "stream": on_stream,
    "current_stream": lambda device="cuda": thread.stream or Stream(device),
    "synchronize": lambda device=None: Stream().synchronize(),
    "CUDAGraph": CUDAGraph,
    "is_current_stream_capturing": lambda: thread.capture is not None,
    "get_sync_debug_mode": lambda: settings.sync_debug_mode,
    "set_sync_debug_mode": lambda mode: setattr(settings, "sync_debug_mode", mode),
    "get_rng_state": lambda device="cuda": generator_of(device).get_state(),
    "manual_seed": lambda seed: generator_of().manual_seed(seed),
    "manual_seed_all": lambda seed: [generator_of(gpu).manual_seed(seed) for gpu in GPUS],
    "set_rng_state": lambda state, device="cuda": generator_of(device).set_state(state),
    "empty_cache": lambda: machine.empty_cache(),
    "memory_allocated": lambda device=None: machine.allocated,
    "memory_reserved": lambda device=None: machine.allocated + machine.cached,
}


@contextmanager
def install():
    """Give this thread, and those that start meanwhile, a new machine with the two GPUs."""
    global machine
    machine = Machine()
    run = threading.Thread.run

    def run_under_rules(self):
        with Rules():
            run(self)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **DRIVER))
        # In a CUDA build of torch, torch.optim would otherwise ask the real driver for its stream.
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda **options: None))
        stack.enter_context(patch.object(threading.Thread, "run", run_under_rules))
        stack.enter_context(on_device(0))
        stack.enter_context(Rules())
        yield machine

"""JAX: all runs of one depth are a single compiled call, `scan` under `vmap`. It logs nothing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from benchmarks.contenders.jax_network import Network, State, rows_of
from benchmarks.contenders.processes import Share, measure_in_processes
from benchmarks.hardware import cores
from benchmarks.inputs import Grid, initial_weights, make_grid
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result, unstack
from bpexp.data.load import load

# On the CPU, LLVM's level 1 compiles these programs sooner than the default does, and they run as fast.
OPTIONS: dict[str, Any] = {"cpu": {"xla_backend_optimization_level": 1}, "cuda": None}

_UNMAPPED: Any = Grid._make([None] * len(Grid._fields))
_BY_SEED = _UNMAPPED._replace(shift=0, scale=0, batches=2, val=0, test=0)
BY_SETTING = _UNMAPPED._replace(rates=0, cross_entropy=0)


def measure(job: Job) -> Timing:
    return measure_in_processes(job, start, _train, split_settings=False)


def start(job: Job) -> None:
    """Start the backend, and so the CUDA context, which is off the clock for every contender."""
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_platforms", job.device)
    jax.device_put(np.ones(1, np.float32)).block_until_ready()


def _train_run(network: Network, run: Grid, weights: list[Array], key: Array) -> tuple[Array, Array, Array]:
    """Return the validation loss and accuracy by epoch, and the test accuracy."""
    val = rows_of(run, run.val)

    def step(state: State, batch: tuple[Array, Array]) -> tuple[State, None]:
        return network.step(run, key, state, *batch), None

    def epoch(state: State, batches: Array) -> tuple[State, tuple[Array, Array]]:
        state, _ = jax.lax.scan(step, state, (batches, run.shares))
        return state, network.score(run, state.layers, *val)

    curves: tuple[Array, Array]
    state, curves = jax.lax.scan(epoch, network.first_state(weights), run.batches)
    _, test_accuracy = network.score(run, state.layers, *rows_of(run, run.test))
    return *curves, test_accuracy


def _train(job: Job, share: Share) -> tuple[list[Result], Timing]:
    workload = job.workload
    clock = stopwatch()
    dataset = load(job.data)
    grid = jax.device_put(make_grid(workload, dataset, share.seeds))
    keys = np.array([[0, seed] for seed in share.seeds], np.uint32)
    weights = []
    for depth in share.depths:
        by_seed = [initial_weights(workload, dataset.info, depth, seed) for seed in share.seeds]
        weights.append([np.stack(layer) for layer in zip(*by_seed, strict=True)])
    one_run = partial(_train_run, Network(workload, dataset.info.shape))
    all_runs = jax.jit(jax.vmap(jax.vmap(one_run, (BY_SETTING, None, None)), (_BY_SEED, 0, 0)))

    compile_clock = stopwatch()
    with ThreadPoolExecutor(len(cores())) as pool:  # XLA compiles without the GIL
        programs = list(
            pool.map(lambda w: all_runs.lower(grid, w, keys).compile(OPTIONS[job.device]), weights)
        )
    compiling = compile_clock()

    results: list[Result] = []
    for depth, program, first in zip(share.depths, programs, weights, strict=True):
        val_loss, val_accuracy, test_accuracy = jax.device_get(program(grid, first, keys))
        scores = np.stack([val_loss[..., -1], val_accuracy[..., -1], test_accuracy], axis=-1)
        results += unstack(workload, depth, share.seeds, scores)
    gpu_bytes = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return results, Timing(clock(), compiling=compiling, gpu_bytes=gpu_bytes)

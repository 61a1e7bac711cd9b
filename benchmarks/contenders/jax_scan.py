"""JAX: all of one depth's training is a single compiled call, `scan` over `vmap`. It logs nothing."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.hardware import cores
from benchmarks.inputs import Grid, gather, make_grid, stacked_weights
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result, unstack, write_results
from bpexp.data.load import load

Layers = list[
    tuple[Array, ...]
]  # W [out, in], b [out, 1] and any norm's gain and offset, behind [seeds, settings]
Share = tuple[list[Result], Timing]  # what one process hands back

# On the CPU, LLVM's level 1 compiles these programs sooner than the default does, and they run as fast.
OPTIONS: dict[str, Any] = {"cpu": {"xla_backend_optimization_level": 1}, "cuda": None}


def _forward(layers: Layers, x: Array) -> Array:
    """The last z as [outputs, rows]."""
    if len(layers[0]) > 2:
        return _deep_forward(layers, x)
    (weight, bias), *rest = layers
    z = weight @ x.T + bias
    for weight, bias in rest:
        z = weight @ jax.nn.sigmoid(z) + bias
    return z


def _deep_forward(layers: Layers, x: Array) -> Array:
    """Each hidden layer has LayerNorm and, where its widths agree, a residual link."""
    a = x.T
    for weight, bias, gain, offset in layers[:-1]:
        z = weight @ a + bias
        centred = z - z.mean(0)
        branch = jax.nn.sigmoid(gain * centred * jax.lax.rsqrt((centred * centred).mean(0) + 1e-5) + offset)
        a = a + branch if a.shape == branch.shape else branch
    return layers[-1][0] @ a + layers[-1][1]


@jax.custom_jvp
def _softplus(z: Array) -> Array:
    """Its derivative is given as the sigmoid, so that a training step computes no logarithm."""
    return jax.nn.softplus(z)


_softplus.defjvps(lambda tangent, value, z: tangent * jax.nn.sigmoid(z))


def _row_losses(z: Array, y: Array, cross_entropy: Array) -> Array:
    return jnp.where(cross_entropy, _softplus(z) - y.T * z, 0.5 * (jax.nn.sigmoid(z) - y.T) ** 2).sum(0)


def _descend(layers: Layers, cross_entropy: Array, rate: Array, x: Array, y: Array, shares: Array) -> Layers:
    gradients = jax.grad(lambda at: (_row_losses(_forward(at, x), y, cross_entropy) * shares).sum())(layers)
    return jax.tree.map(lambda value, gradient: value - rate * gradient, layers, gradients)


def _score(layers: Layers, cross_entropy: Array, x: Array, y: Array) -> tuple[Array, Array]:
    z = _forward(layers, x)
    return _row_losses(z, y, cross_entropy).mean(), (z.argmax(0) == y.argmax(1)).mean()


_descend_all = jax.vmap(jax.vmap(_descend, (0, 0, 0, None, None, None)), (0, None, None, 0, 0, None))
_scores = jax.vmap(jax.vmap(_score, (0, 0, None, None)), (0, None, 0, 0))


@partial(jax.jit, static_argnums=2)
def _train(grid: Grid, weights: list[Array], deep: bool) -> tuple[Array, Array, Array]:
    """Validation loss and accuracy by epoch, and test accuracy.

    The stack is made inside the call and updated in place by the scans, so there is no buffer to donate.
    """
    tiled = [weight.repeat(len(grid.rates), axis=1) for weight in weights]
    initial: Layers = [(weight, jnp.zeros((*weight.shape[:-1], 1))) for weight in tiled]
    if deep:
        initial[:-1] = [(weight, zeros, zeros + 1, zeros) for weight, zeros in initial[:-1]]
    val = gather(grid, grid.val)

    def step(layers: Layers, batch: tuple[Array, Array]) -> tuple[Layers, None]:
        rows, shares = batch
        return _descend_all(layers, grid.cross_entropy, grid.rates, *gather(grid, rows), shares), None

    def epoch(layers: Layers, batches: Array) -> tuple[Layers, tuple[Array, Array]]:
        layers, _ = jax.lax.scan(step, layers, (batches, grid.shares))
        return layers, _scores(layers, grid.cross_entropy, *val)

    curves: tuple[Array, Array]
    layers, curves = jax.lax.scan(epoch, initial, grid.batches)
    _, test_accuracy = _scores(layers, grid.cross_entropy, *gather(grid, grid.test))
    return *curves, test_accuracy


def _start(job: Job) -> jax.Device:
    """Start the backend, and so the CUDA context, which is off the clock for every contender."""
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_enable_compilation_cache", False)
    if job.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    device = jax.devices(job.device)[0]
    jax.device_put(np.ones(1, np.float32), device).block_until_ready()
    return device


def _train_depths(job: Job, device: jax.Device) -> Share:
    workload = job.workload
    clock = stopwatch()
    dataset = load(job.data)
    grid = jax.device_put(make_grid(workload, dataset), device)
    weights = jax.device_put([stacked_weights(workload, dataset.info, d) for d in workload.depths], device)
    compile_clock = stopwatch()
    with ThreadPoolExecutor(len(cores())) as pool:  # XLA compiles without the GIL
        programs = list(
            pool.map(lambda w: _train.lower(grid, w, workload.deep).compile(OPTIONS[job.device]), weights)
        )
    compiling = compile_clock()
    results: list[Result] = []
    for depth, program, of_depth in zip(workload.depths, programs, weights, strict=True):
        val_loss, val_accuracy, test_accuracy = jax.device_get(program(grid, of_depth))
        results += unstack(
            workload, depth, np.stack([val_loss[-1], val_accuracy[-1], test_accuracy], axis=-1)
        )
    return results, Timing(clock(), compiling=compiling)


def measure(job: Job) -> Timing:
    processes = min(len(job.workload.depths), len(cores()))
    if job.device == "cpu" and processes > 1:
        return _measure_in_workers(job, processes)
    device = _start(job)
    clock = stopwatch()
    results, timing = _train_depths(job, device)
    write_results(job.out, results)
    return replace(timing, seconds=clock(), gpu_bytes=(device.memory_stats() or {}).get("peak_bytes_in_use"))


def _measure_in_workers(job: Job, processes: int) -> Timing:
    pipes = [
        _spawn(replace(job, workload=replace(job.workload, depths=depths)), cores()[index::processes])
        for index, depths in enumerate(deal(job.workload.depths, processes))
    ]
    for pipe in pipes:
        pipe.recv()
    clock = stopwatch()
    for pipe in pipes:
        pipe.send("start")
    results, timings = zip(*(pipe.recv() for pipe in pipes), strict=True)
    write_results(job.out, [result for share in results for result in share])
    saved = max(t.seconds for t in timings) - max(t.seconds - t.compiling for t in timings)
    return Timing(clock(), compiling=saved)


def deal(depths: tuple[int, ...], processes: int) -> list[tuple[int, ...]]:
    """Deepest first, each to the process with the fewest layers so far."""
    hands: list[list[int]] = [[] for _ in range(processes)]
    for depth in sorted(depths, reverse=True):
        min(hands, key=lambda hand: sum(hand) + len(hand)).append(depth)
    return [tuple(hand) for hand in hands]


def _spawn(job: Job, own_cores: list[int]) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_work, args=(job, own_cores, theirs), daemon=True).start()
    theirs.close()  # so that a worker's death ends our wait
    return ours


def _work(job: Job, own_cores: list[int], pipe: Connection) -> None:
    os.sched_setaffinity(0, own_cores)  # XLA sizes its thread pools from this when the backend starts
    device = _start(job)
    pipe.send("ready")
    pipe.recv()
    pipe.send(_train_depths(job, device))

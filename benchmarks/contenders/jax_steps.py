"""JAX on a convolutional network, with a Python loop around a compiled step. It logs nothing.

Inside `scan`, XLA's convolutions on a CPU are ten times slower.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from benchmarks.contenders.jax_network import Network, State, rows_of
from benchmarks.contenders.jax_scan import BY_SETTING, start
from benchmarks.contenders.processes import Share, measure_in_processes
from benchmarks.inputs import Grid, initial_weights, make_grid, one_run
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result
from bpexp.data.load import load

_SCORED_AT_ONCE = 200  # rows, so that the activations stay in the cache


def measure(job: Job) -> Timing:
    """Train one run at a time on each core."""
    return measure_in_processes(job, start, partial(_train_share, mapped=False), split_settings=True)


def measure_mapped(job: Job) -> Timing:
    """Train a seed's settings together under `vmap`, which makes the convolutions grouped ones."""
    return measure_in_processes(job, start, partial(_train_share, mapped=True), split_settings=True)


def _train_share(job: Job, share: Share, mapped: bool) -> tuple[list[Result], Timing]:
    workload = job.workload
    clock = stopwatch()
    dataset = load(job.data)
    grid = make_grid(workload, dataset, share.seeds)
    grid = grid._replace(x=jax.device_put(grid.x), y=jax.device_put(grid.y))
    trainer = _Trainer(Network(workload, dataset.info.shape), mapped)
    together = [np.array(share.settings)] if mapped else share.settings
    compiling = 0.0
    results: list[Result] = []
    for depth in share.depths:
        for place, seed in enumerate(share.seeds):
            weights = initial_weights(workload, dataset.info, depth, seed)
            for settings in together:
                run = one_run(grid, place, settings)
                if not results or results[-1].depth != depth:  # one step and one score compile both
                    compile_clock = stopwatch()
                    few = run.val[:_SCORED_AT_ONCE]
                    trainer.train(run._replace(batches=run.batches[:1, :1], val=few, test=few), weights)
                    compiling += compile_clock()
                scores = trainer.train(run, weights).reshape(3, -1).T.tolist()
                for setting, of_run in zip(np.ravel(settings), scores, strict=True):
                    loss, lr = workload.settings[setting]
                    results.append(Result(depth, loss, lr, seed, *of_run))
    return results, Timing(clock(), compiling=compiling)


class _Trainer:
    def __init__(self, network: Network, mapped: bool) -> None:
        def first_state(run: Grid, weights: list[Array]) -> State:
            return network.first_state(weights)

        def step(run: Grid, state: State, batch: tuple[Array, Array]) -> State:
            return network.step(run, jax.random.key(0), state, *batch)

        def score(run: Grid, state: State, index: Array) -> tuple[Array, Array]:
            return network.score(run, state.layers, *rows_of(run, index))

        def for_all_settings(function: Any, *axes: int | None) -> Any:
            return jax.vmap(function, (BY_SETTING, *axes)) if mapped else function

        self._first_state = jax.jit(for_all_settings(first_state, None))
        self._step = jax.jit(for_all_settings(step, 0, None), donate_argnums=1)
        self._score = jax.jit(for_all_settings(score, 0, None))

    def train(self, run: Grid, weights: list[np.ndarray]) -> np.ndarray:
        """Return the last validation loss and accuracy, and the test accuracy."""
        fixed = jax.device_put(run._replace(batches=None, shares=None, val=None, test=None))
        state = self._first_state(fixed, weights)
        for batches in run.batches:
            for batch in zip(batches, run.shares, strict=False):
                state = self._step(fixed, state, batch)
            val_loss, val_accuracy = self._scores(fixed, state, run.val)
        _, test_accuracy = self._scores(fixed, state, run.test)
        return np.array([val_loss, val_accuracy, test_accuracy])

    def _scores(self, run: Grid, state: State, index: np.ndarray) -> np.ndarray:
        pieces = np.split(index, range(_SCORED_AT_ONCE, len(index), _SCORED_AT_ONCE))
        scores = jax.device_get([self._score(run, state, piece) for piece in pieces])
        return np.average(scores, axis=0, weights=[len(piece) for piece in pieces])

"""JAX with one run at a time on each core. `vmap` would make its convolutions grouped ones."""

from functools import partial

import jax
import numpy as np

from benchmarks.contenders import jax_network
from benchmarks.contenders.jax_scan import OPTIONS, start
from benchmarks.contenders.processes import Share, measure_in_processes
from benchmarks.inputs import initial_weights, make_grid, one_run
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result
from bpexp.data.load import load


def measure(job: Job) -> Timing:
    return measure_in_processes(job, start, _train, split_settings=True)


def _train(job: Job, share: Share) -> tuple[list[Result], Timing]:
    workload = job.workload
    clock = stopwatch()
    dataset = load(job.data)
    grid = make_grid(workload, dataset, share.seeds)
    grid = grid._replace(x=jax.device_put(grid.x), y=jax.device_put(grid.y))
    train = jax.jit(partial(jax_network.train, workload, dataset.info.shape))
    compiling = 0.0
    results = []
    for depth in share.depths:
        program = None
        for place, seed in enumerate(share.seeds):
            weights = initial_weights(workload, dataset.info, depth, seed)
            for setting in share.settings:
                arguments = one_run(grid, place, setting), weights, np.array([0, seed], np.uint32)
                if program is None:
                    compile_clock = stopwatch()
                    program = train.lower(*arguments).compile(OPTIONS[job.device])
                    compiling += compile_clock()
                val_loss, val_accuracy, test_accuracy = jax.device_get(program(*arguments))
                scores = float(val_loss[-1]), float(val_accuracy[-1]), float(test_accuracy)
                results.append(Result(depth, *workload.settings[setting], seed, *scores))
    return results, Timing(clock(), compiling=compiling)

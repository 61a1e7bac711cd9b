"""scikit-learn's `MLPClassifier`. It has cross-entropy only, and logs nothing."""

from itertools import product

import numpy as np
from sklearn import config_context
from sklearn.neural_network import MLPClassifier

from benchmarks.inputs import initial_weights, scaled_parts, shuffles
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result, write_results
from benchmarks.workloads import Workload
from bpexp.data.info import DatasetInfo
from bpexp.data.load import load

Part = tuple[np.ndarray, np.ndarray]


def measure(job: Job) -> Timing:
    workload = job.workload
    clock = stopwatch()
    dataset = load(job.data)
    parts = {seed: scaled_parts(dataset, seed) for seed in range(workload.seeds)}
    loading = clock()
    with config_context(assume_finite=True, skip_parameter_validation=True):
        results = [
            _train(workload, dataset.info, parts[seed], depth, lr, seed)
            for depth, lr, seed in product(workload.depths, workload.rates, parts)
        ]
    write_results(job.out, results)
    return Timing(clock(), loading)


def _train(
    workload: Workload, info: DatasetInfo, parts: list[Part], depth: int, lr: float, seed: int
) -> Result:
    (x, y), val, test = parts
    model = MLPClassifier(
        [workload.width] * depth,
        activation="logistic",
        solver="sgd",
        learning_rate_init=lr,
        momentum=0.0,
        nesterovs_momentum=False,
        alpha=0.0,
        batch_size=workload.batch_size,
        shuffle=False,  # one gather per epoch, below, is faster than its one per batch
    )
    # One-hot targets make the outputs sigmoids. Only a fitted model has weights to replace, so fit one batch.
    model.partial_fit(x[: workload.batch_size], y[: workload.batch_size], classes=np.arange(info.outputs))
    for layer, weight in enumerate(initial_weights(workload, info, depth, seed)):
        model.coefs_[layer][:] = weight.T
        model.intercepts_[layer][:] = 0
    for order in shuffles(workload, np.arange(len(x)), seed):
        model.partial_fit(x[order], y[order])
        val_loss, val_accuracy = _score(model, val)
    _, test_accuracy = _score(model, test)
    return Result(depth, "cross_entropy", lr, seed, val_loss, val_accuracy, test_accuracy)


def _score(model: MLPClassifier, part: Part) -> tuple[float, float]:
    x, y = part
    a = model.predict_proba(x).clip(1e-7, 1 - 1e-7)  # it does not show z
    loss = -np.log(np.where(y, a, 1 - a)).sum(axis=1).mean()
    return float(loss), float(np.mean(a.argmax(axis=1) == y.argmax(axis=1)))

"""The peers must do the same work, and the runner must report it truthfully."""

from dataclasses import replace
from importlib.util import find_spec
from math import nan

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.job import Job
from benchmarks.process import Crash, call
from benchmarks.race import CONTENDERS
from benchmarks.results import Result, read_results, tuned_accuracy
from benchmarks.workloads import IRIS, LENET, Convolution, drawn
from bpexp.data.load import load
from bpexp.data.options import DataOptions

SMALL = replace(IRIS, depths=(1, 2), rates=(0.3, 1.0), seeds=2, epochs=3)  # its last batch is a short one


def train(name, folder, workload=SMALL):
    job = Job(workload, DataOptions(name=workload.data), "cpu", folder / "study")
    function = f"benchmarks.contenders.{CONTENDERS[name].function}"
    call(function, job, folder, timeout=300, env={"OMP_NUM_THREADS": "1"})
    return {result[:4]: result[4:] for result in read_results(job.out)}


@pytest.fixture(scope="module")
def autograd(tmp_path_factory):
    return train("autograd", tmp_path_factory.mktemp("autograd"))


@pytest.mark.parametrize(("name", "runs"), [("vmap", 16), ("sklearn", 8), ("jax", 16)])
def test_a_peer_ends_where_autograd_does(name, runs, autograd, tmp_path):
    if name == "jax" and not find_spec("jax"):
        pytest.skip("JAX comes with the benchmark extra")
    results = train(name, tmp_path)
    assert len(results) == runs
    for run, scores in results.items():
        np.testing.assert_allclose(scores, autograd[run], rtol=1e-4, err_msg=str(run))


@pytest.mark.skipif(not find_spec("jax"), reason="JAX comes with the benchmark extra")
def test_the_two_convolutional_peers_end_in_the_same_place(tmp_path_factory):
    convolutions = (Convolution(3, 3, stride=2, padding=1, pool=2),)
    workload = replace(LENET, data="digits", convolutions=convolutions, width=5, rates=(0.01,))
    (by_jax,) = train("jax_runs", tmp_path_factory.mktemp("jax"), workload).values()
    (by_torch,) = train("torch_runs", tmp_path_factory.mktemp("torch"), workload).values()
    np.testing.assert_allclose(by_jax, by_torch, rtol=1e-3)


def test_a_seed_draws_the_same_workloads_and_another_draws_others():
    assert drawn(0, 3) == drawn(0, 3)
    assert len({replace(drawn(seed, number), name="") for seed in (0, 1) for number in range(10)}) == 20


def test_flops_are_those_that_torch_counts():
    workload = replace(IRIS.sample(), depths=(2,), losses=("squared_error",), epochs=2)
    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 3))
    with FlopCounterMode(display=False) as counter:
        for _ in range(2):
            network(torch.zeros(90, 4)).sum().backward()
            network(torch.zeros(30, 4))
        network(torch.zeros(30, 4))
    assert workload.flops(load(DataOptions(name="iris")).info) == counter.get_total_flops()


def test_the_rate_is_chosen_on_validation_within_each_seed():
    results = [
        Result(1, "cross_entropy", 0.1, 0, val_loss=0.5, val_accuracy=0.9, test_accuracy=0.7),
        Result(1, "cross_entropy", 1.0, 0, val_loss=0.4, val_accuracy=0.8, test_accuracy=0.95),
        Result(1, "cross_entropy", 9.0, 1, val_loss=nan, val_accuracy=nan, test_accuracy=nan),
        Result(1, "cross_entropy", 0.1, 1, val_loss=0.5, val_accuracy=0.9, test_accuracy=1.0),
        Result(1, "cross_entropy", 1.0, 1, val_loss=0.4, val_accuracy=0.9, test_accuracy=0.5),
    ]
    assert tuned_accuracy(results) == pytest.approx((0.7 + 0.5) / 2)


def test_a_crash_carries_the_end_of_stderr(tmp_path):
    with pytest.raises(Crash, match="ValueError: could not convert"):
        call("builtins:float", "many", tmp_path, timeout=60, env={})


def test_a_process_that_hangs_is_stopped(tmp_path):
    with pytest.raises(Crash, match="no answer within"):
        call("time:sleep", 600, tmp_path, timeout=0.5, env={})

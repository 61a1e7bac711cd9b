"""`bpexp explain`: one training step, BP1 to BP4, with its numbers."""

import argparse
from typing import TYPE_CHECKING

from bpexp.errors import InputError

if TYPE_CHECKING:
    from bpexp.config.schema import Job
    from bpexp.training.network import Network

# From Matt Mazur, "A Step by Step Backpropagation Example".
MAZUR_WEIGHTS = [[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]
MAZUR_BIASES = 0.35, 0.60
MAZUR_ROW = [[0.05, 0.10]], [[0.01, 0.99]]
MAZUR_OVERRIDES = ["data=xor", "loss=squared_error", "lr=0.5"]  # xor lends its two inputs and two outputs
FIXED_BY_A_PRESET = {
    "data",
    "model",
    "depth",
    "width",
    "hidden",
    "batch_size",
    "init",
    "init_seed",
    "experiment",
}


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)

    from bpexp.checking.walkthrough import explain
    from bpexp.cli.cases import make_cases, overridden_keys
    from bpexp.config.compose import compose_jobs

    is_mazur = arguments.preset == "mazur"
    overrides = arguments.overrides
    if is_mazur:
        for key in sorted(overridden_keys(overrides) & FIXED_BY_A_PRESET):
            raise InputError(f"--preset mazur brings its own weights and its one row, so it takes no {key}")
        overrides = MAZUR_OVERRIDES + overrides
    jobs = compose_jobs(overrides, arguments.config_dir)
    if len(jobs) > 1:
        raise InputError("explain shows one step of one network, so give each key one value")
    (case,), _ = make_cases([_small(jobs[0], is_mazur)])

    net = case.network()
    if is_mazur:
        _set_mazurs_weights(net)
    x, y = MAZUR_ROW if is_mazur else case.rows(case.batch_size)
    training = case.training()
    training["warmup"] *= case.run.config.steps(case.data.info.sizes[0])  # here, one step is a whole epoch
    explanation = explain(net, x, y, **training)
    print(explanation)
    return int(explanation.check.failed)


def _small(job: "Job", is_mazur: bool) -> "Job":
    """Fill in the smallest batch and width that show every equation, where the job leaves them open."""
    job = dict(job)
    if job["batch_size"] is None:
        may_have_batch_norm = job["norm"] == "batch" or job["model"] != "mlp"
        job["batch_size"] = 4 if may_have_batch_norm else 1
    if job["hidden"] is None and job["width"] is None:
        job["width"] = 3 if job["norm"] == "layer" and not is_mazur else 2  # LayerNorm makes two units ±1
    return job


def _set_mazurs_weights(net: "Network") -> None:
    if net.sizes != [2, 2, 2]:
        raise InputError("--preset mazur has one hidden layer, so it takes one activation")
    for weights, values in zip(net.weights, MAZUR_WEIGHTS, strict=True):
        weights.copy_(weights.new_tensor(values))
    for biases, value in zip(net.biases, MAZUR_BIASES, strict=False):  # bias=false leaves none
        biases.fill_(value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bpexp explain",
        description="Show one training step with its numbers, and autograd's beside them. "
        "The default is a 4-2-3 sigmoid network on one iris flower.",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for bpexp train")
    parser.add_argument("--preset", choices=["mazur"], help="Matt Mazur's step-by-step example")
    parser.add_argument("--config-dir", metavar="FOLDER", help="a further folder of configs")
    return parser

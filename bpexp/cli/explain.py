"""`bpexp explain`: one training step, BP1 to BP4, with its numbers."""

import argparse

from bpexp.errors import InputError

# From Matt Mazur, "A Step by Step Backpropagation Example".
MAZUR_WEIGHTS = [[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]
MAZUR_BIASES = 0.35, 0.60
MAZUR_ROW = [[0.05, 0.10]], [[0.01, 0.99]]
MAZUR_OVERRIDES = ["data=xor", "loss=squared_error", "lr=0.5"]  # xor lends its two inputs and two outputs
FIXED_BY_A_PRESET = ("data", "depth", "width", "hidden", "batch_size", "init", "init_seed", "experiment")


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    mazur = arguments.preset == "mazur"

    from bpexp.checking.walkthrough import explain
    from bpexp.cli.cases import keys, make_cases
    from bpexp.config.compose import compose_jobs

    if mazur and (fixed := sorted(keys(arguments.overrides) & set(FIXED_BY_A_PRESET))):
        raise InputError(f"--preset mazur brings its own weights and its one row, so it takes no {fixed[0]}")
    job, *others = compose_jobs(
        [*(MAZUR_OVERRIDES if mazur else []), *arguments.overrides], arguments.config_dir
    )
    if others:
        raise InputError("explain shows one step of one network, so give each key one value")
    small = {"batch_size": 4 if job["norm"] == "batch" else 1}
    small |= {"width": 2 if mazur or job["norm"] != "layer" else 3} if job["hidden"] is None else {}
    (case,), _ = make_cases([job | {key: value for key, value in small.items() if job[key] is None}])
    if mazur and case.run.config.hidden != (2,):
        raise InputError("--preset mazur has one hidden layer, so it takes one activation")

    net, training = case.network(), case.training()
    for weights, values in zip(net.weights, MAZUR_WEIGHTS if mazur else (), strict=False):
        weights.copy_(weights.new_tensor(values))
    for biases, value in zip(net.biases, MAZUR_BIASES if mazur else (), strict=False):
        biases.fill_(value)
    training["warmup"] *= case.run.config.steps(case.data.info.sizes[0])  # here, one step is a whole epoch
    x, y = MAZUR_ROW if mazur else case.rows(case.batch_size)
    print(explanation := explain(net, x, y, **training))
    return int(explanation.check.failed)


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

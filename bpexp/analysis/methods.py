"""How the numbers came about, in enough detail to write a methods section from."""

from collections.abc import Iterator

from bpexp.analysis import progress
from bpexp.analysis.commands import typed
from bpexp.analysis.findings import Findings
from bpexp.analysis.pairs import ALL_PAIRS
from bpexp.analysis.phrases import RATE_REACH, Section, describe, label, score
from bpexp.analysis.runs import value_of
from bpexp.analysis.statistics import POWER, TURN
from bpexp.analysis.task import CHANCE_CAP, CHANCE_ERRORS, CHANCE_RMSE, LEVEL
from bpexp.backprop.formulas import LOSS_FORMULAS, RULE_FORMULAS, SURROGATES
from bpexp.config.sweep_record import SearchRecord
from bpexp.data.wording import count
from bpexp.study.reader import StoredStudy

_LISTED = 24  # values of one key

# A study records a plug-in's name, but neither its formula nor what it declared.
_PLUGINS = {
    "activation": "If it declares a surrogate derivative, that is σ′, in training and in any check.",
    "loss": "It gives C and ∂C/∂a.",
    "rule": "It stands in for Wᵀ δ. If it is declared approximate, any check covers the output layer only.",
    "optimizer": "It turns each gradient into an update.",
    "layer": "It gives its own forward and backward pass.",
    "init": "It draws the initial weights.",
    "schedule": "It sets the rate over training.",
    "model": "It lists the layers, each of which gives its own forward and backward pass.",
    "callback": "It may change a run before each epoch.",
}


def methods(findings: Findings) -> list[Section]:
    parts = {
        "Data": _data,
        "Grid": _grid,
        "Training": _training,
        "Statistics": _statistics,
        "Software": _software,
    }
    return [Section(title, list(write(findings))) for title, write in parts.items()]


def scope(study: StoredStudy) -> str:
    """Say which of the study's runs are reported."""
    total = len(study.sweeps)
    which = f"All {total:,} sweeps" if len(study.selected) > 1 else f"Sweep {study.selected[0]} of {total:,}"
    lists = {
        key: values if isinstance(values, list | tuple | set | range) else [values]
        for key, values in study.where.items()
    }
    where = describe({key: ",".join(map(label, values)) for key, values in lists.items()})
    return f"{which}, where {where}." if where else f"{which}."


def _data(findings: Findings) -> Iterator[str]:
    for task in findings.grid.tasks:
        answer = "training's commonest answer" if task.score.percent else "the training mean"
        notes = " ".join(map(label, task.info.notes))
        yield f"{notes} Always giving {answer} has a {task.score.noun} of {score(task.baseline(), task)}."
    if any(task.info.scaled for task in findings.grid.tasks):
        yield "Scaling and imputation are fitted on training rows alone."
    if not all(task.info.scaled for task in findings.grid.tasks):
        yield "Under data.scale=none, inputs and targets are left as they are."


def _grid(findings: Findings) -> Iterator[str]:
    study = findings.study
    runs = study.latest_runs
    swept = study.latest.swept
    settings = [key for run in findings.grid.runs for key in study.entry(run.id).run.config.columns]
    listed = {}
    for key in dict.fromkeys([*swept, *settings, "seed"]):
        if key in runs and runs[key].notna().any():
            values = [label(value_of(cell)) for cell in dict.fromkeys(runs[key].dropna().tolist())]
            more = f", … ({len(values):,} values)" if len(values) > _LISTED else ""
            listed[key] = f"{label(key)} = {', '.join(values[:_LISTED])}{more}"
    varied = "; ".join(text for key, text in listed.items() if key in swept)
    yield f"{scope(study)} {count(len(findings.grid.runs), 'run')}. Swept: {varied or 'nothing'}."
    for name, arm in study.latest.arm_settings.items():
        yield f"The arm {label(name)} sets {describe(arm) or 'nothing'}."
    # A path may be this machine's own, and the notes on the data have named the file.
    others = [text for key, text in listed.items() if key not in swept and not key.endswith("path")]
    yield f"Other settings: {'; '.join(others)}."
    for search in findings.searches:
        yield from _search(search)
    yield "A seed fixes the split, the initial weights and the batch order, whatever the other settings."


def _training(findings: Findings) -> Iterator[str]:
    configs = dict.fromkeys(findings.study.entry(run.id).run.config for run in findings.grid.runs)
    yield (
        "A dense layer computes z = W a + b and a = σ(z). A row's loss C is summed over the output units, "
        "and a batch's loss is the mean over its rows. At the output, δ = ∂C/∂z. In every such layer, the "
        "optimizer is given δˡ for bˡ and δˡ aˡ⁻¹ᵀ for Wˡ."
    )
    if any(config.model == "cnn" for config in configs):
        yield (
            "A convolution is a dense layer on patches, padded to keep its size. Under model=cnn each "
            "is followed by σ and a max pool, and then come the dense layers."
        )
    plugins = dict.fromkeys((kind, name) for config in configs for kind, name, *_ in config.plugins)
    rows = [run.row for run in findings.grid.runs]
    # A plug-in may take a built-in's name, and then that formula is not the one in use.
    for output, loss in dict.fromkeys((row["output"], row["loss"]) for row in rows):
        if ("loss", loss) not in plugins and (formulas := LOSS_FORMULAS.get((output, loss))):
            yield f"{loss} on {output} outputs: {', '.join(formulas)}."
    for rule in dict.fromkeys(row["rule"] for row in rows):
        if ("rule", rule) not in plugins and rule in RULE_FORMULAS:
            caution = "" if rule == "backprop" else " This is not the gradient."
            yield f"{rule}, in hidden layers: {RULE_FORMULAS[rule]}.{caution}"
    for name, surrogate in SURROGATES.items():
        used = any(name in str(row["activation"]).strip("[]").split(",") for row in rows)
        if used and ("activation", name) not in plugins:
            yield (
                f"{name} has a surrogate: σ′ is {surrogate}, in training and in any check. From such a layer "
                "down, δ is not the true gradient."
            )
    for kind, name in plugins:
        yield f"The {kind} {label(name)} is a plug-in, defined by its code. {_PLUGINS.get(kind, '')}".rstrip()
    yield from _checks(findings)


def _checks(findings: Findings) -> Iterator[str]:
    checked = findings.study.latest_runs.drop_duplicates("id").dropna(subset="grad_error")
    for rule, errors in checked["grad_error"].groupby(checked["rule"].fillna(""), sort=False):
        scope = "in the output layer only" if rule in RULE_FORMULAS else "in the layers declared exact"
        if rule in ("", "backprop"):
            scope = "in every layer"
        which = f"under {label(str(rule))}" if rule else "with no hidden layer"
        yield (
            f"{count(len(errors), 'run')} {which}: checked against torch.autograd on the run's own weights, "
            f"{scope}. The largest relative error was {errors.max():.1e}."
        )


def _statistics(findings: Findings) -> Iterator[str]:
    grid = findings.grid
    if grid.rates:
        yield (
            "The rate is chosen separately for each setting and seed, by validation accuracy (RMSE in a "
            "regression). Ties go to the lower validation loss. Test rows play no part in the choice."
        )
    if len(findings.leaderboard) > 1:
        yield (
            "Settings are ranked by their mean validation score over the seeds, each at its best rate, after "
            "the number of seeds with a result. One can't be told from the best unless a paired test on the "
            "validation scores has p < 0.05 after Holm's adjustment over all the others."
        )
    if grid.metric:
        way = {1: "Higher is better", -1: "Lower is better", 0: "Neither way is taken to be better"}
        yield f"Arms are compared on {label(grid.metric.noun)}, at the kept weights. {way[grid.metric.sign]}."
    yield (
        f"The common level lies {LEVEL:.0%} of the way from a seed's validation baseline to the "
        "best final validation score of any run with that seed and data set, and is never worse than the "
        "baseline. A setting's speed is the first epoch at which any of its rates reaches the level, on a "
        "straight line between validations. Its steps are those epochs times the batches in one. A miss "
        "counts as just past the budget. So an arm with a miss cannot win on speed, and the interval "
        "has one end only; if both arms have one, there is no interval."
    )
    if findings.differences:
        yield from _tests(findings)
    yield (
        f"A classifier is at chance if its mean test accuracy is within {CHANCE_ERRORS} binomial "
        f"standard errors of the baseline, and under {CHANCE_CAP:.0%} of the way from there to "
        f"100%; a regression, if its RMSE is at least {CHANCE_RMSE:.0%} of the baseline's on the "
        f"same rows. A setting is still improving if its validation loss was {progress.GAIN:.0%} lower in "
        f"the last {progress.WINDOW:.0%} of the epochs than in the {progress.WINDOW:.0%} before; or if two "
        f"of these hold: the loss was {progress.SLOW_GAIN:.1%} lower, the error was {progress.GAIN:.0%} "
        "lower, and the score is short of the common level. One with next to no errors left is not. Nor is "
        f"one where, on half the seeds, a rate up to {progress.NEXT_RATE} times the chosen one ended with a "
        f"training loss {progress.GAIN:.0%} lower and a higher validation loss."
    )


def _tests(findings: Findings) -> Iterator[str]:
    overlaps = dict.fromkeys(f"{task.overlap('test'):.3g}" for task in findings.grid.tasks)
    yield (
        "Arms are paired by seed. For n differences with mean d and variance s², the 95% interval is "
        "d ± t √(s² (1/n + r)), with t from Student's distribution on n − 1 degrees of freedom. Where seeds "
        "re-split the data or take turns over its folds, r = n_test / n_train (Nadeau and Bengio, 2003); "
        "otherwise r = 0. "
        f"Here r = {', '.join(overlaps)}. If all differences agree, s is taken as if one had been off by one "
        "test row or one epoch. Speeds are compared as log₂ times, with the validation rows in r."
    )
    yield (
        f"Every pair of arms is compared, or with more than {ALL_PAIRS} arms, each with the first. A winner "
        f"needs p < 0.05 after Holm's (1979) adjustment over this report's {count(findings.tests, 'test')}. "
        "The intervals are not adjusted. A seed without a result in both arms is left out of their pair, "
        "and an arm that lost such a seed to divergence cannot win."
    )
    if any(difference.trend for difference in findings.differences):
        yield (
            "A trend is the rise, from the first arm to the last, of a least-squares line through a seed's "
            "scores, with the arms evenly spaced in their order. It is tested like a difference. "
            f"There is none where the means both rise and fall by more than {TURN:.0%} of their range."
        )
    yield (
        f"The seeds that would settle a gap are those that give {POWER:.0%} power at the strictest of Holm's "
        "thresholds, if its mean and deviation are as seen here."
    )


def _software(findings: Findings) -> Iterator[str]:
    sweep = findings.study.latest
    versions = ", ".join(f"{name} {version}" for name, version in sweep.versions.items())
    commands = "\n".join(typed(findings.study.sweeps[number]) for number in findings.study.selected)
    yield f"{versions}. Device: {sweep.device}. Started {sweep.created}, by\n{commands}"


def _search(search: SearchRecord) -> Iterator[str]:
    """Describe what `lr=auto` and `epochs=auto` did."""
    if rates := search["rates"]:
        yield (
            "lr=auto gave each setting its own grid, of rates in steps of about 3 around the default. A grid "
            "was widened until the best rate and the fastest lay inside it or the score was flat, by at most "
            f"{RATE_REACH}. The rates tried ran from {label(rates[0])} to {label(rates[-1])}."
        )
    for budget in search["budgets"]:
        yield (
            f"epochs=auto doubled the epochs on {label(budget['data'])} from {budget['first']:,} to "
            f"{budget['epochs']:,}, for all its settings alike; the cap was {budget['cap']:,}."
        )
    if search["budgets"]:
        yield (
            "Doubling stops once every setting has left chance, none is still improving, and the last "
            f"doubling gained none more than {100 * progress.DOUBLING_GAIN:g} point of accuracy or "
            f"{progress.DOUBLING_RMSE_GAIN:.0%} of its RMSE."
        )
    if search["budgets"] and "scouts" in search:
        yield "One seed of each setting was first taken on to the cap, to rule out a plateau."
    yield (
        f"The search took {count(search['rounds'], 'round')} and {count(search['runs'], 'run')}, and the "
        "last round is reported. It read validation rows alone, of all seeds together, and added no seed."
    )

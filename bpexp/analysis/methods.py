"""How the numbers came about, in enough detail to write a methods section from."""

from collections.abc import Iterator

from bpexp.analysis import progress, yardstick
from bpexp.analysis.combinations import value_of
from bpexp.analysis.differences import ALL_PAIRS
from bpexp.analysis.findings import Findings
from bpexp.analysis.verdict import Section
from bpexp.analysis.wording import label, score
from bpexp.data.wording import count

_SETTINGS = (
    *("hidden", "activation", "slope", "leak", "output", "loss", "class_weight", "init", "rule", "optimizer"),
    *(
        "momentum",
        "beta1",
        "beta2",
        "eps",
        "lr",
        "lr_scales",
        "schedule",
        "lr_decay",
        "lr_step",
        "weight_decay",
    ),
    *("dropout", "batch_size", "epochs", "keep", "patience", "seed", "dtype"),
)
_LISTED = 24  # values of one key

_LOSSES = {
    ("sigmoid", "cross_entropy"): "C = −Σ [y log a + (1 − y) log(1 − a)], δ = a − y",
    ("sigmoid", "squared_error"): "C = ½ Σ (a − y)², δ = (a − y) a (1 − a)",
    ("softmax", "cross_entropy"): "C = −Σ y log a, δ = a − y",
    ("softmax", "squared_error"): "C = ½ Σ (a − y)², δ = a ⊙ (e − Σ a e) with e = a − y",
    ("linear", "squared_error"): "C = ½ Σ (z − y)², δ = z − y",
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


def _data(findings: Findings) -> Iterator[str]:
    for each in findings.grid.yardsticks:
        card = each.card
        always = "the mean has an RMSE of" if card.regression else "the largest class scores"
        yield (
            f"{' '.join(map(label, card.notes))} Always answering with {always} {score(each.baseline, each)}."
        )
    yield "Scaling and imputation are fitted on training rows alone."


def _grid(findings: Findings) -> Iterator[str]:
    runs, swept = findings.study.latest_runs, findings.study.latest.swept
    listed = {}
    for key in dict.fromkeys([*swept, *_SETTINGS]):
        if key in runs and runs[key].notna().any():
            values = [label(value_of(cell)) for cell in runs[key].dropna().unique()]
            more = f", … ({len(values):,} values)" if len(values) > _LISTED else ""
            listed[key] = f"{key} = {', '.join(values[:_LISTED])}{more}"
    varied = "; ".join(text for key, text in listed.items() if key in swept)
    yield f"{count(len(runs), 'run')}. Swept: {varied or 'nothing'}."
    yield f"Other settings: {'; '.join(text for key, text in listed.items() if key not in swept)}."
    yield "A seed fixes the split, the initial weights and the batch order, whatever the other settings."


def _training(findings: Findings) -> Iterator[str]:
    runs = findings.study.latest_runs
    yield (
        "Each layer computes z = W a + b and a = σ(z). A row's loss C is summed over the output units, and a "
        "batch's loss is the mean over its rows. At the output, δ = ∂C/∂z."
    )
    for pair in dict.fromkeys(zip(runs["output"], runs["loss"], strict=True)):
        if pair in _LOSSES:
            yield f"{pair[1]} on {pair[0]} outputs: {_LOSSES[pair]}."
    yield "Backpropagation: δˡ = (Wˡ⁺¹ᵀ δˡ⁺¹) ⊙ σ′(zˡ), ∂C/∂bˡ = δˡ and ∂C/∂Wˡ = δˡ aˡ⁻¹ᵀ."
    errors = runs["grad_error"].dropna()
    if len(errors):
        yield (
            f"The gradients of {count(len(errors), 'run')} were checked against torch.autograd on their own "
            f"weights. The largest relative error was {errors.max():.1e}."
        )


def _statistics(findings: Findings) -> Iterator[str]:
    grid = findings.grid
    if grid.rates:
        yield (
            "The rate is chosen separately for each setting and seed, by validation accuracy (RMSE in a "
            "regression). Ties go to the lower validation loss. Test rows play no part in the choice."
        )
    yield (
        f"The common level lies {yardstick.LEVEL:.0%} of the way from the baseline to the best final "
        "validation score of any run with that seed and data set. A setting's speed is the first epoch at "
        "which any of its rates reaches the level. A setting that never does counts as one epoch past the "
        "budget."
    )
    if findings.differences:
        yield from _tests(findings)
    yield (
        f"A classifier is at chance if its mean test accuracy is within {yardstick.CHANCE_ERRORS} binomial "
        f"standard errors of the baseline, and under {yardstick.CHANCE_CAP:.0%} of the way from there to "
        f"100%; a regression, if its RMSE is at least {yardstick.CHANCE_RMSE:.0%} of the baseline's. A "
        f"setting is still improving if its validation error and loss were both {progress.GAIN:.0%} lower "
        f"in the last {progress.WINDOW:.0%} of the epochs than in the {progress.WINDOW:.0%} before."
    )


def _tests(findings: Findings) -> Iterator[str]:
    overlaps = dict.fromkeys(f"{each.test_overlap:.3g}" for each in findings.grid.yardsticks)
    yield (
        "Arms are paired by seed. For n differences with mean d and variance s², the 95% interval is "
        "d ± t √(s² (1/n + r)), with t from Student's distribution on n − 1 degrees of freedom. Where seeds "
        "re-split the data, r = n_test / n_train (Nadeau and Bengio, 2003); otherwise r = 0. "
        f"Here r = {', '.join(overlaps)}. If all differences agree, s is taken as if one had been off by one "
        "test row or one epoch. Speeds are compared as log₂ epochs, with the validation rows in r."
    )
    yield (
        f"Every pair of arms is compared, or with more than {ALL_PAIRS} arms, each with the first. A winner "
        f"needs p < 0.05 after Holm's (1979) adjustment over this report's {count(findings.tests, 'test')}. "
        "The intervals are not adjusted. A seed without a result in both arms is left out of their pair, "
        "and an arm that lost such a seed to divergence cannot win."
    )


def _software(findings: Findings) -> Iterator[str]:
    sweep = findings.study.latest
    versions = ", ".join(f"{name} {version}" for name, version in sweep.versions.items())
    yield f"{versions}. Device: {sweep.device}. Started {sweep.created}, by\n{sweep.command}"

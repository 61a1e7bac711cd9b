"""A verdict says what it rests on, and its advice is worth following."""

import math
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bpexp
from bpexp.analysis.compare import compare
from bpexp.analysis.statistics import paired, seeds_needed
from bpexp.errors import InputError

LOSSES = ["squared_error", "cross_entropy"]
SEEDS = range(10)
WOBBLE = np.random.default_rng(0).normal(0, 0.01, size=10)


def scoring(accuracy, **columns):
    return {"val_accuracy": accuracy, "test_accuracy": accuracy, **columns}


def line(comparison, words):
    (found,) = [each for each in comparison.verdict.splitlines() if words in each]
    return found


def advice(comparison, key):
    commands = [shlex.split(each) for each in comparison.verdict.splitlines() if each.startswith("bpexp")]
    original = shlex.split(comparison.findings.study.latest.command)
    return [word for words in commands for word in words if word.startswith(key) and word not in original]


@pytest.mark.parametrize("eval_every", [1, 10])
@pytest.mark.parametrize(
    ("arrives", "claim", "ending"),
    [
        ((5, 5), "is better by 19.8 points (", ")."),
        ((45, 45), "is ahead by 19.8 points after 50 epochs (", "); neither has converged."),
        ((45, 5), "is ahead by 19.8 points after 50 epochs (", "); squared_error has not converged."),
    ],
)
def test_a_lead_between_unfinished_curves_is_called_that(dictated, arrives, claim, ending, eval_every):
    def result(loss, seed):
        accuracy = 0.898 + WOBBLE[seed] - WOBBLE.mean() if loss == "cross_entropy" else 0.7
        return scoring(accuracy, arrives=arrives[LOSSES.index(loss)], eval_every=eval_every)

    sentence = line(compare(dictated({"loss": LOSSES, "seed": SEEDS}, result)), "points")
    assert sentence.startswith(f"cross_entropy {claim}")
    assert sentence.endswith(ending)


def test_a_score_that_rests_on_a_plateau_has_not_converged(tmp_path):
    """Two of the three species are told apart early, and the third long after."""
    grid = ["depth=2", "lr=0.1,1", "seed=range(3)", "report=false", "workers=1", f"out={tmp_path}"]
    early, late = (bpexp.sweep(*grid, f"epochs={n}", quiet=True).compare().table for n in (40, 120))
    assert late["test_accuracy"][0] > early["test_accuracy"][0] + 0.1
    assert early["stage"][0] == "improving"


def test_an_arm_at_chance_has_no_rate_and_has_not_lost_for_good(dictated):
    def result(loss, lr, seed):
        return scoring(0.9 + WOBBLE[seed] if loss == "cross_entropy" else 0.33 + 0.01 * lr)

    comparison = compare(dictated({"loss": LOSSES, "lr": [1, 2, 3], "seed": SEEDS}, result))
    assert comparison.table["lr"].isna().tolist() == [True, False]
    assert re.search(
        "is ahead by .* after 50 epochs .*squared_error has not left", line(comparison, "points")
    )
    assert not advice(comparison, "lr=")
    assert "loss=squared_error lr" not in compare(comparison.findings.study, "lr").verdict.split("Test")[0]


def test_many_unfinished_settings_are_still_called_that(dictated):
    def result(width, loss, seed):
        return scoring(0.9 + WOBBLE[seed] if loss == "cross_entropy" else 0.7, arrives=45)

    comparison = compare(dictated({"width": range(9), "loss": LOSSES, "seed": SEEDS}, result))
    assert re.search("is ahead by .* at every width; neither has converged", comparison.verdict)
    assert "better" not in comparison.verdict
    assert set(comparison.table["stage"]) == {"improving"}


def falling(depth, seed, **_):
    return scoring({2: 0.95, 4: 0.95, 8: 0.93, 16: 0.8, 32: 0.5}[depth] + WOBBLE[seed] * depth / 2)


def test_an_ordered_key_gets_a_trend_the_largest_gap_and_the_seeds_that_would_settle_it(dictated):
    depths = [2, 4, 8, 16, 32]
    comparison = compare(dictated({"depth": depths, "seed": range(3)}, falling))
    assert re.search(
        r"from 95\.\d% at depth=2 to 5\d\.\d% at depth=32: .*a falling trend", comparison.verdict
    )
    assert re.search(r"depth=\d seems ahead of depth=32 by 4\d\.\d .* about \d+ seeds", comparison.verdict)
    rows = comparison.differences.set_index(["measure", "arm", "reference"]).sort_index()
    scores = [[falling(depth, seed)["test_accuracy"] for depth in depths] for seed in range(3)]
    slopes = [stats.linregress(range(5), each).slope for each in scores]
    assert rows["difference"]["test_accuracy_trend", 32, 2] == pytest.approx(4 * np.mean(slopes))
    gaps = rows.loc["test_accuracy"]
    assert "no detectable difference" not in set(gaps["outcome"][gaps["difference"].abs() > 0.05])
    assert advice(comparison, "seed=") == [f"seed=range(3,{3 + gaps['seeds_needed'][32, 4]:.0f})"]


def test_a_trend_names_a_peak_and_only_ordered_keys_have_one(dictated):
    def peaked(seed, **key):
        return scoring([0.6, 0.9, 0.6][key.popitem()[1]] + WOBBLE[seed])

    verdict = compare(dictated({"width": range(3), "seed": SEEDS}, peaked)).verdict
    assert re.search(r"to 90\.\d% at width=1, then 60\.\d% at width=2: it rises and falls", verdict)
    assert " trend" not in verdict
    assert "fitted line" not in compare(dictated({"init_seed": range(3), "seed": SEEDS}, peaked)).verdict


def test_the_seeds_that_would_settle_a_gap_do_four_times_in_five():
    random = np.random.default_rng(0)
    needed = seeds_needed(paired([0.0, 1.0, 2.0]), tests=4)  # mean 1, deviation 1
    found = stats.ttest_1samp(random.normal(1, 1, (4000, needed)), 0, axis=1).pvalue < 0.05 / 4
    assert 0.78 < found.mean() < 0.88
    assert seeds_needed(paired([0.0, 1.0, 2.0], overlap=1 / 3), tests=4) is None


@pytest.mark.parametrize(("last_batch", "steps"), [("keep", 12), ("drop", 11), (None, 12)])
def test_speed_names_its_unit_and_can_be_counted_in_steps(dictated, last_batch, steps):
    def result(batch_size, seed):
        return {"arrives": 16 if batch_size == "full" else 4} | (
            {"last_batch": last_batch} if last_batch else {}
        )

    study = dictated({"batch_size": [8, "full"], "seed": SEEDS}, result)
    sentence = line(compare(study), "as fast")
    assert sentence.startswith("batch_size=8 learns 4.0 times as fast in epochs")
    assert sentence.endswith(f"in steps it takes {4 * steps} against 16.")
    in_steps = compare(study, speed="steps")
    assert in_steps.table["steps_to_level"].tolist() == [4 * steps, 16]
    assert f"full learns {steps / 4:.1f} times as fast in steps" in in_steps.verdict
    assert in_steps.differences["measure"].tolist() == ["test_accuracy", "log2_steps"]


def test_no_winner_on_a_lead_that_lies_between_two_validations(dictated):
    def result(batch_size, seed):
        return {"arrives": 5 if batch_size == "full" else 1}  # 5 steps, against anything from 1 to 90

    comparison = compare(dictated({"batch_size": [1, "full"], "seed": SEEDS}, result), speed="steps")
    assert comparison.differences["winner"].isna().all()
    assert "validation is too seldom to tell" in comparison.verdict


def test_arrival_is_read_from_the_epochs_that_were_validated(dictated):
    study = dictated({"seed": SEEDS}, lambda seed: {"arrives": 25, "eval_every": 10})
    assert compare(study).table["epochs_to_level"][0] in (29, 30)  # 90% of the way from epoch 20 to 30


def test_untuned_rates_are_advised_around_the_one_in_use(dictated):
    study = dictated({"loss": LOSSES}, lambda loss: {"lr": 0.003})
    assert advice(compare(study), "lr=") == ["lr=auto"]
    study.latest = replace(study.latest, overrides=("hydra/launcher=basic",))  # it can't search
    assert advice(compare(study), "lr=") == ["lr=0.0003,0.001,0.003,0.01,0.03"]


def test_the_advice_on_rates_is_the_same_under_every_key(dictated):
    def result(depth, loss, lr, seed):
        best = 0.1 if (depth, loss) == (2, "cross_entropy") else 0.3
        return scoring(0.9 if lr == best else 0.88, arrives=int((8 if depth == 1 else 4) / lr))

    study = dictated({"depth": [1, 2], "loss": LOSSES, "lr": [0.1, 0.3, 1], "seed": SEEDS}, result)
    notes = {line(compare(study, key), "grid's edge") for key in ("depth", "loss", "lr")}
    assert notes == {
        "The best rate is at the grid's edge: the lowest, 0.1, for depth=2 loss=cross_entropy. "
        "To extend the grid:"
    }


@pytest.mark.parametrize("scores", [{0.1: 0.7, 1: 1.0}, {0.1: 0.9, 1: 0.901}, {0.1: 1.0}])
def test_no_advice_where_no_rate_could_do_better(dictated, scores):
    grid = {"loss": LOSSES} | ({"lr": list(scores)} if len(scores) > 1 else {})
    assert not advice(compare(dictated(grid, lambda loss, lr=0.1: scoring(scores[lr]))), "lr=")


def test_a_win_says_that_the_loser_might_gain_from_another_rate(dictated):
    def result(loss, lr, seed):
        return scoring(0.9 + WOBBLE[seed] if loss == "cross_entropy" else 0.6 + lr / 10)

    comparison = compare(dictated({"loss": LOSSES, "lr": [0.1, 1], "seed": SEEDS}, result))
    assert line(comparison, "points").endswith("; squared_error did best at the highest rate tried.")


@pytest.mark.parametrize(
    ("columns", "fits"),
    [
        ({"train_accuracy": 1.0}, True),
        ({"train_accuracy": 0.4}, False),
        ({"train_loss": 0.01}, True),
        ({"train_loss": 0.5}, False),
    ],
)
def test_memorising_is_told_from_not_learning(dictated, columns, fits):
    verdict = compare(dictated({"loss": LOSSES, "seed": SEEDS}, lambda **_: scoring(0.3, **columns))).verdict
    assert ("Fits the training rows" in verdict, "No better than chance" in verdict) == (fits, not fits)


def test_without_learning_there_is_no_level(dictated):
    table = compare(dictated({"seed": SEEDS}, lambda seed: scoring(0.36))).table
    assert table[["level", "epochs_to_level"]].isna().all(axis=None)


def test_test_rows_have_no_say_in_the_level_the_rate_or_the_speed(dictated):
    tables = []
    for test, baseline in [(0.95, 0.9), (0.1, 0.5)]:

        def result(lr, loss, test=test):
            return {"val_accuracy": 0.95 + lr / 100, "test_accuracy": test / lr}

        info = {"classes": (0, 1), "class_counts": (100, 100 * baseline), "baselines": (0.6, baseline)}
        tables.append(compare(dictated({"loss": LOSSES, "lr": [1, 2]}, result, **info)).table)
        assert tables[-1]["baseline"].tolist() == [baseline] * 2
    for table in tables:
        rows = table[["lr", "fastest_lr", "level", "epochs_to_level"]].to_numpy().tolist()
        assert rows == [[2, 1, pytest.approx(0.6 + 0.9 * 0.37), 5]] * 2


def test_a_flawed_run_is_never_chosen_and_is_owned_up_to(dictated):
    def result(loss, lr, seed):
        flawed = (loss, lr) == ("cross_entropy", 1) and seed < 4
        return scoring(0.99, flaw="its inputs wrapped around") if flawed else scoring(0.8)

    comparison = compare(dictated({"loss": LOSSES, "lr": [0.1, 1], "seed": SEEDS}, result))
    assert comparison.table["test_accuracy"].tolist() == pytest.approx([0.8, 0.8])
    assert comparison.table["flawed"].tolist() == [0, 4]
    assert set(comparison.differences["seeds"]) == {6}
    assert "4 of 40 runs: its inputs wrapped around." in comparison.verdict
    verdict = compare(dictated({"loss": LOSSES}, lambda loss: {"flaw": "stale"})).verdict
    assert "No run has a result that can be used" in verdict


@pytest.mark.parametrize(
    ("metric", "claim", "winner"),
    [
        *((name, "width=4 is better by 0.2 (", 4) for name in ("loss", "nll", "ece")),
        ("top2_accuracy", "width=8 is better by 20.0 points (", 8),
        ("margin", "width=8 is higher by 0.2 (", math.nan),
    ],
)
def test_another_metric_is_compared_in_its_own_direction(dictated, metric, claim, winner):
    def result(width, seed):
        value = 0.5 + (0.2 + WOBBLE[seed] - WOBBLE.mean()) * (width == 8)
        return {f"test_{metric}": value, f"val_{metric}": value + 0.1}

    comparison = compare(dictated({"width": [4, 8], "seed": SEEDS}, result), metric=metric)
    assert claim in comparison.verdict
    assert comparison.table[f"val_{metric}"].tolist() == pytest.approx([0.6, 0.8])
    row = comparison.differences.iloc[0]
    assert (row["measure"], float(row["winner"] or "nan")) == (
        f"test_{metric}",
        pytest.approx(winner, nan_ok=True),
    )


def test_different_losses_are_not_compared_by_their_values(dictated):
    def result(loss, seed):
        return {"test_loss": 0.1 + (loss == "cross_entropy") + WOBBLE[seed]}

    comparison = compare(dictated({"loss": LOSSES, "seed": SEEDS}, result), metric="loss")
    assert "the two minimise different losses" in comparison.verdict
    assert comparison.differences["winner"].isna().all()


def test_guessing_does_not_win_on_calibration(dictated):
    def result(width, seed):
        return scoring(0.33, test_ece=0.01) if width == 1 else scoring(0.9, test_ece=0.1 + WOBBLE[seed])

    verdict = compare(dictated({"width": [1, 8], "seed": SEEDS}, result), metric="ece").verdict
    assert "the arm that leads is at chance" in verdict


def test_an_unknown_unit_of_speed_is_refused(dictated):
    with pytest.raises(InputError, match="Did you mean 'steps'"):
        compare(dictated({"loss": LOSSES}), speed="step")


def test_folds_are_pooled_with_the_corrected_interval(dictated):
    def result(loss, seed):
        return {"test_accuracy": 0.8 + WOBBLE[seed] * (loss == "cross_entropy")}

    info = {"folds": 5, "sizes": (96, 24, 30)}
    comparison = compare(dictated({"loss": LOSSES, "seed": SEEDS}, result, **info))
    row = comparison.differences.iloc[0]
    interval = stats.t.interval(0.95, 9, WOBBLE.mean(), WOBBLE.std(ddof=1) * (1 / 10 + 30 / 96) ** 0.5)
    assert (row["low"], row["high"]) == pytest.approx(interval)
    assert "equally often" not in comparison.verdict
    uneven = compare(dictated({"loss": LOSSES, "seed": range(7)}, result, **info))
    assert "5 folds equally often" in uneven.verdict
    assert advice(uneven, "seed=") == ["seed=range(10)"]

import math
import shlex

import numpy as np
import pytest
from scipy import stats

from bpexp.analysis.compare import compare
from bpexp.analysis.tables import cells
from bpexp.errors import InputError

LOSSES = ["squared_error", "cross_entropy"]
SEEDS = range(10)
WOBBLE = np.random.default_rng(0).normal(0, 0.01, size=10)
DIVERGED = {"status": "diverged"}


def accuracy(comparison):
    return comparison.differences.query("measure == 'test_accuracy'")


def speed(comparison):
    return comparison.differences.set_index("measure").loc["log2_epochs"]


def cross_entropy_ahead(loss, seed, **_):
    return {"test_accuracy": 0.9 + WOBBLE[seed] if loss == "cross_entropy" else 0.7}


def test_the_rate_is_chosen_on_validation_whatever_the_test_rows_say(dictated):
    for tests in [(0.7, 0.95), (0.95, 0.7), (0.1, 1.0)]:
        scores = {0.1: (0.9, tests[0]), 1: (0.8, tests[1])}

        def result(lr, loss, scores=scores):
            return dict(zip(["val_accuracy", "test_accuracy"], scores[lr], strict=True))

        table = compare(dictated({"loss": LOSSES, "lr": [0.1, 1]}, result)).table
        assert table[["lr", "test_accuracy"]].to_numpy().tolist() == [[0.1, tests[0]]] * 2


@pytest.mark.parametrize("best", [0.1, 0.3, 1])
def test_among_rates_that_tie_on_validation_the_lowest_loss_is_named(dictated, best):
    study = dictated({"lr": [0.1, 0.3, 1]}, lambda lr: {"val_accuracy": 1.0, "val_loss": abs(lr - best)})
    assert f"Best setting on validation\n  lr={best}:" in str(compare(study))


def test_each_arm_and_seed_has_its_own_rate_and_ties_go_to_the_lower_loss(dictated):
    best = {
        ("squared_error", 0): 3,
        ("squared_error", 1): 1,
        ("cross_entropy", 0): 0.1,
        ("cross_entropy", 1): 1,
    }

    def result(loss, lr, seed):
        return {"val_loss": 0.1 if lr == best[loss, seed] else 0.2, "test_accuracy": 0.6 + lr / 10}

    table = compare(dictated({"loss": LOSSES, "lr": [0.1, 1, 3], "seed": [0, 1]}, result)).table
    assert table["test_accuracy"].tolist() == pytest.approx([(0.9 + 0.7) / 2, (0.61 + 0.7) / 2])


@pytest.mark.parametrize(
    ("splitting", "interval"),
    [("random", (-0.01206, 0.05206)), ("official", (0.00037, 0.03963)), ("fixed_test", (0.00037, 0.03963))],
)
def test_the_correction_applies_where_seeds_draw_the_test_rows(dictated, splitting, interval):
    def result(loss, seed):
        gap = (0.02, 0.01, 0.03, 0, 0.04)[seed] if loss == "cross_entropy" else 0
        return {"test_accuracy": 0.5 + seed / 10 + gap}

    study = dictated({"loss": LOSSES, "seed": range(5)}, result, splitting=splitting)
    (row,) = accuracy(compare(study)).itertuples()
    assert (row.arm, row.reference) == ("cross_entropy", "squared_error")
    assert (row.difference, row.low, row.high) == pytest.approx((0.02, *interval), abs=5e-6)


def test_a_winner_is_named_only_where_there_is_one(dictated):
    def result(depth, loss, seed):
        noise = {"test_accuracy": 0.8 + (WOBBLE[seed] if loss == "cross_entropy" else 0)}
        return cross_entropy_ahead(loss, seed) if depth == 4 else noise

    comparison = compare(dictated({"depth": [1, 4], "loss": LOSSES, "seed": SEEDS}, result))
    assert accuracy(comparison)["winner"].fillna("").tolist() == ["", "cross_entropy"]
    assert "depth=1: no detectable difference" in comparison.verdict
    assert (
        f"depth=4: cross_entropy is better by {100 * (0.2 + WOBBLE.mean()):.1f} points" in comparison.verdict
    )
    assert "equal" not in str(comparison)


def test_a_lone_small_p_does_not_survive_many_comparisons(dictated):
    gaps = WOBBLE - WOBBLE.mean() + 0.007

    def result(width, loss, seed):
        return {"test_accuracy": 0.8 + (gaps[seed] if (width, loss) == (1, "cross_entropy") else 0)}

    study = dictated({"width": [1, 2, 3], "loss": LOSSES, "seed": SEEDS}, result, splitting="official")
    comparison = compare(study)
    row = accuracy(comparison).iloc[0]
    assert row["p"] == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue)
    assert row["p"] < 0.05 < row["p_holm"] == pytest.approx(6 * row["p"])
    assert "seems ahead by 0.7 points (95% CI 0.1 to 1.3), but 10 seeds cannot" in comparison.verdict
    assert "establish it after Holm's adjustment for 6 tests" in comparison.verdict
    assert comparison.differences["winner"].isna().all()


def test_speed_is_compared_at_each_arms_fastest_rate(dictated):
    def result(loss, lr, seed):
        fastest = 4 if loss == "cross_entropy" else 16
        return {"arrives": fastest if lr == 1 else 30, "val_loss": lr}

    comparison = compare(dictated({"loss": LOSSES, "lr": [0.1, 1, 10], "seed": SEEDS}, result))
    assert comparison.table[["lr", "fastest_lr", "epochs_to_level"]].to_numpy().tolist() == [
        [0.1, 1, 16],
        [0.1, 1, 4],
    ]
    assert "cross_entropy learns 4.0 times as fast" in comparison.verdict


def test_an_arm_that_never_arrives_gives_a_lower_bound(dictated):
    def result(loss, seed):
        return {"arrives": 17} if loss == "cross_entropy" else {"val_accuracy": 0.6}

    comparison = compare(dictated({"loss": LOSSES, "seed": SEEDS}, result))
    assert comparison.table["epochs_to_level"].tolist() == [math.inf, 17]
    row = speed(comparison)
    assert math.isnan(row["low"])
    assert (row["arm_missed"], row["reference_missed"]) == (0, 10)
    assert (
        f"cross_entropy learns at least 3.0 times as fast in epochs (95% CI {2 ** -row['high']:.1f} or more; "
        "squared_error missed the level on 10 of 10 seeds)"
    ) in comparison.verdict


@pytest.mark.parametrize(("misser", "open_end"), [("cross_entropy", "high"), ("squared_error", "low")])
def test_an_arm_that_missed_the_level_cannot_win_on_speed(dictated, misser, open_end):
    def result(loss, seed):
        return {"arrives": 50} if loss != misser else {"arrives": 2} if seed else {"val_accuracy": 0.6}

    comparison = compare(dictated({"loss": LOSSES, "seed": SEEDS}, result))
    row = speed(comparison)
    assert row["p_holm"] < 0.05  # it would win, were the miss an arrival at epoch 51
    assert set(row.index[row.isna()]) == {open_end, "winner", "seeds_needed"}
    assert f"{misser} missed the level on 1 of 10 seeds" in comparison.verdict
    assert "as fast" not in comparison.verdict


def test_no_interval_if_both_arms_missed_the_level(dictated):
    def result(loss, seed):
        return {"arrives": 99 if seed < (6 if loss == "squared_error" else 1) else 5}

    comparison = compare(dictated({"loss": LOSSES, "seed": SEEDS}, result))
    assert speed(comparison)[["difference", "low", "high", "p", "winner"]].isna().all()
    assert "(cross_entropy missed the level on 1 of 10 seeds, and squared_error on 6)" in comparison.verdict


def test_a_short_budget_is_not_mistaken_for_speed(dictated):
    study = dictated({"epochs": [10, 100], "seed": SEEDS}, lambda **_: {"arrives": 30})
    assert "neither reaches the level" in compare(study).verdict


def test_one_seed_gives_no_interval_and_no_winner(dictated):
    comparison = compare(dictated({"loss": LOSSES, "seed": [0]}, cross_entropy_ahead))
    assert comparison.differences[["low", "high", "p", "winner"]].isna().all(axis=None)
    assert "no verdict from one seed" in comparison.verdict
    assert "CI" not in str(comparison)


def test_no_verdict_between_arms_at_chance(dictated):
    def result(loss, seed):
        score = 0.3 + 0.1 * (loss == "cross_entropy") + WOBBLE[seed] / 10
        return {"test_accuracy": score, "val_accuracy": score}

    comparison = compare(dictated({"loss": LOSSES, "seed": SEEDS}, result))
    assert comparison.differences["winner"].isna().all()
    assert "both are at chance" in comparison.verdict


def test_unbalanced_classes_show_the_baseline_and_balanced_accuracy(dictated):
    def result(class_weight, seed):
        scores = (0.85, 0.8 + WOBBLE[seed]) if class_weight == "balanced" else (0.9, 0.5)
        return dict(zip(["test_accuracy", "test_balanced_accuracy"], scores, strict=True))

    grid = {"class_weight": ["none", "balanced"], "seed": SEEDS}
    comparison = compare(dictated(grid, result, classes=(0, 1), class_counts=(135, 15)))
    assert comparison.table["baseline"].tolist() == [0.9, 0.9]
    assert comparison.table["test_balanced_accuracy"].tolist() == pytest.approx([0.5, 0.8 + WOBBLE.mean()])
    assert "No better than chance: class_weight=none." in comparison.verdict
    assert "Balanced test accuracy, balanced against none\nbalanced is ahead" in comparison.verdict
    assert {"majority", "balanced"} <= set(cells(comparison.findings).header)


@pytest.mark.parametrize(("unstable", "winner"), [("cross_entropy", ""), ("squared_error", "cross_entropy")])
def test_an_arm_cannot_win_on_the_seeds_that_it_survived(dictated, unstable, winner):
    def result(loss, lr, seed):
        return DIVERGED if loss == unstable and seed < 3 else cross_entropy_ahead(loss, seed)

    comparison = compare(dictated({"loss": LOSSES, "lr": [1, 3], "seed": SEEDS}, result))
    row = comparison.table.set_index("loss").loc[unstable]
    assert row[["seeds", "runs", "diverged"]].tolist() == [7, 20, 6]
    assert accuracy(comparison)["winner"].fillna("").tolist() == [winner]
    assert f"loss={unstable} (3 of 10 seeds)" in comparison.verdict
    assert "on 7 seeds" in comparison.verdict


def test_a_sweep_in_which_everything_diverged(dictated):
    comparison = compare(dictated({"loss": LOSSES, "lr": [1, 3], "seed": [0, 1]}, lambda **_: DIVERGED))
    assert comparison.table["test_accuracy"].isna().all()
    assert "Every run diverged" in str(comparison)
    assert "lr=0.001,0.01,0.1 " in comparison.verdict


@pytest.mark.parametrize(
    ("gap", "note"), [(None, "8 of the sweep's 40 runs"), ({"status": "failed"}, "8 runs failed")]
)
def test_an_arm_does_not_lose_for_want_of_its_best_rate(dictated, gap, note):
    def result(loss, lr, seed):
        if (loss, lr) == ("squared_error", 1) and seed < 8:
            return gap
        return dict.fromkeys(["val_accuracy", "test_accuracy"], 0.9 if lr == 1 else 0.6)

    comparison = compare(dictated({"loss": LOSSES, "lr": [0.1, 1], "seed": SEEDS}, result))
    assert accuracy(comparison)[["seeds", "difference"]].to_numpy().tolist() == [[2, 0]]
    assert note in comparison.verdict


@pytest.mark.parametrize(
    ("best", "extended"), [(0.1, "lr=0.01,0.03,0.1,0.3,1"), (1, "lr=0.1,0.3,1,3,10"), (0.3, None)]
)
@pytest.mark.parametrize("key", ["loss", "lr"])
def test_a_best_rate_at_the_edge_comes_with_the_command_that_extends_the_grid(dictated, best, extended, key):
    grid = {"loss": LOSSES, "lr": [0.1, 0.3, 1], "seed": [0, 1]}
    study = dictated(grid, lambda loss, lr, seed: {"val_accuracy": 0.9 if lr == best else 0.8})
    commands = [
        shlex.split(line) for line in compare(study, key).verdict.splitlines() if " seed=0,1 " in line
    ]
    expected = [
        "bpexp",
        "sweep",
        "loss=squared_error,cross_entropy",
        "seed=0,1",
        extended,
        f"out={study.path}",
    ]
    assert commands == ([expected] if extended else [])


def test_runs_that_were_still_improving_are_named(dictated):
    study = dictated({"loss": LOSSES}, lambda loss: {"arrives": 45 if loss == "squared_error" else 5})
    assert "more epochs may change the result: loss=squared_error." in compare(study).verdict


@pytest.mark.parametrize(
    ("grid", "key", "rows"),
    [
        ({"depth": [1, 2], "loss": LOSSES, "lr": [1, 2]}, "loss", 4),
        ({"lr": [1, 2], "seed": [0, 1], "width": [4, 8], "depth": [1, 2]}, "width", 4),
        ({"seed": [0, 1], "lr": [1, 2, 3]}, "lr", 3),
        ({"seed": [0, 1]}, None, 1),
        ({}, None, 1),
    ],
)
def test_the_default_key(dictated, grid, key, rows):
    comparison = compare(dictated(grid))
    assert (comparison.key, len(comparison.table)) == (key, rows)
    assert "90.0%" in str(comparison)


def test_a_key_that_was_not_swept_is_refused(dictated):
    with pytest.raises(InputError, match="Did you mean 'depth'"):
        compare(dictated({"depth": [1, 2]}), "dept")


def test_seeds_cannot_be_compared(dictated):
    with pytest.raises(InputError, match="seeds are the repeats"):
        compare(dictated({"seed": SEEDS}), "seed")


@pytest.mark.parametrize(("arms", "pairs"), [(3, 3), (8, 28), (30, 29)])
def test_many_arms(dictated, arms, pairs):
    def result(width, seed):
        return {"test_accuracy": 0.9 + WOBBLE[(seed + width) % 10] - 0.3 * (width == 0)}

    rows = accuracy(compare(dictated({"width": range(arms), "seed": SEEDS}, result)))
    assert len(rows) == pairs
    assert rows["winner"].notna().tolist() == (rows["reference"] == 0).tolist()


@pytest.mark.parametrize("swept", ["data", "data.bits"])
def test_data_sets_are_never_pooled_or_paired(dictated, swept):
    def result(loss, seed, **data):
        name = data.pop(swept)
        return {"data_id": name, "test_accuracy": 0.6 if name == "iris" else 0.9}

    study = dictated({swept: ["iris", "other"], "loss": LOSSES, "seed": SEEDS}, result)
    study.latest_runs = study.latest_runs.drop(columns="data.bits", errors="ignore")  # a key with no column
    assert compare(study).table["test_accuracy"].tolist() == pytest.approx([0.6, 0.6, 0.9, 0.9])
    assert accuracy(compare(study))["difference"].tolist() == [0, 0]
    assert compare(study, swept).differences.empty
    assert "never pooled or paired" in compare(study, swept).verdict


def test_an_empty_cell_can_be_a_value_of_its_own(dictated):
    study = dictated({"patience": [None, 5]}, lambda patience: {"test_accuracy": 0.8 if patience else 0.9})
    assert compare(study).table["test_accuracy"].tolist() == [0.8, 0.9]


def test_a_large_grid_fits_the_terminal(dictated):
    grid = {
        "depth": range(6),
        "activation": ["a" * 70, "b"],
        "init": list("xyz"),
        "loss": LOSSES,
        "seed": SEEDS,
    }
    comparison = compare(dictated(grid, cross_entropy_ahead))
    lines = str(comparison).splitlines()
    assert max(len(line) for line in lines if not line.lstrip().startswith("bpexp")) <= 100
    assert len(lines) < 60
    assert "cross_entropy is better by 20.1 points in every setting" in comparison.verdict


def test_a_sweep_of_rates_names_the_best_on_validation_that_never_diverged(dictated):
    def result(lr, seed):
        scores = {"val_accuracy": {1: 0.8, 2: 0.9, 3: 1.0}[lr], "test_accuracy": 1 - lr / 10}
        return DIVERGED if (lr, seed) == (3, 0) else scores

    verdict = compare(dictated({"lr": [1, 2, 3], "seed": SEEDS}, result)).verdict
    assert verdict.startswith("Best setting on validation\nlr=2:")

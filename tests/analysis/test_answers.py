"""The verdict leads with the answer, says like things once, and ranks a tuning grid."""

from dataclasses import replace

import numpy as np
import pytest

from bpexp.analysis.compare import compare
from bpexp.analysis.ranking import rank_settings
from bpexp.analysis.statistics import turning_points
from bpexp.analysis.tables import cells

LOSSES = ["squared_error", "cross_entropy"]
SEEDS = range(10)
WOBBLE = np.random.default_rng(0).normal(0, 0.01, size=(100, 10))
TUNING = {"depth": [1, 2, 3, 4], "width": [8, 16, 32, 64], "activation": ["tanh", "relu", "sigmoid"]}


def scoring(accuracy, **columns):
    return {"val_accuracy": accuracy, "test_accuracy": accuracy, **columns}


def section(comparison, title):
    (text,) = [part for part in str(comparison).split("\n\n") if part.startswith(title)]
    return " ".join(text.split("\n", 1)[1].split())


def test_findings_that_are_alike_are_said_once_and_the_winner_comes_first(dictated):
    def result(depth, loss, seed):
        fast = loss == "cross_entropy"
        return scoring(0.9 + WOBBLE[2 * depth + fast, seed], arrives=4 if fast else 4 * (1 + depth))

    comparison = compare(dictated({"depth": [1, 2, 3, 4], "loss": LOSSES, "seed": SEEDS}, result))
    assert str(comparison).splitlines()[:2] == [
        "Speed of learning, cross_entropy against squared_error",
        "  cross_entropy learns 2.0 to 5.0 times as fast in epochs at every depth.",
    ]
    assert comparison.verdict.count("no detectable difference") == 1
    assert "no detectable difference at any depth" in comparison.verdict
    assert len(comparison.differences) == 8


def test_a_win_is_claimed_only_where_it_holds(dictated):
    def result(depth, rule, seed):
        behind = rule == "b" or (rule == "c" and depth > 2)
        return scoring(0.9 - 0.2 * behind + WOBBLE[3 * depth + "abc".index(rule), seed])

    text = section(
        compare(dictated({"depth": [1, 2, 3, 4], "rule": "abc", "seed": SEEDS}, result), "rule"), "Test"
    )
    assert "a is better than b by" in text.partition("at every depth")[0]
    assert "depth=3,4: a is better than c by" in text
    assert "depth=1,2: c is better than b by" in text


def tuning(depth, width, activation, lr, seed):
    number = depth + 4 * TUNING["width"].index(width) + 16 * TUNING["activation"].index(activation)
    merit = {(2, 32, "relu"): 0.95, (3, 32, "relu"): 0.945}.get((depth, width, activation), 0.7)
    return scoring(merit - 0.1 * (lr != 0.3) + WOBBLE[number, seed] / 2, arrives=45 if depth == 4 else 5)


def test_a_grid_of_48_settings_is_ranked_in_under_400_words(dictated):
    comparison = compare(dictated(TUNING | {"lr": [0.1, 0.3, 1], "seed": SEEDS}, tuning))
    text = str(comparison)
    assert len(text.split()) < 400 and len(text.splitlines()) <= 40
    assert text.startswith("Best setting on validation\n  depth=2 width=32 activation=relu lr=0.3:")
    assert "1 of 47 others can't be told from it: depth=3 width=32 activation=relu lr=0.3." in text
    assert "bpexp train depth=2 width=32 activation=relu lr=0.3 seed=" in text
    assert "no detectable" not in text
    assert [row[:3] for row in cells(comparison.findings).rows[:2]] == [[d, "32", "relu"] for d in "23"]
    assert comparison.table.query("near_best")[["depth", "rank"]].to_numpy().tolist() == [[2, 1], [3, 2]]
    assert (comparison.differences["measure"] == "test_accuracy").sum() == 12 * 6


def test_a_sweepers_trials_are_ranked_and_never_paired(dictated):
    study = dictated(
        {"width": [7, 19], "lr": [0.0123456789012345, 0.5]}, lambda width, lr: scoring(width / 20 - lr)
    )
    command = (
        "bpexp sweep hydra/sweeper=optuna 'lr=interval(0,1)' 'width=range(1,20)' hydra.sweeper.n_trials=4"
    )
    study.latest = study.sweeps[1] = replace(
        study.latest, command=command, overrides=("hydra/sweeper=optuna",)
    )
    comparison = compare(study)
    assert len(comparison.table) == 4 and comparison.differences.empty
    (command,) = [line for line in comparison.verdict.splitlines() if line.startswith("bpexp")]
    assert command.startswith("bpexp train width=19 lr=0.0123456789012345 out=")
    assert "One seed can't tell" in comparison.verdict and "≈" not in str(comparison)


def test_the_truly_best_setting_is_seldom_ruled_out(dictated):
    random = np.random.default_rng(0)
    grid = {"depth": [1, 2], "width": [1, 2, 3], "seed": range(5)}
    tables = [
        compare(dictated(grid, lambda **_: scoring(random.normal(0.8, 0.03)), splitting="official")).table
        for _ in range(100)
    ]
    assert sum(not table["near_best"][0] for table in tables) <= 5
    assert sum(table["near_best"].sum() == 1 for table in tables) <= 5


def test_a_rate_is_chosen_by_its_mean_and_not_by_a_lucky_seed():
    scores = {
        ("a", 1): [0.99, 0.5, 0.5],
        ("a", 3): [0.8, 0.8, 0.8],
        ("b", 1): [0.9, 0.9, 0.9],
        ("c", 1): [1.0],
    }
    results = [(*candidate, score, 0.1) for candidate, seeds in scores.items() for score in seeds]
    assert list(rank_settings(results).items()) == [("b", 1), ("a", 3), ("c", 1)]


def test_an_interrupted_search_has_a_provisional_verdict(dictated):
    def result(loss, lr, seed):
        tried = lr >= 1 if loss == "squared_error" else lr <= 1
        return scoring(0.9 - 0.2 * (loss == "squared_error") + WOBBLE[int(lr), seed]) if tried else None

    study = dictated({"loss": LOSSES, "lr": [0.3, 1, 3], "seed": range(5)}, result)
    search = {
        "finished": False,
        "rounds": 2,
        "runs": 30,
        "rates": [0.3, 1, 3],
        "rate_capped": False,
        "budgets": [],
    }
    study.latest = replace(study.latest, search=search)
    title, finding, *_ = compare(study).verdict.splitlines()
    assert title.endswith("(provisional)") and finding.startswith("cross_entropy is better by")


@pytest.mark.parametrize(
    ("times", "words"),
    [([1, 40, 2, 40], "the times vary too much"), ([7, 99, 7, 7], "missed the level on 1 of 4 seeds")],
)
def test_a_speed_that_says_nothing_has_no_figures(dictated, times, words):
    def result(loss, seed):
        return {"arrives": 8 if loss == "cross_entropy" else times[seed]}

    text = section(compare(dictated({"loss": LOSSES, "seed": range(4)}, result)), "Speed")
    assert words in text and "as fast" not in text and "no detectable" not in text


@pytest.mark.parametrize(
    ("curve", "turns"),
    [
        ([1, 2, 3], []),
        ([9, 5, 5.5, 1], []),
        ([4, 7, 3], [1]),
        ([5, 1, 9, 2], [1, 2]),
        ([1, 8, 3, 9], [1, 2]),
        ([2, 2], []),
        ([4.1, 4, 7, 3, 3.1], [2]),
    ],
)
def test_turning_points(curve, turns):
    assert turning_points(curve) == turns


@pytest.mark.parametrize(
    ("info", "title", "note"),
    [
        ({"splitting": "all_rows"}, "(on the training rows)", "fitting, not generalisation"),
        ({"empty_parts": ("test",)}, "(on the validation rows)", "which also chose the rates"),
        ({"empty_parts": ("val",)}, "Test accuracy, ", "the training rows made every choice"),
        (
            {"splitting": "by_time", "order": "day", "period": ("May", "June")},
            "in one period",
            "one period (day May to June)",
        ),
    ],
)
def test_the_verdict_says_which_rows_its_scores_are_from(dictated, info, title, note):
    verdict = compare(dictated({"loss": LOSSES, "seed": SEEDS}, **info)).verdict
    assert title in verdict.splitlines()[0] and note in verdict


def test_an_experiment_says_what_its_runs_cannot_answer(dictated):
    study = dictated({"depth": [1, 2], "seed": SEEDS})
    study.latest = replace(study.latest, question={"question": "Which?", "compare_by": "loss"})
    assert str(compare(study)).startswith("Which?\n")
    assert "compares by loss, which these runs don't vary" in compare(study).verdict
    assert "Which?" not in str(compare(study, "depth"))


def test_a_verdict_with_everything_to_say_fits_on_a_screen(dictated):
    def result(depth, rule, lr, seed):
        if (depth, seed) == (3, 0):
            return {"status": "diverged" if rule == "a" else "failed"}
        merit = 0.33 if depth == 4 else 0.5 + 0.1 * "abcd".index(rule) + lr / 20
        return scoring(
            merit + WOBBLE[depth + 4 * "abcd".index(rule), seed], arrives=45 - 10 * "abcd".index(rule)
        )

    comparison = compare(
        dictated({"depth": [1, 2, 3, 4], "rule": "abcd", "lr": [1, 2], "seed": SEEDS}, result), "rule"
    )
    verdict = [part for part in str(comparison).split("\n\n") if not part.startswith("depth ")]
    assert len("\n\n".join(verdict).splitlines()) <= 33
    assert comparison.verdict.count("\n") > 12

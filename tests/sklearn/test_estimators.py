"""bpexp.sklearn beside scikit-learn's own estimators, and inside its tools."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn import neural_network as nn
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bpexp.engine.stacked import Stacked
from bpexp.errors import InputError
from bpexp.sklearn import MLPClassifier, MLPRegressor
from bpexp.training import fit_loop
from bpexp.training.devices import torch_threads

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X)
TARGETS = {
    "classes": np.array(["a", "b", "c"])[Y],
    "binary": Y == 1,
    "labels": (X[:, :3] > 0).astype(int),
    "value": X[:, 0] * X[:, 1],
    "values": X[:, :3] ** 2,
}
WEIGHTS = np.arange(150) % 4
SMALL = {"hidden_layer_sizes": (7, 5), "batch_size": 32, "max_iter": 20, "random_state": 0, "alpha": 0.1}


def pair(target, **parameters):
    ours = MLPRegressor if target.startswith("value") else MLPClassifier
    return ours(**SMALL | parameters), getattr(neural_network, ours.__name__)(**SMALL | parameters)


def assert_same(ours, theirs):
    assert (ours.n_iter_, ours.t_, ours.out_activation_) == (
        theirs.n_iter_,
        theirs.t_,
        theirs.out_activation_,
    )
    for a, b in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        assert_allclose(a, b, rtol=0, atol=1e-9)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-9)
    assert ours.best_loss_ == pytest.approx(theirs.best_loss_)
    assert ours.validation_scores_ == pytest.approx(theirs.validation_scores_)
    method = "predict_proba" if isinstance(ours, MLPClassifier) else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=0, atol=1e-9)
    if isinstance(ours, MLPClassifier):
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


@pytest.fixture
def torch_engine(monkeypatch):
    """For tests of many shapes, each of which would be compiled."""
    monkeypatch.setattr(fit_loop, "engine_for_config", lambda *_: Stacked(traces=False))
    monkeypatch.setattr(fit_loop, "_MOST_CACHED_VALUES", 0)
    with torch_threads(1):
        yield


@pytest.mark.parametrize(
    ("target", "parameters"),
    [
        *((target, {}) for target in TARGETS),
        ("classes", {"tol": 0.02, "n_iter_no_change": 3, "epsilon": 0.01, "beta_1": 0.5, "beta_2": 0.9}),
        ("classes", {"shuffle": False, "n_iter_no_change": np.inf, "tol": 1}),
        ("classes", {"hidden_layer_sizes": (), "batch_size": "auto"}),
        ("classes", {"solver": "sgd", "activation": "logistic", "nesterovs_momentum": False}),
        ("value", {"solver": "sgd", "activation": "tanh", "learning_rate": "invscaling", "power_t": 0.1}),
        (
            "value",
            {"solver": "sgd", "activation": "tanh", "learning_rate": "adaptive", "tol": 0.1, "max_iter": 99},
        ),
        ("values", {"activation": "identity", "early_stopping": True, "learning_rate_init": 0.1}),
        *((target, {"early_stopping": True, "learning_rate_init": 0.02}) for target in list(TARGETS)[:3]),
    ],
    ids=str,
)
def test_a_random_state_gives_scikit_learns_network(target, parameters, torch_engine):
    assert_same(*(each.fit(X, TARGETS[target], WEIGHTS) for each in pair(target, **parameters)))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_so_it_does_in_native_code(solver, weights):
    both = pair("classes", solver=solver, learning_rate="invscaling")
    assert_same(*(each.fit(X, Y, weights) for each in both))


def test_partial_fit_keeps_the_optimizers_memory_through_a_pickle(torch_engine):
    ours, theirs = pair("classes")
    for rows in (slice(0, 70), slice(70, 150), slice(40, 110)):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], Y[rows], classes=[0, 1, 2])))
        theirs.partial_fit(X[rows], Y[rows], classes=[0, 1, 2])
    assert_same(ours, theirs)
    with pytest.raises(InputError, match="y has the classes"):
        ours.partial_fit(X, Y + 1)


def test_a_warm_start_goes_on_from_edited_weights():
    both = pair("classes", warm_start=True)
    for each in both:
        each.fit(X, Y).coefs_[0][:2] = 0.5
        each.fit(X, Y)
    assert_same(*both)
    with pytest.raises(InputError, match="sizes"):
        both[0].set_params(hidden_layer_sizes=3).fit(X, Y)


def test_the_defaults_are_scikit_learns_and_learn_digits_in_float32():
    for ours, theirs in (pair("classes"), pair("value")):
        assert type(ours)().get_params() | {"max_fun": 15000} == type(theirs)().get_params()
    x, y = load_digits(return_X_y=True)
    model = MLPClassifier(random_state=0).fit(x[::2].astype(np.float32), y[::2])
    assert model.coefs_[0].dtype == np.float32 and model.score(x[1::2], y[1::2]) > 0.94


def test_a_batch_without_weight_does_no_harm():
    model = MLPClassifier(**SMALL, shuffle=False).fit(X, Y, np.arange(150) >= 32)
    assert model.loss_ < model.loss_curve_[0]


@parametrize_with_checks(
    [
        MLPClassifier(20, max_iter=20, learning_rate_init=0.03),
        MLPRegressor(20, max_iter=20, learning_rate_init=0.03),
    ]
)
def test_scikit_learns_checks(estimator, check, torch_engine):
    check(estimator)


def test_a_grid_search_over_a_pipeline_in_two_threads():
    from joblib import parallel_config

    grid = {"mlpclassifier__learning_rate_init": [1e-6, 0.02], "mlpclassifier__alpha": np.array([0.01, 1])}
    with parallel_config(backend="threading"):
        ours, theirs = (
            GridSearchCV(make_pipeline(StandardScaler(), each), grid, scoring="neg_log_loss", n_jobs=jobs)
            .fit(X, Y)
            .cv_results_["mean_test_score"]
            for each, jobs in zip(pair("classes"), (2, 1), strict=True)
        )
    assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "lbfgs"},
        {"loss": "poisson"},
        {"activation": "gelu"},
        {"alpha": -1},
        {"batch_size": 0},
        {"hidden_layer_sizes": (4, 0)},
        {"hidden_layer_sizes": [60_000] * 2},
        {"shuffle": "no"},
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        clone(MLPRegressor(**parameters)).fit(X, Y)


def test_an_unfinished_fit_warns_and_a_diverged_one_raises(capsys, torch_engine):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = MLPRegressor(**SMALL, verbose=True).fit(X, Y)
    assert capsys.readouterr().out.splitlines()[-1] == f"Iteration 20, loss = {model.loss_:.8f}"
    with pytest.raises(InputError, match="learning_rate_init"):
        MLPRegressor(**SMALL, solver="sgd", learning_rate_init=1e9).fit(X, Y)


def test_without_scikit_learn_bpexp_imports_and_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import bpexp; print('fine'); import bpexp.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "fine\n" and "pip install '.[sklearn]'" in result.stderr


def test_it_is_constructed_from_scikit_learns_parameters():
    for ours, theirs in ((MLPClassifier, nn.MLPClassifier), (MLPRegressor, nn.MLPRegressor)):
        assert ours(**theirs().get_params()).get_params() == theirs().get_params()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_refuses_fewer_classes():
    rows = np.random.default_rng(0).normal(size=(30, 3))
    model = MLPClassifier(warm_start=True, max_iter=2).fit(rows, np.arange(30) % 3)
    with pytest.raises(ValueError, match="same classes"):
        model.fit(rows, np.arange(30) % 2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_with_early_stopping_ends_with_scikit_learns_weights():
    rows, labels = load_wine(return_X_y=True)
    rows = (rows - rows.mean(0)) / rows.std(0)
    options = {"early_stopping": True, "warm_start": True, "max_iter": 30, "random_state": 0}
    ours, theirs = (
        kind(**options).fit(rows, labels).fit(rows, labels) for kind in (MLPClassifier, nn.MLPClassifier)
    )
    np.testing.assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-9)

"""What the classifier and the regressor share: first weights, epochs and stopping.

Random numbers are drawn in scikit-learn's order, so a `random_state` gives the network that it gives there.
"""

import warnings
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bpexp.errors import InputError
from bpexp.sklearn.parameters import ACTIVATION_NAMES, Hyperparameters
from bpexp.sklearn.solver import new_fitting, optimizer_state, restore_optimizer
from bpexp.training.arguments import as_tensor
from bpexp.training.fit_loop import FitLoop
from bpexp.training.network import Network

FLOATS = [np.float64, np.float32]

_OUTPUT_NAMES = {"identity": "linear", "logistic": "sigmoid", "softmax": "softmax"}
_LOWEST_RATE = 1e-6  # of learning_rate="adaptive"


class _Rows(NamedTuple):
    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None

    def take(self, rows: np.ndarray) -> "_Rows":
        weights = None if self.weights is None else self.weights[rows]
        return _Rows(self.X[rows], self.targets[rows], weights)


class Perceptron(Hyperparameters, BaseEstimator):
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    out_activation_: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for up to `max_iter` epochs, from new weights unless `warm_start` is set."""
        return self._fit(X, y, sample_weight, partial=False)

    def to_network(self) -> Network:
        """Return a `bpexp.Network` with a copy of the weights."""
        check_is_fitted(self, "coefs_")
        names = ACTIVATION_NAMES[self.activation], _OUTPUT_NAMES[self.out_activation_]
        return Network.from_weights([W.T for W in self.coefs_], self.intercepts_, *names)

    def _encoded(self, X: Any, y: Any, fresh: bool, classes: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return X, and the targets as [rows, outputs]. If `fresh`, it sets `out_activation_`."""
        raise NotImplementedError

    def _score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> float:
        raise NotImplementedError

    def _outputs(self, X: Any) -> np.ndarray:
        net = self.to_network()
        return net(validate_data(self, X, dtype=FLOATS, reset=False)).numpy()

    def _fit(self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any = None) -> Self:
        self._require_valid()
        if partial and self.early_stopping:
            raise InputError("partial_fit takes one epoch, so it can't have early_stopping=True")
        fresh = not (hasattr(self, "coefs_") and (partial or self.warm_start))
        X, targets = self._encoded(X, y, fresh, classes)
        training = _Rows(X, targets, _weights(sample_weight, len(X)))
        random = check_random_state(self.random_state)
        sizes = self._sizes(X.shape[1], targets.shape[1])
        if fresh:
            self._start(sizes, X.dtype, random)
        net = self.to_network()
        if net.sizes != sizes:
            raise InputError(f"the network has the sizes {net.sizes}, and can't go on training as {sizes}")
        if fresh or not partial:
            self._memories: dict[str, np.ndarray] = {}
            self._rate = float(self.learning_rate_init)
        self._best: Network | None = None  # of this call: without a new best, it keeps its last weights

        held_out = None
        if self.early_stopping:
            training, held_out = (training.take(rows) for rows in self._split(targets, random))
        x = as_tensor(training.X, "X", net.weights[0])
        wanted = as_tensor(training.targets, "y", x)
        loss = "squared_error" if self.out_activation_ == "identity" else "cross_entropy"
        with new_fitting(self, net, loss, x, wanted, training.weights) as fitting:
            restore_optimizer(fitting, self._memories)
            stopped = self._train(fitting, net, held_out, random, 1 if partial else int(self.max_iter))
            self._memories = optimizer_state(fitting)

        self._keep(self._best or net)
        if not (stopped or partial):
            message = f"Maximum iterations ({self.max_iter}) reached before convergence. Raise max_iter."
            warnings.warn(f"Stochastic Optimizer: {message}", ConvergenceWarning, stacklevel=3)
        return self

    def _keep(self, net: Network) -> None:
        self.coefs_ = [W.numpy().T for W in net.weights]
        self.intercepts_ = [b.numpy() for b in net.biases]
        if not all(np.isfinite(values).all() for values in self.coefs_ + self.intercepts_):
            raise InputError("training gave non-finite weights. Scale the data, or lower learning_rate_init.")

    def _start(self, sizes: list[int], dtype: np.dtype, random: np.random.RandomState) -> None:
        """Draw Glorot and Bengio's normalised uniform weights, and biases from the same range."""
        self.coefs_ = []
        self.intercepts_ = []
        for inputs, units in pairwise(sizes):
            bound = np.sqrt((2 if self.activation == "logistic" else 6) / (inputs + units))
            draws = random.uniform(-bound, bound, (inputs + 1, units)).astype(dtype)
            self.coefs_.append(draws[:-1])
            self.intercepts_.append(draws[-1])
        self.n_layers_ = len(sizes)
        self.n_outputs_ = sizes[-1]
        self.t_ = 0
        self.loss_curve_: list[float] = []
        self.best_loss_: Any = None
        self.validation_scores_: Any = None
        self.best_validation_score_: Any = None
        self._stale = 0  # epochs since the last gain of `tol` or more

    def _split(self, targets: np.ndarray, random: np.random.RandomState) -> list[np.ndarray]:
        binary = self.out_activation_ == "logistic" and self.n_outputs_ == 1
        rows = train_test_split(
            np.arange(len(targets)),
            test_size=self.validation_fraction,
            random_state=random,
            stratify=targets if binary else None,
        )
        if len(rows[1]) < 2:
            raise InputError("early_stopping needs two validation rows or more. Raise validation_fraction.")
        return rows

    def _train(
        self, fitting: FitLoop, net: Network, held_out: Any, random: np.random.RandomState, most: int
    ) -> bool:
        """Train for at `most` so many epochs, and return whether it stopped for want of progress."""
        rows = fitting.loop.batches.count
        order = np.arange(rows)
        at_once = 1 if held_out or self.verbose else fitting.loop.epochs_at_once
        outputs = self.n_outputs_ if self.out_activation_ == "identity" else 1  # it reports their mean
        self.n_iter_ = 0
        stopped = False
        while self.n_iter_ < most and not stopped:
            until_it_may_stop = max(self.n_iter_no_change + 1 - self._stale, 1)
            epochs = int(min(at_once, most - self.n_iter_, until_it_may_stop))
            orders = np.empty((epochs, rows), np.int32)
            for epoch in range(epochs):
                if self.shuffle:
                    order = random.permutation(order)
                orders[epoch] = order
            means = fitting.train(range(epochs), orders, self._rates(epochs, rows)[None])
            if held_out:
                fitting.write_weights(net)
            for loss, penalty in zip(means["loss"], means["penalty"], strict=True):
                self._end_epoch(loss / outputs + penalty, rows, net, held_out)
            stopped = not np.isfinite(self.loss_) or (
                self._stale > self.n_iter_no_change and not self._slow()
            )
        fitting.write_weights(net)
        return stopped

    def _end_epoch(self, loss: float, rows: int, net: Network, held_out: Any) -> None:
        self.n_iter_ += 1
        self.t_ += rows
        self.loss_ = loss
        self.loss_curve_.append(loss)
        has_gained = self._validate(net, *held_out) if held_out else self._loss_fell()
        self._stale = 0 if has_gained else self._stale + 1
        if self.verbose:
            score = f", validation score = {self.validation_scores_[-1]:f}" if held_out else ""
            print(f"Iteration {self.n_iter_}, loss = {loss:.8f}{score}")

    def _rates(self, epochs: int, rows: int) -> np.ndarray:
        rates = np.full(epochs + 1, self._rate)
        if (self.solver, self.learning_rate) == ("sgd", "invscaling"):
            seen = self.t_ + rows * np.arange(1, epochs + 1)
            rates[1:] = self.learning_rate_init / (seen + 1.0) ** self.power_t
        self._rate = float(rates[-1])
        return rates[:-1]

    def _slow(self) -> bool:
        """Go on at a lower rate, if that is what is to follow a plateau."""
        if slower := (self.solver, self.learning_rate) == ("sgd", "adaptive") and self._rate > _LOWEST_RATE:
            self._rate /= 5
            self._stale = 0
        return slower

    def _loss_fell(self) -> bool:
        best = np.inf if self.best_loss_ is None else self.best_loss_
        self.best_loss_ = min(best, self.loss_)
        return self.loss_ <= best - self.tol

    def _validate(self, net: Network, X: Any, targets: Any, weights: Any) -> bool:
        outputs = net(X).numpy()
        score = self._score(outputs, targets, weights) if np.isfinite(outputs).all() else np.nan
        best = -np.inf if self.best_validation_score_ is None else self.best_validation_score_
        self.validation_scores_ = [*(self.validation_scores_ or ()), score]
        if score > best:
            self.best_validation_score_ = score
            self._best = deepcopy(net)
        return score >= best + self.tol


def _weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight needs a number for each of {rows} rows; got {list(weights.shape)}")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight can't be negative, and the weights can't all be zero")
    return weights

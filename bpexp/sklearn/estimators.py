"""The classifier and the regressor: from their targets to a network's outputs, and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import validate_data

from bpexp.errors import InputError
from bpexp.sklearn.perceptron import FLOATS, Perceptron


class MLPClassifier(ClassifierMixin, Perceptron):
    """Stands in for `sklearn.neural_network.MLPClassifier`, with its parameters and attributes.

    Two classes have one sigmoid output, more have a softmax, and a matrix of labels has a sigmoid for each.
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train one more epoch. The first call needs `classes`: all that any call will have."""
        if classes is None and not hasattr(self, "classes_"):
            raise InputError("classes must be passed on the first call to partial_fit")
        return self._fit(X, y, sample_weight, partial=True, classes=classes)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return self._labels.inverse_transform(outputs)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [rows, classes], in the order of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _encoded(self, X: Any, y: Any, fresh: bool, classes: Any) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(self, X, y, dtype=FLOATS, multi_output=True, reset=fresh)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        if fresh:
            several = classes is None or type_of_target(y).startswith("multilabel")
            self._labels = LabelBinarizer().fit(y if several else classes)
            self.classes_ = self._labels.classes_
            self.out_activation_ = "softmax" if self._labels.y_type_ == "multiclass" else "logistic"
        if classes is not None and set(classes) != set(self.classes_):
            raise InputError(f"classes={classes} differs from those of the first call, {self.classes_}")
        if self.warm_start and not fresh and set(unique_labels(y)) != set(self.classes_):
            raise InputError(f"warm_start needs the same classes, {self.classes_}; y has {unique_labels(y)}")
        if (classes is not None or not fresh) and not set(unique_labels(y)) <= set(self.classes_):
            raise InputError(f"y has the classes {unique_labels(y)}, and the network only {self.classes_}")
        targets = self._labels.transform(y)
        return X, targets.toarray() if hasattr(targets, "toarray") else targets

    def _score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> float:
        if self.out_activation_ == "softmax":
            return float(np.average(outputs.argmax(1) == targets.argmax(1), weights=weights))
        return float(np.average(((outputs > 0.5) == targets).all(1), weights=weights))


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, Perceptron):
    """Stands in for `sklearn.neural_network.MLPRegressor`, with its parameters and attributes."""

    loss: str = "squared_error"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train one more epoch."""
        return self._fit(X, y, sample_weight, partial=True)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encoded(self, X: Any, y: Any, fresh: bool, classes: Any) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(self, X, y, dtype=FLOATS, multi_output=True, y_numeric=True, reset=fresh)
        self.out_activation_ = "identity"
        return X, y.reshape(len(y), -1)

    def _score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> float:
        return r2_score(targets, outputs, sample_weight=weights)

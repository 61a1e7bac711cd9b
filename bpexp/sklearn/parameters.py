"""The estimators' parameters, under scikit-learn's names, and what each may be."""

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bpexp.errors import InputError
from bpexp.limits import MAX_DEPTH, MAX_WEIGHTS, MAX_WIDTH
from bpexp.settings import BOOLEAN, FRACTION, NOT_NEGATIVE, POSITIVE, one_of, or_word, real, whole

ACTIVATION_NAMES = {"identity": "identity", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}
"""From scikit-learn's to bpexp's."""

_UNSUPPORTED = {"solver": "lbfgs", "loss": "poisson"}
_CONSTRAINTS = {
    "activation": one_of(ACTIVATION_NAMES),
    "solver": one_of(("adam", "sgd")),
    "loss": one_of(("squared_error",)),
    "learning_rate": one_of(("constant", "invscaling", "adaptive")),
    "batch_size": or_word("auto", whole(1), "a whole number"),
    "momentum": real("from 0 to 1", lambda x: 0 <= x <= 1),
    **dict.fromkeys(("max_iter", "n_iter_no_change"), whole(1)),
    **dict.fromkeys(("alpha", "power_t", "tol"), NOT_NEGATIVE),
    **dict.fromkeys(("learning_rate_init", "epsilon"), POSITIVE),
    **dict.fromkeys(("validation_fraction", "beta_1", "beta_2"), FRACTION),
    **dict.fromkeys(("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"), BOOLEAN),
}


@dataclass(eq=False, repr=False)
class Hyperparameters:
    """As scikit-learn asks, they are stored as they are given, and checked only by `fit`."""

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000  # only lbfgs uses it, but scikit-learn's `get_params` has it

    def _require_valid(self) -> None:
        for key in (key for key in _CONSTRAINTS if hasattr(self, key)):
            value = getattr(self, key)
            if isinstance(value, str) and value == _UNSUPPORTED.get(key):
                raise InputError(f"bpexp doesn't have {key}={value!r}. For that, use scikit-learn's class.")
            if key != "n_iter_no_change" or value != np.inf:
                _CONSTRAINTS[key].canonical(key, value.item() if isinstance(value, np.generic) else value)

    def _sizes(self, inputs: int, outputs: int) -> list[int]:
        widths = (
            self.hidden_layer_sizes if np.iterable(self.hidden_layer_sizes) else [self.hidden_layer_sizes]
        )
        sizes = [inputs, *(whole(1, MAX_WIDTH).canonical("hidden_layer_sizes", n) for n in widths), outputs]
        if len(sizes) - 2 > MAX_DEPTH or sum(a * b for a, b in pairwise(sizes)) > MAX_WEIGHTS:
            raise InputError(
                f"hidden_layer_sizes is beyond the limit of {MAX_DEPTH:,} layers or {MAX_WEIGHTS:,} weights"
            )
        return sizes

"""Time bpexp's MLPClassifier beside scikit-learn's on digits: python -m benchmarks.estimators"""

import statistics
import time
import warnings
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from bpexp.sklearn import MLPClassifier

REPEATS = 5
SETTINGS: dict[str, dict[str, Any]] = {"defaults": {}, "batch_size=32": {"batch_size": 32}}


def seconds(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    """Return the median of several fits, after one that compiles."""
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        model.fit(x, y)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    pixels, y = load_digits(return_X_y=True)
    print("| settings | dtype | epochs | scikit-learn | bpexp | ratio |\n|---|---|---|---|---|---|")
    for name, settings in SETTINGS.items():
        for dtype in ("float64", "float32"):
            models = [
                kind(random_state=0, **settings) for kind in (neural_network.MLPClassifier, MLPClassifier)
            ]
            theirs, ours = (seconds(model, (pixels / 16).astype(dtype), y) for model in models)
            epochs = ", ".join(str(model.n_iter_) for model in models)
            print(f"| {name} | {dtype} | {epochs} | {theirs:.3f} s | {ours:.3f} s | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()

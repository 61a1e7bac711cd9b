"""Which rows each seed trains, validates and tests on, as the data and the `data.*` settings ask."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bpexp.data.info import Splitting
from bpexp.data.options import DataOptions
from bpexp.data.splits import Dealer, sample
from bpexp.data.wording import count
from bpexp.errors import InputError
from bpexp.streams import Stream, generator

_SHARES: dict[str, tuple[float, ...]] = {"random": (0.6, 0.2, 0.2), "fixed_test": (0.8, 0.2)}
_NOTES = {
    "random": "Split by seed into {0:,} training, {1:,} validation and {2:,} test rows.",
    "fixed_test": "Split by seed into {0:,} training and {1:,} validation rows; the test file has {2:,}.",
    "official": "The first {0:,} training images train and the last {1:,} validate; {2:,} test images.",
    "all_rows": "A truth table: all {0:,} rows train, and the validation and test scores use the same rows.",
}
_SAMPLE, _NOISE = 1, 2  # positions in the split's random stream


@dataclass(frozen=True)
class Sampling:
    splitting: Splitting
    classes: np.ndarray  # of every row, a given test set last; all 0 for regression
    available: tuple[int, int, int]  # training, validation and test rows
    dealer: Dealer | None = None  # None where every seed has the same parts
    train_size: int | None = None  # None: all that are available
    noisy: int = 0  # training rows that get a wrong label

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        splitting: Splitting,
        test_rows: int,
        options: DataOptions,
        units: np.ndarray | None = None,
    ) -> Self:
        """`units` numbers the rows that stay together: the groups of data.group, or else copies."""
        classes = y if y.ndim == 1 else np.zeros(len(y), dtype=np.int64)
        rest = len(y) - test_rows
        if options.split or options.folds:
            splitting = "fixed_test" if test_rows else "random"
        _require_fitting(options, splitting, regression=y.ndim == 2)
        dealer = None
        if splitting == "all_rows":
            train, val, test = rest, rest, rest
        elif splitting == "official":
            train, val, test = rest - rest // 6, rest // 6, 0  # 50,000 and 10,000 for MNIST
        else:
            shares = options.split or _SHARES[splitting]
            dealer = Dealer(classes[:rest], shares, options.folds, units, mixed=options.group is not None)
            train, val, test = dealer.sizes
        if not (train and val and test + test_rows):
            raise _too_few(rest, units, options)
        sampling = cls(splitting, classes, (train, val, test + test_rows), dealer)
        sampling = replace(sampling, train_size=_train_size(options.train_size, train, classes.max() + 1))
        return replace(sampling, noisy=round((options.label_noise or 0) * sampling.sizes[0]))

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.train_size or self.available[0], *self.available[1:]

    @property
    def trainable(self) -> np.ndarray:
        """The classes of the rows that may train: all but those of a given test set."""
        given = self.splitting in ("fixed_test", "official")
        return self.classes[: -self.available[2]] if given else self.classes

    def rows(self, seed: int) -> list[np.ndarray]:
        """The training, validation and test rows, each ascending."""
        every = np.arange(len(self.classes))
        if self.splitting == "all_rows":
            return [every, every, every]
        if self.dealer is None:
            parts = np.split(every, np.cumsum(self.available[:2]))
        else:
            parts = self.dealer.deal(seed)
            parts[2] = np.append(parts[2], every[len(self.dealer.classes) :])
        return [
            sample(rows, self.classes, size, generator(seed, Stream.SPLIT, _SAMPLE))
            if len(rows) > size
            else rows
            for rows, size in zip(parts, self.sizes, strict=True)
        ]

    def mislabelled(self, train: np.ndarray, seed: int) -> np.ndarray:
        """Places in `train`. More noise, or more rows, keeps to the same order of rows."""
        turns = generator(seed, Stream.SPLIT, _NOISE).permutation(len(self.trainable))
        return np.argsort(turns[train])[: self.noisy]

    def wrong_labels(self) -> np.ndarray:
        """For each row that may train, another class than its own."""
        labels = self.trainable
        number = labels.max() + 1
        return (labels + generator(0, Stream.SPLIT, _NOISE, 0).integers(1, number, len(labels))) % number

    @property
    def identity(self) -> dict[str, object]:
        """Whatever departs from the usual way of splitting, for the fingerprint."""
        found: dict[str, object] = {"train_size": self.train_size, "noisy": self.noisy}
        if dealer := self.dealer:
            found["shares"] = dealer.shares != _SHARES[self.splitting] and dealer.shares
            found["folds"], found["mixed"] = dealer.folds, dealer.mixed
            found["units"] = dealer.units is not None and dealer.units.tolist()
        return {key: value for key, value in found.items() if value}

    @property
    def notes(self) -> list[str]:
        notes = [_NOTES[self.splitting].format(*self.available)]
        if self.dealer and (folds := self.dealer.folds):
            notes.append(f"Seeds 0 to {folds - 1} are one pass of {folds}-fold cross-validation.")
        if self.dealer and (spare := len(self.classes) - sum(self.available)):
            notes.append(f"Each seed leaves out {count(spare, 'row')}, so that all have the same numbers.")
        if self.train_size:
            notes.append(f"Each seed uses {self.train_size:,} of its training rows.")
        if self.noisy:
            notes.append(f"Each seed gives a wrong label to {self.noisy:,} of its training rows.")
        return notes


def _require_fitting(options: DataOptions, splitting: Splitting, regression: bool) -> None:
    if options.label_noise and regression:
        raise InputError("data.label_noise is for classes, and the target is a regression. Leave it out.")
    if splitting == "all_rows" and (options.label_noise or options.train_size is not None):
        raise InputError(
            f"data={options.name} is tested on its training rows, so none can be left out or mislabelled.\n"
            "Set rows aside too: 'data.split=[0.6,0.2,0.2]'."
        )
    if splitting == "fixed_test" and options.folds:
        raise InputError("data.folds draws its own test rows, but this data has a test set. Leave one out.")
    if options.split and len(options.split) != len(usual := _SHARES[splitting]):
        case = "has a test set" if splitting == "fixed_test" else "has no test set"
        example = ",".join(map(str, usual))
        raise InputError(
            f"this data {case}, so data.split takes {len(usual)} shares: 'data.split=[{example}]'."
        )


def _too_few(rows: int, units: np.ndarray | None, options: DataOptions) -> InputError:
    number, noun = (rows, "row") if units is None else (units.max() + 1, "group")
    needed = "more, or larger shares in data.split" if options.split else f"{options.folds or 4} or more"
    return InputError(
        f"too few {noun}s to set some aside for validation and test: there are {number}.\n"
        f"It takes {needed}, not counting classes that have a single {noun}."
    )


def _train_size(wanted: float | None, available: int, classes: int) -> int | None:
    if wanted is None:
        return None
    size, fewest = round(wanted * available if wanted <= 1 else wanted), max(classes, 2)
    if not fewest <= size <= available:
        raise InputError(
            f"data.train_size={wanted} is {count(size, 'row')}, but must be from {fewest} to {available:,}."
        )
    return size if size < available else None

"""Which rows each seed trains, validates and tests on, as the data and the `data.*` settings ask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bpexp.data.info import PARTS, Splitting
from bpexp.data.options import DataOptions
from bpexp.data.splitter import TEST, TRAIN, VAL, Splitter, stratified_sample
from bpexp.data.wording import brief, count
from bpexp.errors import InputError
from bpexp.streams import Stream, generator

_SHARES = (0.6, 0.2, 0.2)
_SHARES_BESIDE_A_TEST_SET = (0.8, 0.2)
_TYPICAL_SEEDS = 20  # averaged over, where groups make the parts vary
_SAMPLE, _NOISE = 1, 2  # positions in the split's random stream
_NOUNS = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Timeline:
    """The column that puts the rows in order of time."""

    column: str
    times: np.ndarray  # of each row, as numbers
    written: np.ndarray  # the same, as the user wrote them


@dataclass(frozen=True)
class Structure:
    """What the data itself says about its split. Given validation rows come last but for given test rows."""

    val_rows: int = 0
    test_rows: int = 0
    official: bool = False  # whether the validation rows are only a custom, which data.split overrules
    truth_table: bool = False
    groups: np.ndarray | None = None  # of each row that isn't given, numbered from 0
    copies: np.ndarray | None = None  # likewise
    timeline: Timeline | None = None


class Sampling:
    """A split, then a sample of its training rows, and then wrong labels for some of those."""

    def __init__(self, y: np.ndarray, structure: Structure, options: DataOptions) -> None:
        self.classes = y if y.ndim == 1 else np.zeros(len(y), dtype=np.int64)
        self.splitting = _splitting(structure, options)
        self._structure = structure
        self._usual_shares = _SHARES_BESIDE_A_TEST_SET if structure.test_rows else _SHARES
        self._shares = tuple(map(float, options.split or self._usual_shares))
        self._noise = options.label_noise or 0
        self._require_fitting(options, has_classes=y.ndim == 1)

        self.splitter = None
        if self.splitting in ("random", "fixed_test"):
            grouped = structure.groups is not None
            units = structure.groups if grouped else structure.copies
            self.splitter = Splitter(self.trainable, self._shares, options.folds, units, grouped)
        for part, size in zip(PARTS, self._available, strict=True):
            if not size and part not in self.empty_parts:
                raise self._too_few(options)
        self.train_size = _train_size(options.train_size, self._available[TRAIN], self.classes.max() + 1)

    def rows(self, seed: int, mislabelled: bool = False) -> list[np.ndarray]:
        """Return the training, validation and test rows. For an empty part, the one before it stands in.

        If `mislabelled`, a training row that gets a wrong label is named by its copy; see `Dataset`.
        """
        parts = self._split(seed)
        if self.train_size:
            rng = generator(seed, Stream.SPLIT, _SAMPLE)
            parts[TRAIN] = stratified_sample(parts[TRAIN], self.classes, self.train_size, rng)
        if mislabelled and self.noisy:
            parts[TRAIN] = self._with_wrong_labels(parts[TRAIN], seed)
        for part in (VAL, TEST):
            if PARTS[part] in self.empty_parts:
                parts[part] = parts[part - 1]
        return parts

    def wrong_labels(self) -> np.ndarray:
        """Draw another class than its own for each row that may train."""
        labels = self.trainable
        classes = labels.max() + 1
        offsets = generator(0, Stream.SPLIT, _NOISE, 0).integers(1, classes, len(labels))
        return (labels + offsets) % classes

    @cached_property
    def empty_parts(self) -> tuple[str, ...]:
        if self.splitting == "all_rows":
            return "val", "test"
        if self.splitting == "given":
            return () if self._structure.test_rows else ("test",)
        return tuple(part for part, share in zip(PARTS, self._shares, strict=False) if share == 0)

    @cached_property
    def sizes(self) -> tuple[int, int, int]:
        """Count the rows that `rows` returns. If `sizes_may_vary`, these are typical numbers."""
        train, val, test = self._available
        train = self.train_size or train
        val = val or train
        return train, val, test or val

    @property
    def sizes_may_vary(self) -> bool:
        return self.splitter is not None and self.splitter.sizes_may_vary

    @property
    def typical_seeds(self) -> range:
        """List enough seeds for a mean of the parts' sizes and classes."""
        if self.splitter and self.splitter.folds:
            return range(self.splitter.folds)
        return range(_TYPICAL_SEEDS if self.sizes_may_vary else 1)

    @property
    def noisy(self) -> int:
        """Count the training rows that get a wrong label."""
        return round(self._noise * self.sizes[TRAIN])

    @property
    def trainable(self) -> np.ndarray:
        """Return the classes of the rows that may train: all but those that are given for scoring."""
        given = self._structure.test_rows
        if self.splitting == "given":
            given += self._structure.val_rows
        return self.classes[: len(self.classes) - given]

    @property
    def timeline(self) -> Timeline | None:
        return self._structure.timeline if self.splitting == "by_time" else None

    @property
    def period(self) -> tuple[str, ...]:
        """Return the first and the last time of the rows that give the test score, if those are known."""
        if self.timeline is None or self._structure.test_rows:
            return ()
        rows = self.rows(0)[TEST]
        times = self.timeline.times[rows]
        first, last = self.timeline.written[rows[[times.argmin(), times.argmax()]]]
        return brief(first), brief(last)

    @property
    def identity(self) -> dict[str, object]:
        """Collect whatever departs from the usual way of splitting, for the fingerprint."""
        found: dict[str, object] = {"train_size": self.train_size, "noisy": self.noisy}
        if self.splitter:
            if self._shares != self._usual_shares:
                found["shares"] = self._shares
            found["folds"] = self.splitter.folds
            found["mixed"] = self.splitter.grouped
            if self.splitter.units is not None:
                found["units"] = self.splitter.units.tolist()
            found["uneven"] = self._uneven
        elif self.splitting in ("by_time", "given"):
            found["parts"] = [rows.tolist() for rows in self._fixed_parts]
        return {key: value for key, value in found.items() if value}

    @property
    def notes(self) -> list[str]:
        notes = [self._split_note()]
        if self.splitting != "all_rows":
            for part in self.empty_parts:
                stand_in = _NOUNS[PARTS[PARTS.index(part) - 1]]
                notes.append(f"There are no {_NOUNS[part]} rows, so the {stand_in} rows stand in for them.")
        if self.splitter and (folds := self.splitter.folds):
            notes.append(f"Seeds 0 to {folds - 1} are one pass of {folds}-fold cross-validation.")
        if self._uneven:
            notes.append("The numbers of rows vary with the seed, since what stays together differs in size.")
        if self.train_size:
            notes.append(f"Each seed uses {self.train_size:,} of its training rows.")
        if self.noisy:
            notes.append(f"Each seed gives a wrong label to {self.noisy:,} of its training rows.")
        return notes

    def _split_note(self) -> str:
        train, val, test = self._available
        sizes = f"{train:,} training, {val:,} validation and {test:,} test rows"
        if self.timeline:
            tested = f"The scores are of {' to '.join(self.period)}. " if self.period else ""
            return (
                f"Split by time, in the order of {brief(self.timeline.column)}, into {sizes}. "
                f"{tested}To shuffle the rows instead, set data.order=none."
            )
        match self.splitting:
            case "fixed_test":
                drawn = f"{train:,} training and {val:,} validation rows"
                return f"Split by seed into {drawn}; the test file has {test:,}."
            case "official":
                return (
                    f"The first {train:,} training images train and the last {val:,} validate; "
                    f"{test:,} test images."
                )
            case "given":
                return f"As given: {sizes}."
            case "all_rows":
                reason = "A truth table" if self._structure.truth_table else "No row is set aside"
                return f"{reason}: all {train:,} rows train, and the validation and test scores are theirs."
        return f"Split by seed into {sizes}."

    def _split(self, seed: int) -> list[np.ndarray]:
        if self.splitter is None:
            return list(self._fixed_parts)
        parts = self.splitter.split(seed)
        if self._structure.test_rows:
            parts[TEST] = np.arange(len(self.trainable), len(self.classes))
        return parts

    @cached_property
    def _fixed_parts(self) -> list[np.ndarray]:
        """Split the rows where no seed has a say."""
        every = np.arange(len(self.classes))
        test_start = len(every) - self._structure.test_rows
        if self.timeline is None:
            return np.split(every, [test_start - self._structure.val_rows, test_start])
        parts = _split_by_time(self.timeline, self._shares)
        return [*parts, every[test_start:]] if self._structure.test_rows else parts

    @cached_property
    def _sizes_by_seed(self) -> np.ndarray:
        seeds = self.typical_seeds if self.sizes_may_vary else [0]
        return np.array([list(map(len, self._split(seed))) for seed in seeds])

    @property
    def _uneven(self) -> bool:
        return bool((self._sizes_by_seed != self._sizes_by_seed[0]).any())

    @cached_property
    def _available(self) -> tuple[int, int, int]:
        """Count each part's own rows, before any sample is drawn."""
        _, val, test = map(round, self._sizes_by_seed.mean(axis=0))
        return len(self.classes) - val - test, val, test

    def _with_wrong_labels(self, train: np.ndarray, seed: int) -> np.ndarray:
        """Rows get their wrong labels in one order, so that more noise or more rows only add to them."""
        turns = generator(seed, Stream.SPLIT, _NOISE).permutation(len(self.trainable))
        chosen = np.argsort(turns[train])[: round(self._noise * len(train))]
        train = train.copy()
        train[chosen] += len(self.classes)
        return train

    def _require_fitting(self, options: DataOptions, has_classes: bool) -> None:
        has_test_set = bool(self._structure.test_rows)
        if options.label_noise and not has_classes:
            raise InputError("data.label_noise is for classes, and the target has none. Leave it out.")
        samples = options.label_noise or options.train_size is not None
        if samples and self.splitting == "all_rows" and not options.split:
            raise InputError(
                "a truth table is tested on its training rows, so none can be left out or mislabelled.\n"
                'Set rows aside too: "data.split=[0.6,0.2,0.2]".'
            )
        if self.splitting == "given":
            options.refuse(("split", "folds"), "data whose validation rows are given")
        if has_test_set and options.folds:
            raise InputError(
                "data.folds draws its own test rows, but this data has a test set. Leave one out."
            )
        if len(self._shares) != len(self._usual_shares):
            case = "has a test set" if has_test_set else "has no test set"
            example = ",".join(map(str, self._usual_shares))
            raise InputError(
                f"this data {case}, so data.split takes {len(self._usual_shares)} shares: "
                f'"data.split=[{example}]".'
            )

    def _too_few(self, options: DataOptions) -> InputError:
        number = len(self.trainable)
        noun = "row"
        if self.splitter and self.splitter.units is not None:
            number = self.splitter.units.max() + 1
            noun = "group" if self.splitter.grouped else "distinct row"
        needed = "more, or larger shares in data.split" if options.split else f"{options.folds or 4} or more"
        everything = "1,0" if self._structure.test_rows else "1,0,0"
        return InputError(
            f"too few {noun}s to set some aside for validation and test: there are {number}.\n"
            f"It takes {needed}, not counting classes that have a single {noun}. "
            f'To train on all of them, set "data.split=[{everything}]".'
        )


def _splitting(structure: Structure, options: DataOptions) -> Splitting:
    chosen = options.split or options.folds
    if structure.val_rows and not structure.official:
        return "given"
    if structure.official and not chosen:
        return "official"
    if options.split == (1, 0, 0) or (structure.truth_table and not chosen):
        return "all_rows"
    if structure.timeline:
        return "by_time"
    return "fixed_test" if structure.test_rows else "random"


def _split_by_time(timeline: Timeline, shares: tuple[float, ...]) -> list[np.ndarray]:
    """Give each share the next rows in time. Rows of one time stay together, so sizes are the nearest."""
    _, moments, rows = np.unique(timeline.times, return_inverse=True, return_counts=True)
    parts_left = sum(share > 0 for share in shares)
    if len(rows) < parts_left:
        raise InputError(
            f"{brief(timeline.column)} has {count(len(rows), 'value')}: too few to split the rows by time.\n"
            "Name another column in data.order, or set data.order=none."
        )
    share_before = np.append(0, rows.cumsum()) / rows.sum()  # of all rows, at each moment's start
    parts = []
    start = 0
    for share, wanted in zip(shares, np.cumsum(shares), strict=True):
        end = start
        if share:
            parts_left -= 1
            nearest = int(np.abs(share_before - wanted).argmin())
            end = min(max(nearest, start + 1), len(rows) - parts_left)
        parts.append(np.flatnonzero((start <= moments) & (moments < end)))
        start = end
    return parts


def _train_size(wanted: float | None, available: int, classes: int) -> int | None:
    """Return the number of training rows to use, or None for all."""
    if wanted is None:
        return None
    size = round(wanted * available if wanted <= 1 else wanted)
    fewest = max(classes, 2)
    if not fewest <= size <= available:
        raise InputError(
            f"data.train_size={wanted} is {count(size, 'row')}, but must be from {fewest} to {available:,}."
        )
    return size if size < available else None

"""Random splits that are stratified by class, and that keep groups of rows together.

What is split is a unit: a row, or rows that stay together. Units line up by class and size. Each place in
the line belongs to a part, and the seed only decides which unit stands in which place.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bpexp.streams import Stream, generator

TRAIN, VAL, TEST = range(3)

# The usual shares go in these cycles. Every other turn or more is training's, so a class of two rows is
# always learned from.
_CYCLES: dict[tuple[float, ...], tuple[int, ...]] = {
    (0.6, 0.2, 0.2): (TRAIN, VAL, TRAIN, TEST, TRAIN),
    (0.8, 0.2): (TRAIN, VAL, TRAIN, TRAIN, TRAIN),
}


@dataclass(frozen=True)
class Splitter:
    classes: np.ndarray  # of each row; all 0 if the target has none
    shares: tuple[float, ...]  # of training, validation and, unless it is given, test
    folds: int | None = None  # in place of the shares
    units: np.ndarray | None = None  # of each row, numbered from 0. None: each row is its own
    # Whether the units are the user's groups. Those of different sizes swap places too, so that any can
    # be tested. Copies swap only with as many copies, which gives every seed the same numbers of rows.
    grouped: bool = False

    @property
    def sizes_may_vary(self) -> bool:
        return self.grouped or (self.units is not None and self.folds is not None)

    def split(self, seed: int) -> list[np.ndarray]:
        """Return the training, validation and test rows, each ascending. Every row is in one of them."""
        shuffle, fold = divmod(seed, self.folds or 1)
        rng = generator(shuffle, Stream.SPLIT)
        line = rng.permutation(len(self._ranks))
        line = line[np.argsort(self._ranks[line], kind="stable")]
        if self.grouped:
            line = line[np.lexsort((rng.random(len(line)), self._pools))]
        part_of = np.empty(len(line), dtype=np.uint8)
        part_of[line] = self._parts_of_places(fold)
        if self.units is not None:
            part_of = part_of[self.units]
        elif self.folds:  # some folds have a row more than the others, which then trains
            fold_size = self._shared_out.sum() // self.folds
            for part in (VAL, TEST):
                rows = rng.permutation(np.flatnonzero(part_of == part))
                part_of[rows[fold_size:]] = TRAIN
        return [np.flatnonzero(part_of == part) for part in (TRAIN, VAL, TEST)]

    def _parts_of_places(self, fold: int) -> np.ndarray:
        places = self._shared_out.sum()
        if self.folds:
            cycle = np.roll([TEST, VAL, *[TRAIN] * (self.folds - 2)], fold)
        else:
            cycle = np.array(_CYCLES.get(self.shares) or _interleaved(self.shares, places))
        parts = np.full(len(self._shared_out), TRAIN, dtype=np.uint8)
        parts[self._shared_out] = np.resize(cycle, places)
        return parts

    @cached_property
    def _unit_classes(self) -> np.ndarray:
        """Each unit's class is its first row's. If a group holds several classes, none is told apart."""
        if self.units is None:
            return self.classes
        _, first_rows = np.unique(self.units, return_index=True)
        classes = self.classes[first_rows]
        if self.grouped and (classes[self.units] != self.classes).any():
            return np.zeros_like(classes)
        return classes

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Units line up by their ranks: by class, and then the largest first."""
        ranks = self._unit_classes
        if self.units is not None:
            sizes = np.bincount(self.units)
            ranks = ranks * sizes.max() + (sizes.max() - sizes)
        return ranks.astype(np.min_scalar_type(ranks.max()))  # narrow keys get a radix sort

    @cached_property
    def _place_classes(self) -> np.ndarray:
        return np.sort(self._unit_classes)

    @cached_property
    def _shared_out(self) -> np.ndarray:
        """Mark the places that may go to any part. A class with a single unit always trains."""
        return np.bincount(self._place_classes)[self._place_classes] > 1

    @cached_property
    def _pools(self) -> np.ndarray:
        """Number the pools that groups swap places in: neighbours of one class, enough for every part."""
        classes = self._place_classes
        pool_size = self.folds or round(1 / min(share for share in self.shares if share))
        class_start = np.searchsorted(classes, classes)
        pool = (np.arange(len(classes)) - class_start) // pool_size
        last_pool = np.maximum(np.bincount(classes)[classes] // pool_size - 1, 0)  # it takes the remainder
        return class_start + np.minimum(pool, last_pool)


def _interleaved(shares: tuple[float, ...], places: int) -> list[int]:
    """Give each place a part, so that each part is spread evenly. Training has the first."""
    counts = [round(share * places) for share in shares[1:]]
    counts.insert(TRAIN, max(places - sum(counts), 0))
    due = []
    for part, turns in enumerate(counts):
        delay = 0 if part == TRAIN else 0.5
        due.append((np.arange(turns) + delay) / max(turns, 1))
    parts = np.repeat(np.arange(len(counts)), counts)
    return parts[np.argsort(np.concatenate(due), kind="stable")].tolist()


def stratified_sample(
    rows: np.ndarray, classes: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw `size` of `rows`, each class in proportion. From one seed, a larger sample holds a smaller."""
    rows = rng.permutation(rows)
    rows = rows[np.argsort(classes[rows], kind="stable")]
    ordered = classes[rows]
    place_in_class = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
    due = place_in_class / np.bincount(ordered)[ordered]
    return np.sort(rows[np.argsort(due, kind="stable")[:size]])

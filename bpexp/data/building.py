"""From inputs and a target to a data set: checked, described and fingerprinted."""

import json
from dataclasses import replace

import numpy as np
import xxhash

from bpexp.data.copies import copied, leaked
from bpexp.data.dataset import Dataset, Target
from bpexp.data.flaws import Flaw
from bpexp.data.info import DatasetInfo, Layout, Splitting
from bpexp.data.options import DataOptions
from bpexp.data.sampling import Sampling
from bpexp.data.wording import count, some
from bpexp.errors import InputError

_BASELINE_SEEDS = 20  # averaged over, where groups make the classes of a part vary


def assemble(
    options: DataOptions,
    x: np.ndarray,
    target: Target,
    layout: Layout,
    *,
    splitting: Splitting | None = None,
    test_rows: int = 0,
    white: int | None = None,
    groups: np.ndarray | None = None,
    misscaled: np.ndarray | None = None,
    notes: tuple[str, ...] = (),
    shape: tuple[int, ...] = (),
) -> Dataset:
    """The last `test_rows` rows are a given test set, and `groups` numbers the others.

    `misscaled` is x as bpexp 0.1 held it, if that made it scale the rows wrongly.
    """
    x = np.require(x, requirements=("C", "W"))
    y = np.require(target.y, np.int64 if target.classes else np.float64, requirements=("C", "W"))
    target, rest = replace(target, y=y), len(x) - test_rows
    _require_variety(replace(target, y=y[:rest]))
    splitting = splitting or ("fixed_test" if test_rows else "random")

    copies, leaks = None, np.zeros(test_rows, dtype=bool)
    if options.name in ("file", "arrays"):
        copies = copied(x[:rest], y[:rest], layout) if groups is None else None
        leaks = leaked(x, y, layout, test_rows) if test_rows else leaks
    flawed = {}
    if misscaled is not None or copies is not None or leaks.any():
        usual = Sampling.of(y, splitting, test_rows, DataOptions())
        if misscaled is None:
            flawed[_fingerprint(x, target, layout, usual, white)] = Flaw.COPIES
        else:
            flawed[_fingerprint(np.ascontiguousarray(misscaled), target, layout, usual, None)] = Flaw.SCALING
    if copies is not None:
        notes += (f"Copies of a row stay in one part: {rest - copies.max() - 1:,} rows repeat another.",)
    if leaks.any():
        notes += (f"Skipped the test rows that are copies of training rows: {leaks.sum():,}.",)
        x, y = (np.delete(values, rest + np.flatnonzero(leaks), axis=0) for values in (x, y))
        target = replace(target, y=y)

    sampling = Sampling.of(y, splitting, len(x) - rest, options, copies if groups is None else groups)
    info = _card(
        options.name, _fingerprint(x, target, layout, sampling, white), target, layout, sampling, notes
    )
    info = replace(info, shape=shape)
    if sampling.noisy:
        x, y = np.concatenate([x, x[:rest]]), np.concatenate([y, sampling.wrong_labels()])
    return Dataset(info, x, y, x.dtype.kind == "f" and bool(np.isnan(x.min())), sampling, white, flawed)


def _card(
    name: str, fingerprint: str, target: Target, layout: Layout, sampling: Sampling, notes: tuple[str, ...]
) -> DatasetInfo:
    counts = tuple(np.bincount(target.y, minlength=len(target.classes)).tolist()) if target.classes else ()
    return DatasetInfo(
        name=name,
        fingerprint=fingerprint,
        features=layout.features,
        classes=target.classes,
        targets=target.names,
        splitting=sampling.splitting,
        sizes=sampling.sizes,
        class_counts=counts,
        trainable_counts=tuple(np.bincount(sampling.trainable).tolist()) if counts else (),
        notes=(
            f"{name}: {count(len(target.y), 'row')}, {count(len(layout.features), 'feature')}.",
            _target_note(target, counts),
            *target.notes,
            *notes,
            *sampling.notes,
        ),
        layout=layout,
        baselines=_baselines(target.y, sampling) if target.classes else (),
        folds=sampling.dealer.folds if sampling.dealer else None,
    )


def _baselines(y: np.ndarray, sampling: Sampling) -> tuple[float, ...]:
    """The accuracy of training's largest class, on the validation rows and on the test rows."""
    dealer = sampling.dealer
    seeds = (dealer.folds or (_BASELINE_SEEDS if dealer.mixed else 1)) if dealer else 1
    scores = [
        [np.mean(y[rows] == np.bincount(y[train]).argmax()) for rows in others]
        for train, *others in map(sampling.rows, range(seeds))
    ]
    return tuple(np.mean(scores, axis=0).tolist())


def _require_variety(target: Target) -> None:
    if len(target.classes) == 1:
        raise InputError(
            f"the target {target.names[0]!r} has one class only, {target.classes[0]!r}.\n"
            "Choose another target, or add rows of a second class."
        )
    for name, values in () if target.classes else zip(target.names, target.y.T, strict=True):
        if values.min() == values.max():
            raise InputError(f"the target {name!r} is {values[0]:g} in every row. Choose another target.")


def _target_note(target: Target, counts: tuple[int, ...]) -> str:
    if not target.classes:
        return f"Target {some(target.names)}: regression, from {target.y.min():g} to {target.y.max():g}."
    classes = [f"{label} ({rows:,})" for label, rows in zip(target.classes, counts, strict=True)]
    return f"Target {target.names[0]}: {len(classes)} classes: {some(classes, 10)}."


def _fingerprint(x: np.ndarray, target: Target, layout: Layout, sampling: Sampling, white: int | None) -> str:
    # Names and labels count too: two sets with one fingerprint must be able to share a info.
    names = "\n".join(layout.features + target.names).casefold()
    meaning = [x.dtype.str, names, target.classes, sampling.splitting, sampling.sizes, white]
    digest = xxhash.xxh3_64(json.dumps([*meaning, *sampling.identity.items()]).encode())
    digest.update(x.data)
    digest.update(target.y.data)
    return digest.hexdigest()

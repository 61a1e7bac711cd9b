"""From inputs and a target to a data set: checked, described and fingerprinted."""

import json
import math
from dataclasses import replace

import numpy as np
import xxhash

from bpexp.data.copies import find_copies, find_leaks
from bpexp.data.dataset import Dataset, RawData, Target
from bpexp.data.info import DatasetInfo
from bpexp.data.options import DataOptions
from bpexp.data.sampling import Sampling
from bpexp.data.wording import brief, count, some
from bpexp.errors import InputError
from bpexp.streams import Stream, generator

_FEATURES = 3  # the position of their permutation in the split's random stream


def assemble(raw: RawData, options: DataOptions) -> Dataset:
    y_type = np.int64 if raw.target.classes else np.float64
    as_read = replace(
        raw,
        x=np.require(raw.x, requirements=("C", "W")),
        target=replace(raw.target, y=np.require(raw.target.y, y_type, requirements=("C", "W"))),
    )
    _require_variety(as_read)
    raw = as_read
    if options.name in ("file", "arrays"):
        raw = _with_copies_found(_without_leaks(raw))
    if options.scale == "none":
        raw = replace(raw, white=1)

    x, y = raw.x, raw.target.y
    sampling = Sampling(y, raw.structure, options)
    _require_classes_in_training(raw.target, sampling)
    info = _describe(raw, sampling, options)
    if info.permutation:
        x = x.take(info.permutation, axis=1)
    if sampling.noisy:
        x = np.concatenate([x, x[: len(sampling.trainable)]])
        y = np.concatenate([y, sampling.wrong_labels()])
    has_missing = x.dtype.kind == "f" and bool(np.isnan(x.min()))
    mended = raw.narrow_x is not None or raw.structure.copies is not None or len(raw.x) < len(as_read.x)
    return Dataset(info, x, y, has_missing, sampling, raw.white, as_read if mended else None)


def _without_leaks(raw: RawData) -> RawData:
    """Drop the given test rows, and then the given validation rows, that repeat earlier rows."""
    x, y = raw.x, raw.target.y
    given = {"test": raw.structure.test_rows, "validation": raw.structure.val_rows}
    notes = list(raw.notes)
    end = len(x)
    for part, rows in given.items():
        if not rows:
            continue
        leaks = np.flatnonzero(find_leaks(x[:end], y[:end], raw.layout, rows, part))
        end -= rows
        if len(leaks):
            notes.append(f"Skipped the {part} rows that are copies of training rows: {len(leaks):,}.")
            x = np.delete(x, end + leaks, axis=0)
            y = np.delete(y, end + leaks, axis=0)
            given[part] -= len(leaks)
    structure = replace(raw.structure, val_rows=given["validation"], test_rows=given["test"])
    return replace(raw, x=x, target=replace(raw.target, y=y), structure=structure, notes=tuple(notes))


def _with_copies_found(raw: RawData) -> RawData:
    structure = raw.structure
    if structure.groups is not None or structure.timeline or structure.val_rows:
        return raw  # something else decides what stays together
    rows = len(raw.x) - structure.test_rows
    copies = find_copies(raw.x[:rows], raw.target.y[:rows], raw.layout)
    if copies is None:
        return raw
    note = f"Copies of a row stay in one part: {count(rows - copies.max() - 1, 'repeat')}."
    return replace(raw, structure=replace(structure, copies=copies), notes=(*raw.notes, note))


def _require_variety(raw: RawData) -> None:
    target = raw.target
    if len(target.classes) == 1:
        raise InputError(
            f"the target {target.names[0]!r} has one class only, {target.classes[0]!r}.\n"
            "Choose another target, or add rows of a second class."
        )
    y = target.y[: len(target.y) - raw.structure.val_rows - raw.structure.test_rows]
    if not target.classes and (y == y[0]).all():
        values = some([f"{value:g}" for value in y[0]])
        raise InputError(f"the target {some(target.names)} is {values} in every row. Choose another target.")


def _require_classes_in_training(target: Target, sampling: Sampling) -> None:
    if sampling.timeline is None or not target.classes:
        return
    trained = set(target.y[sampling.rows(0)[0]].tolist())
    if lacking := [label for index, label in enumerate(target.classes) if index not in trained]:
        raise InputError(
            f"the rows are split by time, in the order of {brief(sampling.timeline.column)}, and the "
            f"earliest, which train, have none of the class {some(lacking)}.\n"
            "If it doesn't matter when a row was recorded, set data.order=none."
        )


def _describe(raw: RawData, sampling: Sampling, options: DataOptions) -> DatasetInfo:
    target = raw.target
    features = raw.layout.features
    permutation: tuple[int, ...] = ()
    if options.shuffle_features:
        permutation = tuple(generator(0, Stream.SPLIT, _FEATURES, 0).permutation(len(features)).tolist())
        features = tuple(features[index] for index in permutation)

    known_shape = raw.axes if len(raw.axes) in (2, 3) and raw.axes[0] in (1, 3) else ()
    shape = options.shape or known_shape
    if shape and math.prod(shape) != len(features):
        raise InputError(
            f"data.shape={list(shape)} holds {math.prod(shape):,} values, "
            f"but a row has {count(len(features), 'feature')}: {some(features)}."
        )

    class_counts: tuple[int, ...] = ()
    trainable_counts: tuple[int, ...] = ()
    if target.classes:
        class_counts = tuple(np.bincount(target.y, minlength=len(target.classes)).tolist())
        trainable_counts = tuple(np.bincount(sampling.trainable).tolist())
    soft_labels = target.multilabel and not _is_binary(target.y)
    has_accuracy = bool(target.classes) or (target.multilabel and not soft_labels)

    unusual = {
        "multilabel": target.multilabel,
        "shape": shape != known_shape and shape,
        "permutation": permutation,
    }
    return DatasetInfo(
        name=options.name,
        fingerprint=fingerprint(raw, sampling, unusual),
        features=features,
        classes=target.classes,
        targets=target.names,
        splitting=sampling.splitting,
        sizes=sampling.sizes,
        class_counts=class_counts,
        trainable_counts=trainable_counts,
        notes=(
            f"{options.name}: {count(len(target.y), 'row')}, {count(len(features), 'feature')}.",
            _target_note(target, class_counts),
            *target.notes,
            *raw.notes,
            *_preparation_notes(target, options),
            *sampling.notes,
        ),
        layout=raw.layout,
        baselines=_baselines(target.y, sampling) if has_accuracy else (),
        folds=options.folds,
        multilabel=target.multilabel,
        soft_labels=soft_labels,
        scaled=options.scale != "none",
        shape=shape,
        array_shape=raw.axes,
        permutation=permutation,
        empty_parts=sampling.empty_parts,
        order=sampling.timeline.column if sampling.timeline else None,
        period=sampling.period,
    )


def _is_binary(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def _baselines(y: np.ndarray, sampling: Sampling) -> tuple[float, ...]:
    """Score training's commonest answer on the validation rows and on the test rows."""
    scores = []
    for seed in sampling.typical_seeds:
        train, val, test = sampling.rows(seed)
        answer = np.bincount(y[train]).argmax() if y.ndim == 1 else y[train].mean(axis=0) > 0.5
        scores.append([np.mean(y[val] == answer), np.mean(y[test] == answer)])
    return tuple(np.mean(scores, axis=0).tolist())


def _target_note(target: Target, class_counts: tuple[int, ...]) -> str:
    if target.classes:
        classes = [f"{label} ({rows:,})" for label, rows in zip(target.classes, class_counts, strict=True)]
        return f"Target {target.names[0]}: {len(classes)} classes: {some(classes, 10)}."
    start = f"Target {some(target.names)}"
    binary = _is_binary(target.y)
    if target.multilabel:
        return f"{start}: multilabel, scored by {'accuracy on each label' if binary else 'the RMSE'}."
    note = f"{start}: regression, from {target.y.min():g} to {target.y.max():g}."
    if binary and len(target.names) > 1:
        note += " If these are labels, set data.task=multilabel."
    return note


def _preparation_notes(target: Target, options: DataOptions) -> list[str]:
    notes = []
    if options.scale == "none":
        notes.append("Nothing is scaled.")
    elif not target.classes and not target.multilabel:
        notes.append(
            "Targets are scaled for training (data.scale); the RMSE and predictions are in their units."
        )
    if options.shuffle_features:
        notes.append("The features are shuffled, in one way for all rows and seeds.")
    return notes


def fingerprint(raw: RawData, sampling: Sampling, unusual: dict[str, object]) -> str:
    """Hash all that a run's result depends on. Of the `unusual` settings, only those that are set count."""
    # Names and labels count too: two sets with one fingerprint must be able to share an info.
    names = "\n".join(raw.layout.features + raw.target.names).casefold()
    meaning = [raw.x.dtype.str, names, raw.target.classes, sampling.splitting, sampling.sizes, raw.white]
    settings = [(key, value) for key, value in (sampling.identity | unusual).items() if value]
    digest = xxhash.xxh3_64(json.dumps([*meaning, *settings]).encode())
    digest.update(raw.x.data)
    digest.update(raw.target.y.data)
    return digest.hexdigest()

"""From a table to inputs and a target: what each column is for, and which rows are kept."""

from dataclasses import replace

import numpy as np

from bpexp.data.cells import (
    Categories,
    checked,
    read_numbers,
    spellings,
    unit_of,
    with_decimal_mark,
    without_units,
)
from bpexp.data.dataset import RawData, Target
from bpexp.data.dates import find_timeline, read_timeline
from bpexp.data.encode import align, encode, in_training_notation
from bpexp.data.features import DATES, Input, LeftOut, as_categories, describe, input_matrix, interpret
from bpexp.data.info import Layout, Notation
from bpexp.data.options import DECIMALS, DataOptions, listed
from bpexp.data.sampling import Structure, Timeline
from bpexp.data.table import Table
from bpexp.data.target import guess_target, labelled, read_target, target_like
from bpexp.data.wording import count, some
from bpexp.errors import InputError

_PREDICT = "Scores need the answers. For rows without them, train without this file and use `bpexp predict`."


def from_table(table: Table, options: DataOptions, targets: list[int], given: dict[str, Table]) -> RawData:
    """Interpret a table, and then by it those `given` as "val" and "test". No `targets` means to guess."""
    if not targets and "test" in given:
        targets = _withheld_column(table, given["test"])
    roles = _roles(table, options, targets)
    units = _units(table, options, roles, targets or [len(table.columns) - 1])
    table = without_units(table, units)
    notation = _notation(table, options)
    named_units = {table.names[index]: unit for index, unit in units.items()}
    notes = [*table.notes, *_notation_notes(notation, named_units)]

    # Columns are interpreted before rows are skipped, which would hide that a column counts them.
    columns = _interpret_columns(table, dict.fromkeys(units, "numeric") | roles, notation)
    if not targets and options.task == "multilabel":  # a guess would make the other labels inputs
        raise InputError(
            'data.task=multilabel needs a column for each label, as in "data.target=[a,b,c]".\n'
            f"{table.source} has: {some(table.names, 20)}."
        )
    if not targets:
        targets = [guess_target(table, columns)]
        del columns[targets[0]]
        notes.append("The last column is taken as the target (data.target).")
    all_rows = table.rows + sum(other.rows for other in given.values())
    kept = labelled(table, targets, notation)
    table = table.keep(kept)
    target = read_target(table, targets, options.task, notation)

    named = {table.names[index]: _kept(column, kept) for index, column in columns.items()}
    notes += describe(named, options)
    inputs = {name: column for name, column in named.items() if not isinstance(column, LeftOut)}
    if not inputs:
        raise InputError(
            "\n".join([f"{table.source} has no column to learn from, besides the target.", *notes])
        )
    layout = _layout(table, inputs, notation, named_units)
    x = input_matrix(list(inputs.values()), table.rows)

    groups = _groups(table, options, given, notation)
    if groups is not None:
        notes.append(f"The rows of each of {groups.max() + 1:,} groups stay in one part.")
    timeline = _timeline(table, options, list(columns), given, notation)
    if (
        timeline is None
        and _may_split_by_time(options, given)
        and any(column is DATES for column in columns.values())
    ):
        notes.append(
            "The dates show no order. To split by time all the same, name their column in data.order."
        )

    given_rows = {"val": 0, "test": 0}
    for part, other in given.items():
        part_x, part_y = _given_rows(other, layout, target)
        x = np.concatenate([x, part_x])
        target = replace(target, y=np.concatenate([target.y, part_y]))
        given_rows[part] = len(part_x)
    if skipped := all_rows - len(x):
        notes.append(f"Skipped {count(skipped, 'row')} without a target.")
    structure = Structure(given_rows["val"], given_rows["test"], groups=groups, timeline=timeline)
    return RawData(x, target, layout, structure, notes=tuple(notes))


def _withheld_column(table: Table, test: Table) -> list[int]:
    """Return the last column if the test file has all the others: it holds the answers."""
    lacking = [index for index, name in enumerate(table.names) if test.find(name) is None]
    return lacking if any(test.header) and lacking == [len(table.columns) - 1] else []


def _roles(table: Table, options: DataOptions, targets: list[int]) -> dict[int, str]:
    """Collect what the user says of the columns."""
    roles = dict.fromkeys(targets, "target")
    for role in ("drop", "numeric", "categorical", "group"):
        for index in table.select(f"data.{role}", listed(getattr(options, role))):
            if roles.setdefault(index, role) != role:
                raise InputError(
                    f"{some([table.names[index]])} is in both data.{roles[index]} and data.{role}."
                )
    return roles


def _units(table: Table, options: DataOptions, roles: dict[int, str], targets: list[int]) -> dict[int, str]:
    """Find the unit of each column that has one, and may hold numbers."""
    missing = tuple(map(str, listed(options.missing)))
    units = {}
    for index, cells in enumerate(table.columns):
        is_target = index in targets
        numeric = options.task != "classification" if is_target else roles.get(index) in (None, "numeric")
        if numeric and (unit := unit_of(cells, missing, may_be_classes=is_target and options.task == "auto")):
            units[index] = unit
    return units


def _notation(table: Table, options: DataOptions) -> Notation:
    notation = Notation(missing=tuple(map(str, listed(options.missing))), encoding=table.encoding)
    if options.decimal:
        return replace(notation, decimal=DECIMALS.get(options.decimal, options.decimal), grouped=True)
    return with_decimal_mark(table, notation)


def _notation_notes(notation: Notation, units: dict[str, str]) -> list[str]:
    notes = []
    if notation.decimal == ",":
        notes.append("Decimal commas.")
    if units:
        notes.append(f"Units: {some([f'{name} ({unit})' for name, unit in units.items()])}.")
    return notes


def _interpret_columns(table: Table, roles: dict[int, str], notation: Notation) -> dict[int, Input | LeftOut]:
    """Read every column but the targets, by its role or else as it looks."""
    columns: dict[int, Input | LeftOut] = {}
    for index, cells in enumerate(table.columns):
        match roles.get(index):
            case None:
                columns[index] = interpret(table, index, notation)
            case "drop" | "group":
                columns[index] = LeftOut(f"in data.{roles[index]}")
            case "numeric":
                columns[index] = checked(read_numbers(cells, notation), table, index)
            case "categorical":
                found = as_categories(spellings(cells, notation))
                columns[index] = found if found.names else LeftOut("empty")
    return columns


def _kept(column: Input | LeftOut, rows: np.ndarray) -> Input | LeftOut:
    if isinstance(column, LeftOut) or rows.all():
        return column
    return replace(column, codes=column.codes[rows]) if isinstance(column, Categories) else column[rows]


def _layout(table: Table, inputs: dict[str, Input], notation: Notation, units: dict[str, str]) -> Layout:
    categorical = {name: column for name, column in inputs.items() if isinstance(column, Categories)}
    return Layout(
        columns=table.names,
        inputs=tuple(inputs),
        categories={name: column.names for name, column in categorical.items()},
        named=any(table.header),
        notation=notation,
        units=units,
        ticks=tuple(name for name, column in categorical.items() if column.ticks),
    )


def _groups(
    table: Table, options: DataOptions, given: dict[str, Table], notation: Notation
) -> np.ndarray | None:
    """Return each row's group, numbered from 0, if data.group is set."""
    if options.group is None:
        return None
    [column] = table.select("data.group", [options.group])
    found = spellings(table.columns[column], notation)
    gaps = np.flatnonzero(found.codes < 0)
    if len(gaps):
        raise table.cell_error(gaps[0], column, "names no group.\nFill the cell, or remove the row.")
    for other in given.values():
        there = other.find(table.names[column])
        if there is None:
            continue
        if shared := sorted(set(found.names) & set(spellings(other.columns[there], notation).names)):
            raise InputError(
                f"{other.source} shares {count(len(shared), 'group')} with training: {some(shared)}.\n"
                "Keep each group on one side, or leave data.group out."
            )
    return found.codes.astype(np.int64)


def _timeline(
    table: Table, options: DataOptions, columns: list[int], given: dict[str, Table], notation: Notation
) -> Timeline | None:
    if options.order_column is not None:
        if "val" in given:
            raise InputError("data.order and val= both choose the validation rows. Leave one out.")
        [column] = table.select("data.order", [options.order_column])
        return read_timeline(table, column, notation)
    return find_timeline(table, columns, notation) if _may_split_by_time(options, given) else None


def _may_split_by_time(options: DataOptions, given: dict[str, Table]) -> bool:
    return options.order == "auto" and not given and not options.folds and options.group is None


def _given_rows(table: Table, layout: Layout, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Encode a validation or test table as the training table was."""
    try:
        positions = align(table, layout, target.names, layout.inputs + target.names)
    except InputError as error:
        align(table, layout, target.names, layout.inputs)  # it raises too, unless only the target is lacking
        raise InputError(f"{table.source} lacks the target, {some(target.names)}.\n{_PREDICT}") from error
    table, notation = in_training_notation(table, positions, layout)
    targets = [positions[name] for name in target.names]
    table = table.keep(labelled(table, targets, notation, advice=_PREDICT))
    return encode(table, positions, layout, notation), target_like(target, table, targets, notation)

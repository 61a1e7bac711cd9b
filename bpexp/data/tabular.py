"""From a table to a data set."""

from dataclasses import replace

import numpy as np

from bpexp.data.building import assemble
from bpexp.data.cells import Categories, checked, merged, read_numbers, spellings, with_decimal_mark
from bpexp.data.dataset import Dataset, Target
from bpexp.data.encode import align, encode, in_training_notation
from bpexp.data.features import Input, LeftOut, describe, input_matrix, interpret
from bpexp.data.info import Layout, Notation
from bpexp.data.options import DECIMALS, DataOptions, listed
from bpexp.data.table import Table
from bpexp.data.target import guess_target, labelled, read_target, target_like
from bpexp.data.units import unit_of, without_units
from bpexp.data.wording import count, some
from bpexp.errors import InputError


def from_table(table: Table, options: DataOptions, targets: list[int], test: Table | None = None) -> Dataset:
    """With no `targets`, the last column is the target if nothing speaks against it."""
    roles = _roles(table, options, targets)
    units = _units(table, options, roles, targets or [len(table.columns) - 1])
    table = without_units(table, units)
    notation = _notation(table, options)
    # Before rows are skipped, which would hide that a column counts them.
    columns = _interpret_columns(table, dict.fromkeys(units, "numeric") | roles, notation)
    notes = [*table.notes, *(["Decimal commas."] if notation.decimal == "," else [])]
    named_units = {table.names[index]: unit for index, unit in units.items()}
    if units:
        notes.append(f"Units: {some([f'{name} ({unit})' for name, unit in named_units.items()])}.")
    if not targets:
        targets = [guess_target(table, columns)]
        del columns[targets[0]]
        notes.append("The last column is taken as the target (data.target).")

    rows = labelled(table, targets, notation)
    target = read_target(table.keep(rows), targets, options.task, notation)
    named = {table.names[index]: _kept(column, rows) for index, column in columns.items()}
    inputs = {name: column for name, column in named.items() if not isinstance(column, LeftOut)}
    notes += describe(named)
    if not inputs:
        raise InputError(
            "\n".join([f"{table.source} has no column to learn from, besides the target.", *notes])
        )
    categories = {name: column.names for name, column in inputs.items() if isinstance(column, Categories)}
    layout = Layout(table.names, tuple(inputs), categories, any(table.header), notation, named_units)
    x = input_matrix(list(inputs.values()), len(target.y))

    groups = None
    if options.group is not None:
        groups = _groups(table.keep(rows), table.select("data.group", [options.group])[0], test, notation)
        notes.append(f"The rows of each of {groups.max() + 1:,} groups stay in one part.")

    test_rows = 0
    if test is not None:
        test_x, test_y = _test_rows(test, layout, target)
        x, test_rows = np.concatenate([x, test_x]), len(test_x)
        target = replace(target, y=np.concatenate([target.y, test_y]))
    if skipped := table.rows + (test.rows if test else 0) - len(x):
        notes.append(f"Skipped {count(skipped, 'row')} without a target.")
    return assemble(options, x, target, layout, test_rows=test_rows, groups=groups, notes=tuple(notes))


def _notation(table: Table, options: DataOptions) -> Notation:
    notation = Notation(missing=tuple(map(str, listed(options.missing))), encoding=table.encoding)
    if options.decimal:
        return replace(notation, decimal=DECIMALS.get(options.decimal, options.decimal), grouped=True)
    return with_decimal_mark(table, notation)


def _roles(table: Table, options: DataOptions, targets: list[int]) -> dict[int, str]:
    """What the user says of each column, where anything."""
    roles = dict.fromkeys(targets, "target")
    for role in ("drop", "numeric", "categorical", "group"):
        for index in table.select(f"data.{role}", listed(getattr(options, role))):
            if roles.setdefault(index, role) != role:
                raise InputError(
                    f"{some([table.names[index]])} is in both data.{roles[index]} and data.{role}."
                )
    return roles


def _units(table: Table, options: DataOptions, roles: dict[int, str], targets: list[int]) -> dict[int, str]:
    missing = tuple(map(str, listed(options.missing)))
    units = {
        index: unit_of(cells, missing, target=index in targets and options.task == "auto")
        for index, cells in enumerate(table.columns)
        if (options.task != "classification" if index in targets else roles.get(index) in (None, "numeric"))
    }
    return {index: unit for index, unit in units.items() if unit}


def _interpret_columns(table: Table, roles: dict[int, str], notation: Notation) -> dict[int, Input | LeftOut]:
    """Every column but the targets, by its role or else as it looks."""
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
                found = merged(spellings(cells, notation))
                columns[index] = found if found.names else LeftOut("empty")
    return columns


def _kept(column: Input | LeftOut, rows: np.ndarray) -> Input | LeftOut:
    if isinstance(column, LeftOut) or rows.all():
        return column
    return replace(column, codes=column.codes[rows]) if isinstance(column, Categories) else column[rows]


def _groups(table: Table, column: int, test: Table | None, notation: Notation) -> np.ndarray:
    """Each row's group, numbered from 0."""
    found = spellings(table.columns[column], notation)
    for row in np.flatnonzero(found.codes < 0)[:1]:
        raise table.cell_error(row, column, "names no group.\nFill the cell, or remove the row.")
    if test and (there := test.find(table.names[column])) is not None:
        tested = spellings(test.columns[there], notation).names
        if shared := sorted(set(found.names) & set(tested)):
            raise InputError(
                f"{test.source} shares {count(len(shared), 'group')} with training: {some(shared)}.\n"
                "Keep each group on one side, or leave data.group out."
            )
    return found.codes.astype(np.int64)


def _test_rows(test: Table, layout: Layout, target: Target) -> tuple[np.ndarray, np.ndarray]:
    positions = align(test, layout, target.names, layout.inputs + target.names)
    test, notation = in_training_notation(test, positions, layout)
    targets = [positions[name] for name in target.names]
    test = test.keep(labelled(test, targets, notation))
    return encode(test, positions, layout, notation), target_like(target, test, targets, notation)

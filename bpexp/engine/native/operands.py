"""Tensors in the layout that kernels expect, and the rows that tell the driver where they are."""

import math
from functools import lru_cache

import numpy as np

from bpexp.engine.graph import Rows
from bpexp.engine.native.layout import stored_axis, strides
from bpexp.engine.native.memory import ALIGNMENT


def aligned(size: int) -> np.ndarray:
    """Return so many bytes of zeros, from the start of a cache line."""
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def laid_out(values: np.ndarray, lanes: int) -> np.ndarray:
    """Make a copy whose matrices are stored as `layout` has it."""
    size, byte_strides = _plan(values.shape, values.itemsize, lanes)
    array = np.ndarray(values.shape, values.dtype, aligned(size), strides=byte_strides)
    array[...] = values
    return array


@lru_cache(1024)
def _plan(shape: tuple[int, ...], item_size: int, lanes: int) -> tuple[int, tuple[int, ...]]:
    """Return the size and the strides of an operand, in bytes."""
    *leading, height, width = shape
    matrix = height, Rows(width) if len(shape) == 5 else width
    matrix_strides, numbers = strides(matrix, stored_axis(matrix, lanes), lanes)
    size = numbers * item_size
    if len(shape) == 3:  # threads write to neighbouring runs, which must share no pair of cache lines
        size += -size % (2 * ALIGNMENT)
    byte_strides = [size * math.prod(leading[axis + 1 :]) for axis in range(len(leading))]
    byte_strides += [max(stride, 1) * item_size for stride in matrix_strides]
    return size * math.prod(leading), tuple(byte_strides)


def with_one_more_step(indices: np.ndarray) -> np.ndarray:
    """Copy indices into a longer memory, as a kernel looks at those of the step after the last."""
    flat = indices.ravel()
    return np.concatenate([flat, flat[: indices.shape[-1]]])[: flat.size].reshape(indices.shape)


def fill_row(row: np.ndarray, array: np.ndarray) -> None:
    """Write an operand's row of the driver's table: its bytes per epoch and step, and its runs' addresses."""
    moves = [0, 0, 0]  # from group to group, from epoch to epoch, and from step to step
    for axis in range(array.ndim - 2):
        if array.shape[axis] > 1:
            moves[axis] = array.strides[axis]
    row[:2] = moves[1:]
    row[2:] = array.ctypes.data
    if moves[0]:
        runs = len(row) - 2
        row[2:] += np.arange(runs) * len(array) // runs * moves[0]

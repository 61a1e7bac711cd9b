"""Where each matrix is kept: in the operand that it came from or replaces, or else in scratch memory."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import torch

from bpexp.engine.graph import Node
from bpexp.engine.native.fusion import HEADS, Group, reads, source
from bpexp.engine.native.layout import MemoryLayout, strides

SCRATCH = ""
ALIGNMENT = 64


class Place(NamedTuple):
    name: str
    """An operand's, or `SCRATCH`."""
    offset: int = 0
    """In bytes."""


@dataclass(frozen=True)
class Memory:
    groups: list[Group]
    """With a copy at the end for each output that couldn't be written in place."""
    places: dict[Node, Place]
    """A node without a place lives in registers."""
    scratch_bytes: int


def item_size(dtype: torch.dtype) -> int:
    return 4 if dtype == torch.bool else dtype.itemsize


def allocate(layout: MemoryLayout, groups: list[Group], lanes: int) -> Memory:
    groups = list(groups)
    inputs = {node.value: node for node in layout.nodes if node.op == "input"}
    places = {node: Place(name) for name, node in inputs.items()}
    made_in = {node: i for i, group in enumerate(groups) for node in group.nodes}
    last_read = _last_reads(groups)
    for name, node in layout.outputs.items():
        old = inputs.get(name)
        group = groups[made_in[node]]
        if old and (last_read.get(old, 0) > made_in[node] or _reads_out_of_order(group, old)):
            node = Node("expand", (node,), node.shape, node.dtype)
            layout.axis[node] = group.axis
            groups.append(Group(group.shape, group.axis, [node]))
            last_read[node.args[0]] = len(groups) - 1
        places[node] = Place(name)

    scratch_bytes = 0
    free = defaultdict[int, list[int]](list)  # offsets, by their size
    freed_after = defaultdict[int, list[tuple[int, int]]](list)  # sizes and offsets, by group
    for i, group in enumerate(groups):
        for node in group.nodes:
            if node in places or last_read.get(node, i) <= i:
                continue
            size = strides(node.shape, group.axis, lanes)[1] * item_size(node.dtype)
            size += -size % ALIGNMENT
            if not free[size]:
                free[size].append(scratch_bytes)
                scratch_bytes += size
            places[node] = Place(SCRATCH, free[size].pop())  # the one freed last is still in the cache
            freed_after[last_read[node]].append((size, places[node].offset))
        for size, offset in freed_after[i]:
            free[size].append(offset)
    return Memory(groups, places, scratch_bytes)


def _last_reads(groups: list[Group]) -> dict[Node, int]:
    """Find the last group that reads each node."""
    last = {}
    for i, group in enumerate(groups):
        for node in group.nodes:
            last.update(dict.fromkeys(reads(node), i))
    return last


def _reads_out_of_order(group: Group, old: Node) -> bool:
    """Say whether the group needs entries of `old` other than the one that it is about to write."""
    return any(
        source(arg) is old and (node.op in HEADS or arg is not old)
        for node in group.nodes
        for arg in node.args
    )

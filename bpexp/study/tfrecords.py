"""TensorBoard's event records, for a whole stack at once.

`SummaryWriter` takes 50 µs a scalar, longer than a stacked run takes for an epoch. Here TensorBoard's own
protos give the bytes of one event, and numpy fills in every run's and epoch's numbers.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

Checksum = TypeVar("Checksum", int, np.ndarray)


def record(event: Event) -> bytes:
    """One event, framed by its length and two checksums."""
    data = event.SerializeToString()
    return _header(len(data)) + data + _checksum(data)


def read_events(content: bytes) -> Iterator[Event]:
    """A file's events, up to the first that is torn or still being written."""
    start = 0
    while start + 16 <= len(content):
        end = start + 12 + int.from_bytes(content[start : start + 8], "little")
        data = content[start + 12 : end]
        if content[end : end + 4] != _checksum(data):
            return
        yield Event.FromString(data)
        start = end + 4


def scalar_records(
    tags: Sequence[str], epochs: np.ndarray, values: np.ndarray, time: float
) -> list[np.ndarray]:
    """Events for `values` [runs, epochs, tags], as blocks of bytes [runs, some epochs, record length].

    The parts of a protobuf message may be serialised apart and joined: here the step, and then the values.
    """
    body, offsets = _template(tuple(tags))
    heads = [Event(wall_time=time, step=epoch).SerializeToString() for epoch in epochs.tolist()]
    lengths = np.array([len(head) for head in heads])
    with np.errstate(over="ignore"):
        numbers = np.ascontiguousarray(values, "<f4").view(np.uint8)
    blocks = []
    for length in np.unique(lengths).tolist():  # a larger step takes more bytes
        chosen, size = np.flatnonzero(lengths == length), length + len(body)
        blank = b"".join(_header(size) + heads[i] + body + bytes(4) for i in chosen)
        block = np.tile(np.frombuffer(blank, np.uint8).reshape(len(chosen), -1), (len(values), 1, 1))
        block[:, :, 12 + length + offsets] = numbers[:, chosen]
        events = np.ascontiguousarray(block[:, :, 12:-4]).view(f"V{size}").ravel().tolist()
        checksums = _masked(np.fromiter(map(google_crc32c.value, events), "<u4", len(events)))
        block[:, :, -4:] = checksums.view(np.uint8).reshape(len(values), -1, 4)
        blocks.append(block)
    return blocks


@lru_cache(maxsize=64)
def _template(tags: tuple[str, ...]) -> tuple[bytes, np.ndarray]:
    """An event with a value for each tag, and the places of the values' bytes: where two such differ."""
    zeros, others = (
        Event(
            summary=Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag in tags])
        ).SerializeToString()
        for value in (0, 1 / 3)
    )
    return zeros, np.flatnonzero(np.frombuffer(zeros, np.uint8) != np.frombuffer(others, np.uint8))


@lru_cache(maxsize=256)
def _header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _checksum(length)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(data)))


def _masked(crc: Checksum) -> Checksum:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF

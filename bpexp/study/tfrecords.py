"""TensorBoard's event records, for a whole stack at once.

`SummaryWriter` takes 50 µs a scalar, longer than a stacked run takes for an epoch. Here TensorBoard's own
protos give the bytes of one event, and numpy fills in every run's and epoch's numbers.
"""

import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import TypeVar

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

Checksum = TypeVar("Checksum", int, np.ndarray)


def record(event: Event) -> bytes:
    return framed(event.SerializeToString())


def framed(data: bytes) -> bytes:
    """Frame a serialised event with its length and two checksums."""
    return _header(len(data)) + data + _checksum(data)


def read_events(content: bytes) -> Iterator[Event]:
    """Yield a file's events, up to the first that is torn or still being written."""
    start = 0
    while start + 16 <= len(content):
        end = start + 12 + int.from_bytes(content[start : start + 8], "little")
        data = content[start + 12 : end]
        if content[end : end + 4] != _checksum(data):
            return
        yield Event.FromString(data)
        start = end + 4


def scalar_records(curves: Mapping[str, np.ndarray], epochs: np.ndarray, time: float) -> Iterator[np.ndarray]:
    """Turn each tag's values [runs, epochs] into events, as blocks of bytes [runs, some epochs, length].

    The parts of a protobuf message may be serialised apart and joined: here the step, and then the values.
    A CRC is linear, so an event's is that of the same event with zeros, changed by each byte of each value.
    """
    body, offsets, changes = _template(tuple(curves))
    with np.errstate(over="ignore"):
        numbers = [np.ascontiguousarray(values, "<f4") for values in curves.values()]
    checksums = np.zeros(numbers[0].shape, "<u4")
    for values, tables in zip(numbers, changes, strict=True):
        for byte, table in enumerate(tables):
            checksums ^= table.take(values.view(np.uint8)[:, byte::4])
    blanks = [Event(wall_time=time, step=epoch).SerializeToString() + body for epoch in epochs.tolist()]
    checksums = _masked(checksums ^ np.array([google_crc32c.value(blank) for blank in blanks], "<u4"))
    start = 0
    for size, group in groupby(blanks, len):  # a larger step takes more bytes
        records = [_header(size) + blank + bytes(4) for blank in group]
        block = np.empty((len(checksums), len(records), size + 16), np.uint8)
        block[:] = np.frombuffer(b"".join(records), np.uint8).reshape(len(records), -1)
        tail = block[:, :, -len(body) - 4 :]
        for offset, values in zip((*offsets, len(body)), (*numbers, checksums), strict=True):
            slots = tail[:, :, offset : offset + 4].view(values.dtype)
            slots[:, :, 0] = values[:, start : start + len(records)]
        start += len(records)
        yield block


@lru_cache(maxsize=64)
def _template(tags: tuple[str, ...]) -> tuple[bytes, list[int], np.ndarray]:
    """Return an event with a zero for each tag, the values' offsets, and a table [tags, 4, 256].

    The table has what each of a value's four bytes, with each content, does to the event's CRC.
    """

    def event(value: float) -> bytes:
        values = [Summary.Value(tag=tag, simple_value=value) for tag in tags]
        return Event(summary=Summary(value=values)).SerializeToString()

    zeros = event(0)
    others = event(1 / 3)  # which differs from 0 in all four bytes
    places = np.flatnonzero(np.frombuffer(zeros, np.uint8) != np.frombuffer(others, np.uint8)).tolist()
    changes = np.zeros((len(places), 1), "<u4")
    for bit in range(8):
        flipped = [google_crc32c.value(zeros[:at] + bytes([1 << bit]) + zeros[at + 1 :]) for at in places]
        change = np.array(flipped, "<u4") ^ np.uint32(google_crc32c.value(zeros))
        changes = np.hstack([changes, changes ^ change[:, None]])
    return zeros, places[::4], changes.reshape(len(tags), 4, 256)


@lru_cache(maxsize=256)
def _header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _checksum(length)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(data)))


def _masked(crc: Checksum) -> Checksum:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF

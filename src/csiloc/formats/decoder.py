"""The interface of a CSI tool's decoder.

The time to read a short file is mostly the fixed cost of each NumPy call. So decoders use lookup tables, skip
masks that select nothing, and keep constants in 0-d arrays, which NumPy applies twice as fast as numbers.
`take` with `mode="wrap"` only skips a bounds check.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray

# The reasons for skipping a record. Each follows a count in messages: "skipped 3 cut short".
TRUNCATED = "cut short"
DAMAGED = "damaged"
UNKNOWN_SUBCARRIERS = "with an unknown set of subcarriers"
NO_CSI = "without CSI"
"""Other traffic, which does not indicate damage."""
VERSION_1_SUFFIX = "@0.1"
"""Appended to `chip`, it decodes as csiloc 0.1 did, which gives that version's models their own inputs."""


def parse_chip(chip: str | None) -> tuple[str | None, bool]:
    """Return `chip` without VERSION_1_SUFFIX, and whether it had that suffix."""
    if chip is None or not chip.endswith(VERSION_1_SUFFIX):
        return chip, False
    return chip.removesuffix(VERSION_1_SUFFIX) or None, True


class Batch(NamedTuple):
    """Packets of one shape, with the fields of a Capture. The batches of one call may interleave."""

    packet_indices: IntArray
    """(n_packets,): increasing keys that order the packets of one call of `decode`."""
    csi: Array
    subcarriers: IntArray
    ticks_us: Array | None = None
    """(n_packets,): the tool's clock, as it was written."""
    rssi_dbm: FloatArray | None = None
    transmitters: IntArray | None = None
    carrier_hz: float | None = None
    tags: Array | None = None
    """(n_packets, ...): values that are private to the decoder."""
    antennas: tuple[int, ...] | None = None

    def select(self, packets: slice | Array) -> Self:
        """Return the batch of the slice, indices or mask `packets`."""
        arrays = {name: getattr(self, name) for name in PER_PACKET_BATCH_FIELDS}
        return self._replace(**{name: array[packets] for name, array in arrays.items() if array is not None})


PER_PACKET_BATCH_FIELDS = ("packet_indices", "csi", "ticks_us", "rssi_dbm", "transmitters", "tags")


def split_by_carrier(batch: Batch, carriers: Array, unit_hz: float) -> Iterator[Batch]:
    """Yield `batch` as one batch for each value of `carriers` (n_packets,), in units of `unit_hz`.

    A carrier of 0 is unknown.
    """
    if carriers.tobytes() == carriers[:1].tobytes() * len(carriers):
        yield batch._replace(carrier_hz=float(carriers[0]) * unit_hz or None)
        return
    for carrier in np.unique(carriers):
        yield batch.select(carriers == carrier)._replace(carrier_hz=float(carrier) * unit_hz or None)


class Decoder(ABC):
    """An incremental decoder of bytes to batches. Its packets do not depend on how the bytes are split."""

    name: ClassVar[str]
    """The value of `--format`."""
    display_name: ClassVar[str]
    """The format's name in messages."""
    no_packets_advice: ClassVar[str] = "check the format, and that the radio was receiving"
    chips: ClassVar[tuple[str, ...]] = ()
    """The values of `chip` that affect this decoder."""
    clock_wraps = True
    """Whether the clock has 32 bits."""

    def __init__(self, source: str = "", chip: str | None = None, raw: bool = False, live: bool = False):
        self.source = source
        self.chip, self.is_version_1 = parse_chip(chip)
        self.raw = raw
        self.live = live
        self.skipped: Counter[str] = Counter()

    @abstractmethod
    def matches_header(self, head: bytes) -> bool:
        """Return whether `head` is the start of a file in this format."""

    @abstractmethod
    def contains_record(self, head: bytes) -> bool:
        """Return whether a record begins anywhere in `head`, as when a stream is joined midway."""

    @abstractmethod
    def decode(self, data: bytes, final: bool) -> list[Batch]:
        """Return the packets that `data` completes. `final` marks the end of the input."""

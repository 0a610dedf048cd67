"""Concatenation of packets of different shapes, with NaN for the values that a packet lacks."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.formats.decoder import Batch
from csiloc.formats.limits import MAX_ARRAY_BYTES

FILL_VALUES = {"time_s": 0, "ticks_us": 0, "rssi_dbm": np.nan, "transmitters": 0}
"""By field: the value for a packet that lacks a field which other packets have."""
CAPACITY_MARGIN = 1.05
GROWTH_FACTOR = 1.5


class PacketGrid(NamedTuple):
    """The receive antennas, transmit streams and subcarriers that an array has entries for."""

    antennas: tuple[int, ...]
    n_tx: int
    subcarriers: IntArray

    @classmethod
    def from_packets(cls, packets: Batch | Capture) -> Self:
        """Return the grid of `packets.csi`."""
        _, n_rx, n_tx, _ = packets.csi.shape
        return cls(packets.antennas or tuple(range(n_rx)), n_tx, packets.subcarriers)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(n_rx, n_tx, n_subcarriers)."""
        return len(self.antennas), self.n_tx, len(self.subcarriers)

    @property
    def explicit_antennas(self) -> tuple[int, ...] | None:
        """The value of `Capture.antennas`, which is None for antennas 0, 1, 2..."""
        return None if self.antennas[-1] == len(self.antennas) - 1 else self.antennas

    def union(self, other: PacketGrid) -> PacketGrid:
        """Return the smallest grid that contains this one and `other`."""
        subcarriers = self.subcarriers
        if other.subcarriers is not subcarriers and not np.array_equal(other.subcarriers, subcarriers):
            subcarriers = np.union1d(subcarriers, other.subcarriers)
        antennas = tuple(sorted({*self.antennas, *other.antennas}))
        return PacketGrid(antennas, max(self.n_tx, other.n_tx), subcarriers)

    def get_packet_limit(self, dtype: np.dtype) -> int:
        """Return the number of packets of `dtype` that fit in MAX_ARRAY_BYTES."""
        return MAX_ARRAY_BYTES // (len(self.antennas) * self.n_tx * len(self.subcarriers) * dtype.itemsize)

    def allocate_csi(self, packet_count: int, dtype: np.dtype, source: str) -> Array:
        """Return an uninitialised array of `packet_count` packets. `source` names the file in errors."""
        if packet_count > self.get_packet_limit(dtype):
            raise InputError(
                f"{source}: its CSI is larger than the limit of {MAX_ARRAY_BYTES >> 30} GB in one array; "
                "split the file, or use inspect, locate or read_chunks, which take any length"
            )
        return np.empty((packet_count, *self.shape), dtype)

    def write_packets(self, out: Array, rows: slice | IntArray, csi: Array, csi_grid: PacketGrid) -> None:
        """Write `csi`, whose `csi_grid` this grid contains, to the `rows` of `out`."""
        if csi.shape[1:] != self.shape:
            padded = np.full((len(csi), *self.shape), np.nan, out.dtype)
            has_all_subcarriers = csi.shape[3] == len(self.subcarriers)
            columns = (
                slice(None) if has_all_subcarriers else self.subcarriers.searchsorted(csi_grid.subcarriers)
            )
            for index, antenna in enumerate(csi_grid.antennas):
                padded[:, self.antennas.index(antenna), : csi_grid.n_tx][..., columns] = csi[:, index]
            csi = padded
        out[rows] = csi


def concatenate_column(name: str, parts: Sequence[tuple[int, Array | None]]) -> Array | None:
    """Return the field `name` of all packets, from each part's packet count and values. None if all are."""
    example = next((values for _, values in parts if values is not None), None)
    if example is None:
        return None
    return np.concatenate(
        [
            np.full(count, FILL_VALUES[name], example.dtype) if values is None else values
            for count, values in parts
        ]
    )


def concatenate_carriers(
    parts: Sequence[tuple[int, FloatArray | float | None]],
) -> tuple[float | None, FloatArray | None]:
    """Return the commonest carrier, and every packet's where they differ.

    Each of `parts` is a packet count, with the carrier of all these packets or of each. 0 is unknown.
    """
    parts = [part for part in parts if part[0]] or parts[:1]
    first = parts[0][1]
    if not isinstance(first, np.ndarray) and all(
        not isinstance(part, np.ndarray) and part == first for _, part in parts
    ):
        return first, None
    carriers_hz = np.concatenate(
        [np.broadcast_to(0.0 if part is None else part, count) for count, part in parts]
    )
    values, counts = np.unique(carriers_hz, return_counts=True)
    return float(values[(counts * (values > 0)).argmax()]) or None, carriers_hz if len(values) > 1 else None


def join_captures(
    chunks: Iterable[Capture], estimate_chunk_count: Callable[[], float] = lambda: 1
) -> Capture:
    """Return the `chunks` of one file or stream as one capture.

    Capacity is reserved for `estimate_chunk_count()` chunks like the first, so that each is copied once.
    """
    chunks = iter(chunks)
    first = next(chunks)
    if (second := next(chunks, None)) is None:
        return first
    csi = first.csi
    grid = PacketGrid.from_packets(first)
    packet_count = len(first)
    skipped = Counter(first.skipped)
    columns = {name: [(len(first), getattr(first, name))] for name in ("time_s", "rssi_dbm", "transmitters")}
    carriers = [_get_carriers(first)]
    for chunk in chain([second], chunks):
        chunk_grid = PacketGrid.from_packets(chunk)
        merged_grid = grid.union(chunk_grid)
        new_count = packet_count + len(chunk)
        if new_count > len(csi) or merged_grid.shape != grid.shape:
            # Pages that are never written take no physical memory, so a generous capacity is free.
            capacity = GROWTH_FACTOR * new_count if new_count > len(csi) else len(csi)
            capacity = max(capacity, CAPACITY_MARGIN * estimate_chunk_count() * len(first))
            capacity = max(new_count, min(int(capacity), merged_grid.get_packet_limit(csi.dtype)))
            enlarged = merged_grid.allocate_csi(capacity, csi.dtype, first.source)
            merged_grid.write_packets(enlarged, slice(packet_count), csi[:packet_count], grid)
            csi = enlarged
            grid = merged_grid
        if len(chunk):
            grid.write_packets(csi, slice(packet_count, new_count), chunk.csi, chunk_grid)
        packet_count = new_count
        skipped.update(chunk.skipped)
        carriers.append(_get_carriers(chunk))
        for name, parts in columns.items():
            parts.append((len(chunk), getattr(chunk, name)))
    carrier_hz, packet_carriers_hz = concatenate_carriers(carriers)
    return Capture.create_unchecked(
        csi=csi[:packet_count],
        subcarriers=grid.subcarriers,
        format=first.format,
        source=first.source,
        carrier_hz=carrier_hz,
        skipped=dict(skipped),
        packet_carriers_hz=packet_carriers_hz,
        antennas=grid.explicit_antennas,
        **{name: concatenate_column(name, parts) for name, parts in columns.items()},
    )


def _get_carriers(chunk: Capture) -> tuple[int, FloatArray | float | None]:
    return len(chunk), chunk.carrier_hz if chunk.packet_carriers_hz is None else chunk.packet_carriers_hz

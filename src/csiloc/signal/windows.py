"""Packets of several links, cut into windows. Files and streams go through the same code."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray
from csiloc.core.capture import Capture
from csiloc.core.links import Link, LinkConfiguration, Window
from csiloc.formats.tones import format_carrier_mismatch
from csiloc.signal.conforming import conform_capture
from csiloc.signal.usability import FROZEN, NO_SIGNAL, RepeatDetector, compute_signatures, is_frozen


@dataclass(frozen=True, eq=False)
class Packets:
    """One link's packets in a run of windows. A window may hold any number of them, or none."""

    csi: Array
    """(packets, rx, tx, subcarriers) in the link's shape, with NaN for missing streams."""
    time_s: FloatArray
    rssi_dbm: FloatArray
    edges: IntArray
    """(windows + 1,): window i holds packets edges[i] to edges[i + 1]."""

    @classmethod
    def concatenate(cls, parts: Sequence[Packets]) -> Packets:
        """Join the windows of `parts`, in order."""
        return cls(
            np.concatenate([part.csi for part in parts]),
            np.concatenate([part.time_s for part in parts]),
            np.concatenate([part.rssi_dbm for part in parts]),
            np.concatenate([[0], *(part.counts for part in parts)]).cumsum(),
        )

    @cached_property
    def counts(self) -> IntArray:
        """(n_windows,): the packet count of each."""
        return self.edges[1:] - self.edges[:-1]

    @property
    def window(self) -> IntArray:
        """(n_packets,): the window index of each."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def select(self, is_kept: BoolArray) -> Packets:
        """Return the packets at the mask `is_kept` (n_packets,), in the same windows."""
        edges = np.r_[0, is_kept.cumsum()][self.edges]
        return Packets(self.csi[is_kept], self.time_s[is_kept], self.rssi_dbm[is_kept], edges)

    @np.errstate(invalid="ignore")
    def mean(self, values: Array) -> Array:
        """Return each window's mean of the finite `values` (n_packets, ...), or NaN where it has none."""
        total, count = self._sum(values), self.counts.reshape(-1, *[1] * (values.ndim - 1))
        if np.count_nonzero(np.isfinite(total)) < total.size:
            finite = np.isfinite(values)
            total, count = self._sum(np.where(finite, values, 0)), self._sum(finite.astype(np.float32))
        return total / count.astype(np.float32)

    def group_by_size(self, values: Array) -> Iterator[tuple[IntArray, Array]]:
        """Yield the indices of the windows of each size, and their `values` (n_windows, size, ...)."""
        for size in set(self.counts.tolist()) - {0}:
            indices = (self.counts == size).nonzero()[0]
            if len(indices) * size == len(values):
                yield indices, values.reshape(len(indices), size, *values.shape[1:])
            else:
                yield indices, values.take(self.edges[indices, None] + np.arange(size), axis=0)

    @cached_property
    def _padded_groups(self) -> list[tuple[IntArray, IntArray, BoolArray]]:
        """For each group of windows of similar size: their indices, packets and a mask without padding."""
        exponents = np.frexp(self.counts)[1]
        groups = []
        for exponent in set(exponents.tolist()) - {0}:
            indices = (exponents == exponent).nonzero()[0]
            counts = self.counts[indices, None]
            slots = np.arange(counts.max())
            groups.append(
                (indices, self.edges[indices, None] + np.minimum(slots, counts - 1), slots < counts)
            )
        return groups

    def _sum(self, values: Array) -> Array:
        """Return each window's sum of `values`, by matrix products: they are far faster than reduceat."""
        window_count, shape = len(self.counts), values.shape[1:]
        rows = values.reshape(len(values), math.prod(shape))
        size = len(rows) // max(window_count, 1)
        if not np.count_nonzero(self.counts != size):
            total = np.ones(size, rows.dtype) @ rows.reshape(window_count, size, rows.shape[1])
        else:
            total = np.zeros((window_count, rows.shape[1]), rows.dtype)
            for indices, packets, is_own in self._padded_groups:
                total[indices] = np.vecmat(is_own.astype(rows.dtype), rows.take(packets, axis=0))
        return total.reshape(window_count, *shape)


@dataclass(frozen=True, eq=False)
class Windows:
    """Consecutive windows of all the links of a take."""

    link_config: LinkConfiguration
    time_s: FloatArray
    """(n_windows,): the middle of each."""
    links: tuple[Packets, ...]
    """In the order of `link_config.links`. Unusable packets have been removed."""
    window: Window | None = None
    """The window size that they were cut with."""

    @classmethod
    def concatenate(cls, parts: Sequence[Windows]) -> Windows:
        """Join `parts`, which have one link configuration. Times start again with each take."""
        if len(parts) == 1:
            return parts[0]
        links = tuple(map(Packets.concatenate, zip(*(part.links for part in parts), strict=True)))
        return replace(parts[0], time_s=np.concatenate([part.time_s for part in parts]), links=links)

    @property
    def byte_count(self) -> int:
        """The size of all links' CSI."""
        return sum(packets.csi.nbytes for packets in self.links)

    @property
    def unavailable_time_s(self) -> FloatArray:
        """The times of the windows without a usable packet."""
        return self.time_s[~self.is_available]

    @cached_property
    def is_available(self) -> BoolArray:
        """(n_windows,): whether any link has a usable packet in each window."""
        is_available = np.zeros(len(self.time_s), bool)
        for packets in self.links:
            is_available |= packets.counts.astype(bool)
        return is_available

    def drop_unavailable(self) -> Windows | None:
        """Return the windows that have a usable packet, or None if there are none."""
        if (available_count := np.count_nonzero(self.is_available)) == len(self.time_s):
            return self
        if not available_count:
            return None
        links = (
            replace(packets, edges=packets.edges[np.r_[True, self.is_available]]) for packets in self.links
        )
        return replace(self, time_s=self.time_s[self.is_available], links=tuple(links))


class _LinkQueue:
    """One link's packets that are not yet in a window."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.queued_count = 0
        self.fed_until_s = -np.inf
        self.problem = ""
        """Why the latest window that had packets was unusable, or ""."""
        no_csi = np.empty((0, *link.shape), np.complex64 if link.has_phase else np.float32)
        self._parts: list[tuple[Array, ...]] = [(no_csi, np.empty(0), np.empty(0, np.float32))]
        self._total_count = 0
        self._repeats = RepeatDetector()
        self._carrier_problem = ""

    def append(self, chunk: Capture, has_clock: bool) -> None:
        """Queue the link's packets in `chunk`. Without `has_clock`, times are packet numbers."""
        packets = chunk
        if self.link.transmitter is not None and chunk.transmitters is not None:
            is_own = chunk.transmitters == self.link.transmitter
            packets = chunk if np.count_nonzero(is_own) == len(chunk) else chunk.select(is_own)
        if has_clock and chunk.time_s is not None and packets.time_s is not None:
            time_s = packets.time_s
            self.fed_until_s = chunk.time_s[-1]
        else:
            time_s = np.arange(self._total_count, self._total_count + len(packets), dtype=float)
            self.fed_until_s = self._total_count + len(packets) - 0.5
        csi = conform_capture(packets, self.link)
        if (other_carriers_hz := packets.find_other_carriers(self.link.carrier_hz)) is not None:
            csi = np.where(other_carriers_hz[:, None, None, None] > 0, np.nan, csi)
            self._carrier_problem = format_carrier_mismatch(
                other_carriers_hz.max(), self.link.carrier_hz or 0
            )
        rssi_dbm = np.full(len(packets), np.nan, np.float32) if packets.rssi_dbm is None else packets.rssi_dbm
        self._parts.append((csi, time_s, rssi_dbm))
        self._total_count += len(packets)
        self.queued_count += len(packets)

    def get_arrays(self) -> tuple[Array, ...]:
        """Return the CSI, times and RSSI of the queued packets."""
        self._parts = [part for part in self._parts if len(part[1])] or self._parts[:1]
        if len(self._parts) > 1:
            self._parts = [tuple(np.concatenate(column) for column in zip(*self._parts, strict=True))]
        return self._parts[0]

    def pop(self, edges: IntArray) -> Packets:
        """Remove the packets before `edges[-1]`, and return the usable ones between consecutive `edges`."""
        csi, time_s, rssi_dbm = self.get_arrays()
        start, stop = int(edges[0]), int(edges[-1])
        self._parts = [(csi[stop:], time_s[stop:], rssi_dbm[stop:])]
        self.queued_count = len(time_s) - stop
        packets = Packets(
            csi[start:stop], time_s[start:stop], rssi_dbm[start:stop], edges - start if start else edges
        )
        return self._remove_unusable(packets) if stop > start else packets

    def _remove_unusable(self, packets: Packets) -> Packets:
        """Return `packets` without those that have no signal, and without the windows that are frozen."""
        last_window = packets.counts.nonzero()[0][-1]
        signatures = compute_signatures(packets.csi)
        has_signal = np.isfinite(signatures[:, 0])
        if has_blanks := np.count_nonzero(has_signal) < len(has_signal):
            packets = packets.select(has_signal)
            signatures = signatures[has_signal]
        self.problem = "" if packets.counts[last_window] else self._carrier_problem or NO_SIGNAL
        if not self.problem and not has_blanks:
            self._carrier_problem = ""
        run_lengths = self._repeats.update(signatures)
        if not np.count_nonzero(run_lengths):
            return packets
        is_window_frozen = is_frozen(run_lengths[packets.edges[1:] - 1], packets.counts) & (
            packets.counts > 0
        )
        if is_window_frozen[last_window]:
            self.problem = FROZEN
        return packets.select(~is_window_frozen[packets.window])


class Windower:
    """Collects chunks of a take's captures, and returns each window once it is complete.

    The windows do not depend on how the captures were split into chunks.
    """

    def __init__(self, link_config: LinkConfiguration, window: Window) -> None:
        self.link_config = link_config
        self.window = window
        self._queues = [_LinkQueue(link) for link in link_config.links]
        self._emitted_until_s = -np.inf

    @property
    def link_problems(self) -> dict[str, str]:
        """By link name: why its packets in the latest window were unusable. Usable links are absent."""
        return {queue.link.name: queue.problem for queue in self._queues if queue.problem}

    def feed(self, name: str, chunk: Capture) -> None:
        """Queue the next `chunk` of the capture `name`."""
        for queue in self._queues:
            if queue.link.name == name and len(chunk):
                queue.append(chunk, has_clock=self.link_config.rate_hz is not None)

    def get_fed_until_s(self, name: str) -> float:
        """Return the time up to which the capture `name` has been fed."""
        return min(queue.fed_until_s for queue in self._queues if queue.link.name == name)

    def pop_complete(self, silent: Collection[str] = ()) -> Windows | None:
        """Return the windows that have become complete, without waiting for the captures in `silent`."""
        awaited = [name for name in self.link_config.names if name not in silent]
        if self.window.duration_s is not None:
            return self._pop_by_duration(self.window.duration_s, awaited)
        return self._pop_by_count(self.window.packets or 1, awaited)

    def finish(self) -> Windows | None:
        """Return the remaining complete windows. A take shorter than one window gives one short window."""
        windows = self.pop_complete(silent=self.link_config.names)
        if windows is not None or self._emitted_until_s > -np.inf:
            return windows
        time_s = self._get_queued_times()
        if not len(time_s):
            return None
        return self._pop_windows(np.array([(time_s.min() + time_s.max()) / 2]), np.array([np.inf]))

    def _get_queued_times(self) -> FloatArray:
        return np.concatenate([queue.get_arrays()[1] for queue in self._queues])

    def _pop_by_duration(self, duration_s: float, awaited: list[str]) -> Windows | None:
        latest_s = max(queue.fed_until_s for queue in self._queues)
        until_s = min(map(self.get_fed_until_s, awaited), default=latest_s)
        if until_s < max(self._emitted_until_s, 0) + duration_s * (1 - 1e-9):
            return None
        time_s = self._get_queued_times()
        indices = np.unique(time_s[time_s >= self._emitted_until_s] // duration_s)
        middle_s, end_s = (indices + 0.5) * duration_s, (indices + 1) * duration_s
        is_complete = (end_s <= until_s) & (middle_s > self._emitted_until_s)
        return self._pop_windows(middle_s[is_complete], end_s[is_complete])

    def _pop_by_count(self, size: int, awaited: list[str]) -> Windows | None:
        first_queue = self._queues[0]
        if first_queue.queued_count < size:
            return None
        # The first link's count defines the windows, and every other link must have reached their end.
        other_names = {queue.link.name for queue in self._queues[1:]}
        until_s = min((self.get_fed_until_s(name) for name in awaited if name in other_names), default=np.inf)
        time_s = first_queue.get_arrays()[1]
        last_s = time_s[size - 1 :: size]
        last_s = last_s if until_s == np.inf else last_s[last_s < until_s]
        middle_s = (time_s[::size][: len(last_s)] + last_s) / 2
        edges = np.arange(0, size * len(last_s) + 1, size)
        return self._pop_windows(middle_s, np.nextafter(last_s, np.inf), edges)

    def _pop_windows(
        self, middle_s: FloatArray, end_s: FloatArray, first_link_edges: IntArray | None = None
    ) -> Windows | None:
        if not len(end_s):
            return None
        links = []
        for queue in self._queues:
            if first_link_edges is not None and queue is self._queues[0]:
                links.append(queue.pop(first_link_edges))
            else:  # packets that arrived after their window was emitted are dropped
                edges_s = np.concatenate([[self._emitted_until_s], end_s])
                links.append(queue.pop(queue.get_arrays()[1].searchsorted(edges_s)))
        self._emitted_until_s = end_s[-1]
        return Windows(self.link_config, middle_s, tuple(links), self.window)

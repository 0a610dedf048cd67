"""Binary records that state their own length: finding them in bulk, and again after damage."""

import re
import struct
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from csiloc.core.arrays import Array, IntArray
from csiloc.formats.decoder import DAMAGED, TRUNCATED, Batch, Decoder
from csiloc.formats.limits import MAX_RECORD_BYTES

TILE_BYTES = 1 << 17
MIN_RUN_LENGTH = 8
"""With fewer buffered records, compiling a pattern for their layout costs more than it saves."""
CACHED_LAYOUT_COUNT = 6
MAC_ADDRESS_MASK = np.array((1 << 48) - 1)
INCOMPLETE_HEADER_ERRORS = (IndexError, struct.error)
"""The exceptions from reading a header that has not arrived completely."""

Spans = tuple[tuple[int, int], ...]


class Layout[Kind: Hashable](NamedTuple):
    """The structure of a record, according to its header."""

    size: int
    kind: Kind | None = None
    """The parameters for `unpack`. None for a record without a packet."""
    parts: tuple[int, ...] = ()
    """The offsets of the fields that `unpack` reads. The first is present in every record of its kind."""
    keys: Spans = ()
    """The start and stop of the bytes that were read. Records that agree in them have one layout."""
    reason: str = ""
    """The key in `skipped` for a record without a packet."""
    is_unambiguous: bool = True
    """Whether the header has too much structure to occur by chance."""
    last_header_offset: int = 0
    """The offset of its last header, if it has several."""


type Run[Kind: Hashable] = tuple[int, int, Layout[Kind]]
"""The offset, the count and the layout of consecutive records."""


@lru_cache(1024)
def _compile_run_pattern(size: int, keys: Spans, values: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """Return a pattern for consecutive records of `size` bytes with `values` at the spans `keys`."""
    pattern, position = b"", 0
    for (start, stop), value in zip(keys, values, strict=True):
        pattern += (b".{%d}+" % (start - position) if start > position else b"") + re.escape(value)
        position = stop
    return re.compile(b"(?:%b.{%d}+)++" % (pattern, size - position), re.DOTALL)


@lru_cache(64)
def get_layout_cache(context: Hashable) -> list[tuple[re.Pattern[bytes], Layout[Any]]]:
    """Return the cache of recent layouts for `context`. It outlives a file, as a survey's files are alike."""
    return []


@lru_cache(256)
def _get_row_dtypes(size: int) -> tuple[np.dtype, np.dtype]:
    """Return the types of `size` bytes as one opaque item, which is copied fastest, and as a row."""
    return np.dtype(f"V{size}"), np.dtype((np.uint8, (size,)))


def gather_bytes(data: bytes, starts: IntArray, size: int, offset: int = 0) -> Array:
    """Return a copy (len(starts), size) of the `size` bytes of `data` at `offset` after each of `starts`."""
    item_dtype, row_dtype = _get_row_dtypes(size)
    all_rows: Array = np.ndarray(len(data) - offset - size + 1, item_dtype, data, offset, (1,))
    return all_rows[starts].view(row_dtype)


def gather_numbers(data: bytes, starts: IntArray, dtype: str, offset: int = 0) -> Array:
    """Return the number of type `dtype` at `offset` after each of `starts` in `data`."""
    return np.ndarray(len(data) - offset - int(dtype[-1]) + 1, dtype, data, offset, (1,))[starts]


def gather_mac_addresses(data: bytes, starts: IntArray) -> IntArray:
    """Return the MAC address at each of `starts` in `data`, as an integer."""
    return gather_numbers(data, starts - 2, ">i8") & MAC_ADDRESS_MASK


def iterate_tiles(record_count: int, record_bytes: int) -> Iterator[slice]:
    """Return slices of `record_count` records of `record_bytes` each, whose temporaries stay in cache."""
    step = TILE_BYTES // record_bytes + 1
    return (slice(start, start + step) for start in range(0, record_count, step))


class RecordDecoder[Kind: Hashable](Decoder):
    """A decoder of length-prefixed records, which resynchronises after damage.

    A truncated record still has a valid header, and so includes the start of whatever was written next.
    It is dropped when no unambiguous header follows it and one begins inside it.
    """

    signature: ClassVar[re.Pattern[bytes]]
    """Matches in every unambiguous header, and finds the next record after damage."""
    signature_span: ClassVar[tuple[int, int]]
    """The offset of `signature` in a header, and the offset of its latest end."""

    def __init__(self, source: str = "", chip: str | None = None, raw: bool = False, live: bool = False):
        super().__init__(source, chip, raw, live)
        self._buffer = b""
        self._resume_offset = 0
        self._is_resynchronizing = False
        self._buffer_position = 0
        """The position of `_buffer` in the stream."""
        self._metadata_position = 0
        """The stream position up to which `read_metadata` has been called."""
        self._cached_layouts = get_layout_cache((self.name, chip))
        self._previous_layout: Layout[Kind] | None = None

    @abstractmethod
    def measure_record(self, data: bytes, offset: int) -> Layout[Kind] | None:
        """Return the layout of the record at `offset`, or None. May raise INCOMPLETE_HEADER_ERRORS."""

    @abstractmethod
    def unpack(self, data: bytes, kind: Kind, parts: list[IntArray]) -> list[Batch]:
        """Decode the records of one `kind`. `parts` has the offsets (n_records,) in `data` of each part."""

    def read_metadata(self, record: bytes) -> None:
        """Update the state from a `record` without a packet, such as a file header."""

    def matches_header(self, head: bytes) -> bool:
        try:
            return (layout := self.measure_record(head, 0)) is not None and layout.is_unambiguous
        except INCOMPLETE_HEADER_ERRORS:
            return False

    def contains_record(self, head: bytes) -> bool:
        return self._find_header(head, 0, len(head), final=True) is not None

    def decode(self, data: bytes, final: bool) -> list[Batch]:
        data = self._buffer + data
        runs_by_kind: defaultdict[Kind, list[Run[Kind]]] = defaultdict(list)
        for run in self._scan_records(data, final):
            _, count, layout = run
            if count and layout.kind is not None:
                runs_by_kind[layout.kind].append(run)
            elif count and layout.reason:
                self.skipped[layout.reason] += count
        return [
            batch
            for kind, runs in runs_by_kind.items()
            for batch in self.unpack(data, kind, _compute_part_offsets(runs))
        ]

    def _scan_records(self, data: bytes, final: bool) -> list[Run[Kind]]:
        """Return the runs of intact records in `data`."""
        runs: list[Run[Kind]] = []
        offset, end, reach = self._resume_offset, len(data), self.signature_span[1] - 1
        is_unconfirmed = False  # whether no unambiguous header has followed the last record yet
        while True:
            if self._is_resynchronizing:
                found = self._find_header(data, offset, end, final)
                offset = max(offset, end - reach) if found is None else found[0]
                if found is None or not found[1]:
                    break
                self._is_resynchronizing = False
            if (stop := self._match_cached_runs(data, offset, runs)) > offset:
                offset, is_unconfirmed = stop, True
            if final and offset == end and not self.live:  # the end of the file confirms its last record
                break
            try:
                layout, is_incomplete = self._measure_and_cache(data, offset), False
            except INCOMPLETE_HEADER_ERRORS:
                layout, is_incomplete = None, True
            if is_unconfirmed and not (layout and layout.is_unambiguous):
                start, length, last = runs[-1]
                found = self._find_header(
                    data, offset - last.size + last.last_header_offset + 1, offset, final
                )
                # A live stream emits a complete record at once, whereas a file is first read further.
                must_wait = not final and (
                    offset > end or (is_incomplete and not self.live) or (found and not found[1])
                )
                if must_wait or found or offset > end:
                    runs[-1], is_unconfirmed = (start, length - 1, last), False
                    # Nor does it wait for the rest of a record that another header has already interrupted.
                    if found and found[1] and (not must_wait or (self.live and offset > end)):
                        self.skipped[TRUNCATED] += 1
                        offset = found[0]
                        continue
                    offset -= last.size
                    is_incomplete = True
            if is_incomplete or layout is None:
                if is_incomplete and not (final and offset < end):
                    break
                self.skipped[TRUNCATED if is_incomplete else DAMAGED] += 1
                offset, self._is_resynchronizing, is_unconfirmed = (
                    offset + 1 if is_incomplete else max(offset - reach, 0),
                    True,
                    False,
                )
                continue
            runs.append((offset, 1, layout))
            offset, is_unconfirmed = offset + layout.size, True
            if (
                layout.kind is None
                and not layout.reason
                and self._metadata_position < self._buffer_position + offset <= self._buffer_position + end
            ):
                self._metadata_position = self._buffer_position + offset
                self.read_metadata(data[offset - layout.size : offset])
        # A header may have begun in the last few bytes of a record that is already emitted.
        keep = offset if self._is_resynchronizing else max(offset - reach, 0)
        self._buffer, self._resume_offset, self._buffer_position = (
            data[keep:],
            offset - keep,
            self._buffer_position + keep,
        )
        return runs

    def _match_cached_runs(self, data: bytes, offset: int, runs: list[Run[Kind]]) -> int:
        """Append to `runs` those from `offset` on that have a cached layout, and return their end."""
        while True:
            for pattern, layout in self._cached_layouts:
                if match := pattern.match(data, offset):
                    start, offset = match.span()
                    runs.append((start, (offset - start) // layout.size, layout))
                    break
            else:
                return offset

    def _measure_and_cache(self, data: bytes, offset: int) -> Layout[Kind] | None:
        if offset + self.signature_span[1] > len(data):
            raise IndexError
        layout = self.measure_record(data, offset)
        repeated, self._previous_layout = layout == self._previous_layout, layout
        if layout is None or layout.size > MAX_RECORD_BYTES:
            return None
        if repeated and layout.keys and offset + MIN_RUN_LENGTH * layout.size <= len(data):
            values = tuple(data[offset + start : offset + stop] for start, stop in layout.keys)
            self._cached_layouts[:] = (
                (_compile_run_pattern(layout.size, layout.keys, values), layout),
                *self._cached_layouts[: CACHED_LAYOUT_COUNT - 1],
            )
        return layout

    def _find_header(self, data: bytes, start: int, stop: int, final: bool) -> tuple[int, bool] | None:
        """Return the first unambiguous header in `data[start:stop]`, and whether it is complete."""
        signature_offset, reach = self.signature_span
        while (match := self.signature.search(data, start + signature_offset, stop + reach - 1)) is not None:
            if (offset := match.start() - signature_offset) >= stop:
                break
            try:
                if (
                    (layout := self.measure_record(data, offset))
                    and layout.is_unambiguous
                    and layout.size <= MAX_RECORD_BYTES
                ):
                    return offset, True
            except INCOMPLETE_HEADER_ERRORS:
                if not final:
                    return offset, False
            start = offset + 1
        return None


def _compute_part_offsets(runs: list[Run[Any]]) -> list[IntArray]:
    """Return the offsets (n_records,) of each part of the records in `runs`."""
    if len(runs) == 1:
        offset, count, layout = runs[0]
        stop = offset + count * layout.size
        return [np.arange(offset + part, stop + part, layout.size) for part in layout.parts]
    # Within a run, a record's offset is a linear function of its index among all records.
    coefficients: list[int] = []
    counts = []
    record_count = 0
    for offset, count, layout in runs:
        coefficients += (layout.size, offset - record_count * layout.size, *layout.parts)
        counts.append(count)
        record_count += count
    table = (
        np.fromiter(coefficients, np.intp).reshape(len(runs), -1).T.repeat(np.fromiter(counts, np.intp), 1)
    )
    starts = table[0] * np.arange(record_count) + table[1]
    return [starts + table[row] for row in range(2, len(table))]

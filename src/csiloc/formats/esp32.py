"""Text logs of ESP32 boards: ESP32-CSI-Tool, esp-csi, and custom CSVs."""

import binascii
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import accumulate

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray
from csiloc.formats.decoder import DAMAGED, UNKNOWN_SUBCARRIERS, Batch, Decoder, split_by_carrier
from csiloc.formats.esp32_buffers import HT_LTF, LLTF_PAIRS, BufferDecoder, Firmware, list_orders
from csiloc.formats.esp32_rows import MARKER, RowFormat, match_tool_row, parse_header
from csiloc.formats.text import LineSplitter, transcode_to_utf8
from csiloc.formats.tones import compute_carrier_hz

HEADER_SEARCH_LINES = 1000
"""The number of lines that are searched for a header, in a file without the marker."""
HEADER_SEARCH_BYTES = 1 << 16
UNIX_TIME_RANGE_US = (1e15, 4e15)
"""From 2001 to 2096."""
_MAX_FIELD_VALUE = np.array(1e9)
_MAX_TICKS_US = np.array(2.0**62)
_NUMBER_LIST = re.compile(rb"\d[, ]-?\d+[, ]-?\d+[, ]-?\d")
_AMPLITUDE_HEADING = re.compile(rb"(?i)\b(amp|amplitude|mag|magnitude)[ _]?\d+\b")
_LIST_BYTES = b"0123456789-,; \t"
_DIGIT_WEIGHTS = (np.int8(10), np.int16(100), np.int16(1000))
"""The values stay in 8 bits unless a number has three digits."""

Line = tuple[bytes, ...]
"""The groups of a row format's pattern."""


class Esp32(Decoder):
    """One line a packet, which ends in the board's CSI buffer."""

    name = "esp32"
    display_name = "an ESP32 log"
    chips = (HT_LTF,)
    no_packets_advice = "a line needs plain numbers such as -55, and the board's raw CSI buffer (CSI_RAW)"

    def __init__(self, source: str = "", chip: str | None = None, raw: bool = False, live: bool = False):
        super().__init__(source, chip, raw, live)
        self._splitter = LineSplitter()
        self._buffers = BufferDecoder(chip, raw, self.skipped)
        self._declared_format: RowFormat | None = None
        """The row format of the latest header."""
        self._current_format: RowFormat | None = None
        """The row format of the latest packet."""
        self._inferred_ticks_us: dict[tuple[str, ...], float | None] = {}

    def matches_header(self, head: bytes) -> bool:
        head = transcode_to_utf8(head)
        if (marker_offset := head.find(MARKER)) >= 0:
            # A log whose buffer was replaced by one amplitude a column is a numeric table.
            return not _AMPLITUDE_HEADING.search(head, 0, marker_offset) or b"[" in head
        lines = (head[:HEADER_SEARCH_BYTES] + b".").splitlines()[:-1][:HEADER_SEARCH_LINES]
        if (row_format := next(filter(None, map(parse_header, lines)), None)) is None:
            return False
        # A single heading such as "CSI data" may be the title of a table of amplitudes.
        lists = [match["list"] for match in map(row_format.pattern.match, lines) if match]
        return len(set(row_format.columns) - {""}) > 1 or any(b"-" in cell for cell in lists)

    def contains_record(self, head: bytes) -> bool:
        return False

    def decode(self, data: bytes, final: bool) -> list[Batch]:
        runs: list[tuple[RowFormat, list[Line]]] = []
        remaining = iter(self._splitter.feed(data, final))
        while (line := self._extend_run(runs, remaining)) is not None:
            for row_format, match in self._classify_line(line):
                self._current_format = row_format
                _get_open_run(runs, row_format).append(match.groups())
        batches: list[Batch] = []
        first_index = 0
        for row_format, lines in runs:
            batches += self._decode_lines(row_format, lines, first_index) if lines else []
            first_index += len(lines)
        return batches

    def _extend_run(
        self, runs: list[tuple[RowFormat, list[Line]]], remaining: Iterator[bytes]
    ) -> bytes | None:
        """Move the `remaining` lines of the current format to `runs`, and return the first other, if any."""
        if self._current_format is None:
            return next(filter(None, remaining), None)
        match_line = self._current_format.pattern.match
        append_line = _get_open_run(runs, self._current_format).append
        for line in remaining:
            if (match := match_line(line)) and line.rfind(MARKER) <= len(MARKER):
                append_line(match.groups())
            elif line:
                return line
        return None

    def _classify_line(self, line: bytes) -> Iterator[tuple[RowFormat, re.Match[bytes]]]:
        """Yield the packets of a `line` that is unlike the last. It may be a header, damage or a message."""
        if line.count(MARKER) > 1:  # a line break was lost
            for piece in line.split(MARKER)[1:]:
                yield from self._classify_line(MARKER + piece)
        elif self._declared_format and (match := self._declared_format.pattern.match(line)):
            yield self._declared_format, match
        elif row_format := parse_header(line):
            self._declared_format = row_format
            self._current_format = None
        elif (start := line.find(MARKER)) >= 0 and (tool_row := match_tool_row(line, start)):
            yield tool_row
        elif start >= 0 or _NUMBER_LIST.search(line):
            self.skipped[DAMAGED] += 1

    def _decode_lines(self, row_format: RowFormat, lines: list[Line], first_index: int) -> Iterator[Batch]:
        """Return the batches of `lines`, which have one `row_format` and are numbered from `first_index`."""
        cells = dict(zip(row_format.pattern.groupindex, zip(*lines, strict=True), strict=True))
        lists: Sequence[bytes] = cells.pop("list")
        if row_format.firmware is Firmware.RADAR_CONSOLE:
            lists = [*map(_decode_base64, lists)]
        numbers, edges, is_intact = _parse_lists(lists)
        mac_cells, time_cells = cells.pop("mac", None), cells.pop("time", None)
        times_us = None if time_cells is None else self._parse_ticks_us(row_format, time_cells)
        fields = {name: _parse_floats(column) for name, column in cells.items()}
        counts = edges[1:] - edges[:-1]
        is_intact &= _check_fields(row_format, fields, counts)
        if times_us is not None:
            is_intact &= np.abs(times_us) < _MAX_TICKS_US
        if damaged_count := len(lines) - int(np.count_nonzero(is_intact)):
            self.skipped[DAMAGED] += damaged_count
        intact = is_intact if damaged_count else slice(None)
        fields = {name: values[intact] for name, values in fields.items()}
        headers = Batch(
            packet_indices=np.arange(first_index, first_index + len(lines))[intact],
            csi=edges[:-1][intact],
            subcarriers=edges[:0],
            ticks_us=None if times_us is None else np.rint(times_us[intact]).astype(np.int64),
            rssi_dbm=_convert_rssi(fields["rssi"]) if "rssi" in fields else None,
            transmitters=None if mac_cells is None else _parse_mac_addresses(mac_cells)[intact],
        )
        return self._decode_buffers(row_format, headers, fields, numbers, counts[intact])

    def _decode_buffers(
        self,
        row_format: RowFormat,
        headers: Batch,
        fields: dict[str, FloatArray],
        numbers: Array,
        counts: IntArray,
    ) -> Iterator[Batch]:
        """Yield the batches of intact lines. Each buffer is `counts` of `numbers`, from `headers.csi` on."""
        if headers.rssi_dbm is None:
            scale_dbm: FloatArray = np.full(len(counts), np.nan, np.float32)
        else:
            scale_dbm = self._buffers.fill_rssi(headers.rssi_dbm, "noise_floor" in row_format.columns)
        for count in set(counts.tolist()):
            is_uniform = len(counts) * count == len(numbers) and not np.count_nonzero(counts - count)
            rows = slice(None) if is_uniform else counts == count
            packets = headers if is_uniform else headers.select(rows)
            packet_count = len(packets.csi)
            # Without a length column, a list of an unknown length is more likely to be truncated.
            if (
                count % 2
                or not count
                or not ("length" in fields or list_orders(count // 2, row_format.firmware, self.chip))
            ):
                self.skipped[UNKNOWN_SUBCARRIERS if "length" in fields else DAMAGED] += packet_count
                continue
            buffers = numbers if is_uniform else numbers[packets.csi[:, None] + np.arange(count)]
            first_words = fields["first_word"][rows] if "first_word" in fields else np.ones(packet_count)
            channels = fields["channel"][rows] if "channel" in fields else np.zeros(packet_count)
            for members, batch in self._buffers.decode(
                packets._replace(csi=buffers.reshape(packet_count, -1, 2)),
                row_format.firmware,
                scale_dbm[rows],
                first_words.astype(bool),
                fields["secondary"][rows].astype(bool) if "secondary" in fields else None,
            ):
                yield from split_by_carrier(batch, compute_carrier_hz(channels[members]), unit_hz=1)

    def _parse_ticks_us(self, row_format: RowFormat, cells: Sequence[bytes]) -> FloatArray | None:
        if row_format.tick_us is None and row_format.columns not in self._inferred_ticks_us:
            self._inferred_ticks_us = {row_format.columns: _infer_tick_us(cells[0])}
        tick_us = row_format.tick_us or self._inferred_ticks_us[row_format.columns]
        if tick_us is None or tick_us == 1:
            return _parse_floats(cells) if tick_us else None
        with np.errstate(over="ignore"):
            return _parse_floats(cells) * tick_us


def _get_open_run(runs: list[tuple[RowFormat, list[Line]]], row_format: RowFormat) -> list[Line]:
    """Return the lines of the last of `runs`, after appending an empty run unless that has `row_format`."""
    if not runs or runs[-1][0] is not row_format:
        runs.append((row_format, []))
    return runs[-1][1]


def _check_fields(row_format: RowFormat, fields: dict[str, FloatArray], counts: IntArray) -> BoolArray:
    """Return which lines have numeric `fields`, and a length column that agrees with their `counts`."""
    is_valid = np.ones(len(counts), bool)
    if "length" in fields and np.count_nonzero(is_valid := counts == fields["length"]) < len(counts):
        if "role" in row_format.columns:  # ESP32-CSI-Tool may print only the legacy field
            is_valid |= counts == 2 * LLTF_PAIRS
        if "type" not in row_format.columns:  # a custom log may count pairs
            is_valid |= counts == 2 * fields["length"]
    for values in fields.values():
        is_valid &= np.abs(values) < _MAX_FIELD_VALUE
    return is_valid


def _convert_rssi(values: FloatArray) -> FloatArray:
    """Return the RSSI column `values` in dBm. Some logs print that signed byte unsigned."""
    rssi_dbm = values.astype(np.float32)
    if np.count_nonzero(is_unsigned := rssi_dbm >= 128):
        rssi_dbm[is_unsigned] -= 256
    return rssi_dbm


def _infer_tick_us(cell: bytes) -> float | None:
    """Return the unit of a column named only `time`, where its first `cell` is a date or has a fraction."""
    value = _parse_float(cell)
    for tick_us in (1e6, 1e3, 1, 1e-3):
        if UNIX_TIME_RANGE_US[0] < value * tick_us < UNIX_TIME_RANGE_US[1]:
            return tick_us
    return 1e6 if math.isfinite(value) and not cell.strip().isdigit() else None


def _parse_float(cell: bytes) -> float:
    """Return the number in `cell`, the Unix time of an ISO date, or NaN."""
    try:
        return float(cell.replace(b",", b"."))
    except ValueError:
        with suppress(ValueError):
            timestamp = datetime.fromisoformat(cell.decode().strip())
            return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return math.nan


def _parse_floats(cells: Sequence[bytes]) -> FloatArray:
    if cells[0] == cells[-1] and cells.count(cells[0]) == len(cells):
        return np.array(_parse_float(cells[0])).repeat(len(cells))
    try:
        return np.fromiter(map(float, cells), float, len(cells))
    except ValueError:
        return np.fromiter(map(_parse_float, cells), float, len(cells))


def _parse_mac_addresses(cells: Sequence[bytes]) -> IntArray:
    digits = b"0000".join([b"", *cells]).translate(None, b":-")
    return np.frombuffer(binascii.unhexlify(digits), ">i8").astype(np.int64)


def _decode_base64(cell: bytes) -> bytes:
    """Return the base64 list `cell` in decimal. Any other list is returned unchanged."""
    if not re.fullmatch(rb"[\w+/]+=*", cell):
        return cell
    with suppress(binascii.Error):
        return " ".join(map(str, np.frombuffer(binascii.a2b_base64(cell), np.int8).tolist())).encode()
    return cell


def _parse_lists(lists: Sequence[bytes]) -> tuple[Array, IntArray, BoolArray]:
    """Return the numbers of all `lists`, their edges (n_lists + 1,), and which lists are well-formed.

    Every byte is evaluated as the last digit of a number, which is faster than finding the numbers first.
    """
    text = b" ".join([b"   ", *lists, b""])
    codes = np.frombuffer(text, np.uint8)
    digits = codes - np.uint8(ord("0"))
    is_digit, is_minus = digits < 10, codes == ord("-")
    digits *= is_digit.view(np.uint8)
    digit_values = digits.view(np.int8)
    values = digit_values[4:-1]
    is_negative, is_in_number = is_minus[3:-2].copy(), is_digit[4:-1] & is_digit[3:-2]
    for position, weight in enumerate(_DIGIT_WEIGHTS, 1):
        if not np.count_nonzero(is_in_number):
            break
        values = values + digit_values[4 - position : -1 - position] * is_in_number.view(np.int8) * weight
        is_negative |= is_minus[3 - position : -2 - position] & is_in_number
        is_in_number &= is_digit[3 - position : -2 - position]
    values = values * (-is_negative.view(np.int8) | np.int8(1))
    ends = (is_digit[4:-1] > is_digit[5:]).nonzero()[0]
    stops = np.fromiter(accumulate(map(len, lists), initial=0), np.intp) + np.arange(len(lists) + 1)
    is_intact = np.ones(len(lists), bool)
    if np.count_nonzero(is_in_number):  # five digits or more
        is_intact[stops.searchsorted(is_in_number.nonzero()[0], "right") - 1] = False
    is_common = is_digit | is_minus | (codes == ord(" ")) | (codes == ord(","))
    if np.count_nonzero(is_common) < len(codes) and text.translate(None, _LIST_BYTES):
        is_intact &= [not cell.translate(None, _LIST_BYTES) for cell in lists]
    return values.take(ends, mode="wrap").astype(np.int16), ends.searchsorted(stops), is_intact

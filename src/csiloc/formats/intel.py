"""Logs of the Linux 802.11n CSI Tool, for the Intel 5300."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, IntArray
from csiloc.formats.decoder import Batch
from csiloc.formats.records import Layout, RecordDecoder, gather_bytes, gather_mac_addresses, iterate_tiles
from csiloc.formats.scaling import NO_NOISE_DBM, NOISE_FLOOR_DBM, apply_gain, compute_power

CSI_CODE = 0xBB
FRAME_CODE = 0xC1
MAX_OTHER_RECORD_BYTES = 4096
"""The size of the logger's buffer."""
HEADER_BYTES = 23
ANTENNA_COUNT = 3
_TONE_COUNT = np.array(30.0)
_MIN_POWER = np.array(1.0)
_DB_PER_DECADE = np.array(10, np.float32)
_WORD_VALUES = np.dtype(("<u2", (4,)))
TONES = {20: np.r_[-28:-1:2, -1:28:2, 28], 40: np.arange(-58, 59, 4)}
"""The 30 reported subcarriers, by channel width in MHz."""

# Lookup tables, indexed by a header byte.
_BYTES = np.arange(256)
_CHAIN_POWER = np.where(_BYTES > 0, 10 ** (_BYTES / 10), 0)
_GAIN_MW = 10 ** ((-44 - _BYTES) / 10)
_NOISE_MW = 10 ** (np.where(_BYTES == 256 + NO_NOISE_DBM, NOISE_FLOOR_DBM, _BYTES.astype(np.int8)) / 10)
_POWER_SPLIT = np.array([1, 1, 2, 10**0.45])
"""By stream count: the factor by which the transmitter reduces each stream's power."""
_VALUE_COUNTS = np.outer(np.arange(4.0), np.arange(4.0))
"""By antenna count and stream count: the values of one subcarrier."""


class Shape(NamedTuple):
    """The stream count is not part of it, because rate control changes that from packet to packet."""

    n_rx: int
    width_mhz: int
    has_frame: bool


def compute_matrix_bytes(n_rx: int, n_tx: int) -> int:
    """Return the size of the packed CSI for `n_rx` antennas and `n_tx` streams."""
    return 60 * n_rx * n_tx + 12


@cache
def _get_group_positions(stream_count: int) -> tuple[int, IntArray, Array]:
    """Return the size of a group of values, each group's last byte, and its shift in the word ending there.

    Each subcarrier has 3 unused bits, then 16 for each stream. A 64-bit word always holds three such values.
    """
    group_size = next(size for size in (3, 2, 1) if stream_count % size == 0)
    starts_bits = (
        3 + (3 + 16 * stream_count) * np.arange(30) + 16 * np.arange(0, stream_count, group_size)[:, None]
    )
    last_bytes = (starts_bits + 16 * group_size - 1) // 8
    shifts = (starts_bits - 8 * (last_bytes - 7)).astype(np.uint64)
    return group_size, last_bytes, shifts[..., None]


@cache
def _get_slot_antennas(n_rx: int) -> IntArray:
    """Return the physical antenna (256, n_rx) in each slot, for each antenna selection byte."""
    return _BYTES[:, None] >> 2 * np.arange(n_rx) & 3


@cache
def _get_slot_steps(n_rx: int) -> IntArray:
    """Return the step (256, n_rx) from each antenna's rank to its slot, for each antenna selection byte."""
    return _get_slot_antennas(n_rx).argsort(axis=1, kind="stable") - np.arange(n_rx)


def unpack_matrix(data: bytes, starts: IntArray, n_rx: int, n_tx: int, selections: IntArray) -> Array:
    """Return the CSI (n_packets, n_rx, n_tx, 30) at `starts`, sorted by the antennas in `selections`."""
    return _convert_values(_extract_values(data, starts, n_rx, n_tx), selections)


def _extract_values(data: bytes, starts: IntArray, n_rx: int, n_tx: int) -> Array:
    """Return the matrices (n_packets, n_rx, n_tx, 30) at `starts`, each value as 16 bits, in slot order."""
    group_size, last_bytes, shifts = _get_group_positions(n_rx * n_tx)
    size = compute_matrix_bytes(n_rx, n_tx) + 7
    values = np.empty((len(starts), len(last_bytes), group_size, 30), "<u2")
    for tile in iterate_tiles(len(starts), size):
        block = gather_bytes(data, starts[tile] - 7, size)
        words = np.ndarray((size - 7, len(block)), "<u8", block, 0, (1, size))[last_bytes]
        words >>= shifts
        values[tile] = words.view(_WORD_VALUES)[..., :group_size].transpose(2, 0, 3, 1)
    return values.reshape(-1, n_rx, n_tx, 30)


def _extract_mixed_values(
    data: bytes, starts: IntArray, n_rx: int, stream_counts: Array
) -> tuple[Array, dict[int, IntArray]]:
    """Return the values padded with zeros to the largest of `stream_counts`, and the rows of each smaller."""
    count_bytes = stream_counts.tobytes()
    *smaller_counts, max_count = (n_tx for n_tx in (1, 2, 3) if n_tx in count_bytes)
    # Reading every record as a wide one is faster than merging arrays afterwards.
    last_start = len(data) - compute_matrix_bytes(n_rx, max_count)
    values = _extract_values(
        data, starts if starts[-1] <= last_start else starts.clip(0, last_start), n_rx, max_count
    )
    narrow_rows: dict[int, IntArray] = {n_tx: (stream_counts == n_tx).nonzero()[0] for n_tx in smaller_counts}
    for n_tx, rows in narrow_rows.items():
        padded = np.zeros((len(rows), *values.shape[1:]), values.dtype)
        padded[:, :, :n_tx] = _extract_values(data, starts[rows], n_rx, n_tx)
        values[rows] = padded
    return values, narrow_rows


def _convert_values(values: Array, selections: IntArray) -> Array:
    """Return the result of `_extract_values` as complex64, sorted by the antennas in `selections`."""
    packet_count, n_rx, n_tx, _ = values.shape
    slots = _get_slot_steps(n_rx).take(selections, 0)
    slots += np.arange(slots.size).reshape(packet_count, n_rx)
    parts = values.reshape(-1, n_tx, 30).take(slots, 0).view(np.int8)
    return parts.astype(np.float32).view(np.complex64)


def split_by_antennas(batch: Batch, selections: IntArray) -> list[Batch]:
    """Return `batch` as one batch for each set of physical antennas in `selections` (n_packets,)."""
    n_rx = batch.csi.shape[1]
    if n_rx >= ANTENNA_COUNT:
        return [batch]
    masks = np.bitwise_or.reduce(1 << _get_slot_antennas(n_rx), axis=1)
    is_valid = (np.bitwise_count(masks) == n_rx) & (masks < 1 << ANTENNA_COUNT)
    packet_masks = np.where(is_valid, masks, (1 << n_rx) - 1).take(selections)
    distinct_masks = set(packet_masks.tolist())
    batches = []
    for mask in distinct_masks:
        antennas = tuple(antenna for antenna in range(ANTENNA_COUNT) if mask >> antenna & 1)
        part = batch if len(distinct_masks) == 1 else batch.select(packet_masks == mask)
        batches.append(part._replace(antennas=antennas) if antennas[-1] >= n_rx else part)
    return batches


class Intel5300(RecordDecoder[Shape]):
    """Records of a 16-bit length, a type code and a body."""

    name = "intel5300"
    display_name = "an Intel 5300 log"
    # The second byte of a CSI record's length in either byte order, or the record of a data frame.
    signature = re.compile(rb"[\x5d\x99\xd5\x11\x89\x3d\x00-\x02]\xbb|.\xc1[\x08\x88]", re.DOTALL)
    signature_span = (1, 4)

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        size = 2 + (data[offset] << 8 | data[offset + 1])
        code = data[offset + 2]
        if code == CSI_CODE:
            return _measure_csi_record(data, offset, 0)
        if not 4 <= size <= MAX_OTHER_RECORD_BYTES:
            return None
        # A frame and its CSI count as one record, so that a log of both is a run of equal records.
        precedes_csi = code == FRAME_CODE and size >= 19 and data[offset + size + 2] == CSI_CODE
        layout = _measure_csi_record(data, offset + size, size) if precedes_csi else None
        return layout or Layout(size, is_unambiguous=False)

    def unpack(self, data: bytes, kind: Shape, parts: list[IntArray]) -> list[Batch]:
        n_rx, width_mhz, has_frame = kind
        headers = gather_bytes(data, parts[0], 16)
        fields = headers[:, 9:].T.astype(np.intp, "C")
        stream_counts, noise_levels, agc_levels, selections = fields[0], fields[4], fields[5], fields[6]
        values, narrow_rows = _extract_mixed_values(data, parts[1], n_rx, headers[:, 9])
        csi = _convert_values(values, selections)
        chain_power = _CHAIN_POWER[fields[1:4]]
        rss_mw = (chain_power[0] + chain_power[1] + chain_power[2]) * _GAIN_MW[agc_levels]
        if not self.raw:  # as the tool's get_scaled_csi
            scale = rss_mw * _TONE_COUNT / np.maximum(compute_power(csi).astype(float), _MIN_POWER)
            noise_mw = _NOISE_MW[noise_levels] + scale * _VALUE_COUNTS[n_rx][stream_counts]
            apply_gain(csi, np.sqrt(scale / noise_mw * _POWER_SPLIT[stream_counts]))
        for n_tx, rows in narrow_rows.items():
            csi[rows, :, n_tx:] = np.nan
        if np.count_nonzero(rss_mw) < len(rss_mw):
            rss_mw[rss_mw == 0] = np.nan
        rssi_dbm = _DB_PER_DECADE * np.log10(rss_mw.astype(np.float32))
        transmitters = gather_mac_addresses(data, parts[2]) if has_frame else None
        batch = Batch(parts[0], csi, TONES[width_mhz], headers.view("<u4")[:, 0], rssi_dbm, transmitters)
        return [batch] if self.is_version_1 else split_by_antennas(batch, selections)


def _measure_csi_record(data: bytes, offset: int, frame_bytes: int) -> Layout[Shape] | None:
    """Return the layout of the CSI record at `offset`, with the frame record of `frame_bytes` before it."""
    n_rx, n_tx = data[offset + 11], data[offset + 12]
    matrix_bytes = data[offset + 19] | data[offset + 20] << 8
    if not (0 < n_rx < 4 and 0 < n_tx < 4 and matrix_bytes == compute_matrix_bytes(n_rx, n_tx)):
        return None
    size = HEADER_BYTES + matrix_bytes
    stated_size = 2 + (data[offset] << 8 | data[offset + 1])
    if size < stated_size < size + 64:
        return Layout(frame_bytes + stated_size, reason="with the longer header of a modified driver")
    little_endian_size = 2 + (data[offset] | data[offset + 1] << 8)  # as some socket servers write it
    if size not in (stated_size, little_endian_size):
        return None
    return _build_layout(frame_bytes, size, n_rx, 40 if data[offset + 22] & 8 else 20)


@lru_cache(256)
def _build_layout(frame_bytes: int, csi_record_bytes: int, n_rx: int, width_mhz: int) -> Layout[Shape]:
    """Return the layout of a valid CSI record, whose parts are its header, its matrix and the transmitter."""
    keys = tuple(
        (frame_bytes + start, frame_bytes + stop) for start, stop in ((0, 3), (11, 13), (19, 21), (22, 23))
    )
    if frame_bytes:
        keys = ((0, 3), *keys)
    shape = Shape(n_rx, width_mhz, bool(frame_bytes))
    parts = (frame_bytes + 3, frame_bytes + HEADER_BYTES, 13)
    return Layout(frame_bytes + csi_record_bytes, shape, parts, keys, last_header_offset=frame_bytes)

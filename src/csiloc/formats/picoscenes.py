"""Files of PicoScenes, from an Intel 5300, a QCA9300, an AX200 or an AX210."""

import re
import struct
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.formats import atheros, feitcsi, intel
from csiloc.formats.decoder import NO_CSI, Batch, split_by_carrier
from csiloc.formats.limits import MAX_RECORD_BYTES
from csiloc.formats.records import Layout, RecordDecoder, gather_bytes, gather_mac_addresses, gather_numbers
from csiloc.formats.scaling import NO_NOISE_DBM, NOISE_FLOOR_DBM, scale_to_rssi
from csiloc.formats.tones import get_occupied_subcarriers

MAGIC = b"\x15\x03\x15\x20"
IWL5300, QCA9300, AX200, AX210 = 0x5300, 0x9300, 0x2000, 0x2100
MAX_OFFSET = 512
"""The most that a narrow frame's subcarriers can lie off the centre of a channel."""
LEGACY_INVALID_TONE_COUNT = 4
"""In an AX200's non-HT frames, the lowest tones do not continue the channel's frequency response."""
_FRAME, _SEGMENT = struct.Struct("<I4sHB"), struct.Struct("<IB")
_LEVEL_OFFSETS = {1: 21, 2: 23, 3: 27, 4: 35, 5: 37, 6: 37}
"""By the version of RxSBasic: where the noise, the total RSSI and the chains' begin."""
# By the version of the CSI segment: where the frame's format, the tone count, the antenna selection and the
# data begin. The width and carrier follow the first, the antenna counts the second, and an offset the third.
_CSI_OFFSETS = {1: (2, 25, 30, 35), 2: (2, 25, 30, 37), 3: (2, 25, 32, 39), 4: (3, 26, 33, 40)}
_CSI_OFFSETS |= dict.fromkeys((5, 6, 7), (3, 35, 42, 49))


class Shape(NamedTuple):
    device: int
    n_rx: int
    n_tx: int
    tones: int
    width_mhz: int
    frame: tuple[str, int] | None
    """On an AX200 or AX210."""
    subcarrier_offset: int
    level_type: str
    has_frame: bool


class Segment(NamedTuple):
    version: int
    start: int
    stop: int


class PicoScenes(RecordDecoder[Shape]):
    name = "picoscenes"
    display_name = "a PicoScenes file"
    signature = re.compile(MAGIC)
    signature_span = (4, 8)

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        length, magic, version, count = _FRAME.unpack_from(data, offset)
        size = 4 + length
        position = _FRAME.size + 2 * (version > 1)
        if magic != MAGIC or not position <= size <= MAX_RECORD_BYTES:
            return None
        segments = {}
        keys = [(0, _FRAME.size)]
        for _ in range(count):
            length, name_bytes = _SEGMENT.unpack_from(data, offset + position)
            body, stop = position + 7 + name_bytes, position + 4 + length
            if not body <= stop <= size:
                return None
            name, segment_version = struct.unpack_from(f"<{name_bytes}sH", data, offset + position + 5)
            segments[name.rstrip(b"\0")] = Segment(segment_version, body, stop)
            keys.append((position, body))
            position = stop
        if b"CSI" not in segments or b"RxSBasic" not in segments:
            return Layout(size, reason=NO_CSI)
        csi, basic = segments[b"CSI"], segments[b"RxSBasic"]
        if csi.version not in _CSI_OFFSETS or basic.version not in _LEVEL_OFFSETS:
            return Layout(size, reason="of a newer version")
        format_offset, tones_offset, selection_offset, data_offset = (
            csi.start + n for n in _CSI_OFFSETS[csi.version]
        )
        levels_offset = basic.start + _LEVEL_OFFSETS[basic.version]
        level_type = "<f4" if basic.version > 5 else "<i1"
        if data_offset > csi.stop or levels_offset + 5 * int(level_type[-1]) > basic.stop:
            return None
        transmitter_offset = position + 4 * (version > 1) + 10
        (device,) = struct.unpack_from("<H", data, offset + csi.start)
        frame, width_mhz = struct.unpack_from("<bH", data, offset + format_offset)
        tones, n_tx, n_rx, n_extra = struct.unpack_from("<H3B", data, offset + tones_offset)
        (subcarrier_offset,) = (
            struct.unpack_from("<h", data, offset + selection_offset + 1) if csi.version > 1 else (0,)
        )
        frame_type = feitcsi.infer_frame_type(tones, frame, self.is_version_1)
        shape = Shape(
            device, n_rx, n_tx + n_extra, tones, width_mhz, frame_type,
            subcarrier_offset, level_type, transmitter_offset + 6 <= size,
        )  # fmt: skip
        if not 0 < _compute_matrix_bytes(shape) <= csi.stop - data_offset:
            return Layout(size, reason="of an unsupported device or shape")
        # An AX200 has its time in either RxSBasic or its own header, and 0 in the other.
        card = segments.get(b"MVMExtra")
        has_clock = card is not None and card.start + 2 + feitcsi.CLOCK_OFFSET + 4 <= card.stop
        clock_offset = card.start + 2 + feitcsi.CLOCK_OFFSET if card and has_clock else basic.start + 2
        keys += [
            (csi.start, format_offset + 3),
            (tones_offset, tones_offset + 5),
            (selection_offset + 1, data_offset),
        ]
        parts = (
            data_offset,
            clock_offset,
            basic.start + 2,
            levels_offset,
            selection_offset,
            format_offset + 3,
            transmitter_offset,
        )
        return Layout(size, shape, parts, tuple(sorted(keys)))

    def unpack(self, data: bytes, kind: Shape, parts: list[IntArray]) -> list[Batch]:
        starts, card_clocks, basic_clocks, level_offsets, selections, carriers, transmitters = parts
        csi, subcarriers = _unpack_matrix(data, starts, kind, selections, self.is_version_1)
        levels = gather_bytes(data, level_offsets, 5 * int(kind.level_type[-1])).view(kind.level_type)
        levels_dbm = _convert_levels(levels, NO_NOISE_DBM if self.is_version_1 else NOISE_FLOOR_DBM)
        rssi_dbm = levels_dbm[:, 0].copy()
        if not self.raw and kind.device == IWL5300:
            scale_to_rssi(csi, rssi_dbm)
        elif not self.raw:
            atheros.scale_by_chain(csi, rssi_dbm, levels_dbm[:, 1:])
        ticks_us = gather_numbers(data, card_clocks, "<u4")
        if not ticks_us.all():
            ticks_us = np.where(ticks_us, ticks_us, gather_numbers(data, basic_clocks, "<u4"))
        batch = Batch(
            packet_indices=starts,
            csi=csi,
            subcarriers=subcarriers + kind.subcarrier_offset if kind.subcarrier_offset else subcarriers,
            ticks_us=ticks_us,
            rssi_dbm=rssi_dbm,
            transmitters=gather_mac_addresses(data, transmitters) if kind.has_frame else None,
        )
        batches = split_by_carrier(batch, gather_numbers(data, carriers, "<u8"), unit_hz=1)
        if kind.device != IWL5300 or self.is_version_1:
            return list(batches)
        return [
            part
            for batch in batches
            for part in intel.split_by_antennas(
                batch, gather_numbers(data, selections[starts.searchsorted(batch.packet_indices)], "u1")
            )
        ]


def _compute_matrix_bytes(shape: Shape) -> int:
    """Return the size of the CSI of `shape`, or 0 if it cannot be decoded."""
    device, n_rx, n_tx, tones = shape[:4]
    if not (0 < n_rx < 4 and 0 < n_tx < 5 and abs(shape.subcarrier_offset) <= MAX_OFFSET):
        return 0
    if device == IWL5300 and shape.width_mhz in intel.TONES:
        return intel.compute_matrix_bytes(n_rx, n_tx)
    if device == QCA9300 and tones in atheros.WIDTHS_MHZ:
        return atheros.compute_matrix_bytes(n_rx, n_tx, tones)
    if device in (AX200, AX210) and shape.frame:
        return 4 * n_rx * n_tx * tones
    return 0


def _unpack_matrix(
    data: bytes, starts: IntArray, shape: Shape, selections: IntArray, is_version_1: bool
) -> tuple[Array, IntArray]:
    device, n_rx, n_tx, tones = shape[:4]
    if device in (AX200, AX210) and shape.frame:
        skip_count = (
            LEGACY_INVALID_TONE_COUNT
            if (device, shape.frame[0]) == (AX200, "legacy") and not is_version_1
            else 0
        )
        return feitcsi.unpack_matrix(data, starts, feitcsi.Shape(n_rx, n_tx, tones, shape.frame), skip_count)
    if device == IWL5300:
        selection = gather_numbers(data, selections, "u1")
        return intel.unpack_matrix(data, starts, n_rx, n_tx, selection), intel.TONES[shape.width_mhz]
    return atheros.unpack_matrix(data, starts, n_rx, n_tx, tones), get_occupied_subcarriers(
        "ht", atheros.WIDTHS_MHZ[tones]
    )


def _convert_levels(levels: Array, default_noise_dbm: float) -> FloatArray:
    """Return the total and three chains (n_packets, 4) in dBm, from RxSBasic's `levels` (n_packets, 5).

    An absent level is NaN. In old files the levels are positive, and relative to the noise in column 0,
    or to `default_noise_dbm` where the card measured none.
    """
    with np.errstate(invalid="ignore"):
        values = np.where((levels > -128) & (levels < 128) & (levels != 0), levels, np.nan).astype(np.float32)
    if not np.count_nonzero(is_relative := values[:, 1:2] > 0):
        return values[:, 1:]
    noise_dbm = np.where(values[:, :1] < 0, values[:, :1], atheros.FLOOR_DBM)
    noise_dbm[noise_dbm == NO_NOISE_DBM] = default_noise_dbm
    return values[:, 1:] + np.where(is_relative, noise_dbm, 0)

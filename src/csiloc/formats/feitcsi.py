"""Files of FeitCSI, for the Intel AX200 and AX210."""

import re
import struct
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, IntArray
from csiloc.formats.decoder import UNKNOWN_SUBCARRIERS, Batch
from csiloc.formats.records import Layout, RecordDecoder, gather_bytes, gather_mac_addresses, gather_numbers
from csiloc.formats.scaling import compute_total_dbm, scale_to_rssi, unpack_complex_pairs
from csiloc.formats.tones import FRAME_TYPES, get_occupied_subcarriers, get_pilots

HEADER_BYTES = 272
CLOCK_OFFSET = 88
_HEADER = struct.Struct("<I42xBB4xI37xB")
_UNPADDED_COUNTS = {498: 484, 2020: 1992}
"""The firmware may insert padding between the halves of 160 MHz."""


class Shape(NamedTuple):
    n_rx: int
    n_tx: int
    tones: int
    """As stored."""
    frame: tuple[str, int]


@lru_cache(64)
def infer_frame_type(tone_count: int, format_code: int, is_version_1: bool) -> tuple[str, int] | None:
    """Return the frame type and width in MHz for `tone_count` stored tones, with or without the pilots.

    `format_code` is 0 for non-HT, 1 for HT, 2 for VHT and more for HE. It decides the ambiguous counts,
    of which version 1 took 52 for a legacy frame.
    """
    candidates = []
    for frame_type in FRAME_TYPES:
        occupied_count = len(get_occupied_subcarriers(*frame_type))
        if _UNPADDED_COUNTS.get(tone_count, tone_count) in (
            occupied_count,
            occupied_count - len(get_pilots(*frame_type)),
        ):
            candidates.append(frame_type)
    stated = (
        "legacy"
        if format_code < 1 or (is_version_1 and format_code < 3)
        else "ht"
        if format_code < 3
        else "he"
    )
    return min(candidates, key=lambda frame_type: frame_type[0] != stated, default=None)


@cache
def _get_valid_tones(tone_count: int, frame_type: tuple[str, int]) -> tuple[IntArray, IntArray]:
    """Return the stored index and the subcarrier of each tone that holds CSI, which excludes the pilots."""
    occupied = get_occupied_subcarriers(*frame_type)
    indices = np.flatnonzero(~np.isin(occupied, list(get_pilots(*frame_type))))
    subcarriers = occupied[indices]
    if tone_count == len(subcarriers):  # firmware before version 83 stores no pilots
        return np.arange(tone_count), subcarriers
    return indices + (subcarriers > 0) * (tone_count - len(occupied)), subcarriers


def unpack_matrix(data: bytes, starts: IntArray, shape: Shape, skip_count: int = 0) -> tuple[Array, IntArray]:
    """Return CSI (n_packets, n_rx, n_tx, n_subcarriers) and its subcarriers, less the lowest `skip_count`.

    The imaginary part is first. FeitCSI's own reader has it second, which mirrors every delay.
    """
    n_rx, n_tx, tone_count, frame_type = shape
    indices, subcarriers = _get_valid_tones(tone_count, frame_type)
    words = (
        gather_bytes(data, starts, 4 * n_rx * n_tx * tone_count)
        .view("<u4")
        .reshape(-1, n_rx, n_tx, tone_count)
    )
    csi = unpack_complex_pairs(words.take(indices[skip_count:], axis=-1), imag_first=True)
    return csi, subcarriers[skip_count:] if skip_count else subcarriers


class FeitCsi(RecordDecoder[Shape]):
    name = "feitcsi"
    display_name = "a FeitCSI file"
    signature = re.compile(rb"[\x01\x02][\x01\x02]....[^\x00][\x00-\x0f]\x00\x00", re.DOTALL)
    signature_span = (46, 56)

    def contains_record(self, head: bytes) -> bool:
        return b"MVMExtra" not in head and super().contains_record(head)  # PicoScenes embeds the same header

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        length, n_rx, n_tx, tones, rate = _HEADER.unpack_from(data, offset)
        if not (0 < n_rx < 3 and 0 < n_tx < 3 and 0 < tones < 4096 and length == 4 * n_rx * n_tx * tones):
            return None
        if (frame := infer_frame_type(tones, (rate & 7) - 1, self.is_version_1)) is None:
            return Layout(HEADER_BYTES + length, reason=UNKNOWN_SUBCARRIERS)
        keys = ((0, 4), (46, 48), (52, 56), (93, 94))
        return Layout(HEADER_BYTES + length, Shape(n_rx, n_tx, tones, frame), (0,), keys)

    def unpack(self, data: bytes, kind: Shape, parts: list[IntArray]) -> list[Batch]:
        starts = parts[0]
        csi, subcarriers = unpack_matrix(data, starts + HEADER_BYTES, kind)
        levels = gather_bytes(data, starts, 8, offset=60)[:, ::4]
        chains_dbm = np.where(levels > 0, -levels.astype(np.float32), np.nan)
        rssi_dbm = compute_total_dbm(chains_dbm)
        if not self.raw:
            scale_to_rssi(csi, chains_dbm if kind.n_rx == 2 else rssi_dbm)
        ticks_us = gather_numbers(data, starts, "<u4", CLOCK_OFFSET)
        return [Batch(starts, csi, subcarriers, ticks_us, rssi_dbm, gather_mac_addresses(data, starts + 68))]

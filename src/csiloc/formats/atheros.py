"""Logs of the Atheros CSI Tool."""

import re
import struct
from functools import cache
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.formats.decoder import NO_CSI, Batch, split_by_carrier
from csiloc.formats.records import (
    Layout,
    RecordDecoder,
    gather_bytes,
    gather_mac_addresses,
    gather_numbers,
    iterate_tiles,
)
from csiloc.formats.scaling import scale_to_rssi
from csiloc.formats.tones import get_occupied_subcarriers

HEADER_BYTES = 27
FLOOR_DBM = -95
"""The approximate reference level of the card's RSSI."""
WIDTHS_MHZ = {56: 20, 114: 40}
MARKERS = (0x00, 0xFF)
"""Some versions write one before each run, to give the byte order."""
_LEVELS_DBM = (np.r_[0:128, np.nan, -127:0] + FLOOR_DBM).astype(np.float32)
"""By an RSSI byte, which is signed. -128 marks an unused chain."""
_HEADERS = {order: struct.Struct(order + "H8xHH4x3B4xH") for order in "<>"}


class Shape(NamedTuple):
    n_rx: int
    n_tx: int
    tones: int
    order: str
    has_frame: bool


def compute_matrix_bytes(n_rx: int, n_tx: int, tones: int) -> int:
    return n_rx * n_tx * tones * 20 // 8


@cache
def _get_shifts(n_rx: int, n_tx: int, tones: int) -> Array:
    """Return the position (n_rx, n_tx, tones) of each 20-bit value in the word that ends with it."""
    value_indices = np.arange(tones * n_tx * n_rx).reshape(tones, n_tx, n_rx).T
    return np.where(value_indices % 2, 12, 8).astype(np.uint32, order="C")


def unpack_matrix(data: bytes, starts: IntArray, n_rx: int, n_tx: int, tones: int) -> Array:
    """Return CSI (n_packets, n_rx, n_tx, tones). A value is 10 bits of imaginary part, then 10 of real."""
    stream_count = n_rx * n_tx
    period = 1 + stream_count % 2  # the number of tones that fill whole bytes
    size = compute_matrix_bytes(n_rx, n_tx, tones) + 1
    parts = np.empty((len(starts), n_rx, n_tx, 2 * tones), np.float32)
    for tile in iterate_tiles(len(starts), size):
        block = gather_bytes(data, starts[tile] - 1, size)
        words = np.empty((len(block), n_rx, n_tx, tones), np.uint32)
        shape, strides = (len(block), tones // period), (size, period * stream_count * 20 // 8)
        for index in range(period * stream_count):
            tone, stream = divmod(index, stream_count)
            values = np.ndarray(shape, "<u4", block, index * 20 // 8, strides)
            words[:, stream % n_rx, stream // n_rx, tone::period] = values
        # Each part moves to the top of a 16-bit half, so that an arithmetic shift extends its sign.
        words >>= _get_shifts(n_rx, n_tx, tones)
        halves = words << 22
        words >>= 4
        words &= 0xFFC0
        halves |= words
        signed_parts = halves.view("<i2")
        signed_parts >>= 6
        parts[tile] = signed_parts
    return parts.view(np.complex64)


def scale_by_chain(csi: Array, total_dbm: FloatArray, chains_dbm: FloatArray) -> None:
    """Scale each chain of `csi` in place to `chains_dbm`, or where that is NaN to a share of `total_dbm`."""
    n_rx = csi.shape[1]
    used_dbm = chains_dbm[:, :n_rx].copy()
    if np.count_nonzero(np.isnan(used_dbm)):
        if n_rx < chains_dbm.shape[1]:  # chains are numbered as on the card; the CSI holds only those in use
            order = np.isnan(chains_dbm).argsort(axis=1, kind="stable")
            used_dbm = np.take_along_axis(chains_dbm, order[:, :n_rx], 1)
        share_dbm = total_dbm[:, None] - np.float32(10 * np.log10(n_rx))
        used_dbm = np.where(np.isnan(used_dbm), share_dbm, used_dbm)
    scale_to_rssi(csi, used_dbm)


class Atheros(RecordDecoder[Shape]):
    name = "atheros"
    display_name = "an Atheros log"
    signature = re.compile(rb"[\x38\x72][\x01-\x03][\x01-\x03]")
    signature_span = (18, 21)

    def matches_header(self, head: bytes) -> bool:
        return super().matches_header(head) or super().matches_header(head[1 : HEADER_BYTES + 1])

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        if (
            (layout := _measure_record(data, offset)) is None
            and data[offset] in MARKERS
            and _measure_record(data, offset + 1)
        ):
            return Layout(1, is_unambiguous=False)
        return layout

    def unpack(self, data: bytes, kind: Shape, parts: list[IntArray]) -> list[Batch]:
        starts, matrix_offsets, transmitter_offsets = parts
        csi = unpack_matrix(data, matrix_offsets, kind.n_rx, kind.n_tx, kind.tones)
        levels_dbm = _LEVELS_DBM.take(gather_bytes(data, starts, 4, offset=21))
        if not self.raw:
            scale_by_chain(csi, levels_dbm[:, 0], levels_dbm[:, 1:])
        batch = Batch(
            starts,
            csi,
            get_occupied_subcarriers("ht", WIDTHS_MHZ[kind.tones]),
            gather_numbers(data, starts, kind.order + "u8", offset=2),
            levels_dbm[:, 0].copy(),
            gather_mac_addresses(data, transmitter_offsets) if kind.has_frame else None,
        )
        carriers_mhz = gather_numbers(data, starts, kind.order + "u2", offset=12)
        return list(split_by_carrier(batch, carriers_mhz, unit_hz=1e6))


def _measure_record(data: bytes, offset: int) -> Layout[Shape] | None:
    for order, header in _HEADERS.items():
        length, csi_bytes, _, tones, n_rx, n_tx, frame_bytes = header.unpack_from(data, offset)
        if length != HEADER_BYTES - 2 + csi_bytes + frame_bytes:
            continue
        has_valid_shape = tones in WIDTHS_MHZ and 0 < n_rx < 4 and 0 < n_tx < 4
        if not has_valid_shape or csi_bytes < compute_matrix_bytes(n_rx, n_tx, tones):
            return Layout(2 + length, reason=NO_CSI, is_unambiguous=has_valid_shape)
        shape, keys = (
            Shape(n_rx, n_tx, tones, order, frame_bytes >= 16),
            ((0, 2), (10, 12), (18, 21), (25, 27)),
        )
        return Layout(2 + length, shape, (0, HEADER_BYTES, HEADER_BYTES + csi_bytes + 10), keys)
    return None

"""ESP-IDF's CSI buffer, as text logs, RuView and ESPectre all carry it.

A buffer is a list of (imaginary, real) pairs. Its subcarrier order depends on the chip and the channel,
and is inferred for each packet from the positions of its null subcarriers.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, lru_cache

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray
from csiloc.formats.decoder import UNKNOWN_SUBCARRIERS, Batch, parse_chip
from csiloc.formats.scaling import scale_to_rssi, unpack_complex_pairs
from csiloc.formats.tones import get_occupied_subcarriers

LLTF_PAIRS = 64
HT_LTF = "ht-ltf"
"""The value of `chip` that selects the HT training field in place of the legacy one."""
AMPLITUDES_ONLY = "with amplitudes in place of (imaginary, real) pairs"
STATED_ORDER_ODDS = 8
"""The factor by which another order must fit the nulls better, to overrule the secondary-channel column."""
_STATED_ORDER_FACTORS = np.array([[STATED_ORDER_ODDS, 1], [1, STATED_ORDER_ODDS]], float)
COMMON_ORDER_ODDS = 2
"""The same, for a rare order against a common one."""
MAX_NULL_MISFIT = 3
"""A null subcarrier holds noise of a count or two. Above this, the nulls do not identify the order."""
_MULTI_FIELD_PAIR_COUNTS = (64, 128, 188, 190, 192, 306)
"""The ESP32, S2, S3 and C3 give the legacy field, followed by up to two HT fields."""
# The C5 and C6 give one field, or two for STBC. By a field's pair count: its frame type and width in MHz.
_SINGLE_FIELDS = {
    53: ("legacy", 20), 57: ("ht", 20), 64: ("ht", 20), 117: ("ht", 40), 128: ("ht", 40),
    245: ("he", 20), 256: ("he", 20),
}  # fmt: skip
_C5_LLTF_SUBCARRIERS = np.r_[-26:0:2, 2:27:2]
"""In 12-bit mode, the C5 reports every second legacy subcarrier."""
_C5_PACKED_PAIRS = 53
"""That field as bytes: two for each 12-bit part, and two of padding."""


class Firmware(Enum):
    """What a packet's header says about its buffer."""

    UNKNOWN = auto()
    SINGLE_FIELD = auto()
    """A C5 or C6."""
    RADAR_CONSOLE = auto()
    """esp-csi's radar console, which removes the null subcarriers."""
    ESPECTRE_HT = auto()
    """ESPectre normalises every buffer to 64 ascending pairs, and names its training field."""
    ESPECTRE_LEGACY = auto()


@dataclass(frozen=True, eq=False)
class SubcarrierOrder:
    """One hypothesis for the subcarrier of each pair in a buffer."""

    pair_indices: IntArray
    """The index of each occupied subcarrier's pair."""
    subcarriers: IntArray
    null_indices: IntArray
    """The pairs that are about zero under this hypothesis."""


class BufferDecoder:
    """Decodes the buffers of one stream, and counts those that it skips in `skipped`."""

    def __init__(self, chip: str | None, raw: bool, skipped: Counter[str]) -> None:
        self._chip, self._is_version_1 = parse_chip(chip)
        self._raw = raw
        self._skipped = skipped
        self._last_valid_rssi_dbm = np.nan

    def fill_rssi(self, rssi_dbm: FloatArray, is_from_radio: bool) -> FloatArray:
        """Return the level to scale each packet to, from `rssi_dbm` (n_packets,) in stream order.

        A reading of 0 dBm or more is saturated or missing, so the last negative one stands for it.
        Before the first, it is 0 dBm where `is_from_radio`, and otherwise a placeholder, given as NaN.
        """
        is_valid = rssi_dbm < 0
        if self._is_version_1:
            return np.where(is_valid, rssi_dbm, np.nan)
        if (valid_count := np.count_nonzero(is_valid)) < len(is_valid):
            initial_dbm = np.fmin(self._last_valid_rssi_dbm, 0 if is_from_radio else np.nan)
            last_valid = np.maximum.accumulate(np.where(is_valid, np.arange(len(rssi_dbm)), -1))
            rssi_dbm = np.where(last_valid < 0, initial_dbm, rssi_dbm[last_valid]).astype(np.float32)
        if valid_count:
            self._last_valid_rssi_dbm = float(rssi_dbm[-1])
        return rssi_dbm

    def decode(
        self,
        packets: Batch,
        firmware: Firmware,
        scale_dbm: FloatArray,
        is_first_word_invalid: BoolArray,
        has_secondary_channel: BoolArray | None = None,
    ) -> Iterator[tuple[IntArray, Batch]]:
        """Yield the row indices and the batch for each subcarrier order that occurs in `packets`.

        `packets.csi` holds the buffers, as int16 of shape (n_packets, n_pairs, 2). The other arrays have
        shape (n_packets,). `scale_dbm` is the result of `fill_rssi`.
        """
        for rows, pairs, orders in self._normalize_encodings(packets.csi, firmware):
            secondary = None if has_secondary_channel is None else has_secondary_channel[rows]
            variants = 2 * choose_orders(pairs, orders, secondary) + is_first_word_invalid[rows]
            for variant in (distinct_variants := set(variants.tolist())):
                pair_indices, subcarriers = _get_valid_pairs(orders[variant // 2], bool(variant % 2))
                is_member = variants == variant if len(distinct_variants) > 1 else slice(None)
                members = rows[is_member]
                words = pairs[is_member].view("<u4")[..., 0].take(pair_indices, 1, mode="wrap")
                csi = unpack_complex_pairs(words, imag_first=True)[:, None, None]
                if not self._raw:
                    scale_to_rssi(csi, scale_dbm[members])
                selected = packets if len(members) == len(packets.csi) else packets.select(members)
                yield members, selected._replace(csi=csi, subcarriers=subcarriers)

    def _normalize_encodings(
        self, pairs: Array, firmware: Firmware
    ) -> Iterator[tuple[IntArray, Array, tuple[SubcarrierOrder, ...]]]:
        """Yield the row indices, signed pairs and candidate orders of each encoding in `pairs`."""
        rows = np.arange(len(pairs))
        if self._is_version_1 and (orders := list_orders(pairs.shape[1], firmware, self._chip)):
            yield rows, pairs, orders[:2] if firmware is Firmware.SINGLE_FIELD else orders
            return
        if pairs.shape[1] == _C5_PACKED_PAIRS and (is_packed := _is_packed_12_bit(pairs)).any():
            unpacked = _unpack_12_bit(pairs[is_packed])
            yield rows[is_packed], unpacked, list_orders(unpacked.shape[1], Firmware.SINGLE_FIELD, None)
            rows, pairs = rows[~is_packed], pairs[~is_packed]
        is_unsigned = ~(pairs < 0).any(axis=(1, 2))
        if np.count_nonzero(is_unsigned):
            is_amplitude = is_unsigned & _has_amplitude_nulls(pairs)
            self._skipped.update([AMPLITUDES_ONLY] * int(is_amplitude.sum()))
            pairs = np.where(is_unsigned[:, None, None], _restore_signs(pairs), pairs)
            rows, pairs = rows[~is_amplitude], pairs[~is_amplitude]
        if not (orders := list_orders(pairs.shape[1], firmware, self._chip)):
            self._skipped.update([UNKNOWN_SUBCARRIERS] * len(rows))
        elif len(rows):
            yield rows, pairs, orders


def _is_packed_12_bit(pairs: Array) -> BoolArray:
    """Return which buffers have the form of 12-bit parts: high bytes of 4 bits, and zero padding."""
    return ~(pairs[..., 1] >> 4).any(axis=1) & ~pairs[:, -1].any(axis=1) & pairs.any(axis=(1, 2))


def _unpack_12_bit(pairs: Array) -> Array:
    parts = (pairs[:, :-1, 1] << 12 | (pairs[:, :-1, 0] & 0xFF) << 4) >> 4
    return np.ascontiguousarray(parts).reshape(len(pairs), -1, 2)


def _has_amplitude_nulls(pairs: Array) -> BoolArray:
    """Return which buffers have the legacy field's nulls at one number a subcarrier, and not two."""
    numbers = pairs.reshape(len(pairs), -1)
    if numbers.shape[1] < LLTF_PAIRS:
        return np.zeros(len(pairs), bool)
    nulls = (numbers[:, order.null_indices] for order in _build_orders(LLTF_PAIRS, "legacy", 20))
    return ~np.logical_and(*(values.any(axis=1) for values in nulls)) & numbers.any(axis=1)


def _restore_signs(pairs: Array) -> Array:
    """Return `pairs` as signed bytes where they were printed unsigned, which makes them discontinuous."""
    signed = pairs.astype(np.int8).astype(np.int16)
    is_wrapped = (pairs.max(axis=(1, 2)) < 256) & (_measure_roughness(signed) < _measure_roughness(pairs))
    return np.where(is_wrapped[:, None, None], signed, pairs)


def _measure_roughness(pairs: Array) -> IntArray:
    """Return the total variation (n_packets,) of `pairs` along the subcarriers."""
    return np.abs(np.diff(pairs, axis=1)).sum(axis=(1, 2))


def _build_order(stored: IntArray, frame_type: str, width_mhz: int, offset: int = 0) -> SubcarrierOrder:
    """Return the order of a field that starts at pair `offset` and holds the subcarriers `stored`."""
    subcarriers = get_occupied_subcarriers(frame_type, width_mhz)
    edge = get_occupied_subcarriers("ht" if frame_type == "legacy" else frame_type, width_mhz)[-1]
    is_after_first_word = np.arange(len(stored)) + offset > 1
    guards = np.flatnonzero((np.abs(stored) > edge) & is_after_first_word)
    nulls = guards if len(guards) else np.flatnonzero(np.abs(stored) < np.abs(subcarriers).min())
    ascending = stored.argsort()
    pair_indices = ascending[stored[ascending].searchsorted(subcarriers)]
    return SubcarrierOrder(pair_indices + offset, subcarriers, nulls + offset)


@cache
def _build_orders(
    pair_count: int, frame_type: str, width_mhz: int, offset: int = 0
) -> tuple[SubcarrierOrder, ...]:
    """Return a field's FFT order (from DC upwards, then the negative subcarriers) and its ascending one."""
    ascending = np.arange(pair_count) - pair_count // 2
    fft_order = np.roll(ascending, -(pair_count // 2))
    return tuple(_build_order(stored, frame_type, width_mhz, offset) for stored in (fft_order, ascending))


def _list_single_field_orders(pair_count: int) -> tuple[SubcarrierOrder, ...]:
    orders = _build_orders(pair_count, *_SINGLE_FIELDS[pair_count]) if pair_count in _SINGLE_FIELDS else ()
    field_pairs = pair_count // 2
    if pair_count % 2 == 0 and field_pairs in _SINGLE_FIELDS:  # STBC: the first of two fields is used
        for order in _build_orders(field_pairs, *_SINGLE_FIELDS[field_pairs]):
            null_indices = np.concatenate([order.null_indices, order.null_indices + field_pairs])
            orders += (replace(order, null_indices=null_indices),)
    return orders


@lru_cache(256)
def list_orders(pair_count: int, firmware: Firmware, chip: str | None) -> tuple[SubcarrierOrder, ...]:
    """Return the orders that a buffer of `pair_count` pairs can have, which may be none.

    On the older chips, the first is the order without a secondary channel, and the second with one.
    """
    if firmware in (Firmware.ESPECTRE_HT, Firmware.ESPECTRE_LEGACY) and pair_count == LLTF_PAIRS:
        return _build_orders(LLTF_PAIRS, "ht" if firmware is Firmware.ESPECTRE_HT else "legacy", 20)[1:]
    if firmware is Firmware.RADAR_CONSOLE:
        legacy = get_occupied_subcarriers("legacy", 20)
        orders = tuple(_build_order(np.roll(legacy, shift), "legacy", 20) for shift in (len(legacy) // 2, 0))
        return orders if pair_count >= len(legacy) else ()
    if firmware is Firmware.SINGLE_FIELD and pair_count == len(_C5_LLTF_SUBCARRIERS):
        return (SubcarrierOrder(np.arange(pair_count), _C5_LLTF_SUBCARRIERS, np.arange(0)),)
    single_field = _list_single_field_orders(pair_count)
    if firmware is Firmware.SINGLE_FIELD or pair_count not in _MULTI_FIELD_PAIR_COUNTS:
        return single_field
    if chip != HT_LTF:
        return _build_orders(LLTF_PAIRS, "legacy", 20) + (single_field[:2] if pair_count > LLTF_PAIRS else ())
    ht20 = _build_orders(64, "ht", 20, LLTF_PAIRS)
    ht40 = _build_orders(121 if pair_count == 306 else 128, "ht", 40, LLTF_PAIRS)[0]
    ht20_stbc = _build_order(np.arange(-30, 32), "ht", 20, LLTF_PAIRS)
    ht_orders = {128: ht20, 188: (ht20_stbc,), 190: ht20[1:], 192: (ht40, ht40, ht20[0]), 306: (ht40,)}
    return ht_orders.get(pair_count, ())


@lru_cache(256)
def _tabulate_nulls(orders: tuple[SubcarrierOrder, ...]) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the buffer columns that are null in any of `orders`, and each order's mask and pair count."""
    indices = np.concatenate([order.null_indices for order in orders]).astype(np.intp)
    columns = np.union1d(2 * indices, 2 * indices + 1)
    membership = np.array([np.isin(columns // 2, order.null_indices) for order in orders], float)
    return columns, membership, np.maximum(membership.sum(axis=1, keepdims=True) / 2, 1)


@lru_cache(256)
def _get_valid_pairs(order: SubcarrierOrder, is_first_word_invalid: bool) -> tuple[IntArray, IntArray]:
    """Return the pair indices and the subcarriers of `order` that hold CSI."""
    # The first word is two pairs, of which only subcarrier +1 can be occupied.
    is_invalid = (order.subcarriers == 1) & (order.pair_indices < 2) & is_first_word_invalid
    return order.pair_indices[~is_invalid], order.subcarriers[~is_invalid]


def choose_orders(
    pairs: Array, orders: tuple[SubcarrierOrder, ...], has_secondary_channel: BoolArray | None
) -> IntArray:
    """Return the index in `orders` (n_packets,) that best fits each buffer of `pairs`."""
    if len(orders) == 1:
        return np.zeros(len(pairs), int)
    null_columns, membership, null_counts = _tabulate_nulls(orders)
    magnitudes = np.abs(pairs.reshape(len(pairs), -1).T[null_columns])
    misfit = membership.dot(magnitudes.astype(float)) / null_counts + 1
    if len(orders) == 2 and len(orders[0].null_indices) <= 6:
        # Without guard bands the only nulls are at DC, where the C5 writes the cyclic-shift angle for STBC.
        is_undecided = misfit.min(axis=0) > MAX_NULL_MISFIT
        if is_undecided.any():
            undecided = pairs[is_undecided]
            misfit[:, is_undecided] = [
                _measure_roughness(undecided[:, order.pair_indices]) for order in orders
            ]
    if len(orders) > 2:
        misfit[2:] *= COMMON_ORDER_ODDS
    if has_secondary_channel is not None:
        misfit[:2] /= _STATED_ORDER_FACTORS.take(has_secondary_channel, axis=1)
    return misfit.argmin(axis=0)

"""One amplitude scale for every tool: the square root of the signal-to-noise ratio."""

import math

import numpy as np

from csiloc.core.arrays import Array, FloatArray

NOISE_FLOOR_DBM = -92
"""The noise floor that the Intel tool assumes where the card gives none."""
NO_NOISE_DBM = -127
"""The noise floor that an Intel 5300 reports in monitor mode."""
NOMINAL_DBM = -50
"""The level of a packet with no RSSI, whose gain is unknown."""
_NEPERS_PER_DB = np.array(math.log(10) / 20, np.float32)
_NOISE_FLOOR_DBM = np.array(NOISE_FLOOR_DBM, np.float32)
_MAX_RSSI_DBM = np.array(0, np.float32)
_MIN_POWER = np.array(1e-30, np.float32)
_PART_BITS = np.array(16, np.uint32)


def unpack_complex_pairs(words: Array, imag_first: bool) -> Array:
    """Return complex64 from the 32-bit `words`, which each hold two 16-bit integers."""
    ordered = words >> _PART_BITS | words << _PART_BITS if imag_first else words
    return ordered.view("<i2").astype(np.float32).view(np.complex64)


def compute_power(csi: Array, kept_axis_count: int = 1) -> FloatArray:
    """Return the sum of |csi|² over all but the first `kept_axis_count` axes."""
    parts = csi.view(np.float32).reshape(*csi.shape[:kept_axis_count], -1)
    return np.vecdot(parts, parts)


def apply_gain(csi: Array, gain: FloatArray) -> None:
    """Multiply the C-contiguous `csi` in place by `gain`, which has the shape of its first axes."""
    parts = csi.view(np.float32).reshape(*gain.shape, -1)
    parts *= gain.astype(np.float32, copy=False)[..., None]


def scale_to_rssi(csi: Array, rssi_dbm: FloatArray) -> None:
    """Scale `csi` in place, so that a mean subcarrier, summed over streams, has the SNR of `rssi_dbm`.

    `rssi_dbm` has shape (n_packets,), or (n_packets, n_rx) to scale each antenna separately.
    """
    _scale_power(csi, compute_power(csi, rssi_dbm.ndim), csi.shape[-1], rssi_dbm)


def scale_mean_to_rssi(csi: Array, rssi_dbm: FloatArray) -> None:
    """Scale `csi` in place, so that a packet's mean finite value has the SNR of `rssi_dbm` (n_packets,)."""
    power = compute_power(csi)
    value_count: Array | int = csi[0].size
    if np.count_nonzero(np.isnan(power)):
        is_finite = np.isfinite(csi)
        power = compute_power(np.where(is_finite, csi, 0))
        value_count = is_finite.sum(axis=(1, 2, 3), dtype=np.float32)
    _scale_power(csi, power, value_count, rssi_dbm)


def _scale_power(csi: Array, power: FloatArray, value_count: Array | int, rssi_dbm: FloatArray) -> None:
    if np.count_nonzero(is_valid := rssi_dbm <= _MAX_RSSI_DBM) < is_valid.size:
        rssi_dbm = np.where(is_valid, rssi_dbm, NOMINAL_DBM)
    amplitude = np.exp((rssi_dbm - _NOISE_FLOOR_DBM) * _NEPERS_PER_DB)
    apply_gain(csi, amplitude * np.sqrt(value_count / (power + _MIN_POWER)))


def compute_total_dbm(chains_dbm: FloatArray) -> FloatArray:
    """Return the total power (n_packets,) of `chains_dbm` (n_packets, n_rx), where NaN is an absent chain."""
    total_mw = np.fmax(10 ** (chains_dbm / 10), 0).sum(axis=1)
    return 10 * np.log10(np.where(total_mw > 0, total_mw, np.nan))

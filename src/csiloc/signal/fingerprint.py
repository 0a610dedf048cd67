"""Statistics of a window's packets that are invariant to a card's gain, clock and phase jumps."""

from functools import lru_cache

import numpy as np

from csiloc.core.arrays import Array, ComplexArray, FloatArray
from csiloc.signal.phase import normalize_phasors
from csiloc.signal.windows import Packets

OUTLIER_POWER_RATIO = 5.0
"""A packet is an outlier where its squared deviation is this many times its window's mean."""
DB_PER_NEPER = 20 / np.log(10)
AMPLITUDE_BIN_COUNT = 64
PHASE_BIN_COUNT = 15
"""About 1 MHz a bin in a 20 MHz channel, which is below the coherence bandwidth indoors."""
DELAY_TAP_COUNT = 8


@lru_cache(maxsize=32)
def _build_bin_weights(size: int, bin_count: int, dtype: np.dtype) -> Array:
    is_member = (np.arange(size) * bin_count // size)[:, None] == np.arange(bin_count)
    return (is_member / is_member.sum(axis=0)).astype(dtype)


@lru_cache(maxsize=32)
def _build_delay_basis(size: int) -> FloatArray:
    """Return a tapered DFT (size, 2 * DELAY_TAP_COUNT), with real and imaginary parts interleaved."""
    basis = np.exp(-2j * np.pi * np.outer(np.arange(size), np.arange(1, DELAY_TAP_COUNT + 1)) / size)
    return (basis * np.hanning(size + 2)[1:-1, None] / size).astype(np.complex64).view(np.float32)


def average_bins(values: Array, bin_count: int) -> Array:
    """Average neighbours on the last axis of `values`, so that at most `bin_count` remain."""
    size = values.shape[-1]
    if size <= bin_count:
        return values
    weights = _build_bin_weights(size, bin_count, values.dtype)
    return (values.reshape(-1, size) @ weights).reshape(*values.shape[:-1], bin_count)


def _compute_rms(amplitude: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the RMS of each stream (n_packets, n_rx, n_tx, 1), NaN if it is zero, and of each packet."""
    power = np.einsum("...k,...k->...", amplitude, amplitude)[..., None] / amplitude.shape[-1]
    is_live = power > 0
    total = np.where(is_live, power, 0).sum(axis=(1, 2), keepdims=True)
    total /= is_live.sum(axis=(1, 2), keepdims=True)
    return np.sqrt(np.where(is_live, power, np.nan)), np.sqrt(total)


@np.errstate(invalid="ignore", divide="ignore")
def remove_outlier_packets(packets: Packets) -> Packets:
    """Return `packets` without those whose amplitude shape deviates far from their window's mean."""
    amplitude = np.abs(packets.csi)
    amplitude *= 1 / _compute_rms(amplitude)[1]
    deviation = amplitude.reshape(len(amplitude), np.prod(amplitude.shape[1:]))
    deviation -= packets.mean(deviation)[packets.window]
    deviation[np.isnan(deviation)] = 0
    power = np.vecdot(deviation, deviation)
    is_kept = power <= OUTLIER_POWER_RATIO * packets.mean(power)[packets.window]
    return packets if is_kept.all() else packets.select(is_kept)


@np.errstate(invalid="ignore", divide="ignore")
def extract_fingerprint(packets: Packets) -> dict[str, FloatArray]:
    """Return named statistics (n_windows, n_values) of the windows of `packets`. NaN is missing.

    Complex statistics have their real and imaginary parts interleaved.
    """
    amplitude = np.abs(packets.csi)
    stream_rms, packet_rms = _compute_rms(amplitude)
    amplitude *= 1 / stream_rms
    statistics = _compute_amplitude_statistics(packets, amplitude, stream_rms, packet_rms)
    if np.iscomplexobj(packets.csi) and np.prod(amplitude.shape[1:3]) > 1:
        statistics |= _compute_phase_statistics(packets, packets.csi * (1 / stream_rms))
    return {
        name: np.ascontiguousarray(values, np.complex64 if np.iscomplexobj(values) else np.float32)
        .reshape(len(values), -1)
        .view(np.float32)
        for name, values in statistics.items()
    }


def _compute_amplitude_statistics(
    packets: Packets, shape: FloatArray, stream_rms: FloatArray, packet_rms: FloatArray
) -> dict[str, Array]:
    """`shape` (n_packets, n_rx, n_tx, n_subcarriers) is the amplitude divided by `stream_rms`."""
    mean_shape = packets.mean(shape)
    balance = packets.mean(np.log(stream_rms / packet_rms))
    # Automatic gain control changes the CSI's own level, but not the RSSI.
    level = np.where(
        np.isfinite(packets.rssi_dbm), packets.rssi_dbm / DB_PER_NEPER, np.log(packet_rms.ravel())
    )
    statistics = {"level": balance + packets.mean(level)[:, None, None, None]}
    # Amplitude-only arrays may stack several radios as streams, which share no gain.
    if np.iscomplexobj(packets.csi) and np.prod(balance.shape[1:]) > 1:
        statistics["balance"] = balance
    statistics["amplitude"] = average_bins(mean_shape * np.exp(balance), AMPLITUDE_BIN_COUNT)
    statistics["log-shape"] = average_bins(np.log(mean_shape + 0.1), AMPLITUDE_BIN_COUNT)
    if (size := shape.shape[-1]) >= 1.5 * DELAY_TAP_COUNT:
        # The power's ripple across the band gives the paths' relative delays, whatever their phases.
        taps = ((shape.reshape(-1, size) ** 2 - 1) @ _build_delay_basis(size)).view(np.complex64)
        profile = np.log(np.abs(taps) + 1e-4).reshape(len(shape), np.prod(shape.shape[1:3]), DELAY_TAP_COUNT)
        statistics["delay-profile"] = packets.mean(profile).mean(axis=1)
    return statistics


def _compute_phase_statistics(packets: Packets, csi: ComplexArray) -> dict[str, Array]:
    """`csi` (n_packets, n_rx, n_tx, n_subcarriers) has unit RMS in each stream."""
    _, n_rx, n_tx, _ = csi.shape
    statistics = {}
    if n_rx > 1:
        pairs = zip(*np.triu_indices(n_rx, 1), strict=True)
        conjugate = csi.conj()
        products = [
            average_bins(csi[:, first] * conjugate[:, second], PHASE_BIN_COUNT) for first, second in pairs
        ]
        product = np.stack(products, axis=1)
        band_mean = average_bins(product, 1)
        phase_difference = normalize_phasors(band_mean[:, :, :1])
        statistics["rx-residual-phase"] = packets.mean(product * phase_difference.conj())
        # Doubling the phase difference removes jumps of pi.
        statistics["rx-phase"] = packets.mean(product * phase_difference)
        statistics["rx-band-phase"] = packets.mean(band_mean * normalize_phasors(band_mean))
        statistics["rx-coherence"] = packets.mean(np.abs(band_mean))
        slope = np.vecdot(csi[..., :-1], csi[..., 1:])
        statistics["rx-delay"] = np.angle(packets.mean(slope * slope.sum(axis=1, keepdims=True).conj()))
    if n_tx > 1:
        product = average_bins(csi[:, :, 1:] * csi[:, :, :1].conj(), PHASE_BIN_COUNT)
        phase_difference = normalize_phasors(product.sum(axis=(1, 3), keepdims=True))
        statistics["tx-residual-phase"] = packets.mean(product * phase_difference.conj())
    return statistics

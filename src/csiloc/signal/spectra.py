"""Doppler and angle-delay power spectra of CSI, for plots and for users' own models."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from csiloc.core.arrays import Array, BoolArray, FloatArray
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.signal.antenna_ratio import compute_antenna_ratio
from csiloc.signal.doppler import OUTLIER_RATIO, SUBCARRIER_HZ
from csiloc.signal.phase import make_phasors
from csiloc.signal.raw_windows import validate_packets, validate_subcarriers

MIN_POWER = 1e-30
"""Added to a divisor, so that a window without signal gives zeros."""
MIN_POWER_DB = -70
"""Below the quantisation noise of any card, relative to the static channel."""
MAX_DOPPLER_HZ = 80.0
"""Walking at 2 m/s towards both radios shifts a 6 GHz carrier by this much."""
FREQUENCY_COUNT = 81
BATCH_VALUES = 1 << 20
"""A spectrogram is computed in batches of about this many CSI values, which bounds temporary memory."""


class Spectrogram(NamedTuple):
    """Doppler spectra over time."""

    time_s: FloatArray
    """(n_segments,): the middle of each segment. Packet numbers where the capture has no clock."""
    frequencies_hz: FloatArray
    """(n_frequencies,): Doppler shifts. Cycles per packet where the capture has no clock."""
    power: FloatArray
    """(n_segments, n_frequencies): relative to the static channel."""


def compute_doppler_spectrum(csi: ArrayLike, time_s: ArrayLike, frequencies_hz: ArrayLike) -> FloatArray:
    """Return the Hann-windowed periodogram of the channel's variation, at the packets' own times.

    Complex CSI from two or more receive antennas is divided by a beam at the static paths, which removes
    the card's gain and phase noise. A positive frequency then means that a path shortens. Other CSI is
    reduced to gain-normalised amplitudes, whose spectrum is symmetric. Outlier packets are skipped.

    Args:
        csi: Shape (..., n_packets, n_rx, n_tx, n_subcarriers). Only the first transmit stream is used.
        time_s: Each packet's time in seconds, of shape (n_packets,) or (..., n_packets). Gaps are allowed.
        frequencies_hz: Doppler shifts in hertz, of shape (n_frequencies,).

    Returns:
        Power relative to the static channel, of shape (..., n_frequencies).
    """
    csi = _fill_missing(validate_packets(csi))
    *batch_shape, packet_count, n_rx, _, n_subcarriers = csi.shape
    try:
        times = np.broadcast_to(np.asarray(time_s, float), (*batch_shape, packet_count))
    except ValueError:
        raise InputError(f"time_s must have one value for each of {packet_count} packets") from None
    segments = csi[..., 0, :].reshape(-1, packet_count, n_rx, n_subcarriers)
    values = _remove_card_noise(segments).reshape(len(segments), packet_count, -1)
    elapsed_s = (times - times[..., :1]).reshape(-1, packet_count)
    # The window extends one packet interval past each end, so that no packet has zero weight.
    fraction = elapsed_s / (elapsed_s[:, -1:] + MIN_POWER)
    weights = np.sin(np.pi * (1 + fraction * (packet_count - 1)) / (packet_count + 1), dtype=np.float32) ** 2
    weights *= _find_inliers(values)
    weights /= weights.sum(axis=1, keepdims=True)
    static = weights[:, None] @ values
    angles = -2 * np.pi * np.asarray(frequencies_hz, float).reshape(-1, 1) * elapsed_s[:, None]
    transform = (make_phasors(angles) * weights[:, None]) @ (values - static)
    power = np.vecdot(transform, transform).real / (np.vecdot(static, static).real + MIN_POWER)
    return power.reshape(*batch_shape, -1)


def compute_doppler_spectrogram(
    capture: Capture, segment_packets: int = 32, hop_packets: int | None = None
) -> Spectrogram:
    """Return `compute_doppler_spectrum` for overlapping segments of a capture.

    Args:
        capture: The packets of one transmitter.
        segment_packets: The number of packets in a segment, at least 2.
        hop_packets: The number of packets from one segment to the next. Default: a quarter of a segment.

    Returns:
        The tuple `(time_s, frequencies_hz, power)`, with `power` of shape (n_segments, n_frequencies). The
        frequencies extend to half the packet rate, or to 80 Hz if that is less.
    """
    if not isinstance(capture, Capture):
        raise InputError(
            f"capture must be a Capture, got {type(capture).__name__}; use csiloc.Capture(array)"
        )
    if not 2 <= segment_packets <= len(capture):
        raise InputError(f"segment_packets must be from 2 to {len(capture)}, got {segment_packets}")
    hop_packets = max(1, segment_packets // 4) if hop_packets is None else hop_packets
    if hop_packets < 1:
        raise InputError(f"hop_packets must be at least 1, got {hop_packets}")
    time_s = capture.time_s
    if time_s is None or time_s[-1] == time_s[0]:
        time_s = np.arange(len(capture), dtype=float)
    indices = np.arange(0, len(capture) - segment_packets + 1, hop_packets)[:, None] + np.arange(
        segment_packets
    )
    interval_s = np.median(np.ptp(time_s[indices], axis=1)) / (segment_packets - 1)
    max_frequency_hz = 0.5 / max(float(interval_s), 0.5 / MAX_DOPPLER_HZ)
    frequencies_hz = np.linspace(-max_frequency_hz, max_frequency_hz, FREQUENCY_COUNT)
    first_stream = capture.csi[:, :, :1]
    batch_count = min(len(indices), 1 + indices.size * first_stream[0].size // BATCH_VALUES)
    spectra = [
        compute_doppler_spectrum(first_stream[batch], time_s[batch], frequencies_hz)
        for batch in np.array_split(indices, batch_count)
    ]
    return Spectrogram(time_s[indices].mean(axis=1), frequencies_hz, np.concatenate(spectra))


def _find_inliers(values: Array) -> BoolArray:
    """Return a mask (n_segments, n_packets) of the packets of `values` that are near their segment's mean."""
    deviation = values - values.mean(axis=1, keepdims=True)
    power = np.vecdot(deviation, deviation).real
    return power <= OUTLIER_RATIO * np.median(power, axis=1, keepdims=True)


@np.errstate(invalid="ignore", divide="ignore")
def _remove_card_noise(segments: Array) -> Array:
    """Return `segments` (n_segments, n_packets, n_rx, n_subcarriers) without per-packet gain and phase."""
    if np.iscomplexobj(segments) and segments.shape[2] > 1:
        return compute_antenna_ratio(segments, segments.shape[3]).transpose(2, 3, 0, 1)
    amplitude = np.abs(segments)
    return amplitude / (amplitude.mean(axis=(2, 3), keepdims=True) + MIN_POWER)


def compute_angle_delay_spectrum(
    csi: ArrayLike,
    subcarriers: ArrayLike | None,
    angles_deg: ArrayLike,
    delays_ns: ArrayLike,
    *,
    antenna_spacing: float = 0.5,
    subcarrier_spacing_hz: float = SUBCARRIER_HZ,
) -> FloatArray:
    """Return the Bartlett (delay-and-sum) spectrum of a uniform linear array, averaged over packets.

    A packet's timing offset is unknown, so delays are relative to its power-weighted mean delay. Angles are
    physical only where the antennas' phase offsets have been calibrated.

    Args:
        csi: Complex, of shape (..., n_packets, n_rx, n_tx, n_subcarriers).
        subcarriers: Signed OFDM indices, ascending, of shape (n_subcarriers,). None for consecutive ones.
        angles_deg: Angles from broadside in degrees, positive towards the last antenna: (n_angles,).
        delays_ns: Relative delays in nanoseconds, of shape (n_delays,).
        antenna_spacing: The distance between neighbouring antennas, in wavelengths.
        subcarrier_spacing_hz: The frequency step of one OFDM index, in hertz.

    Returns:
        Shape (..., n_angles, n_delays). A channel with a single path peaks at 1.
    """
    csi = _fill_missing(validate_packets(csi))
    indices = validate_subcarriers(subcarriers, csi.shape[-1])
    if not np.iscomplexobj(csi):
        raise InputError("csi must be complex for an angle-delay spectrum, got amplitudes")
    if len(indices) < 2:
        raise InputError("csi must have at least 2 subcarriers for an angle-delay spectrum, got 1")
    steps = np.diff(indices)
    step = np.sort(steps)[len(steps) // 2]
    products = (csi[..., 1:] * csi[..., :-1].conj())[..., steps == step]
    slope_rad = np.angle(products.sum(axis=(-3, -2, -1), keepdims=True)) / step
    aligned = csi * make_phasors(-slope_rad * indices)
    delay_steering = make_phasors(
        2e-9 * np.pi * subcarrier_spacing_hz * np.outer(indices, np.asarray(delays_ns))
    )
    profiles = aligned @ delay_steering
    covariance = np.einsum("...patd,...pbtd->...abd", profiles, profiles.conj())
    antenna_offsets = antenna_spacing * np.arange(csi.shape[-3])
    steering = make_phasors(
        2 * np.pi * np.outer(np.sin(np.radians(np.asarray(angles_deg, float))), antenna_offsets)
    )
    power = np.einsum("na,...abd,nb->...nd", steering.conj(), covariance, steering).real
    total_power = np.square(np.abs(csi)).sum(axis=(-4, -3, -2, -1)) * csi.shape[-3] * csi.shape[-1]
    return np.maximum(power, 0) / (total_power[..., None, None] + MIN_POWER)


def convert_to_db(power: FloatArray) -> FloatArray:
    """Return the relative `power` in decibels, limited below to MIN_POWER_DB."""
    return 10 * np.log10(np.maximum(power, 10 ** (MIN_POWER_DB / 10)))


def _fill_missing(csi: Array) -> Array:
    return np.where(np.isfinite(csi), csi, 0)

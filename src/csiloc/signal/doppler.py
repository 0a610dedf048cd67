"""The Doppler shift, power and delay of the reflection from a moving person, on each link."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from csiloc.core.arrays import ComplexArray, FloatArray, IntArray
from csiloc.core.links import Link
from csiloc.core.site import SPEED_OF_LIGHT_M_S
from csiloc.signal.antenna_ratio import compute_antenna_ratio, compute_packet_mean
from csiloc.signal.fingerprint import average_bins
from csiloc.signal.phase import make_phasors, normalize_phasors
from csiloc.signal.windows import Packets, Windows
from csiloc.stats.finite import compute_finite_median

SUBCARRIER_HZ = 312.5e3
"""The subcarrier spacing of 802.11a, g, n and ac."""
SEGMENT_S = 0.25
"""A walker's shift is constant for about this long, so longer windows are measured in segments."""
MIN_SEGMENT_PACKETS = 8
MIN_SEGMENT_S = 0.08
"""Fewer packets give no noise floor, and a shorter segment resolves no more than 12 Hz."""
SHIFTS_HZ = np.arange(-70, 71, 2, dtype=np.float32)
"""Up to 2 m/s straight towards both radios, at 5 GHz."""
EXCESS_PATHS_M = np.arange(-9, 30.1, 1.5, dtype=np.float32)
"""A reflection's path length less that of the static paths, in tenths of the resolution at 20 MHz."""
EXCESS_PATH_DECAY_M = 3.0
"""Second-order reflections arrive later and have other shifts, so the weight decays over this length."""
SHIFT_NOISE_HZ = 2.5
"""Limbs swing, so even a narrow spectral line has this standard deviation from the torso's shift."""
LINE_WIDTH_NOISE = 0.8
"""The further standard deviation of the shift, as a fraction of the line's width."""
CENTROID_EXPONENT = 3
"""The shift is the centroid of this power of the spectrum: between its limb-biased mean and its peak."""
TAPER_FRACTION = 0.125
"""The fraction at each end of a segment that its Tukey window tapers."""
NOISE_FLOOR_QUANTILE = 0.6
"""The shifts with the least power, up to this fraction of all, give the noise floor."""
DETECTION_RATIO = 5.0
"""Noise alone seldom raises the power at a shift to this multiple of the noise floor."""
OUTLIER_RATIO = 6.0
"""A packet is dropped where its squared deviation exceeds this multiple of its segment's median."""
MIN_DETECTED_POWER = 1e-9
"""Weaker reflections are single-precision rounding errors."""
BIN_WIDTH_HZ = 1.9e6
"""Subcarriers are averaged into bins this wide, which attenuates the longest excess path by 0.5 dB."""
MIN_BIN_COUNT = 10
"""Those of a 20 MHz channel. An array without subcarrier numbers understates its bandwidth."""
MIN_RELATIVE_GAIN = 0.02
"""Weaker components of the delay transform hold under a thousandth of any path's power."""
MAX_BATCH_VALUES = 2**19
"""The CSI values of a batch of segments, which bound its temporary arrays."""


class DopplerMeasurements(NamedTuple):
    """The last axis of the array from `estimate_doppler`, by name."""

    shift_hz: FloatArray
    """Positive while the path by way of the person shortens. 0 where no reflection is detected."""
    variance_hz2: FloatArray
    nyquist_hz: FloatArray
    """Half the packet rate. A larger shift is aliased."""
    detection_rate: FloatArray
    """The fraction of the window's segments with a moving reflection. Where 0, the next two are NaN."""
    power_db: FloatArray
    """Relative to the static paths."""
    excess_path_m: FloatArray
    """The reflection's path length less the static paths'. NaN where subcarrier indices are unknown."""

    @classmethod
    def from_features(cls, features: FloatArray) -> Self:
        """Return views of `features` (..., n_fields)."""
        return cls(*(features[..., index] for index in range(len(cls._fields))))


def estimate_doppler(windows: Windows) -> FloatArray:
    """Return the fields of DopplerMeasurements for `windows`, with shape (n_windows, n_links, n_fields).

    A link with one antenna, amplitudes only or too few packets gives NaN.
    """
    pairs = zip(windows.link_config.links, windows.links, strict=True)
    return np.stack([_measure_link(link, packets) for link, packets in pairs], axis=1)


def _measure_link(link: Link, packets: Packets) -> FloatArray:
    """Return the mean measurements (n_windows, n_fields) of the segments in each window of `packets`."""
    means = np.full((len(packets.counts), len(DopplerMeasurements._fields)), np.nan)
    if link.n_rx < 2 or not link.has_phase or not len(packets.time_s):
        return means
    window, starts, packet_counts = _split_into_segments(packets)
    measurements = np.empty((len(starts), means.shape[1]))
    for packet_count in np.unique(packet_counts):
        segments = np.flatnonzero(packet_counts == packet_count)
        batch_count = 1 + len(segments) * packet_count * link.n_rx * len(link.subcarriers) // MAX_BATCH_VALUES
        for batch in np.array_split(segments, min(batch_count, len(segments))):
            index = starts[batch, None] + np.arange(packet_count)
            csi = packets.csi[index, :, 0]
            measurements[batch] = _measure_segments(csi, packets.time_s[index], link.subcarriers)
    totals, counts = np.zeros((2, *means.shape))
    np.add.at(totals, window, np.nan_to_num(measurements))
    np.add.at(counts, window, np.isfinite(measurements))
    np.divide(totals, counts, out=means, where=counts > 0)
    # The errors of a window's segments are partly correlated, so the variance falls as the square root.
    variance_index = DopplerMeasurements._fields.index("variance_hz2")
    means[:, variance_index] /= np.sqrt(counts[:, variance_index].clip(1))
    return means


def _split_into_segments(packets: Packets) -> tuple[IntArray, IntArray, IntArray]:
    """Return the window, first packet and packet count of each usable segment of `packets`."""
    window = packets.window
    time_s = packets.time_s
    elapsed_s = time_s - time_s[packets.edges[window]]
    span_s = elapsed_s[packets.edges[window + 1] - 1]
    segment_count = np.round(span_s / SEGMENT_S).clip(1)
    segment = np.minimum(elapsed_s * segment_count // span_s.clip(MIN_SEGMENT_S), segment_count - 1)
    starts = np.flatnonzero(np.diff(window, prepend=-1) | (np.diff(segment, prepend=-1) != 0))
    counts = np.diff(starts, append=len(time_s))
    duration_s = time_s[starts + counts - 1] - time_s[starts]
    is_usable = (counts >= MIN_SEGMENT_PACKETS) & (duration_s >= MIN_SEGMENT_S)
    return window[starts[is_usable]], starts[is_usable], counts[is_usable]


@lru_cache(maxsize=16)
def _build_delay_transform(subcarriers: tuple[int, ...]) -> tuple[ComplexArray, ComplexArray]:
    """Return the inverse DFT from the frequency bins of `subcarriers` to EXCESS_PATHS_M, as two factors.

    The bandwidth resolves few paths, so the first (rank, n_bins) gives few components. The second (rank,
    n_excess_paths) has orthonormal rows, so the components already have the total power of the paths.
    """
    bin_count = max(MIN_BIN_COUNT, round((subcarriers[-1] - subcarriers[0]) * SUBCARRIER_HZ / BIN_WIDTH_HZ))
    centres = average_bins(np.array(subcarriers, float), bin_count)
    cycles = SUBCARRIER_HZ / SPEED_OF_LIGHT_M_S * np.outer(centres, EXCESS_PATHS_M)
    left, gains, right = np.linalg.svd(make_phasors(2 * np.pi * cycles) / len(centres), full_matrices=False)
    is_kept = gains > MIN_RELATIVE_GAIN * gains[0]
    return (left * gains).T[is_kept], right[is_kept]


def _compute_doppler_spectra(
    ratio: ComplexArray,
    mean: ComplexArray,
    time_s: FloatArray,
    projection: ComplexArray,
    shifts_hz: FloatArray,
) -> ComplexArray:
    """Return the moving paths (n_segments, n_shifts, n_rx * rank), relative to the static paths.

    `ratio` is from `compute_antenna_ratio`, at `time_s` (n_segments, n_packets), and is overwritten.
    `mean` is its mean over the packets, and `projection` the first factor of the delay transform.
    The squares are powers in a step of SHIFTS_HZ.
    """
    n_rx, n_bins, n_segments, n_packets = ratio.shape
    segments = ratio.reshape(-1, n_segments, n_packets).transpose(1, 0, 2)
    ratio -= mean
    parts = ratio.view(np.float32).reshape(n_rx * n_bins, -1)
    squares = np.einsum("ij,ij->j", parts, parts)
    deviation = (squares[::2] + squares[1::2]).reshape(time_s.shape)
    elapsed_s = (time_s - time_s[:, :1]).astype(np.float32)
    edge_distance = 0.5 - np.abs(elapsed_s / elapsed_s[:, -1:] - 0.5) + 1 / n_packets
    weight = np.sin(np.pi / 2 * np.minimum(edge_distance / TAPER_FRACTION, 1)) ** 2
    weight *= deviation <= OUTLIER_RATIO * compute_finite_median(deviation, axis=1)[:, None]
    weight /= weight.sum(axis=1, keepdims=True)
    offset = np.matvec(segments, weight.astype(ratio.dtype)).T.reshape(mean.shape)
    ratio -= offset
    ratio *= normalize_phasors(mean + offset).conj()

    components = (projection @ ratio.reshape(n_rx, n_bins, -1)).reshape(-1, n_segments, n_packets)
    noise_bandwidth_hz = n_packets / elapsed_s[:, -1] * np.vecdot(weight, weight)
    components *= weight * np.sqrt((SHIFTS_HZ[1] - SHIFTS_HZ[0]) / noise_bandwidth_hz)[:, None]
    # A non-uniform DFT at the packets' own times is unaffected by packet loss and jitter.
    basis = make_phasors(np.multiply.outer(-2 * np.pi * shifts_hz, elapsed_s))
    return basis.transpose(1, 0, 2) @ components.transpose(1, 2, 0)


@np.errstate(divide="ignore", invalid="ignore")
def _measure_segments(csi: ComplexArray, time_s: FloatArray, subcarriers: tuple[int, ...]) -> FloatArray:
    """Return measurements (n_segments, n_fields) of `csi` (n_segments, n_packets, n_rx, n_subcarriers).

    The packets are at `time_s` (n_segments, n_packets), and have the OFDM indices `subcarriers`.
    """
    projection, expansion = _build_delay_transform(subcarriers)
    ratio = compute_antenna_ratio(csi, projection.shape[1])
    mean = compute_packet_mean(ratio)
    has_two_antennas = mean[..., 0].any(axis=1).sum(axis=0) > 1
    nyquist_hz = (time_s.shape[1] - 1) / (time_s[:, -1] - time_s[:, 0]) / 2
    shifts_hz = SHIFTS_HZ[np.abs(SHIFTS_HZ) <= nyquist_hz.max()]
    spectra = _compute_doppler_spectra(ratio, mean, time_s, projection, shifts_hz)

    is_in_band = np.abs(shifts_hz) <= nyquist_hz[:, None]
    power = np.vecdot(spectra, spectra).real
    noise_count = np.ceil(NOISE_FLOOR_QUANTILE * is_in_band.sum(axis=1, keepdims=True)).astype(np.intp)
    in_band_power = np.where(is_in_band, power, np.inf)
    is_noise = in_band_power <= np.take_along_axis(np.sort(in_band_power), noise_count - 1, axis=1)
    noise_weight = is_noise / is_noise.sum(axis=1, keepdims=True, dtype=np.float32)
    threshold = DETECTION_RATIO * np.vecdot(noise_weight, power) + MIN_DETECTED_POWER
    is_detected = (power * is_in_band).max(axis=1) > threshold

    result = np.full((len(time_s), len(DopplerMeasurements._fields)), np.nan)
    fields = DopplerMeasurements.from_features(result)
    fields.shift_hz[:] = 0
    fields.variance_hz2[:] = SHIFT_NOISE_HZ**2
    fields.nyquist_hz[:] = nyquist_hz
    fields.detection_rate[:] = is_detected
    if len(rows := np.flatnonzero(is_detected)):
        paths = spectra[rows].reshape(-1, len(expansion)) @ expansion
        path_power = np.square(np.abs(paths)).reshape(len(rows), len(shifts_hz), len(ratio), -1)
        path_power = np.einsum("sfap->sfp", path_power)
        signal = (path_power - noise_weight[rows, None] @ path_power) * is_in_band[rows, :, None]
        fields.shift_hz[rows], variance_hz2, excess_path_m = _measure_lines(signal, shifts_hz)
        fields.variance_hz2[rows] += LINE_WIDTH_NOISE**2 * variance_hz2
        fields.power_db[rows] = 10 * np.log10(np.einsum("sfp->sp", signal).max(axis=1))
        fields.excess_path_m[rows] = excess_path_m if subcarriers[0] < 0 else np.nan
    result[~has_two_antennas] = np.nan
    return result


def _measure_lines(signal: FloatArray, shifts_hz: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the shift, the squared width and the excess path (n_segments,) of each spectral line.

    `signal` (n_segments, n_shifts, n_excess_paths) is the power above the noise floor, at `shifts_hz`.
    """
    delay_weight = np.exp(-np.maximum(EXCESS_PATHS_M, 0) / EXCESS_PATH_DECAY_M)
    line = np.maximum(signal @ delay_weight, 0, dtype=float) ** CENTROID_EXPONENT
    line /= line.sum(axis=1, keepdims=True)
    shift_hz = line @ shifts_hz
    variance_hz2 = np.vecdot(line, (shifts_hz - shift_hz[:, None]) ** 2)
    return shift_hz, variance_hz2, EXCESS_PATHS_M[np.vecmat(line.astype(np.float32), signal).argmax(axis=1)]

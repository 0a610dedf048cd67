"""The static multipath component of a channel, and the residual that a person adds to it."""

import numpy as np

from csiloc.core.arrays import Array, BoolArray, ComplexArray, FloatArray, IntArray
from csiloc.signal.phase import make_phasors, normalize_phasors
from csiloc.signal.windows import Packets

SAMPLED_PACKET_COUNT = 25
MAX_SUBCARRIERS = 128
OUTLIER_DISTANCE_RATIO = 1.75
"""A packet is an outlier where it is this many times as far from the window's centre as the median packet."""
TRIMMING_STEPS = 1
SQUARE_RESOLUTION = 1e-5
"""Of a squared distance from dot products in single precision, relative to the squared norm."""
BATCH_WINDOW_COUNT = 64
"""This many windows' packets fit in a processor's cache, which halves the time."""


def get_subcarrier_slice(subcarrier_count: int) -> slice:
    """Return the slice that keeps at most MAX_SUBCARRIERS of `subcarrier_count` subcarriers."""
    return slice(None, None, -(-subcarrier_count // MAX_SUBCARRIERS))


def sample_packets(packets: Packets) -> Array:
    """Return evenly spaced `packets` (n_windows, SAMPLED_PACKET_COUNT, n_rx, n_subcarriers), padded with NaN.

    Only the first transmit stream is kept.
    """
    counts = packets.counts[:, None]
    slot = np.arange(SAMPLED_PACKET_COUNT)
    csi = packets.csi[:, :, 0, get_subcarrier_slice(packets.csi.shape[-1])]
    samples = np.full((len(counts), SAMPLED_PACKET_COUNT, *csi.shape[1:]), np.nan, csi.dtype)
    index = packets.edges[:-1, None] + slot * np.maximum(counts, SAMPLED_PACKET_COUNT) // SAMPLED_PACKET_COUNT
    samples[slot < counts] = csi[index[slot < counts]]
    return samples


def _build_phase_ramp(slope_rad: FloatArray, subcarriers: FloatArray) -> ComplexArray:
    return make_phasors(-slope_rad[..., None, None] * subcarriers)


@np.errstate(invalid="ignore", divide="ignore")
def align_to_reference(csi: Array, reference: Array, subcarriers: IntArray) -> Array:
    """Give `csi` (..., n_rx, n_subcarriers) the gain, phase, timing and antenna jumps of `reference`.

    `reference` has shape (n_rx, n_subcarriers), at the OFDM indices `subcarriers`.
    """
    power = np.abs(reference) ** 2
    if not np.iscomplexobj(csi):
        return csi * (power.sum() / np.einsum("...ak,ak->...", csi, reference))[..., None, None]
    packets = csi.reshape(-1, *reference.shape)
    product = packets * reference.conj()
    index = subcarriers.astype(np.float32)
    slope_rad = _estimate_phase_slope(product, subcarriers)
    # One least-squares step on the remaining phase refines the timing offset.
    centre = (power @ index / power.sum(axis=-1)).astype(np.float32)
    product *= _build_phase_ramp(slope_rad, index)
    weights = np.vander(index, 2).astype(product.dtype)
    moment, total = (product.reshape(-1, len(index)) @ weights).T.reshape(2, *product.shape[:2])
    gradient = (normalize_phasors(total).conj() * moment).imag @ np.ones_like(centre)
    curvature = np.abs(product).reshape(len(product), power.size) @ np.square(index - centre[:, None]).ravel()
    slope_rad += np.where(curvature > 0, gradient / curvature, 0)
    aligned = np.multiply(packets, _build_phase_ramp(slope_rad, index), out=product)
    correlation = np.matvec(aligned.transpose(1, 0, 2), reference.conj())
    jump_rad = np.angle(correlation * correlation[power.sum(axis=-1).argmax()].conj())
    correction = make_phasors(-np.pi / 2 * np.rint(jump_rad / (np.pi / 2)))
    aligned *= (correction * (power.sum() / (correlation * correction).sum(axis=0))).T[..., None]
    return aligned.reshape(csi.shape)


def _estimate_phase_slope(product: ComplexArray, subcarriers: IntArray) -> FloatArray:
    """Return the phase step (n_packets,) from one of `subcarriers` to the next index, in `product`.

    `product` has shape (n_packets, n_rx, n_subcarriers). Only neighbours at the commonest spacing count.
    """
    steps = np.diff(subcarriers)
    step = np.bincount(steps).argmax() if len(steps) else 1
    is_used = np.tile(np.append(steps == step, False), product.shape[1]).astype(product.dtype)
    rows = product.reshape(len(product), len(is_used))
    return np.angle(np.vecdot((rows * is_used)[:, :-1], rows[:, 1:])) / np.float32(step)


def estimate_static_channel(csi: Array, subcarriers: IntArray) -> Array | None:
    """Return the median channel (n_rx, n_subcarriers) of `csi` (n_packets, n_rx, n_subcarriers).

    It has unit power, at the OFDM indices `subcarriers`. The result is None where no packet is complete.
    """
    amplitude = np.abs(csi)
    is_complete = (amplitude.sum(axis=2) > 0).all(axis=1)
    if not is_complete.any():
        return None
    csi = csi[is_complete]
    amplitude = amplitude[is_complete] / amplitude[is_complete].mean(axis=(1, 2), keepdims=True)
    channel = csi[((amplitude - np.median(amplitude, axis=0)) ** 2).sum(axis=(1, 2)).argmin()]
    for _ in range(2):
        aligned = np.ascontiguousarray(
            np.nan_to_num(align_to_reference(csi, channel, subcarriers)), csi.dtype
        )
        channel = np.median(aligned.view(np.float32), axis=0).view(csi.dtype)
    return channel / np.sqrt(np.mean(np.abs(channel) ** 2))


def compute_residuals(samples: Array, static_channel: Array, subcarriers: IntArray) -> tuple[Array, Array]:
    """Subtract `static_channel` (n_rx, n_subcarriers) from `samples`, the output of `sample_packets`.

    Return each window's mean residual (n_windows, n_values), NaN where it has under two packets, and a
    square root (n_windows, SAMPLED_PACKET_COUNT, n_values) of its packets' covariance.
    """
    if len(samples) > BATCH_WINDOW_COUNT:
        batches = np.array_split(samples, -(-len(samples) // BATCH_WINDOW_COUNT))
        means, roots = zip(
            *(compute_residuals(batch, static_channel, subcarriers) for batch in batches), strict=True
        )
        return np.concatenate(means), np.concatenate(roots)
    aligned = align_to_reference(samples, static_channel, subcarriers)
    aligned -= static_channel
    residual = aligned.reshape(*samples.shape[:2], static_channel.size)
    parts = residual.view(np.float32)
    power = np.vecdot(parts, parts)
    is_valid = np.isfinite(power)
    residual[~is_valid] = 0
    # A packet with a wrong phase passes every test of amplitudes, so outliers are rejected here as well.
    is_kept = _find_inliers(parts, power, is_valid)
    count = is_kept.sum(axis=1, keepdims=True, dtype=np.float32)
    mean = np.vecmat(is_kept / count.clip(1), parts)
    parts -= mean[:, None]
    parts *= (is_kept / np.sqrt((count - 1).clip(1)))[..., None]
    return np.where(count > 1, mean.view(residual.dtype), np.nan), residual


def _find_inliers(values: FloatArray, power: FloatArray, is_valid: BoolArray) -> BoolArray:
    """Return which packets of `values` (n_windows, n_packets, n_values) are near their window's centre.

    `power` is each one's squared norm. The centre is the mean of the half of `is_valid` that is nearest to
    the previous centre, as in least trimmed squares (Rousseeuw and Van Driessen, 2006).
    """
    middle = is_valid.sum(axis=1, keepdims=True) // 2
    is_used = is_valid
    for _ in range(TRIMMING_STEPS + 1):
        centre = np.vecmat(is_used / is_used.sum(axis=1, keepdims=True, dtype=np.float32).clip(1), values)
        squares = power + (np.vecdot(centre, centre)[:, None] - 2 * np.matvec(values, centre))
        squares = np.where(is_valid, np.maximum(squares, SQUARE_RESOLUTION * power), np.inf)
        median = np.take_along_axis(np.sort(squares), middle, axis=1)
        is_used = is_valid & (squares <= median)
    return is_valid & (squares <= OUTLIER_DISTANCE_RATIO**2 * median)

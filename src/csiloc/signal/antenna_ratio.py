"""The ratio between a receiver's antennas, which cancels the gain and phase noise that they share."""

import numpy as np

from csiloc.core.arrays import ComplexArray
from csiloc.signal.fingerprint import average_bins
from csiloc.signal.phase import make_phasors

MIN_POWER = 1e-20
"""Of CSI whose mean power is about 1. It keeps a silent subcarrier at zero, where a division gives NaN."""
QUARTER_JUMP_MARGIN = 0.1
"""Removing jumps of pi / 2 also distorts a strong reflection, so it must raise the coherence by this much."""
MIN_RELATIVE_BEAM_POWER = 1e-4
"""Limits the ratio of a packet whose beam has faded."""


def compute_antenna_ratio(csi: ComplexArray, bin_count: int) -> ComplexArray:
    """Divide out each packet's gain and phase from `csi` (n_segments, n_packets, n_rx, n_subcarriers).

    This is the CSI ratio of Wu et al. (WiTraj, IEEE TMC 2023), with the antennas' beam towards the static
    paths as the divisor. Unlike one antenna, the beam has no fades. Unlike a conjugate product, the ratio
    keeps the sign of a reflection's shift.

    The result has shape (n_rx, n_bins, n_segments, n_packets), for at most `bin_count` frequency bins: with
    the packets last, every operation runs over long rows. A value that is not finite counts as zero.
    """
    products = average_bins(_multiply_by_strongest_antenna(csi), bin_count).transpose(2, 3, 0, 1).copy()
    products *= _estimate_phase_jumps(products).conj()
    static = compute_packet_mean(products)
    static_amplitude = np.sqrt(np.square(np.abs(static)).sum(axis=0) + MIN_POWER)
    conjugate_beam = (products * (static.conj() * (1 / static_amplitude**2))).sum(axis=0).conj()
    # A product's amplitude is a power, so this weighs each bin by the channel's amplitude.
    scale = 1 / np.sqrt(static_amplitude * static_amplitude.mean(axis=0))
    conjugate_beam *= scale / (np.square(np.abs(conjugate_beam)) + MIN_RELATIVE_BEAM_POWER)
    products *= conjugate_beam
    return products


def compute_packet_mean(values: ComplexArray) -> ComplexArray:
    """Return the mean (..., 1) of `values` (..., n_packets). On short rows, `mean` is much slower."""
    packet_count = values.shape[-1]
    weights = np.full(packet_count, 1 / packet_count, values.dtype)
    return (values.reshape(-1, packet_count) @ weights).reshape(*values.shape[:-1], 1)


def _multiply_by_strongest_antenna(csi: ComplexArray) -> ComplexArray:
    """Return the conjugate products of `csi` with each segment's strongest antenna, at about unit scale."""
    segment_count, packet_count, _, subcarrier_count = csi.shape
    power = np.einsum("spa->sa", np.vecdot(csi, csi).real)
    if not np.isfinite(power).all():
        csi = np.where(np.isfinite(csi), csi, 0)
        power = np.einsum("spa->sa", np.vecdot(csi, csi).real)
    reference = csi[np.arange(segment_count), :, power.argmax(axis=1), None].conj()
    reference *= (packet_count * subcarrier_count / power.max(axis=1).clip(1e-30))[:, None, None, None]
    return csi * reference


def _estimate_phase_jumps(products: ComplexArray) -> ComplexArray:
    """Return phasors (n_rx, 1, n_segments, n_packets) of each antenna's jumps by multiples of pi or pi / 2.

    `products` (n_rx, n_bins, n_segments, n_packets) are conjugate products with one antenna.
    """
    middle = products[..., products.shape[-1] // 2, None].conj()
    phase_rad = np.angle((products * middle).sum(axis=1, keepdims=True))
    phasors = make_phasors(2 * phase_rad)
    doubled, quadrupled = compute_packet_mean(phasors), compute_packet_mean(phasors * phasors)
    has_quarter_jumps = np.abs(quadrupled) > np.abs(doubled) + QUARTER_JUMP_MARGIN
    order = np.where(has_quarter_jumps, np.float32(4), np.float32(2))
    mean_rad = np.angle(np.where(has_quarter_jumps, quadrupled, doubled)) / order
    jump_rad = 2 * np.pi / order
    return make_phasors(jump_rad * np.rint((phase_rad - mean_rad) / jump_rad))

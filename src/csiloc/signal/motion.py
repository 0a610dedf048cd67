"""Amplitude profiles: features in which motion shows, whatever the receiver's gain and phase."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.links import Link
from csiloc.signal.windows import Packets, Windows
from csiloc.stats.finite import compute_finite_mean

PROFILES = "presence/profiles"
PACKET_COUNTS = "presence/packet_counts"
SEGMENT_COUNT = 20
"""Segments in a window. Half a second of a 2 s window then holds five, enough for a median."""
MAX_PACKETS_PER_SEGMENT = 4
"""More packets than this add cost and no information: the noise is then below an empty room's drift."""
BINS_PER_BAND = 13
SUBCARRIERS_PER_BAND = 56
"""In 20 MHz. A bin is then about 1.3 MHz wide, well below a room's coherence bandwidth."""
MAX_BAND_COUNT = 4


def extract_presence_features(windows: Windows) -> dict[str, Array]:
    """Return the features of the `presence` method for `windows`, by name.

    `presence/profiles`, of shape (n_windows, SEGMENT_COUNT, n_links, n_rx, n_bins), is the mean amplitude
    profile of each segment of each window. It is NaN for a segment without packets.
    `presence/packet_counts`, of shape (n_windows, n_links), counts each link's packets.
    """
    shape = (
        len(windows.time_s),
        SEGMENT_COUNT,
        len(windows.links),
        *get_antenna_shape(windows.link_config.links),
    )
    profiles = np.full(shape, np.nan, np.float32)
    for link_index, packets in enumerate(windows.links):
        if len(packets.csi):
            link_profiles = _compute_segment_profiles(packets)
            antenna_count, bin_count = link_profiles.shape[2:]
            profiles[:, :, link_index, :antenna_count, :bin_count] = link_profiles
    packet_counts = np.stack([packets.counts for packets in windows.links], axis=1)
    return {PROFILES: profiles, PACKET_COUNTS: packet_counts.astype(np.float32)}


def get_antenna_shape(links: Sequence[Link]) -> tuple[int, int]:
    """Return the largest (n_rx, n_bins) among `links`. Smaller links are padded to it with NaN."""
    return max(link.n_rx for link in links), max(_get_bin_count(len(link.subcarriers)) for link in links)


@np.errstate(invalid="ignore", divide="ignore")
def compute_amplitude_profiles(csi: Array) -> FloatArray:
    """Return the profiles (..., n_bins) of `csi` (..., n_subcarriers).

    A profile is the amplitude in each frequency bin divided by the antenna's mean amplitude, so no gain
    changes it. A bin without a finite subcarrier is NaN, as is an antenna whose amplitudes are all zero.
    """
    amplitude = np.abs(csi).astype(np.float32, copy=False).reshape(-1, csi.shape[-1])
    membership = _build_bin_membership(csi.shape[-1])
    is_finite = np.isfinite(amplitude)
    if is_finite.all():
        means = amplitude @ (membership / membership.sum(axis=0))
        weights = np.full(means.shape[1], 1 / means.shape[1], np.float32)
        level = means @ weights  # several times faster than `mean` on short rows
    else:
        means = (np.where(is_finite, amplitude, 0) @ membership) / (is_finite @ membership)
        level = compute_finite_mean(means, axis=1)
    return (means / level[:, None]).reshape(*csi.shape[:-1], membership.shape[1])


def _get_bin_count(subcarrier_count: int) -> int:
    band_count = min(max(round(subcarrier_count / SUBCARRIERS_PER_BAND), 1), MAX_BAND_COUNT)
    return min(band_count * BINS_PER_BAND, subcarrier_count)


@cache
def _build_bin_membership(subcarrier_count: int) -> FloatArray:
    """Return the indicator matrix (subcarrier_count, n_bins) of the subcarriers in each bin."""
    bin_count = _get_bin_count(subcarrier_count)
    bin_index = np.arange(subcarrier_count) * bin_count // subcarrier_count
    return (bin_index[:, None] == np.arange(bin_count)).astype(np.float32)


def _compute_segment_profiles(packets: Packets) -> FloatArray:
    """Return the mean profiles (n_windows, SEGMENT_COUNT, n_rx, n_bins) of the first transmit stream."""
    offsets = packets.counts[:, None] * np.arange(SEGMENT_COUNT + 1) // SEGMENT_COUNT
    starts = (packets.edges[:-1, None] + offsets[:, :-1]).ravel()
    sizes = np.diff(offsets, axis=1).ravel()
    used_sizes = np.minimum(sizes, MAX_PACKETS_PER_SEGMENT)
    segment_index, rank = np.nonzero(np.arange(MAX_PACKETS_PER_SEGMENT) < used_sizes[:, None])
    csi = packets.csi[:, :, 0]
    if len(rank) < len(csi):
        csi = csi[starts[segment_index] + rank * sizes[segment_index] // used_sizes[segment_index]]
    profiles = compute_amplitude_profiles(csi)
    means = replace(packets, edges=np.concatenate([[0], used_sizes.cumsum()])).mean(profiles)
    return means.reshape(len(offsets), SEGMENT_COUNT, *profiles.shape[1:])

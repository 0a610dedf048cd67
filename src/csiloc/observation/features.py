"""The features that several observation models share. A feature is named `kind/.../link index`."""

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.core.links import Link
from csiloc.observation.radio_map import Features
from csiloc.signal.angle import SLOT_COUNT, estimate_direct_path, split_into_slots
from csiloc.signal.fingerprint import DB_PER_NEPER, extract_fingerprint
from csiloc.signal.windows import Windows

FINGERPRINT_PREFIX = "fingerprint/"
TAP_DELAYS = (0.0, 0.5, 1.0, 2.0, 3.0, 4.5)
"""After the leading edge, in units of 1 / bandwidth: at 20 MHz, paths up to 70 m longer than the first."""


def get_link_index(name: str) -> int:
    """Return the index of the link that the feature `name` belongs to."""
    return int(name.rpartition("/")[2])


def extract_fingerprints(windows: Windows) -> dict[str, Array]:
    """Return `fingerprint/STATISTIC/LINK` (n_windows, n_values) and `has-rssi/LINK` for `windows`."""
    features: dict[str, Array] = {}
    for index, packets in enumerate(windows.links):
        features |= {
            f"{FINGERPRINT_PREFIX}{name}/{index}": values
            for name, values in extract_fingerprint(packets).items()
        }
        features[f"has-rssi/{index}"] = (
            np.bincount(packets.window, np.isfinite(packets.rssi_dbm), len(packets.counts)) > 0
        )
    return features


def list_fingerprint_names(features: Features) -> list[str]:
    """Return the names of the fingerprint statistics in `features`, in the order of `stack_fingerprints`."""
    return sorted(name for name in features if name.startswith(FINGERPRINT_PREFIX))


def stack_fingerprints(features: Features) -> FloatArray:
    """Return the whole fingerprint (n_windows, n_values) in `features`. NaN is missing."""
    return np.hstack([features[name] for name in list_fingerprint_names(features)])


def list_column_names(features: Features) -> Array:
    """Return the feature name (n_values,) of each column of `stack_fingerprints(features)`."""
    names = list_fingerprint_names(features)
    return np.repeat(names, [features[name].shape[1] for name in names])


def centre_fingerprints(features: Features, mean: FloatArray) -> FloatArray:
    """Return the fingerprint in `features` less `mean` (n_values,), with zeros for missing values."""
    centred = stack_fingerprints(features)
    centred -= mean
    centred[~np.isfinite(centred)] = 0
    return centred


def compute_group_scale(centred: FloatArray, group: IntArray) -> FloatArray:
    """Return factors (n_values,) that give each `group` of columns in `centred` a total variance of 1."""
    return 1 / np.sqrt(np.bincount(group, centred.var(axis=0)) + 1e-8)[group]


def is_antenna_array(link: Link) -> bool:
    """Return whether `link` measures phase at two or more antennas, on subcarriers that resolve delay."""
    return link.has_phase and link.n_rx > 1 and len(link.subcarriers) > 2 * TAP_DELAYS[-1]


@np.errstate(divide="ignore")
def extract_impulse_responses(windows: Windows) -> dict[str, Array]:
    """Return the impulse response of one packet in each of a window's slots, for each array in `windows`.

    `taps/LINK` has shape (n_windows, n_slots, n_rx, n_taps), and `slot-level/LINK` (n_windows, n_slots).
    """
    features = {}
    for index, (link, packets) in enumerate(zip(windows.link_config.links, windows.links, strict=True)):
        if not is_antenna_array(link):
            continue
        slots = split_into_slots(packets, SLOT_COUNT, 1)
        csi = slots.csi[:, :, 0]
        taps = estimate_direct_path(csi, np.array(link.subcarriers), TAP_DELAYS).taps
        csi_level = np.log(np.abs(csi).sum(axis=(1, 2)))
        level = np.where(np.isfinite(slots.rssi_dbm), slots.rssi_dbm / DB_PER_NEPER, csi_level)
        for name, values in (("taps", taps.astype(np.complex64)), ("slot-level", level.astype(np.float32))):
            padded = np.full((len(slots.counts), *values.shape[1:]), np.nan, values.dtype)
            padded[slots.counts > 0] = values
            features[f"{name}/{index}"] = padded.reshape(len(packets.counts), SLOT_COUNT, *values.shape[1:])
    return features

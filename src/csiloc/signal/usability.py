"""Detection of packets that carry no information: zeros, NaN, and buffers that repeat."""

import math
from functools import lru_cache

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray

HISTORY_LENGTH = 4
"""A stuck driver cycles through one buffer or a few, so a packet is compared with this many before it."""
SIGNATURE_LENGTH = 4
SIGNATURE_TOLERANCE = 5e-6
"""Above single-precision rounding, and far below the quantisation noise of any card."""
_NO_HISTORY = np.full((SIGNATURE_LENGTH, HISTORY_LENGTH), np.nan)

NO_SIGNAL = "the CSI is all zeros or NaN"
FROZEN = "the CSI is frozen: its packets are identical"


@lru_cache(64)
def _get_projection(value_count: int) -> FloatArray:
    """Return a fixed matrix (SIGNATURE_LENGTH, value_count) with no structure that CSI could share."""
    indices = np.arange(value_count * SIGNATURE_LENGTH).reshape(value_count, -1).T
    return np.sin(indices**2.0 + 1).astype(np.float32, "C")


@np.errstate(all="ignore")
def compute_signatures(csi: Array) -> FloatArray:
    """Return a signature (n_packets, SIGNATURE_LENGTH) for each packet of `csi`, or NaN without signal.

    It is the direction of a random projection, plus the logarithm of its norm. For complex CSI the norm is
    left out, since decoders scale even a frozen buffer to the current RSSI.
    """
    values = np.ascontiguousarray(csi).reshape(len(csi), math.prod(csi.shape[1:]))
    values = values.view(values.real.dtype)
    projection = _get_projection(values.shape[1])
    # With the packets along the last axis, every later operation runs over long rows.
    components = np.matvec(values, projection).astype(float)
    if np.count_nonzero(is_finite := np.isfinite(components[0])) < len(values):
        incomplete = values[~is_finite]
        components[:, ~is_finite] = np.matvec(np.where(np.isfinite(incomplete), incomplete, 0), projection)
    norms = np.sqrt(np.add.reduce(components * components))
    components /= norms
    if csi.dtype.kind != "c" or values.shape[1] <= SIGNATURE_LENGTH:
        components += np.log(norms)
    return components.T


class RepeatDetector:
    """Counts consecutive repeated packets in one link's stream."""

    def __init__(self) -> None:
        self._history: FloatArray = _NO_HISTORY
        self._run_length = 0

    def update(self, signatures: FloatArray) -> IntArray:
        """Return the length of the run of repeats that ends at each of the next packets' `signatures`."""
        count = len(signatures)
        extended = np.empty((SIGNATURE_LENGTH, HISTORY_LENGTH + count))
        np.concatenate([self._history, signatures.T], axis=1, out=extended)
        self._history = extended[:, count:].copy()
        step, item = extended.strides
        earlier = np.ndarray(
            (SIGNATURE_LENGTH, HISTORY_LENGTH, count), float, extended, 0, (step, item, item)
        )
        latest = extended[:, None, HISTORY_LENGTH:]
        # Usually not even the first components are close.
        if count and not np.count_nonzero(np.abs(earlier[0] - latest[0]) < SIGNATURE_TOLERANCE):
            self._run_length = 0
            return np.zeros(count, int)
        is_repeat = (np.square(earlier - latest).sum(axis=0) < SIGNATURE_TOLERANCE**2).any(axis=0)
        indices = np.arange(count)
        run_lengths = indices - np.maximum.accumulate(np.where(is_repeat, -1 - self._run_length, indices))
        self._run_length = int(run_lengths[-1]) if count else self._run_length
        return run_lengths


def is_frozen(run_lengths: IntArray | int, packet_counts: IntArray | int) -> BoolArray:
    """Return whether spans of `packet_counts` packets, which end in `run_lengths` repeats, are frozen."""
    return np.asarray(run_lengths >= np.maximum(HISTORY_LENGTH, packet_counts - HISTORY_LENGTH))

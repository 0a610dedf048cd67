"""Checks that a capture's values behave like a radio channel, which name the likely cause if they do not.

A channel's frequency response is continuous, because its delay spread is far shorter than an OFDM symbol,
and it changes little between successive packets.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.capture import Capture

SAMPLE_VALUE_COUNT = 1 << 11
MIN_SAMPLE_PACKETS = 16
MIN_STRUCTURE_PACKETS = 10
MIN_SUBCARRIERS = 8
"""With fewer packets or subcarriers than these, the correlations cannot be estimated."""
MAX_ANTENNAS = 16
"""The most spatial streams in any Wi-Fi standard."""
MAX_SWAPPED_AXIS_SIZE = 9
"""A packet or subcarrier axis this short, beside too many antennas, is really the antennas."""
CORRELATED = 0.5
UNCORRELATED = 0.2
ALTERNATING = -0.3
"""Lag correlations. Some Intel 5300s have a fixed ripple that takes a good capture's down to about -0.1."""
MIN_NOISE_VARIATION = 0.25
"""The coefficient of variation of an amplitude that is only noise is 0.52. A flat channel has much less."""
JUMP_RATIO = 4
MAX_JUMP_FRACTION = 0.25
"""Even in pure noise, only 12% of adjacent amplitudes differ by JUMP_RATIO. Misread bits do so more often."""
MIN_NEGATIVE_FRACTION = 0.1
_SETTING = "set {0} under [arrays] in site.toml, or give --{1}"


class Severity(Enum):
    WARNING = auto()
    """Locating can still be right."""
    NOISE = auto()
    """The values have no structure. That is an error in most of a survey, but a weak take may have it."""
    ERROR = auto()
    """The layout is misread."""


@dataclass(frozen=True)
class Finding:
    """One way in which a capture is unlike a radio channel."""

    severity: Severity
    message: str
    """The observation, its likely cause and the setting that corrects it."""


def check_channel(
    capture: Capture,
    packet_count: int | None = None,
    *,
    is_layout_given: bool = False,
    is_amplitude: bool = False,
) -> Finding | None:
    """Return the most specific finding on the first packets of `capture`, or None if it is plausible.

    `packet_count` is the length of the whole file, if `capture` is only its start. With `is_layout_given`,
    the user has named the axes, so their order is not questioned. With `is_amplitude`, neither are the units.
    """
    packet_count = packet_count or len(capture)
    is_array = capture.format == "array" and capture.subcarriers[0] >= 0  # and not one that convert wrote
    checks_axes = is_array and not is_layout_given
    if checks_axes and (finding := _check_antenna_count(capture.csi.shape[1:], packet_count)):
        return finding
    values = _sample_values(capture, whole=checks_axes and packet_count < len(capture.subcarriers))
    if not values.size or values.shape[-1] < MIN_SUBCARRIERS:
        return None
    across_subcarriers = _correlate_neighbours(values, lag=1)
    return (
        (None if capture.has_phase or is_amplitude else _check_units(values, across_subcarriers))
        or (_check_transposition(values, packet_count) if checks_axes else None)
        or _check_structure(values, across_subcarriers, is_array)
    )


def _sample_values(capture: Capture, whole: bool) -> FloatArray:
    """Return amplitudes (n_packets, n_rx, n_subcarriers) from the start of `capture`, without NaN."""
    count = (
        len(capture)
        if whole
        else max(MIN_SAMPLE_PACKETS, SAMPLE_VALUE_COUNT // math.prod(capture.csi.shape[1:]))
    )
    csi = capture.csi[:count, :, :1]  # every packet has the first transmit stream
    if capture.transmitters is not None and len(csi):
        csi = csi[capture.transmitters[:count] == capture.transmitters[len(csi) // 2]]
    with np.errstate(over="ignore"):
        values = (np.abs(csi) if capture.has_phase else csi).astype(float)
    values = values.reshape(len(csi), csi.shape[1], csi.shape[3])
    is_present = np.isfinite(values) & values.astype(bool)
    if np.count_nonzero(is_present) == values.size:
        return values
    values = values[is_present.any(axis=(1, 2))][:, is_present.any(axis=(0, 2))][
        ..., is_present.any(axis=(0, 1))
    ]
    is_finite = np.isfinite(values)
    if is_finite.all():
        return values
    values = values[:, is_finite.mean(axis=(0, 2)) >= is_finite.mean() - 1e-9]
    values = values[..., np.isfinite(values).mean(axis=(0, 1)) > 0.5]
    return values[np.isfinite(values).all(axis=(1, 2))]


def _correlate_neighbours(values: Array, lag: int) -> float:
    """Return the autocorrelation of `values` along the last axis at `lag`, or 1 for constant values."""
    centred = values - np.einsum("...i->...", values)[..., None] / values.shape[-1]
    variance = np.vdot(centred, centred) / centred.size
    differences = centred[..., lag:] - centred[..., :-lag]
    return (
        float(1 - np.vdot(differences, differences) / differences.size / (2 * variance)) if variance else 1.0
    )


def _check_antenna_count(packet_shape: tuple[int, ...], packet_count: int) -> Finding | None:
    n_rx, n_tx, subcarrier_count = packet_shape
    if max(n_rx, n_tx) <= MAX_ANTENNAS or min(packet_count, subcarrier_count) > MAX_SWAPPED_AXIS_SIZE:
        return None
    if subcarrier_count <= MAX_SWAPPED_AXIS_SIZE:
        example = "packet,subcarrier,rx" if n_tx == 1 else "packet,subcarrier,rx,tx"
    else:
        example = "rx,subcarrier,packet" if n_tx == 1 else "rx,tx,subcarrier,packet"
    return _report_swapped_axes(
        f"{packet_count} packets of {n_rx} x {n_tx} antennas and {subcarrier_count} subcarriers", example
    )


def _check_transposition(values: FloatArray, packet_count: int) -> Finding | None:
    """Detect subcarriers on the first axis, along which the mean then has a frequency response."""
    subcarrier_count = values.shape[-1]
    if not MIN_SAMPLE_PACKETS <= len(values) <= packet_count < subcarrier_count:
        return None
    packet_profile, subcarrier_profile = values.mean(axis=2).T, values.mean(axis=0)
    is_smoother = _correlate_neighbours(packet_profile, lag=1) > CORRELATED
    if not is_smoother or packet_profile.var(axis=1).sum() <= subcarrier_profile.var(axis=1).sum():
        return None
    # Noise is independent along time, whereas a frequency response is continuous.
    if _correlate_neighbours(subcarrier_profile, lag=1) > _correlate_neighbours(packet_profile, lag=1):
        return None
    example = "subcarrier,packet" if values.shape[1] == 1 else "subcarrier,rx,packet"
    return _report_swapped_axes(f"{packet_count} packets of {subcarrier_count} subcarriers", example)


def _report_swapped_axes(reading: str, example: str) -> Finding:
    setting = _SETTING.format("axes", f"axes {example}")
    return Finding(
        Severity.ERROR,
        f"Its axes seem to be swapped, as it reads as {reading}: {setting}.",
    )


def _check_units(values: FloatArray, across_subcarriers: float) -> Finding | None:
    alternation = _correlate_neighbours(values, lag=2) - across_subcarriers
    negative_fraction = np.count_nonzero(values < 0) / values.size
    if not negative_fraction:
        return None
    if (
        values.shape[-1] % 2 == 0
        and MIN_NEGATIVE_FRACTION < negative_fraction < 1
        and alternation > UNCORRELATED
    ):
        setting = _SETTING.format('units = "interleaved-iq"', "units interleaved-iq")
        return Finding(
            Severity.ERROR, f"Its values are signed and alternate, like interleaved I and Q: {setting}."
        )
    is_certain = negative_fraction > MIN_NEGATIVE_FRACTION and (
        across_subcarriers > CORRELATED or negative_fraction == 1
    )
    setting = _SETTING.format('units = "db"', "units db")
    return Finding(
        Severity.ERROR if is_certain else Severity.WARNING,
        f"Real values are amplitudes, but some are negative: if they are decibels, {setting}.",
    )


def _check_structure(values: FloatArray, across_subcarriers: float, is_array: bool) -> Finding | None:
    if len(values) < MIN_STRUCTURE_PACKETS:
        return None
    cause = "check its axes, units and bit width"
    if not is_array:
        cause = "the bit width may be wrong, so check --chip, --format and the firmware"
        lower, upper = values[..., :-1].copy(), values[..., 1:].copy()
        if (
            np.count_nonzero(np.maximum(lower, upper) > JUMP_RATIO * np.minimum(lower, upper))
            > MAX_JUMP_FRACTION * lower.size
        ):
            return Finding(Severity.NOISE, f"Its values jump by 12 dB between adjacent subcarriers: {cause}.")
    if across_subcarriers > UNCORRELATED:
        return None
    shapes = values - values.mean(axis=-1, keepdims=True)
    if np.mean(shapes.std(axis=-1) > MIN_NOISE_VARIATION * np.abs(values).mean(axis=-1)) < 0.5:
        return None
    across_packets = np.vdot(shapes[1:], shapes[:-1]) / (np.vdot(shapes[1:], shapes[1:]) or 1)
    if across_packets < UNCORRELATED:
        return Finding(
            Severity.NOISE, f"Its values are uncorrelated across subcarriers and packets: {cause}."
        )
    if across_subcarriers < (0 if is_array else ALTERNATING):
        return Finding(Severity.WARNING, f"Its values are not continuous across subcarriers: {cause}.")
    return None

"""Phasors, and the removal of the phase offsets that the radios add to CSI."""

import numpy as np

from csiloc.core.arrays import ComplexArray, FloatArray, IntArray


def normalize_phasors(values: ComplexArray) -> ComplexArray:
    """Return `values` with a magnitude of 1. Zeros stay zero."""
    return values * (1 / np.maximum(np.abs(values), 1e-30))  # a complex division is several times slower


def make_phasors(angle_rad: FloatArray) -> ComplexArray:
    """Return exp(1j * `angle_rad`), in single precision."""
    angle_rad = angle_rad.astype(np.float32, copy=False)
    phasors = np.empty(angle_rad.shape, np.complex64)
    phasors.real = np.cos(angle_rad)
    phasors.imag = np.sin(angle_rad)
    return phasors


def remove_linear_phase(csi: ComplexArray, subcarriers: IntArray) -> ComplexArray:
    """Return `csi` (..., n_subcarriers) without the linear phase of the timing and carrier offsets.

    The slope comes from products of adjacent `subcarriers`, which avoids unwrapping errors in a fade.
    """
    gaps = np.diff(subcarriers)
    if len(gaps):
        median_gap = np.sort(gaps)[len(gaps) // 2]
        products = (csi[..., 1:] * csi[..., :-1].conj())[..., gaps == median_gap]
        slope_rad = np.angle(np.nansum(products, axis=-1, keepdims=True))
        csi = csi * make_phasors(-slope_rad * (subcarriers / median_gap).astype(np.float32))
    return csi * normalize_phasors(np.nansum(csi, axis=-1, keepdims=True)).conj()


def sanitize_phase(csi: ComplexArray, subcarriers: IntArray) -> ComplexArray:
    """Return unit phasors, shaped like `csi` (n_packets, n_rx, n_tx, n_subcarriers), without the offsets.

    The first antenna gives its phase, detrended over `subcarriers`. Each other gives twice its difference
    from the previous one: that cancels the common offsets, and doubling cancels each antenna's jumps of pi.
    """
    phases = normalize_phasors(csi)
    differences = np.square(phases[:, 1:] * phases[:, :-1].conj())
    return np.concatenate(
        [normalize_phasors(remove_linear_phase(csi[:, :1], subcarriers)), differences], axis=1
    )

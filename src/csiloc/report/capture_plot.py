"""A capture's amplitude, phase, Doppler spectrogram, RSSI and packet rate."""

from collections.abc import Sequence
from typing import BinaryIO

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.capture import Capture, format_mac_address
from csiloc.core.errors import InputError
from csiloc.formats import join_captures
from csiloc.report.style import STYLE, create_figure
from csiloc.signal.health import PacketDecimator
from csiloc.signal.phase import remove_linear_phase
from csiloc.signal.spectra import compute_doppler_spectrogram, convert_to_db

CAPTURE_SIZE_IN = (12.0, 5.6)
MAX_PLOTTED_PACKETS = 2000
"""A longer capture is decimated to about twice as many packets as a panel has pixels."""
MAX_SEGMENT_COUNT = 500
SEGMENT_DURATION_S = 0.4
"""A walker's Doppler shift is constant for about this long."""
SEGMENT_PACKET_RANGE = (16, 256)
SPECTROGRAM_RANGE_DB = 35
RATE_BIN_COUNT = 40
MAX_LEGEND_ANTENNAS = 4


def plot_capture(capture: Capture) -> Figure:
    """Return the figure of `Capture.plot` for `capture`."""
    if not len(capture):
        raise InputError(f"{capture.source}: it has no packets to plot")
    step = -(-len(capture) // MAX_PLOTTED_PACKETS)
    with mpl.rc_context(STYLE):
        figure = create_figure(CAPTURE_SIZE_IN, interactive=True)
        _draw_capture(figure, capture.select(slice(None, None, step)), step, capture)
    return figure


def plot_captures(file: BinaryIO, decimators: Sequence[PacketDecimator]) -> None:
    """Write a PNG to `file`, with the panels of `plot_capture` for each of `decimators`."""
    width_in, height_in = CAPTURE_SIZE_IN
    with mpl.rc_context(STYLE):
        figure = create_figure((width_in, height_in * len(decimators)))
        for row, decimator in zip(
            figure.subfigures(len(decimators), squeeze=False)[:, 0], decimators, strict=True
        ):
            _draw_capture(row, join_captures(decimator.chunks), decimator.step, join_captures(decimator.head))
        figure.savefig(file, format="png", dpi=100)


def _draw_capture(figure: Figure | SubFigure, decimated: Capture, step: int, consecutive: Capture) -> None:
    """Draw `decimated`, which holds one packet in `step`, and the spectrogram of `consecutive`."""
    has_clock = _has_clock(decimated)
    times = np.asarray(decimated.time_s) if has_clock else np.arange(len(decimated)) * float(step)
    amplitude = np.abs(decimated.csi[:, :, 0])
    amplitude_db = np.ma.masked_invalid(20 * np.log10(np.where(amplitude > 0, amplitude, np.nan)))
    antenna = int(amplitude_db.count(axis=(0, 2)).argmax())
    figure.suptitle(decimated.source, x=0.01, ha="left", fontweight="bold")
    axes = figure.subplot_mosaic(
        [["amplitude", "spectrum", "phase"], ["doppler", "rssi", "rate"]], width_ratios=(2, 1, 1)
    )
    for name in ("amplitude", "doppler", "rssi", "rate"):
        axes[name].set_xlabel("time (s)" if has_clock else "packet")
    _draw_amplitude_history(axes["amplitude"], times, decimated.subcarriers, amplitude_db[:, antenna])
    axes["amplitude"].set_title(f"amplitude: antenna {antenna + 1}, first stream")
    _draw_mean_and_std(axes["spectrum"], decimated.subcarriers, amplitude_db)
    axes["spectrum"].set(title="amplitude: mean and standard deviation", ylabel="amplitude (dB)")
    _draw_phase(axes["phase"], decimated)
    _draw_spectrogram(
        axes["doppler"], consecutive, is_partial=len(consecutive) <= (len(decimated) - 1) * step
    )
    _draw_rssi(axes["rssi"], times, decimated.rssi_dbm)
    if has_clock:
        counts, edges_s = np.histogram(times, min(RATE_BIN_COUNT, len(times) // 10 + 1))
        axes["rate"].stairs(counts * step / np.diff(edges_s), edges_s, fill=True)
        axes["rate"].set(title="packet rate", ylabel="packets per second")
    else:
        _draw_placeholder(axes["rate"], "no clock")


def _draw_amplitude_history(axes: Axes, times: FloatArray, subcarriers: Array, amplitude_db: Array) -> None:
    """Draw the masked `amplitude_db` (n_packets, n_subcarriers) as an image."""
    values = np.ma.compressed(amplitude_db)
    limits = np.percentile(values, [1, 99]) if len(values) else (0, 1)
    mesh = axes.pcolormesh(
        _compute_edges(times), _compute_edges(subcarriers), amplitude_db.T, clim=limits, rasterized=True
    )
    axes.figure.colorbar(mesh, ax=axes, label="amplitude (dB)", pad=0.01)
    axes.set_ylabel("subcarrier")


def _draw_mean_and_std(axes: Axes, subcarriers: Array, values: Array) -> None:
    """Draw a line and a band for each antenna of the masked `values` (n_packets, n_rx, n_subcarriers)."""
    for number, (mean, std) in enumerate(zip(values.mean(axis=0), values.std(axis=0), strict=True), 1):
        axes.plot(subcarriers, mean, label=f"antenna {number}")
        axes.fill_between(subcarriers, mean - std, mean + std, alpha=0.2)
    axes.set_xlabel("subcarrier")
    if values.shape[1] <= MAX_LEGEND_ANTENNAS:
        axes.legend(fontsize=7)


def _draw_phase(axes: Axes, capture: Capture) -> None:
    if not capture.has_phase:
        _draw_placeholder(axes, "no phase: amplitudes only")
        return
    with np.errstate(invalid="ignore"):
        phase_rad = np.angle(remove_linear_phase(capture.csi[:, :, 0], capture.subcarriers))
    _draw_mean_and_std(axes, capture.subcarriers, np.ma.masked_invalid(phase_rad))
    axes.set(title="phase less its linear trend", ylabel="phase (rad)")


def _draw_spectrogram(axes: Axes, capture: Capture, *, is_partial: bool) -> None:
    """Draw the Doppler spectrogram of the busiest transmitter in `capture`."""
    title = "Doppler spectrogram" + (f", first {len(capture)} packets" if is_partial else "")
    if capture.transmitters is not None:
        addresses, counts = np.unique(capture.transmitters, return_counts=True)
        if len(addresses) > 1:
            capture = capture.select(capture.transmitters == addresses[counts.argmax()])
            title += f", from {format_mac_address(addresses[counts.argmax()].item())}"
    has_clock = _has_clock(capture)
    rate_hz = len(capture) / np.ptp(np.asarray(capture.time_s)) if has_clock else 0
    segment_packets = int(np.clip(rate_hz * SEGMENT_DURATION_S, *SEGMENT_PACKET_RANGE))
    if len(capture) < segment_packets:
        _draw_placeholder(axes, "too few packets for a Doppler spectrogram")
        return
    hop_packets = max(segment_packets // 4, len(capture) // MAX_SEGMENT_COUNT)
    times, frequencies, power = compute_doppler_spectrogram(capture, segment_packets, hop_packets)
    power_db = convert_to_db(power)
    peak_db = np.percentile(power_db, 99.9)
    limits = peak_db - SPECTROGRAM_RANGE_DB, peak_db
    mesh = axes.pcolormesh(
        _compute_edges(times),
        _compute_edges(frequencies),
        power_db.T,
        clim=limits,
        cmap="magma",
        rasterized=True,
    )
    axes.figure.colorbar(mesh, ax=axes, label="relative power (dB)", pad=0.01)
    axes.set(title=title, ylabel="Doppler shift (Hz)" if has_clock else "cycles per packet")


def _draw_rssi(axes: Axes, times: FloatArray, rssi_dbm: FloatArray | None) -> None:
    if rssi_dbm is None or not np.isfinite(rssi_dbm).any():
        _draw_placeholder(axes, "no RSSI")
        return
    axes.plot(times, rssi_dbm, ".", markersize=2)
    axes.set(title="RSSI", ylabel="received power (dBm)")


def _draw_placeholder(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes, color="dimgrey")
    axes.set_axis_off()


def _has_clock(capture: Capture) -> bool:
    return capture.time_s is not None and bool(capture.time_s[-1] > capture.time_s[0])


def _compute_edges(centres: Array) -> FloatArray:
    """Return the edges (n + 1,) of the cells around the non-decreasing `centres` (n,)."""
    first, last = centres[[0, -1]] if len(centres) > 1 else centres[0] + np.array([-0.5, 0.5])
    return np.r_[first, (centres[1:] + centres[:-1]) / 2, last]

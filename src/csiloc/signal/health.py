"""Diagnostics of a capture's contents and fitness for locating, in constant memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.capture import MAX_STRAY_CARRIER_FRACTION, Capture, format_mac_address
from csiloc.formats import join_captures
from csiloc.formats.decoder import NO_CSI
from csiloc.formats.tones import format_carrier
from csiloc.signal.plausibility import check_channel
from csiloc.signal.usability import HISTORY_LENGTH, RepeatDetector, compute_signatures

MIN_PACKETS = 25
"""One default window, where there is no clock."""
MIN_RATE_HZ = 10
GAP_S = 1.0
"""A longer silence leaves a default window with no packet."""
MIN_RSSI_DBM = -80
DEAD_DB = 20
"""Fading alone seldom puts an antenna or many subcarriers this far below the best."""
MIN_FRACTION = 0.1
"""A defect in a smaller fraction of the packets does not affect locating."""
MAX_QUIET_FRACTION = 0.4
"""A frame of half the channel's width leaves about half of the subcarriers quiet."""
MAX_TRANSMITTERS = 1000
"""Only the most active are counted."""
DECIMATED_PACKETS = 1000
HEAD_PACKETS = 4000
HEAD_VALUES = 1 << 21


@dataclass(frozen=True)
class CaptureDiagnostics:
    """The fields are those of `inspect --json`. None stands for what the format does not give."""

    file: str
    format: str
    packets: int
    """Intact records that hold CSI."""
    frames: int
    """The same, but for Nexmon, where each antenna and stream of a frame has its own record."""
    skipped: dict[str, int]
    streams: dict[str, int]
    """How many frames had each `rx x tx x subcarriers`."""
    subcarrier_range: tuple[int, int]
    has_phase: bool
    carrier_hz: float | None
    duration_s: float | None
    rate_hz: float | None
    gaps: int | None
    longest_gap_s: float | None
    rssi_dbm: float | None
    """The mean."""
    antennas_db: list[float | None]
    """The mean power of each, on the scale of `csi`. None for one with no signal."""
    transmitters: dict[str, int]
    """The busiest first."""
    quiet_share: float
    """Of the subcarriers: those that hold little but noise, as when frames are narrower than the channel."""
    has_negatives: bool
    blank_frames: int
    """Frames whose CSI is all zeros or NaN."""
    frozen_frames: int
    """Frames in runs that repeat the same few buffers."""
    carriers: dict[str, int]
    """The frame count on each channel, the commonest first."""
    layout_problem: str | None
    """How the values are unlike a radio channel, with the likely cause."""

    @property
    def advice(self) -> list[str]:
        """One sentence for each problem. Empty for a capture that is fit for locating."""
        return [*self._advise_on_values(), *self._advise_on_packets(), *self._advise_on_signal()]

    def _advise_on_values(self) -> Iterator[str]:
        if self.layout_problem:
            yield self.layout_problem
        if self.blank_frames >= MIN_FRACTION * self.frames:
            yield f"The CSI of {self.blank_frames} packets is all zeros or NaN: check that CSI is enabled."
        if self.frozen_frames >= MIN_FRACTION * self.frames:
            yield f"The CSI is frozen, with {self.frozen_frames} identical packets: restart the receiver."
        if sum(list(self.carriers.values())[1:]) > MAX_STRAY_CARRIER_FRACTION * self.frames:
            channels = " and ".join(list(self.carriers)[:2])
            yield f"The channel changes, between {channels}: set the access point to a fixed channel."

    def _advise_on_packets(self) -> Iterator[str]:
        if self.frames < MIN_PACKETS:
            yield f"Too few packets for one stable fix: record at least {MIN_PACKETS}."
        if self.duration_s == 0 and self.frames > 1:
            yield "The clock stands still, so windows and tracks must count packets."
        if self.rate_hz is not None and self.rate_hz < MIN_RATE_HZ:
            yield f"Under {MIN_RATE_HZ} packets a second: send more, or give --window in packets."
        elif self.gaps:
            yield f"Gaps of over {GAP_S:g} s get no fix: check that the transmitter sends steadily."
        if sum(list(self.transmitters.values())[1:]) >= MIN_FRACTION * self.frames:
            yield "Several transmitters, each a link of its own: filter by address to keep out any that move."
        widths: Counter[str] = Counter()
        for shape, count in self.streams.items():
            widths[shape.rpartition("x")[2]] += count
        if max(widths.values()) <= (1 - MIN_FRACTION) * self.frames:
            yield "Frames differ in their subcarriers: fix the transmitter's rate and bandwidth."
        if sum(self.skipped.values()) - self.skipped.get(NO_CSI, 0) >= max(2, MIN_FRACTION * self.packets):
            yield "Many records are unusable: on a serial link, raise the baud rate or send fewer packets."

    def _advise_on_signal(self) -> Iterator[str]:
        best_db = max((level for level in self.antennas_db if level is not None), default=0)
        for number, level_db in enumerate(self.antennas_db, 1):
            if level_db is None:
                yield f"Antenna {number} has no signal: check that the antenna is connected."
            elif level_db < best_db - DEAD_DB and self.format != "array":  # an array's streams may be links
                yield f"Antenna {number} is {best_db - level_db:.0f} dB below the best: check the antenna."
        if self.rssi_dbm is not None and self.rssi_dbm < MIN_RSSI_DBM:
            yield f"The signal is under {MIN_RSSI_DBM} dBm, so the CSI is noisy: bring the radios closer."
        if self.quiet_share > MAX_QUIET_FRACTION:
            yield "Much of the channel holds only noise: tune the receiver to the transmitter's bandwidth."
        if self.has_negatives and not self.layout_problem:
            yield "Real values are amplitudes, but some are negative: if they are decibels, give --units db."


class PacketDecimator:
    """Collects the packets of a capture for a plot, in bounded memory."""

    def __init__(self) -> None:
        self.chunks: list[Capture] = []
        """Evenly spaced packets of the whole capture."""
        self.step = 1
        """The decimation factor of `chunks`."""
        self.head: list[Capture] = []
        """The first packets, consecutive, for a spectrogram."""
        self._packet_count = 0

    def add_chunk(self, chunk: Capture) -> None:
        """Collect from the next `chunk`."""
        head_count = min(HEAD_PACKETS, HEAD_VALUES // int(np.prod(chunk.csi.shape[1:]))) - self._packet_count
        if head_count > 0 and len(chunk):
            self.head.append(chunk.select(slice(head_count)))
        self.chunks.append(chunk.select(np.arange(-self._packet_count % self.step, len(chunk), self.step)))
        self._packet_count += len(chunk)
        while self._packet_count > 2 * DECIMATED_PACKETS * self.step:
            joined = join_captures(self.chunks)
            self.chunks = [joined.select(np.arange(0, len(joined), 2))]
            self.step *= 2
        if len(self.chunks) > DECIMATED_PACKETS:
            self.chunks = [join_captures(self.chunks)]


def compute_diagnostics(
    chunks: Iterable[Capture], decimator: PacketDecimator | None = None, *, is_layout_given: bool = False
) -> CaptureDiagnostics:
    """Return the diagnostics of one capture from all its `chunks`, which `decimator` also receives.

    `is_layout_given` says that the user named an array's axes.
    """
    accumulator = _Accumulator()
    for chunk in chunks:
        accumulator.add_chunk(chunk)
        if decimator:
            decimator.add_chunk(chunk)
    return accumulator.summarize(is_layout_given)


class _Accumulator:
    def __init__(self) -> None:
        self.first: Capture | None = None
        self.skipped: Counter[str] = Counter()
        self.streams: Counter[str] = Counter()
        self.transmitters: Counter[int] = Counter()
        self.carriers: Counter[float] = Counter()
        self.record_count = self.gap_count = self.blank_count = self.frozen_count = 0
        self.latest_s: float | None = None
        self.longest_gap_s = 0.0
        self.has_negatives = False
        self.repeats = RepeatDetector()
        self.subcarrier_power: Counter[int] = Counter()
        # Each is a sum and a count.
        self.rssi: FloatArray = np.zeros(2)
        self.antenna_power: dict[int, FloatArray] = defaultdict(lambda: np.zeros(2))

    def add_chunk(self, chunk: Capture) -> None:
        self.last = chunk
        self.skipped.update(chunk.skipped)
        if not len(chunk):
            return
        self.first = self.first or chunk
        self._add_values(chunk)
        signatures = compute_signatures(chunk.csi)
        self.blank_count += int(np.isnan(signatures[:, 0]).sum())
        run_lengths = self.repeats.update(signatures)
        self.frozen_count += int(
            (run_lengths > HISTORY_LENGTH).sum() + HISTORY_LENGTH * (run_lengths == HISTORY_LENGTH).sum()
        )
        if chunk.packet_carriers_hz is None:
            self.carriers[chunk.carrier_hz or 0] += len(chunk)
        else:
            self.carriers.update(chunk.packet_carriers_hz.tolist())
        self.carriers = Counter(dict(self.carriers.most_common(MAX_TRANSMITTERS)))
        if chunk.rssi_dbm is not None:
            levels_dbm = chunk.rssi_dbm[np.isfinite(chunk.rssi_dbm)]
            self.rssi += [levels_dbm.sum(dtype=float), len(levels_dbm)]
        if chunk.time_s is not None:
            steps_s = np.diff(
                chunk.time_s, prepend=chunk.time_s[0] if self.latest_s is None else self.latest_s
            )
            self.latest_s = float(chunk.time_s[-1])
            self.longest_gap_s = max(self.longest_gap_s, float(steps_s.max()))
            self.gap_count += int((steps_s > GAP_S).sum())
        if chunk.transmitters is not None:
            self.transmitters.update(chunk.transmitters.tolist())
            self.transmitters = Counter(dict(self.transmitters.most_common(MAX_TRANSMITTERS)))

    def _add_values(self, chunk: Capture) -> None:
        with np.errstate(over="ignore"):
            amplitudes = np.abs(chunk.csi)
        is_finite = np.isfinite(amplitudes)
        has_stream = np.asarray(is_finite.any(axis=3))
        shapes = zip(
            has_stream.any(axis=2).sum(axis=1).tolist(),
            has_stream.any(axis=1).sum(axis=1).tolist(),
            is_finite.any(axis=(1, 2)).sum(axis=1).tolist(),
            strict=True,
        )
        for shape, count in Counter(shapes).items():
            self.streams["{}x{}x{}".format(*shape)] += count
        self.record_count += int(has_stream.sum()) if chunk.format == "nexmon" else len(chunk)
        power = np.square(np.where(is_finite, amplitudes, 0), dtype=float)
        totals = np.stack([power.sum(axis=(0, 2, 3)), is_finite.sum(axis=(0, 2, 3))], axis=1)
        for antenna, total in zip(chunk.antennas or range(len(totals)), totals, strict=True):
            self.antenna_power[antenna] += total
        self.subcarrier_power.update(
            dict(zip(chunk.subcarriers.tolist(), power.sum(axis=(0, 1, 2)), strict=True))
        )
        self.has_negatives |= not chunk.has_phase and bool((chunk.csi < 0).any())

    def summarize(self, is_layout_given: bool) -> CaptureDiagnostics:
        last = self.last
        frame_count = self.streams.total()
        has_clock = self.latest_s is not None
        spectrum = np.array(list(self.subcarrier_power.values()))
        carriers = {carrier_hz: count for carrier_hz, count in self.carriers.most_common() if carrier_hz}
        finding = check_channel(self.first or last, frame_count, is_layout_given=is_layout_given)
        return CaptureDiagnostics(
            file=last.source,
            format=last.format,
            packets=self.record_count,
            frames=frame_count,
            skipped=dict(self.skipped),
            streams=dict(self.streams.most_common()),
            subcarrier_range=(int(last.subcarriers[0]), int(last.subcarriers[-1])),
            has_phase=last.has_phase,
            carrier_hz=next(iter(carriers), None),
            duration_s=self.latest_s,
            rate_hz=round((frame_count - 1) / self.latest_s, 3) if self.latest_s else None,
            gaps=self.gap_count if has_clock else None,
            longest_gap_s=round(self.longest_gap_s, 6) if has_clock else None,
            rssi_dbm=round(float(self.rssi[0] / self.rssi[1]), 1) if self.rssi[1] else None,
            antennas_db=[
                _compute_mean_db(*self.antenna_power[antenna]) for antenna in sorted(self.antenna_power)
            ],
            transmitters={
                format_mac_address(mac): count for mac, count in self.transmitters.most_common() if mac
            },
            quiet_share=round(float(np.mean(spectrum < spectrum.max() * 10 ** (-DEAD_DB / 10))), 3),
            has_negatives=self.has_negatives,
            blank_frames=self.blank_count,
            frozen_frames=self.frozen_count,
            carriers={format_carrier(carrier_hz): count for carrier_hz, count in carriers.items()},
            layout_problem=finding.message if finding else None,
        )


def _compute_mean_db(total_power: Array, count: Array) -> float | None:
    return round(float(10 * np.log10(total_power / count)), 1) if total_power else None

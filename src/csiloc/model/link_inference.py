"""Inference of a survey's link configuration, and checks of later captures against it."""

import logging
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from csiloc.core.array_layout import ArrayLayout
from csiloc.core.arrays import FloatArray
from csiloc.core.capture import MAX_STRAY_CARRIER_FRACTION, Capture, format_mac_address
from csiloc.core.errors import InputError
from csiloc.core.links import DECODER_VERSION, Link, LinkConfiguration, Window
from csiloc.core.site import Site
from csiloc.core.survey import Take
from csiloc.formats import read_chunks
from csiloc.formats.decoder import VERSION_1_SUFFIX, parse_chip
from csiloc.formats.tones import format_carrier, format_carrier_mismatch

log = logging.getLogger(__name__)

MIN_TRANSMITTER_FRACTION = 0.1
"""A transmitter with a smaller fraction of the most active one's packets is not part of the rig."""
CLOCKLESS_PACKETS = 25
OUTAGE_S = 1.0
"""A longer gap, which is also OUTAGE_FACTOR times the median, does not count towards the packet rate."""
OUTAGE_FACTOR = 10
MAX_STRAY_CARRIER_COUNT = 2
SHAPE_SAMPLE_PACKETS = 256
MAX_DIFFERING_SUBCARRIERS = 3
"""One rig's frames differ by so many: an ESP32's invalid first word, or the edges of a Nexmon beacon."""
CARRIER_TOLERANCE_2_4_GHZ_HZ = 12e6
CARRIER_TOLERANCE_5_GHZ_HZ = 30e6
"""site.toml may give the centre of a 40 or 80 MHz channel, where a capture gives its primary channel."""


class PacketShape(NamedTuple):
    """The entries that a packet has values for."""

    antennas: tuple[int, ...]
    n_tx: int
    subcarriers: tuple[int, ...]


@dataclass(frozen=True)
class CaptureSummary:
    """The properties of a capture that determine its links."""

    packet_count: int
    shape: PacketShape
    has_phase: bool
    has_clock: bool
    carrier_hz: float | None
    packet_counts: Mapping[int, int]
    """By transmitter, where the format has addresses."""
    rates_hz: Mapping[int | None, float | None]
    """By transmitter, and under None for all packets."""


def summarize_capture(capture: Capture) -> CaptureSummary:
    """Return what `infer_links` needs of `capture`."""
    packet_counts: dict[int, int] = {}
    rates_hz: dict[int | None, float | None] = {None: _estimate_rate_hz(capture.time_s)}
    if capture.transmitters is not None and len(capture):
        addresses, counts = np.unique(capture.transmitters, return_counts=True)
        packet_counts = dict(zip(addresses.tolist(), counts.tolist(), strict=True))
        if len(addresses) == 1:
            rates_hz[int(addresses[0])] = rates_hz[None]
        elif capture.time_s is not None:
            for address in addresses[counts >= MIN_TRANSMITTER_FRACTION * counts.max()].tolist():
                rates_hz[address] = _estimate_rate_hz(capture.time_s[capture.transmitters == address])
    return CaptureSummary(
        packet_count=len(capture),
        shape=_find_majority_shape(capture),
        has_phase=capture.has_phase,
        has_clock=capture.time_s is not None,
        carrier_hz=capture.carrier_hz,
        packet_counts=packet_counts,
        rates_hz=rates_hz,
    )


def _get_stored_shape(capture: Capture) -> PacketShape:
    _, n_rx, n_tx, _ = capture.csi.shape
    return PacketShape(capture.antennas or tuple(range(n_rx)), n_tx, tuple(capture.subcarriers.tolist()))


def _find_majority_shape(capture: Capture) -> PacketShape:
    """Return the shape of most packets of `capture`, whose array a few wider packets have padded."""
    stored = _get_stored_shape(capture)
    if capture.format == "array" and stored.subcarriers[0] >= 0:  # here NaN is a missing value, not padding
        return stored
    sample = capture.csi[:: len(capture) // SHAPE_SAMPLE_PACKETS + 1]
    rows = sample.reshape(len(sample), math.prod(sample.shape[1:]))
    with np.errstate(all="ignore"):  # a row's norm is finite if its values are
        if np.count_nonzero(np.isfinite(np.vecdot(rows, rows))) > len(sample) / 2:
            return stored
    is_finite = np.isfinite(sample)
    has_antenna, has_stream, has_subcarrier = (
        is_finite.any(axis=axes).mean(axis=0) >= 0.5 for axes in ((2, 3), (1, 3), (1, 2))
    )
    if not (has_antenna.any() and has_stream.any() and has_subcarrier.any()):
        return stored
    return PacketShape(
        tuple(np.compress(has_antenna, stored.antennas).tolist()),
        int(np.flatnonzero(has_stream)[-1]) + 1,
        tuple(capture.subcarriers[has_subcarrier].tolist()),
    )


def _estimate_rate_hz(time_s: FloatArray | None) -> float | None:
    if time_s is None or len(time_s) < 2 or time_s[-1] == time_s[0]:
        return None
    gaps_s = time_s[1:] - time_s[:-1]
    if gaps_s.max() > OUTAGE_S:
        gaps_s = gaps_s[gaps_s <= max(OUTAGE_S, OUTAGE_FACTOR * float(np.median(gaps_s[gaps_s > 0])))]
    return 1 / (float(gaps_s.sum()) / len(gaps_s))


def infer_link_configuration(takes: Sequence[Mapping[str, Capture]]) -> LinkConfiguration:
    """Return the links of `takes`, each of which maps link names to captures."""
    return infer_links(
        [{name: summarize_capture(capture) for name, capture in take.items()} for take in takes]
    )


def infer_links(takes: Sequence[Mapping[str, CaptureSummary]]) -> LinkConfiguration:
    """Return the links of `takes`, from their summaries: first those in every take, then by name."""
    links = []
    for name in sorted({name for take in takes for name in take}):
        summaries = [take[name] for take in takes if name in take]
        shapes: Counter[PacketShape] = Counter()
        carriers: Counter[float | None] = Counter()
        for summary in summaries:
            shapes[summary.shape] += summary.packet_count
            carriers[summary.carrier_hz] += summary.packet_count if summary.carrier_hz else 0
        antennas, n_tx, subcarriers = max(shapes, key=lambda shape: (shapes[shape], shape))
        link = Link(
            name=name,
            n_rx=len(antennas),
            n_tx=n_tx,
            subcarriers=subcarriers,
            has_phase=all(summary.has_phase for summary in summaries),
            optional=len(summaries) < len(takes),
            carrier_hz=max(carriers, key=lambda carrier_hz: (carriers[carrier_hz], carrier_hz or 0)),
            antennas=antennas,
            decoder_version=DECODER_VERSION,
        )
        links += [
            replace(link, transmitter=address) for address in _find_regular_transmitters(summaries)
        ] or [link]
    links.sort(key=lambda link: link.optional)
    if not all(summary.has_clock for take in takes for summary in take.values()):
        return LinkConfiguration(tuple(links))
    first = links[0]
    rates_hz = [
        take[first.name].rates_hz.get(first.transmitter if take[first.name].packet_counts else None)
        for take in takes
        if first.name in take
    ]
    known_rates_hz = [rate_hz for rate_hz in rates_hz if rate_hz]
    return LinkConfiguration(tuple(links), statistics.median(known_rates_hz) if known_rates_hz else None)


def _find_regular_transmitters(summaries: Sequence[CaptureSummary]) -> list[int]:
    """Return the addresses that are active in most captures, the most reliable first."""
    capture_counts: Counter[int] = Counter()
    packet_counts: Counter[int] = Counter()
    for summary in summaries:
        threshold = MIN_TRANSMITTER_FRACTION * max(summary.packet_counts.values(), default=0)
        capture_counts.update(
            address for address, count in summary.packet_counts.items() if count >= threshold
        )
        packet_counts.update(summary.packet_counts)
    regular = [address for address, count in capture_counts.items() if count > len(summaries) / 2]
    return sorted(regular, key=lambda address: (-capture_counts[address], -packet_counts[address], address))


def check_site_carrier(link_config: LinkConfiguration, site: Site, source: str) -> None:
    """Refuse the captures of `source` if no link of `link_config` is on the carrier of `site`."""
    carriers_hz = [link.carrier_hz for link in link_config.links if link.carrier_hz]
    if site.carrier_hz and carriers_hz:
        nearest_hz = carriers_hz[int(np.abs(np.subtract(carriers_hz, site.carrier_hz)).argmin())]
        tolerance_hz = CARRIER_TOLERANCE_2_4_GHZ_HZ if nearest_hz < 3e9 else CARRIER_TOLERANCE_5_GHZ_HZ
        if abs(nearest_hz - site.carrier_hz) > tolerance_hz:
            raise InputError(
                f"{source}: the captures are on {format_carrier(nearest_hz)}, but carrier_hz in site.toml is "
                f"{format_carrier(site.carrier_hz)}; set carrier_hz = {nearest_hz / 1e9:g}e9"
            )


def mark_bistatic_links(link_config: LinkConfiguration, site: Site) -> LinkConfiguration:
    """Return `link_config` with `bistatic` set from the geometry of `site`."""
    has_echoes = site.target != "carried" and site.carrier_hz is not None
    links = (
        replace(link, bistatic=has_echoes and site.get_link_endpoints(link.name) is not None)
        for link in link_config.links
    )
    return replace(link_config, links=tuple(links))


def get_default_window(link_config: LinkConfiguration) -> Window:
    """Return one second, or CLOCKLESS_PACKETS where `link_config` has no clock."""
    return Window(packets=CLOCKLESS_PACKETS) if link_config.rate_hz is None else Window(duration_s=1.0)


def check_window(window: Window, link_config: LinkConfiguration, source: str) -> None:
    """Refuse a `window` in seconds for the survey `source`, if its `link_config` has no clock."""
    if window.duration_s is not None and link_config.rate_hz is None:
        raise InputError(
            f"{source}: some captures have no clock; give the window in packets, as in --window 25"
        )


def match_links(take: Take, link_config: LinkConfiguration) -> Take:
    """Return `take` with its captures under the link names of `link_config`, or refuse it."""
    if len(link_config.names) == len(take.captures) == 1 and "" in (*link_config.names, *take.captures):
        return replace(take, captures={link_config.names[0]: next(iter(take.captures.values()))})
    required = {link.name for link in link_config.links if not link.optional}
    if not required <= set(take.captures) <= set(link_config.names):
        actual, expected = (
            ", ".join(name or "(unnamed)" for name in sorted(names))
            for names in (take.captures, link_config.names)
        )
        raise InputError(
            f"take {take.name} has links {actual}, but the model has {expected}; "
            "list one capture for each in a manifest, with the columns take and link"
        )
    return take


def check_capture(capture: Capture, name: str, link_config: LinkConfiguration) -> None:
    """Refuse a `capture` from other hardware than the link `name` of `link_config`."""
    links = [link for link in link_config.links if link.name == name]
    link = links[0]
    differences = list(_compare_shapes(_get_stored_shape(capture), link))
    if differences:
        differences = list(_compare_shapes(_find_majority_shape(capture), link))
    if link.has_phase and not capture.has_phase:
        differences.append("amplitudes only, not complex CSI")
    if link_config.rate_hz is not None and capture.time_s is None:
        differences.append("no clock")
    expected = [link.transmitter for link in links if link.transmitter is not None]
    if (
        expected
        and capture.transmitters is not None
        and not any((capture.transmitters == address).any() for address in expected)
    ):
        actual = ", ".join(map(format_mac_address, np.unique(capture.transmitters)[:3].tolist()))
        differences.append(f"packets from {actual}, not {', '.join(map(format_mac_address, expected))}")
    if differences:
        raise InputError(
            f"{capture.source}: it differs from the survey, with {' and '.join(differences)}; "
            "record with the survey's rig, or survey again with this one"
        )
    if (n_tx := capture.csi.shape[2]) < link.n_tx:
        log.warning("%s: it has %d of the survey's %d transmit streams", capture.source, n_tx, link.n_tx)


def _compare_shapes(shape: PacketShape, link: Link) -> Iterator[str]:
    """Yield a phrase for each way in which `shape` is incompatible with `link`."""
    if len(shape.antennas) != link.n_rx:
        yield f"{len(shape.antennas)} receive antennas, not {link.n_rx}"
    elif link.antennas and shape.antennas != link.antennas:
        actual, expected = (
            ", ".join(str(index + 1) for index in antennas) for antennas in (shape.antennas, link.antennas)
        )
        yield f"receive antennas {actual}, not {expected}"
    if shape.subcarriers == link.subcarriers:
        return
    has_ofdm_indices = link.subcarriers[0] < 0
    if has_ofdm_indices and len(set(shape.subcarriers) ^ set(link.subcarriers)) <= MAX_DIFFERING_SUBCARRIERS:
        return
    if len(shape.subcarriers) == len(link.subcarriers):
        yield "other subcarrier numbers (another bandwidth or format)"
    else:
        yield f"{len(shape.subcarriers)} subcarriers, not {len(link.subcarriers)} (another bandwidth or card)"


def check_carrier(chunk: Capture, name: str, link_config: LinkConfiguration) -> None:
    """Refuse a file whose `chunk` is on another carrier than the link `name` of `link_config`."""
    links = [link for link in link_config.links if link.name == name]
    survey_carrier_hz = links[0].carrier_hz or 0
    if (other_carriers_hz := chunk.find_other_carriers(survey_carrier_hz)) is None:
        return
    if links[0].transmitter is not None and chunk.transmitters is not None:
        other_carriers_hz = other_carriers_hz[
            np.isin(chunk.transmitters, [link.transmitter or 0 for link in links])
        ]
    carriers_hz, counts = np.unique(other_carriers_hz[other_carriers_hz > 0], return_counts=True)
    if counts.sum() > max(MAX_STRAY_CARRIER_FRACTION * len(other_carriers_hz), MAX_STRAY_CARRIER_COUNT):
        raise InputError(
            f"{chunk.source}: {format_carrier_mismatch(carriers_hz[counts.argmax()], survey_carrier_hz)}; "
            "set the access point to a fixed channel, or survey again on this one"
        )


def resolve_chip(chip: str | None, link_config: LinkConfiguration | None) -> str | None:
    """Return the value of `chip` that decodes captures as those of the survey of `link_config` were."""
    if link_config is None or not link_config.is_version_1:
        return chip
    return f"{parse_chip(chip)[0] or ''}{VERSION_1_SUFFIX}"


def read_take_chunks(
    source: Path | Capture, layout: ArrayLayout, format: str | None, chip: str | None
) -> Iterator[Capture]:
    """Return the chunks of one of a take's captures, `source`. `layout` applies if it is an array file."""
    if isinstance(source, Capture):
        return iter([source])
    return read_chunks(source, format=format, chip=chip, **vars(layout))


def infer_take_link_configuration(
    take: Take, format: str | None, chip: str | None, site: Site | None = None
) -> LinkConfiguration:
    """Return the links of one `take`, from the start of its captures, for a model fitted on `site` alone."""
    layout = site.arrays.override(take.array_layout) if site else take.array_layout
    heads = {
        name: next(read_take_chunks(source, layout, format, chip)) for name, source in take.captures.items()
    }
    link_config = replace(infer_link_configuration([heads]), array_layout=layout)
    if site:
        check_site_carrier(link_config, site, f"take {take.name}")
    return link_config

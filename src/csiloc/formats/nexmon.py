"""Nexmon CSI, as tcpdump or Wireshark saves it."""

import cmath
import re
import struct
from functools import cache
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, BoolArray, IntArray
from csiloc.formats import pcap
from csiloc.formats.decoder import NO_CSI, Batch
from csiloc.formats.nexmon_frames import FrameMerger
from csiloc.formats.records import (
    Layout,
    RecordDecoder,
    gather_bytes,
    gather_mac_addresses,
    get_layout_cache,
)
from csiloc.formats.scaling import scale_mean_to_rssi, scale_to_rssi, unpack_complex_pairs
from csiloc.formats.tones import compute_carrier_hz, get_occupied_subcarriers, get_pilots

CHIPS = {
    "bcm4339": (1,),
    "bcm43455c0": (101, 0xA6DC),
    "bcm4358": (3, 0xDEAD),
    "bcm4366c0": (106, 0xE834),
}
"""The values of the chip field. The second of each is from early firmware."""
PACKED_BITS = {"bcm4358": (5, 9), "bcm4366c0": (6, 12)}
"""The bits of the shared exponent, and of each part with its sign. The other chips give integers."""
UNKNOWN_CHIP = "from an unknown chip, which --chip must name"
UNKNOWN_HEADER = "with a Nexmon header of an unknown length"
MAGIC = b"\x11\x11"
BIN_BYTES = 4
MAX_PADDING_BYTES = 4
LEGACY_EDGE = 26
"""The highest subcarrier of a non-HT frame."""
SPIKE_RATIO = 4
"""A band-edge subcarrier this far above all its neighbours is a register constant, not CSI."""
_SPIKE_NEIGHBOUR_COUNT = 12
_BINS_BY_WIDTH_CODE = {2: 64, 3: 128, 4: 256}
_RSSI_DBM = np.r_[np.full(128, np.nan), -128:0].astype(np.float32)
_IS_MANAGEMENT = np.arange(256) & 0b1100 == 0
"""By the first byte of the frame control field."""
_CARRIERS_HZ = [carrier_hz or None for carrier_hz in compute_carrier_hz(np.arange(256)).tolist()]
_CHIP_NAMES = {field: name for name, fields in CHIPS.items() for field in fields}


class HeaderFormat(NamedTuple):
    """The size of a firmware's header, and the offsets of its fields."""

    size: int
    rssi: int
    frame_control: int
    transmitter: int
    sequence: int
    slot: int
    """The core and spatial stream. The chanspec and the chip follow it."""


STANDARD_HEADER = HeaderFormat(size=18, rssi=2, frame_control=3, transmitter=4, sequence=10, slot=12)
HEADER_FORMATS = (
    STANDARD_HEADER,
    HeaderFormat(
        size=44, rssi=26, frame_control=22, transmitter=10, sequence=24, slot=38
    ),  # nexmonster "plus"
    STANDARD_HEADER._replace(size=70),  # nexmon_csi_gain, which appends the receiver's gains
)
_TAG_DTYPES = {
    header: np.dtype(
        {
            "names": ["sequence", "slot"],
            "formats": ["<u2", "<u2"],
            "offsets": [header.sequence, header.slot],
            "itemsize": header.size,
        }
    )
    for header in HEADER_FORMATS
}


class Shape(NamedTuple):
    bin_count: int
    channel: int
    chip: str
    header: HeaderFormat
    timing: pcap.Timing


@cache
def _get_valid_bins(bin_count: int, has_status_words: bool, chip: str) -> tuple[list[slice], IntArray]:
    """Return the runs of FFT bins that hold CSI, and their subcarriers."""
    width_mhz = bin_count * 20 // 64
    invalid = get_pilots("ht", width_mhz) if chip == "bcm4358" else set() if chip in PACKED_BITS else {1}
    if has_status_words:
        invalid.add(28 if bin_count == 64 else 2)
    subcarriers = np.array(sorted(set(get_occupied_subcarriers("ht", width_mhz).tolist()) - invalid))
    runs = np.split(subcarriers % bin_count, np.flatnonzero(np.diff(subcarriers) > 1) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs], subcarriers


def _unpack_floats(words: Array, exponent_bits: int, part_bits: int) -> Array:
    """Return complex64 from `words` of two sign-magnitude parts above a two's-complement exponent."""
    exponent = (words << 32 - exponent_bits).view(np.int32) >> 32 - exponent_bits
    scale = exponent + 127 << 23  # the IEEE 754 bits of 2 ** exponent
    values = np.empty(words.shape, np.complex64)
    for part, lowest_bit in ((values.real, exponent_bits + part_bits), (values.imag, exponent_bits)):
        magnitude = (words >> lowest_bit & (1 << part_bits - 1) - 1).view(np.int32).astype(np.float32)
        sign = (words << 32 - lowest_bit - part_bits & 1 << 31).view(np.int32)
        np.multiply(magnitude, (sign | scale).view(np.float32), out=part)
    return values


class Nexmon(RecordDecoder[Shape]):
    """One UDP datagram for each core and spatial stream of a frame."""

    name = "nexmon"
    display_name = "a pcap file"
    chips = tuple(CHIPS)
    clock_wraps = False
    # A file header, a pcapng packet block, or a pcap record whose two lengths agree and could hold CSI.
    signature = re.compile(
        b"|".join(map(re.escape, [*pcap.CLASSIC_MAGICS, pcap.SECTION_MAGIC]))
        + rb"|\x06\0\0\0.[\x01-\x04]\0\0|\0\0\0\x06\0\0[\x01-\x04]|.{8}(.[\x01-\x04]\0\0|\0\0[\x01-\x04].)\1",
        re.DOTALL,
    )
    signature_span = (0, 16)

    def __init__(self, source: str = "", chip: str | None = None, raw: bool = False, live: bool = False):
        super().__init__(source, chip, raw, live)
        self._container = pcap.Container()
        self._merger = FrameMerger()

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        if (record := self._container.measure_record(data, offset)) is None:
            return None
        if record.timing is None:
            return Layout(record.size, is_unambiguous=record.is_header)
        udp = pcap.find_udp_payload(data, offset, record.frame_span)
        if udp is None or udp.size < STANDARD_HEADER.size + 64 * BIN_BYTES:
            return Layout(record.size, reason=NO_CSI, is_unambiguous=False)
        if struct.unpack_from("2s", data, offset + udp.start)[0] != MAGIC:
            return Layout(record.size, reason=NO_CSI, is_unambiguous=False)
        if (header_format := self._match_header(data, offset + udp.start, udp.size)) is None:
            return Layout(record.size, reason=UNKNOWN_HEADER, is_unambiguous=False)
        header, bin_count = header_format
        chanspec_offset = udp.start + header.slot + 2
        channel, chip_field = struct.unpack_from("<BxH", data, offset + chanspec_offset)
        if (chip := self.chip if self.chip in CHIPS else _CHIP_NAMES.get(chip_field)) is None:
            return Layout(record.size, reason=UNKNOWN_CHIP)
        shape = Shape(bin_count, channel, chip, header, record.timing)
        keys = (*record.keys, *udp.keys, (udp.start, udp.start + 2), (chanspec_offset, chanspec_offset + 4))
        parts = (udp.start, record.time_offset, udp.start + header.transmitter)
        return Layout(record.size, shape, parts, keys)

    def _match_header(self, data: bytes, start: int, size: int) -> tuple[HeaderFormat, int] | None:
        """Return the header format and FFT size of the UDP payload of `size` bytes at `start`."""
        for header in HEADER_FORMATS:
            width_factor, padding = divmod(size - header.size, 64 * BIN_BYTES)
            if width_factor in (1, 2, 4) and padding <= MAX_PADDING_BYTES:
                return header, 64 * width_factor
        # UbiLocate appends metadata to the CSI, and has a frame counter in place of the chip.
        bin_count = _BINS_BY_WIDTH_CODE.get(data[start + STANDARD_HEADER.slot + 3] >> 3 & 7, size)
        has_trailer = self.chip == "bcm4366c0" and size >= STANDARD_HEADER.size + bin_count * BIN_BYTES
        return (STANDARD_HEADER, bin_count) if has_trailer else None

    def read_metadata(self, record: bytes) -> None:
        self._container.read_metadata(record)
        self._cached_layouts = get_layout_cache((self.chip, self._container.state))

    def decode(self, data: bytes, final: bool) -> list[Batch]:
        return [
            self._finish_frames(frames) for frames in self._merger.merge(super().decode(data, final), final)
        ]

    def unpack(self, data: bytes, kind: Shape, parts: list[IntArray]) -> list[Batch]:
        starts, time_offsets, transmitter_offsets = parts
        header = kind.header
        datagrams = gather_bytes(data, starts, header.size + BIN_BYTES * kind.bin_count)
        # The old magic number is twice as long, in place of the RSSI.
        old_count = datagrams[:, 3].tobytes().count(MAGIC[0])
        if 0 < old_count < len(datagrams):
            is_old = datagrams[:, 3] == MAGIC[0]
            groups = ([offsets[rows] for offsets in parts] for rows in (is_old, ~is_old))
            return [batch for group in groups for batch in self.unpack(data, kind, group)]
        has_rssi = not old_count or header.rssi != STANDARD_HEADER.rssi
        bin_runs, subcarriers = _get_valid_bins(kind.bin_count, not old_count, kind.chip)
        all_words = datagrams[:, header.size :].view("<u4")
        words = np.concatenate([all_words[:, bins] for bins in bin_runs], axis=1)
        if kind.chip in PACKED_BITS:
            csi = _unpack_floats(words, *PACKED_BITS[kind.chip])
        else:
            csi = unpack_complex_pairs(words, imag_first=not has_rssi)
        if kind.bin_count == 64 and not self.is_version_1:
            is_legacy = _has_edge_spike(csi)
            if has_rssi:  # management frames, such as beacons, are always sent in the legacy format
                is_legacy |= _IS_MANAGEMENT.take(datagrams[:, header.frame_control])
            if np.count_nonzero(is_legacy):
                csi[np.ix_(is_legacy, np.abs(subcarriers) > LEGACY_EDGE)] = np.nan
        rssi_dbm = _RSSI_DBM.take(datagrams[:, header.rssi])
        if self.is_version_1 and not self.raw:  # it scaled each core and stream separately
            scale_to_rssi(csi, rssi_dbm)
        batch = Batch(
            packet_indices=starts,
            csi=csi[:, None, None],
            subcarriers=subcarriers,
            ticks_us=kind.timing.read_ticks_us(data, time_offsets),
            rssi_dbm=rssi_dbm if has_rssi else None,
            transmitters=gather_mac_addresses(data, transmitter_offsets),
            carrier_hz=_CARRIERS_HZ[kind.channel],
            tags=datagrams[:, : header.size].view(_TAG_DTYPES[header])[:, 0],
        )
        return [batch]

    def _finish_frames(self, frames: Batch) -> Batch:
        """Return `frames` without invalid subcarriers, and each scaled as a whole to its RSSI."""
        if self.is_version_1:
            return frames
        csi, subcarriers = frames.csi, frames.subcarriers
        if csi.shape[2] > 1:  # the pilots of a MIMO frame are common to its streams, so have no estimate
            is_mimo = np.isfinite(csi[:, :, 1:, len(subcarriers) // 2]).any(axis=(1, 2))
            width_mhz = 20 if subcarriers[-1] < 32 else 40 if subcarriers[-1] < 64 else 80
            is_pilot = np.isin(subcarriers, list(get_pilots("ht", width_mhz)))
            csi[np.broadcast_to(is_mimo[:, None, None, None] & is_pilot, csi.shape)] = np.nan
        if csi.shape[2] > 1 or cmath.isnan(csi[0, 0, 0, 0]):
            is_present = np.isfinite(csi).any(axis=(0, 1, 2))
            csi, subcarriers = csi.compress(is_present, axis=3), subcarriers[is_present]
        if not self.raw:
            rssi_dbm = np.full(len(csi), np.nan, np.float32) if frames.rssi_dbm is None else frames.rssi_dbm
            scale_mean_to_rssi(csi, rssi_dbm)
        return frames._replace(csi=csi, subcarriers=subcarriers)


def _has_edge_spike(csi: Array) -> BoolArray:
    """Return which rows of `csi` (n_datagrams, n_subcarriers) hold a legacy frame's constant at -28."""
    amplitudes = np.abs(csi[:, : _SPIKE_NEIGHBOUR_COUNT + 1].T.copy())  # long rows reduce faster
    return amplitudes[0] > SPIKE_RATIO * amplitudes[1:].max(axis=0)

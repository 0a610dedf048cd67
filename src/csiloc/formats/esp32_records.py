"""The binary records of ESP32 firmware: RuView's UDP datagrams and ESPectre's raw stream."""

import re
import struct
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray
from csiloc.formats.decoder import NO_CSI, Batch, split_by_carrier
from csiloc.formats.esp32_buffers import HT_LTF, BufferDecoder, Firmware
from csiloc.formats.records import Layout, RecordDecoder, gather_bytes, gather_numbers
from csiloc.formats.tones import compute_carrier_hz

MAX_BUFFER_BYTES = 2048
"""ESP-IDF's longest buffer, two HE fields, has 1,024 bytes."""
_RUVIEW_MAGIC = re.compile(rb"[\x01-\x07]\x00\x11\xc5|\x10\xa1\x11\xc5")
_RUVIEW_HEADER = struct.Struct("<IxBH12x")
_RUVIEW_CSI_MAGIC = 0xC5110001
_RUVIEW_NODE_OFFSET = 4
_RUVIEW_MAX_DATAGRAM_BYTES = 1472
_ESPECTRE_HEADER = struct.Struct("<4sBBH24xH26x2sBB6xHH")
_ESPECTRE_PREFIX_BYTES = 60
_ESPECTRE_HEADER_BYTES = 64
_ESPECTRE_LLTF = 1
"""The value of the header's training-field byte for the legacy field."""


class Headers(NamedTuple):
    """The header fields (n_packets,) of some records."""

    rssi_dbm: FloatArray
    carriers_hz: FloatArray
    is_first_word_invalid: BoolArray
    ticks_us: Array | None = None
    transmitters: IntArray | None = None


class Shape(NamedTuple):
    pair_count: int
    firmware: Firmware


class _BufferRecordDecoder(RecordDecoder[Shape]):
    """Records of a header and an ESP-IDF buffer. A layout's parts are the buffer and the header."""

    def __init__(self, source: str = "", chip: str | None = None, raw: bool = False, live: bool = False):
        super().__init__(source, chip, raw, live)
        self._buffers = BufferDecoder(chip, raw, self.skipped)

    @abstractmethod
    def read_headers(self, data: bytes, offsets: IntArray) -> Headers:
        """Return the fields of the headers at `offsets` in `data`."""

    def unpack(self, data: bytes, kind: Shape, parts: list[IntArray]) -> list[Batch]:
        starts, header_offsets = parts
        headers = self.read_headers(data, header_offsets)
        buffers = gather_bytes(data, starts, 2 * kind.pair_count).view(np.int8).astype(np.int16)
        packets = Batch(
            starts,
            buffers.reshape(len(starts), -1, 2),
            starts[:0],
            headers.ticks_us,
            headers.rssi_dbm,
            headers.transmitters,
        )
        scale_dbm = np.minimum(headers.rssi_dbm, 0)
        return [
            part
            for rows, batch in self._buffers.decode(
                packets, kind.firmware, scale_dbm, headers.is_first_word_invalid
            )
            for part in split_by_carrier(batch, headers.carriers_hz[rows], unit_hz=1)
        ]


class RuView(_BufferRecordDecoder):
    """RuView's datagrams, one at a time or concatenated. They have no clock.

    They name no transmitter either, so the node id stands in for its address: each node is then a link.
    """

    name = "ruview"
    display_name = "RuView datagrams"
    chips = (HT_LTF,)
    signature = _RUVIEW_MAGIC
    signature_span = (0, 4)
    _is_final = False

    def matches_header(self, head: bytes) -> bool:
        return _RUVIEW_MAGIC.match(head) is not None

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        if not _RUVIEW_MAGIC.match(data, offset):
            return None
        if struct.unpack_from("<I", data, offset)[0] != _RUVIEW_CSI_MAGIC:
            # Other datagrams do not state their length, so each extends to the next magic number.
            limit = offset + _RUVIEW_MAX_DATAGRAM_BYTES
            if following := _RUVIEW_MAGIC.search(data, offset + 4, limit + 4):
                return Layout(following.start() - offset, reason=NO_CSI)
            if len(data) >= limit + 4:
                return None
            if not self._is_final:
                raise IndexError
            return Layout(len(data) - offset, reason=NO_CSI)
        _, antenna_count, pair_count = _RUVIEW_HEADER.unpack_from(data, offset)
        if antenna_count != 1 or not 0 < 2 * pair_count <= MAX_BUFFER_BYTES:
            return None
        size = _RUVIEW_HEADER.size + 2 * pair_count
        return Layout(size, Shape(pair_count, Firmware.UNKNOWN), (_RUVIEW_HEADER.size, 0), ((0, 4), (5, 8)))

    def decode(self, data: bytes, final: bool) -> list[Batch]:
        self._is_final = final
        return super().decode(data, final)

    def read_headers(self, data: bytes, offsets: IntArray) -> Headers:
        headers = gather_bytes(data, offsets, _RUVIEW_HEADER.size)
        return Headers(
            rssi_dbm=headers[:, 16].view(np.int8).astype(np.float32),
            carriers_hz=headers.view("<u4")[:, 2] * 1e6,
            is_first_word_invalid=np.ones(len(offsets), bool),  # older firmware does not flag it
            transmitters=headers[:, _RUVIEW_NODE_OFFSET].astype(np.int64),
        )


def get_ruview_node_id(datagram: bytes) -> int | None:
    """Return the node id of a RuView `datagram` of any type, or None if it is not RuView's."""
    is_ruview = len(datagram) > _RUVIEW_NODE_OFFSET and _RUVIEW_MAGIC.match(datagram)
    return datagram[_RUVIEW_NODE_OFFSET] if is_ruview else None


class Espectre(_BufferRecordDecoder):
    """The body of ESPectre's `/espectre/v1/csi` response, without HTTP's chunk framing."""

    name = "espectre"
    display_name = "an ESPectre stream"
    no_packets_advice = "only protocol 1 with record version 8 is supported"
    clock_wraps = False
    signature = re.compile(b"ESPR")
    signature_span = (0, 4)

    def measure_record(self, data: bytes, offset: int) -> Layout[Shape] | None:
        if not data.startswith(b"ESPR", offset):
            return None
        (_, protocol, version, prefix_bytes, body_bytes, magic, _, header_bytes, pair_count, csi_bytes) = (
            _ESPECTRE_HEADER.unpack_from(data, offset)
        )
        if (protocol, version, prefix_bytes, magic, header_bytes) != (
            1, 8, _ESPECTRE_PREFIX_BYTES, b"SC", _ESPECTRE_HEADER_BYTES,
        ):  # fmt: skip
            return None
        if body_bytes != header_bytes + csi_bytes or not 0 < csi_bytes == 2 * pair_count <= MAX_BUFFER_BYTES:
            return None
        field_offset = prefix_bytes + 62
        is_legacy = data[offset + field_offset] == _ESPECTRE_LLTF
        shape = Shape(pair_count, Firmware.ESPECTRE_LEGACY if is_legacy else Firmware.ESPECTRE_HT)
        keys = ((0, 8), (32, 34), (60, 64), (70, 74), (field_offset, field_offset + 1))
        return Layout(prefix_bytes + body_bytes, shape, (prefix_bytes + header_bytes, prefix_bytes), keys)

    def read_headers(self, data: bytes, offsets: IntArray) -> Headers:
        headers = gather_bytes(data, offsets, _ESPECTRE_HEADER_BYTES)
        return Headers(
            rssi_dbm=headers[:, 43].view(np.int8).astype(np.float32),
            carriers_hz=compute_carrier_hz(headers[:, 42]),
            is_first_word_invalid=np.zeros(len(offsets), bool),  # the firmware has already removed it
            ticks_us=gather_numbers(data, offsets, "<u8", offset=22),
        )

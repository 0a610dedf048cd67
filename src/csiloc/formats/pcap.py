"""The records of pcap and pcapng files, and the UDP datagrams in them."""

import struct
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import IntArray
from csiloc.formats.records import gather_bytes

CLASSIC_MAGICS = {
    b"\xd4\xc3\xb2\xa1": ("<", 10**6),
    b"\xa1\xb2\xc3\xd4": (">", 10**6),
    b"\x4d\x3c\xb2\xa1": ("<", 10**9),
    b"\xa1\xb2\x3c\x4d": (">", 10**9),
}
"""By a file's first bytes: its byte order and its timestamp resolution in hertz."""
SECTION_MAGIC = b"\x0a\x0d\x0d\x0a"
SECTION_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
INTERFACE_BLOCK, PACKET_BLOCK, RESOLUTION_OPTION = 1, 6, 9
MAX_INTERFACES = 256
MAX_FRAME_BYTES = 1 << 18
"""The most that tcpdump captures."""
LINK_HEADER_BYTES = (14, 16, 20, 18, 0, 4, 22)
"""Ethernet, the two headers of `tcpdump -i any`, a VLAN tag, raw IP, loopback, and two VLAN tags."""
IPV4_VERSION_BYTE = 0x45
UDP_PROTOCOL = 17


class Timing(NamedTuple):
    """The encoding of a packet's timestamp."""

    order: str = "<"
    ticks_hz: int = 10**6
    is_block: bool = False

    def read_ticks_us(self, data: bytes, starts: IntArray) -> IntArray:
        words = gather_bytes(data, starts, 8).view(self.order + "u4").astype(np.uint64)
        high, low = words[:, 0], words[:, 1]
        seconds, part = np.divmod(high << 32 | low, self.ticks_hz) if self.is_block else (high, low)
        if self.ticks_hz != 10**6:
            part = (part * (1e6 / self.ticks_hz) + 0.5).astype(np.uint64)
        return (seconds * 10**6 + part).view(np.int64)


class Record(NamedTuple):
    size: int
    is_header: bool = False
    """Whether it begins a file."""
    timing: Timing | None = None
    """None for a record that holds no frame."""
    time_offset: int = 0
    frame_span: tuple[int, int] = (0, 0)
    keys: tuple[tuple[int, int], ...] = ()


class Container:
    """The state that a file's headers have set so far. Several files may be concatenated."""

    def __init__(self) -> None:
        self._file = Timing()
        self._interfaces: list[Timing] = []

    @property
    def state(self) -> tuple[Timing, ...]:
        return self._file, *self._interfaces

    def measure_record(self, data: bytes, offset: int) -> Record | None:
        magic, order = data[offset : offset + 4], self._file.order
        if not self._file.is_block:
            length, wire = struct.unpack_from(order + "8x2I", data, offset)
            if 0 < length <= wire <= MAX_FRAME_BYTES:
                return Record(16 + length, False, self._file, 0, (16, 16 + length), ((8, 16),))
        if magic in CLASSIC_MAGICS:
            (version,) = struct.unpack_from(CLASSIC_MAGICS[magic][0] + "H10x", data, offset + 4)
            return Record(24, True) if version == 2 else None
        if magic == SECTION_MAGIC and (section_order := SECTION_ORDERS.get(data[offset + 8 : offset + 12])):
            (size,) = struct.unpack_from(section_order + "I", data, offset + 4)
            return Record(size, True) if size >= 28 else None
        if not self._file.is_block:
            return None
        block_type, size = struct.unpack_from(order + "II", data, offset)
        if size < 12 or size % 4:
            return None
        if block_type != PACKET_BLOCK:
            return Record(size)
        interface, length = struct.unpack_from(order + "I8xI", data, offset + 8)
        if 32 + length > size:
            return None
        timing = self._interfaces[interface] if interface < len(self._interfaces) else self._file
        return Record(size, False, timing, 12, (28, 28 + length), ((0, 12), (20, 24)))

    def read_metadata(self, record: bytes) -> None:
        """Update the state from a `record` that holds no frame."""
        if record[:4] in CLASSIC_MAGICS:
            self._file = Timing(*CLASSIC_MAGICS[record[:4]])
        elif record[:4] == SECTION_MAGIC and record[8:12] in SECTION_ORDERS:
            self._file, self._interfaces = Timing(SECTION_ORDERS[record[8:12]], is_block=True), []
        elif record[:4] == struct.pack(self._file.order + "I", INTERFACE_BLOCK):
            interface = self._file._replace(ticks_hz=_read_resolution_hz(record, self._file.order))
            self._interfaces = [*self._interfaces, interface][:MAX_INTERFACES]


def _read_resolution_hz(block: bytes, order: str) -> int:
    offset = 16
    while offset + 8 <= len(block):
        code, length, value = struct.unpack_from(order + "HHB", block, offset)
        if code == RESOLUTION_OPTION:
            return min(2 ** (value & 127) if value & 128 else 10**value, 10**18)
        offset += 4 + length + -length % 4
    return 10**6


class UdpPayload(NamedTuple):
    start: int
    size: int
    keys: tuple[tuple[int, int], ...]
    """The spans of the bytes that were read to find it."""


def find_udp_payload(data: bytes, offset: int, frame_span: tuple[int, int]) -> UdpPayload | None:
    """Return the IPv4 UDP payload in the frame at `frame_span` of the record at `offset`, if it has one."""
    frame_start, frame_stop = frame_span
    probed = set()
    for link_bytes in LINK_HEADER_BYTES:
        ip = frame_start + link_bytes
        if ip + 28 > frame_stop:
            continue
        probed.add(ip)
        if data[offset + ip] == IPV4_VERSION_BYTE:
            probed.add(ip + 9)
            if data[offset + ip + 9] == UDP_PROTOCOL:
                (length,) = struct.unpack_from(">H", data, offset + ip + 24)
                keys = tuple(
                    (index, index + 1) for index in sorted(probed | {ip + 24, ip + 25}) if index < ip + 28
                )
                return UdpPayload(ip + 28, min(length - 8, frame_stop - ip - 28), keys)
    return None

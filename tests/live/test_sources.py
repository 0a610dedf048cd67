"""Sources over real ports, sockets, pipes and files, and their failures."""

import os
import pty
import random
import socket
import struct
import subprocess
import sys
import time
import tty
from contextlib import contextmanager
from functools import partial
from threading import Event

import numpy as np
import pytest
import serial

import csiloc
from csiloc.core.errors import InputError
from csiloc.core.survey import Survey, Take
from csiloc.formats import join_captures
from csiloc.live.feeds import ByteStreamFeed
from csiloc.live.settings import Settings
from csiloc.live.sources import Source, parse_sources
from csiloc.live.udp import UdpListener
from tests.live.helpers import (
    SPOTS,
    build_intel_logs,
    decode_log,
    find_free_port,
    split_intel_records,
    start_server,
    wait_until,
)

LOG = build_intel_logs(SPOTS[0])["rx1"]


class PacketCollector:
    """Collects the packets of a source with one sender."""

    def __init__(self, spec):
        (source,) = parse_sources([spec])
        self._stop_event = Event()
        self._chunks = []
        if source.kind == "udp":
            self._reader = UdpListener(source, Settings(), known_senders=["127.0.0.1"])
            self.feed = self._reader.feeds["127.0.0.1"]
        else:
            self._reader = self.feed = ByteStreamFeed(source, Settings())

    def __enter__(self):
        self._reader.start_reading(self._stop_event, lambda: 0)
        return self

    def __exit__(self, *_):
        self._stop_event.set()

    def _count_packets(self):
        self._chunks += self.feed.poll_chunks(time.monotonic())
        return self.feed.packet_count

    def wait_for_packets(self, count):
        wait_until(lambda: self._count_packets() >= count)
        self.last_chunk = self._chunks[-1]
        return join_captures(self._chunks)


def send_when_bound(port, datagrams):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", port))

        def is_bound():
            sender.send(b"")
            return not sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

        wait_until(is_bound)
        for datagram in datagrams:
            sender.send(datagram)
            time.sleep(0.001)


@contextmanager
def create_serial_port(name):
    """The far end of a pseudo-terminal, which appears under `name` like a USB port."""
    radio, port = pty.openpty()
    tty.setraw(port)
    name.symlink_to(os.ttyname(port))
    with os.fdopen(radio, "wb") as file, os.fdopen(port):
        yield file
        name.unlink()


def test_parse_sources():
    assert parse_sources(["hall=serial:COM3@115200", "udp:[::1]:5500", "follow:a=b.log", "x=-"]) == (
        Source("hall", "serial", "COM3@115200"),
        Source("rx2", "udp", "[::1]:5500"),
        Source("rx3", "follow", "a=b.log"),
        Source("x", "-", ""),
    )


@pytest.mark.parametrize(
    "specs",
    [
        [],
        ["/dev/ttyUSB0"],
        ["udp:5500"],
        ["udp:localhost:99999"],
        ["serial:"],
        ["espectre:http://board/"],
        ["espectre:board:0"],
        ["-", "-"],
        ["a=-", "a=follow:f"],
    ],
)
def test_parse_sources_rejects_bad_specs(specs):
    with pytest.raises(InputError, match="source"):
        parse_sources(specs)


def test_serial_source_survives_absence_noise_and_unplugging(shared_directory, tmp_path):
    log, port = shared_directory / "formats/awkward/esp32_serial_log.txt", tmp_path / "ttyUSB0"
    capture = csiloc.read(log)
    model = csiloc.fit(Survey((Take("a", {"": capture}, people_m=((1, 2),)),)), method="knn", window=10)
    expected = model.locate(log)

    def get_link():
        return client.get_health()["links"][0]

    def is_noise_reported(radio):
        radio.write(random.Random(0).randbytes(500))
        radio.flush()
        return "no CSI" in get_link()["problem"]

    with start_server(tmp_path, [f"serial:{port}"], model) as client:
        wait_until(lambda: "No such file" in client.get_health()["problem"])
        for _ in range(2):
            with create_serial_port(port) as radio:
                wait_until(partial(is_noise_reported, radio))
                assert client.get_label() == "unavailable"
                windows = client.iterate_windows()
                assert next(windows)[0]["label"] == "unavailable"
                radio.write(b"\n" + log.read_bytes())
                radio.flush()
                rows = [next(windows)[0] for _ in range(len(expected))]
                assert [row["time_s"] for row in rows] == pytest.approx(expected["time_s"].tolist(), abs=2e-4)
                assert {(row["x"], row["y"]) for row in rows} == {(1, 2)}
            assert next(windows)[0]["label"] == "unavailable"
            assert client.get("/api/position").status_code == 503
        assert get_link()["packets"] == 2 * len(capture)


def test_follow_source_skips_old_data_and_survives_rotation(tmp_path):
    path, records, expected = tmp_path / "csi.dat", split_intel_records(LOG), decode_log(LOG)
    path.write_bytes(b"".join(records[:100]) + records[100][:50])
    with PacketCollector(f"follow:{path}") as collector:
        with path.open("ab", buffering=0) as file:
            file.write(records[100][50:] + b"".join(records[101:150]))
            collector.wait_for_packets(50)
            path.rename(tmp_path / "csi.dat.1")
            file.write(b"".join(records[150:200]))
        path.write_bytes(b"".join(records[200:300]))
        collector.wait_for_packets(200)
        path.write_bytes(b"".join(records[300:350]))
        received = collector.wait_for_packets(250)
    assert np.array_equal(received.csi, expected.csi[100:350])
    assert (np.diff(received.time_s) >= 0).all()


def test_follow_source_reads_the_header_of_a_long_pcap(shared_directory, tmp_path):
    capture_path, path = shared_directory / "formats/real/nexmon_43455c0_40mhz.pcap", tmp_path / "csi.pcap"
    data, capture = capture_path.read_bytes(), csiloc.read(capture_path)
    path.write_bytes(data + data[24:] * 5)
    with PacketCollector(f"follow:{path}") as collector, path.open("ab", buffering=0) as file:
        file.write(data[24:])
        received = collector.wait_for_packets(len(capture) - 5)
    assert len(received) <= len(capture)
    assert {packet.tobytes() for packet in received.csi} <= {packet.tobytes() for packet in capture.csi}


def test_udp_source_loses_no_packet_to_garbage():
    port, records, noise = find_free_port(socket.SOCK_DGRAM), split_intel_records(LOG), random.Random(1)
    with PacketCollector(f"udp:127.0.0.1:{port}") as collector:
        send_when_bound(port, [noise.randbytes(3000), *records[:50], noise.randbytes(3000), *records[50:100]])
        assert np.array_equal(collector.wait_for_packets(100).csi, decode_log(LOG).csi[:100])


def test_udp_source_reads_nexmon_datagrams(shared_directory):
    capture_path = shared_directory / "formats/real/nexmon_43455c0_40mhz.pcap"
    data, offset, payloads = capture_path.read_bytes(), 24, []
    while len(payloads) < 30:
        (size,) = struct.unpack_from("<I", data, offset + 8)
        payloads.append(data[offset + 16 + 42 : offset + 16 + size])
        offset += 16 + size
    port = find_free_port(socket.SOCK_DGRAM)
    with PacketCollector(f"udp:127.0.0.1:{port}") as collector:
        send_when_bound(port, payloads)
        received = collector.wait_for_packets(29)
    assert np.array_equal(received.csi[:29], csiloc.read(capture_path).csi[:29])
    assert received.time_s[-1] > 0


def test_udp_source_joins_picoscenes_parts(shared_directory):
    capture_path = shared_directory / "formats/real/picoscenes_qca9300.csi"
    data, offset, parts = capture_path.read_bytes(), 0, []
    for number in range(8):
        frame = data[offset : offset + 4 + int.from_bytes(data[offset : offset + 4], "little")]
        offset += len(frame)
        for index, part in enumerate((frame[:100], frame[100:])):
            parts.append(struct.pack("<I4H2I", 0x20150315, 1, number, index, 2, len(part), len(frame)) + part)
    port = find_free_port(socket.SOCK_DGRAM)
    with PacketCollector(f"udp:127.0.0.1:{port}") as collector:
        send_when_bound(port, parts)
        assert np.array_equal(collector.wait_for_packets(8).time_s, csiloc.read(capture_path).time_s[:8])


def test_udp_source_reads_esp32_lines_without_line_ends(shared_directory):
    capture_path, port = (
        shared_directory / "formats/real/esp32_espcsi_ht40.csv",
        find_free_port(socket.SOCK_DGRAM),
    )
    with PacketCollector(f"udp:127.0.0.1:{port}") as collector:
        send_when_bound(port, capture_path.read_bytes().splitlines()[1:21])
        assert np.array_equal(collector.wait_for_packets(20).csi, csiloc.read(capture_path).csi[:20])


def test_udp_source_forgets_a_stray_wider_packet():
    records, port = (
        [bytearray(record) for record in split_intel_records(LOG)],
        find_free_port(socket.SOCK_DGRAM),
    )
    records[10][22] |= 0x08  # the rate's 40 MHz flag
    with PacketCollector(f"udp:127.0.0.1:{port}") as collector:
        for start, stop in ((0, 10), (10, 12), (12, 20)):
            send_when_bound(port, records[start:stop])
            received = collector.wait_for_packets(stop)
    assert len(received.subcarriers) > 30
    assert np.array_equal(collector.last_chunk.subcarriers, decode_log(LOG).subcarriers)


def start_command(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "csiloc", *map(str, arguments)], stderr=subprocess.PIPE, **options
    )


def test_record_saves_standard_input_byte_for_byte(tmp_path):
    data = random.Random(2).randbytes(300_000) + LOG
    with start_command("record", "--source", "-", "-o", tmp_path / "a.dat", stdin=subprocess.PIPE) as process:
        process.communicate(data)
    assert process.returncode == 0
    assert (tmp_path / "a.dat").read_bytes() == data


def test_record_saves_several_links_on_sigterm(tmp_path):
    port, take = find_free_port(socket.SOCK_DGRAM), tmp_path / "take"
    (tmp_path / "b.dat").write_bytes(LOG)
    sources = "--source", f"a=udp:127.0.0.1:{port}", "--source", f"b=follow:{tmp_path / 'b.dat'}"
    with start_command("record", *sources, "-o", take) as process:
        send_when_bound(port, split_intel_records(LOG))
        wait_until(lambda: [path.stat().st_size for path in take.glob("*.part")] == [len(LOG)] * 2)
        process.terminate()
    assert process.returncode == 0
    assert (take / "a.log").read_bytes() == (take / "b.log").read_bytes() == LOG
    assert (take / "take.csv").read_text().splitlines()[1:] == ["a.log,a,take,,,,,", "b.log,b,take,,,,,"]


def test_record_keeps_its_data_when_the_disk_fills(tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = "record", "--source", "-", "-o", tmp_path / "a.dat"
    with start_command(*arguments, stdin=subprocess.PIPE, preexec_fn=limit_file_size) as process:
        _, message = process.communicate(LOG)
    assert process.returncode == 1
    assert message.decode().count("\n") == 1 and "a.dat.part" in message.decode()
    assert (tmp_path / "a.dat.part").read_bytes() == LOG[:20_000]


def test_record_rejects_overwrites_path_escapes_and_empty_input(cli, tmp_path):
    (old := tmp_path / "old.dat").write_bytes(LOG)
    for source, output, cause in [
        (f"replay:{old}", old, "never overwritten"),
        (f"../up=replay:{old}", tmp_path, "cannot name a file"),
        (f"serial:{tmp_path}/tty", tmp_path / "new.dat", "No such file"),
    ]:
        status, _, message = cli("record", "--source", source, "-o", output, "--seconds", 0.5)
        assert status == 2 and cause in message
    assert list(tmp_path.iterdir()) == [old]


def test_serial_port_in_use_is_named_as_the_cause(cli, tmp_path):
    port = tmp_path / "ttyUSB0"
    with create_serial_port(port), serial.Serial(str(port), exclusive=True):
        status, _, message = cli(
            "record", "--source", f"serial:{port}", "-o", tmp_path / "a.log", "--seconds", 1
        )
    assert status == 2
    assert "another program has the port open" in message.splitlines()[-1]
    assert "radio is sending" not in message

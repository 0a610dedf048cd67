"""What holds for every tool: cuts, damage and time."""

import gzip
import random
import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import csiloc
from csiloc.formats import FORMATS, StreamDecoder, join_captures, joining
from tests.formats import writers
from tests.formats.writers import LOGS, make_values

PACKETS = 12
BINARY = [name for name in LOGS if not name.startswith("esp32")]


@cache
def make_records(name):
    return [LOGS[name][2](n) for n in range(PACKETS)]


def decode_pieces(*pieces, **options):
    stream = StreamDecoder(**options)
    return join_captures([chunk for piece in pieces for chunk in stream.feed(piece)] + stream.close())


@cache
def decode_intact_log(name):
    return decode_pieces(LOGS[name][1], *make_records(name))


def assert_same(one, other):
    for name in ("csi", "subcarriers", "time_s", "rssi_dbm", "transmitters", "carrier_hz", "format"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)
    assert one.skipped == other.skipped


@pytest.mark.parametrize("name", LOGS)
def test_stream_split_at_every_byte_equals_file(name, read_bytes):
    data = LOGS[name][1] + b"".join(make_records(name)[:5])
    whole = read_bytes(data)
    assert (whole.format, len(whole), whole.skipped) == (LOGS[name][0], 5, {})
    assert_same(decode_pieces(*(data[n : n + 1] for n in range(len(data)))), whole)


@pytest.mark.parametrize("name", LOGS)
def test_stream_emits_each_packet_when_complete(name):
    stream = StreamDecoder()
    stream.feed(LOGS[name][1])
    counts = [sum(map(len, stream.feed(record))) for record in make_records(name)]
    # Only the second datagram shows that a Nexmon frame has one core and stream.
    assert counts == ([0, 2] if name.startswith("nexmon") else [1, 1]) + [1] * (PACKETS - 2)


@pytest.mark.parametrize("name", LOGS)
@given(
    damaged_index=st.integers(1, PACKETS - 2), fraction=st.floats(0, 1, exclude_max=True), cut=st.floats(0, 1)
)
def test_stream_loses_only_truncated_record(name, damaged_index, fraction, cut):
    parts = list(make_records(name))
    # A line is still intact without its closing quote and line break.
    parts[damaged_index] = parts[damaged_index][
        : 1 + int(fraction * (len(parts[damaged_index]) - (1 if name in BINARY else 3)))
    ]
    data = LOGS[name][1] + b"".join(parts)
    whole = decode_pieces(data)
    np.testing.assert_array_equal(whole.csi, np.delete(decode_intact_log(name).csi, damaged_index, axis=0))
    np.testing.assert_allclose(whole.time_s, np.delete(decode_intact_log(name).time_s, damaged_index))
    assert sum(whole.skipped.values()) >= (name in BINARY or len(parts[damaged_index]) > len("CSI_DATA"))
    position = int(cut * len(data))
    assert_same(decode_pieces(data[:position], data[position:], live=False), whole)


@pytest.mark.parametrize("name", LOGS)
@given(
    damaged_index=st.integers(1, PACKETS - 1),
    position=st.floats(0, 1),
    noise=st.binary(min_size=1, max_size=40),
)
def test_stream_loses_only_corrupted_record(name, damaged_index, position, noise):
    parts = list(make_records(name))
    at = int(position * (len(parts[damaged_index]) - 1))
    parts[damaged_index] = parts[damaged_index][:at] + noise + parts[damaged_index][at:]
    capture = decode_pieces(LOGS[name][1] + b"".join(parts))
    assert len(capture) in (PACKETS - 1, PACKETS)
    tones = np.isin(capture.subcarriers, decode_intact_log(name).subcarriers)
    csi = capture.csi[
        :, : decode_intact_log(name).csi.shape[1], : decode_intact_log(name).csi.shape[2], tones
    ]
    others = csi if len(capture) < PACKETS else np.delete(csi, damaged_index, axis=0)
    np.testing.assert_array_equal(others, np.delete(decode_intact_log(name).csi, damaged_index, axis=0))


@pytest.mark.parametrize("name", [name for name in LOGS if name != "nexmon-pcapng"])
def test_stream_synchronizes_midway(name):
    capture = decode_pieces(b"".join(make_records(name))[100:])
    assert capture.format == LOGS[name][0]
    np.testing.assert_array_equal(capture.csi[-(PACKETS - 1) :], decode_intact_log(name).csi[1:])


@pytest.mark.parametrize("name", LOGS)
def test_read_continues_time_across_concatenated_logs(name, read_bytes):
    run = LOGS[name][1] + b"".join(make_records(name))
    capture = read_bytes(run + run)
    assert (len(capture), capture.skipped) == (2 * PACKETS, {})
    assert (np.diff(capture.time_s) > 0).all()


@pytest.mark.parametrize("name", LOGS)
def test_read_equals_read_chunks_and_stream(name, tmp_path):
    body = b"".join(make_records(name))
    data = LOGS[name][1] + body * (2_300_000 // len(body)) + body[:50]
    (tmp_path / "long").write_bytes(data)
    whole, chunks = csiloc.read(tmp_path / "long"), list(csiloc.read_chunks(tmp_path / "long"))
    assert len(chunks) > 2
    assert (len(whole), sum(whole.skipped.values())) == (2_300_000 // len(body) * PACKETS, 1)
    assert_same(join_captures(chunks), whole)
    assert_same(decode_pieces(data[:777_777], data[777_777:]), whole)


@pytest.mark.parametrize("format", [None, *FORMATS[:-1]])
@pytest.mark.parametrize(
    "block", [bytes(1 << 16), random.Random(0).randbytes(1 << 16), b"1," * (1 << 15)], ids=len
)
def test_stream_discards_garbage_in_bounded_memory(format, block):
    stream = StreamDecoder(format)
    tracemalloc.start()
    chunks = [chunk for _ in range(40) for chunk in stream.feed(block)]
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert not chunks
    assert retained_bytes < 1_200_000


def decode_times_ms(*ticks_us):
    parts = [writers.encode_intel(make_values(0, (1, 1, 30)), tick) for tick in ticks_us]
    whole = decode_pieces(b"".join(parts))
    assert_same(decode_pieces(*parts), whole)
    return (whole.time_s * 1000).round().tolist()


def test_clock_unwraps():
    assert decode_times_ms(2**32 - 15_000, 2**32 - 5_000, 5_000, 15_000) == [0, 10, 20, 30]


def test_clock_ignores_reordered_packet():
    assert decode_times_ms(0, 20_000, 10_000, 30_000) == [0, 20, 20, 30]


@pytest.mark.parametrize("uptime_us", [60 * 10**6, 3000 * 10**6])
def test_clock_increases_after_reboot(uptime_us):
    assert decode_times_ms(uptime_us, uptime_us + 20_000, 500_000, 520_000) == [0, 20, 30, 50]


def test_clock_ignores_single_corrupt_timestamp():
    assert decode_times_ms(35_000_000, 35_020_000, 3_504_000, 35_060_000) == [0, 20, 30, 60]


def test_read_pads_changing_shapes_with_nan(read_bytes):
    narrow, wide = make_values(0, (2, 1, 30)), make_values(1, (3, 2, 30))
    capture = read_bytes(
        writers.encode_intel(narrow) * 8000 + writers.encode_intel(wide, wide=True), raw=True
    )
    assert capture.csi.shape[:3] == (8001, 3, 2)
    assert (np.diff(capture.subcarriers) > 0).all()
    for packet, expected in ((0, narrow), (7999, narrow), (8000, wide)):
        np.testing.assert_array_equal(capture.csi[packet][np.isfinite(capture.csi[packet])], expected.ravel())


def test_read_accepts_multi_member_and_truncated_gzip(read_bytes):
    member = gzip.compress(b"".join(make_records("intel")))
    assert len(read_bytes(member + member)) == 2 * PACKETS
    assert PACKETS < len(read_bytes(member + member[: len(member) // 2])) < 2 * PACKETS
    with pytest.raises(csiloc.InputError, match="gzip data is damaged"):
        read_bytes(member[:-8] + bytes(8))


@pytest.mark.parametrize("start", [writers.encode_log("intel", 3), b"\x93NUMPY"], ids=["log", "array"])
def test_read_rejects_gzip_bomb(start, read_bytes):
    with pytest.raises(csiloc.InputError, match="limit of 100 times"):
        read_bytes(gzip.compress(start) + gzip.compress(bytes(1 << 22)) * 2500)


def test_read_rejects_array_over_size_limit(read_bytes, monkeypatch):
    monkeypatch.setattr(joining, "MAX_ARRAY_BYTES", 1 << 22)
    with pytest.raises(csiloc.InputError, match="read_chunks"):
        read_bytes(make_records("intel")[0] * 4000)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"", {}, "is empty"),
        (b"Dear diary,\nnothing today.\n", {}, "not a capture in a known format"),
        (random.Random(1).randbytes(5000), {}, "not a capture in a known format"),
        (writers.encode_log("intel", 3), {"format": "atheros"}, "Atheros log, it holds no CSI"),
        (writers.encode_log("intel", 1)[:100], {}, "skipped 1 cut short"),
        (b"x", {"format": "intel"}, "no format called 'intel'.*intel5300"),
        (b"x", {"chip": "pi"}, "no chip called 'pi'.*bcm43455c0"),
    ],
    ids=range(7),
)
def test_read_names_cause_of_missing_packets(data, options, message, read_bytes):
    with pytest.raises(csiloc.InputError, match=message):
        read_bytes(data, **options)


def test_read_names_missing_file(tmp_path):
    with pytest.raises(csiloc.InputError, match=r"gone\.dat: No such file"):
        csiloc.read(tmp_path / "gone.dat")


def test_stream_split_does_not_affect_nested_record():
    outer = writers.encode_atheros(make_values(0, (1, 1, 56)), frame=make_records("atheros")[0] + bytes(50))
    data = outer + make_records("atheros")[1]
    assert_same(
        decode_pieces(data[: len(outer) - 20], data[len(outer) - 20 :], live=False), decode_pieces(data)
    )


def test_nexmon_skips_other_traffic_of_equal_size():
    record = make_records("nexmon")[0]
    tcp = record[:39] + b"\x06" + record[40:]
    assert decode_pieces(writers.encode_pcap_header() + record * 20 + tcp + record).skipped == {
        "without CSI": 1
    }


def test_nexmon_frame_split_between_chunks_stays_in_order():
    def write_frame(sequence, cores):
        payloads = (
            writers.encode_nexmon_payload(make_values(sequence, (64,)), core=c, sequence=sequence)
            for c in cores
        )
        return b"".join(
            writers.encode_pcap_record(writers.encode_udp_frame(payload), sequence) for payload in payloads
        )

    head = (
        writers.encode_pcap_header()
        + write_frame(0, (0, 1, 2))
        + write_frame(1, (0, 1, 2))
        + write_frame(2, [0])
    )
    tail = write_frame(2, [1]) + write_frame(3, (0, 1)) + write_frame(4, [0])
    stream = StreamDecoder()
    capture = join_captures(stream.feed(head) + stream.feed(tail) + stream.close())
    np.testing.assert_allclose(capture.time_s, np.arange(5) / 1e6)


def test_intel_log_may_end_in_record_with_fewer_streams(read_bytes):
    wide, narrow = make_values(0, (3, 3, 30)), make_values(1, (3, 1, 30))
    capture = read_bytes(writers.encode_intel(wide) + writers.encode_intel(narrow), raw=True)
    np.testing.assert_array_equal(capture.csi[0], wide)
    np.testing.assert_array_equal(capture.csi[1, :, :1], narrow)
    assert np.isnan(capture.csi[1, :, 1:]).all()

"""Each binary format's variants, written from its layout and read back."""

from itertools import permutations

import numpy as np
import pytest

import csiloc
from csiloc.formats import StreamDecoder, join_captures
from tests.formats import writers as w
from tests.formats.writers import make_values

MAC = int.from_bytes(w.MAC)


def compute_level_dbm(csi):
    """The mean power of a subcarrier, over the -92 dBm that every format is scaled against."""
    return 10 * np.log10((np.abs(csi) ** 2).mean(axis=-1)) - 92


@pytest.mark.parametrize("n_rx", [1, 2, 3])
@pytest.mark.parametrize("n_tx", [1, 2, 3])
def test_intel_puts_each_antenna_in_its_physical_row(n_rx, n_tx, read_bytes):
    csi = make_values(0, (n_rx, n_tx, 30), 128)
    orders = list(permutations(range(3)))
    capture = read_bytes(b"".join(w.encode_intel(csi, antennas=order) for order in orders), raw=True)
    expected = np.full((6, 3, n_tx, 30), np.nan, complex)
    for packet, order in zip(expected, orders, strict=True):
        packet[sorted(order[:n_rx])] = csi
    np.testing.assert_array_equal(capture.csi, expected)


def test_intel_unused_antenna_has_no_row(read_bytes):
    csi = make_values(0, (2, 1, 30))
    capture = read_bytes(w.encode_intel(csi, antennas=(2, 0)) * 3, raw=True)
    np.testing.assert_array_equal(capture.csi, [csi] * 3)
    assert capture.antennas == (0, 2)


def test_intel_scaling_undoes_the_gain_control(read_bytes):
    csi = make_values(0, (3, 1, 30), 60)
    weak, strong = read_bytes(
        w.encode_intel(csi, rssi=(5, 5, 5), noise=-50) + w.encode_intel(2 * csi, rssi=(5, 5, 5), noise=-50)
    ).csi
    np.testing.assert_allclose(weak, strong, rtol=1e-4)


def test_intel_reads_transmitter_and_skips_other_codes(read_bytes):
    record = w.encode_intel(make_values(0, (1, 1, 30)), frame=w.FRAME)
    capture = read_bytes(record + b"\x00\x05\xd0abcd" + record[: len(w.FRAME) + 3] + record)
    assert (capture.transmitters.tolist(), capture.skipped) == ([MAC, MAC], {})


def test_intel_gives_nan_for_missing_rssi(read_bytes):
    assert np.isnan(read_bytes(w.encode_intel(make_values(0, (1, 1, 30)), rssi=(0, 0, 0))).rssi_dbm).all()


def test_intel_rejects_modified_driver(read_bytes):
    with pytest.raises(csiloc.InputError, match="modified driver"):
        read_bytes(w.encode_intel(make_values(0, (3, 1, 30)), extra=bytes(6)) * 5)


@pytest.mark.parametrize("shape", [(1, 1, 56), (3, 2, 56), (1, 3, 114), (3, 3, 114)])
@pytest.mark.parametrize(("marker", "order"), [(b"", "<"), (b"", ">"), (b"\0", "<"), (b"\xff", ">")])
def test_atheros_in_either_byte_order(shape, marker, order, read_bytes):
    csi = make_values(0, shape, 512)
    records = [w.encode_atheros(csi, 500 * n, order, empty=n == 0, frame=w.FRAME * (n < 2)) for n in range(3)]
    capture = read_bytes(marker + b"".join(records), raw=True)
    np.testing.assert_array_equal(capture.csi, [csi, csi])
    assert (capture.time_s[1], capture.carrier_hz, capture.skipped) == (500e-6, 2437e6, {"without CSI": 1})
    assert capture.transmitters.tolist() == [MAC, 0]


@pytest.mark.parametrize("chains", [(50, 44, 128), (50, 128, 44)])
def test_atheros_chains_follow_their_own_rssi(chains, read_bytes):
    capture = read_bytes(w.encode_atheros(make_values(0, (2, 1, 56)), chains=chains))
    np.testing.assert_allclose(compute_level_dbm(capture.csi)[0, :, 0], [-45, -51], atol=1e-3)


@pytest.mark.parametrize(
    ("tones", "rate", "edge", "kept", "lowest"),
    [
        (52, 0x100, 26, 48, 1),
        (114, 0xA00, 58, 108, 2),
        (242, 0x1300, 122, 234, 2),
        (242, 0x400, 122, 234, 2),
        (484, 0x1B00, 250, 468, 6),
        (484, 0xC00, 244, 468, 3),
        (996, 0x1400, 500, 980, 3),
        (1992, 0x1C00, 1012, 1960, 12),
    ],
)
def test_feitcsi_subcarriers_follow_the_rate_word(tones, rate, edge, kept, lowest, read_bytes):
    csi = make_values(0, (2, 2, tones))
    capture = read_bytes(w.encode_feitcsi(csi, rate=rate), raw=True)
    assert (capture.subcarriers[-1], len(capture.subcarriers), abs(capture.subcarriers).min()) == (
        edge,
        kept,
        lowest,
    )
    np.testing.assert_array_equal(capture.csi[0][..., [0, -1]], csi[..., [0, -1]])
    np.testing.assert_allclose(
        compute_level_dbm(read_bytes(w.encode_feitcsi(csi[:, :1], rate=rate)).csi).ravel(), [-41, -47], 1e-5
    )


@pytest.mark.parametrize(("version", "basic"), [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (7, 6)])
@pytest.mark.parametrize(("device", "tones"), [(0x5300, 30), (0x9300, 114), (0x2100, 56)])
def test_picoscenes_versions_and_devices(version, basic, device, tones, read_bytes):
    csi = make_values(0, (2, 2, tones))
    frames = [
        w.encode_picoscenes(csi, 700 * n, device, version, basic, 1 + (version > 4), offset=32)
        for n in (1, 2)
    ]
    capture = read_bytes(b"".join(frames), raw=True)
    np.testing.assert_array_equal(capture.csi[1][..., [0, -1]], csi[..., [0, -1]])
    assert capture.subcarriers[-1] == (58 if tones == 114 else 28) + 32 * (version > 1)
    assert (capture.time_s[1], capture.rssi_dbm[0], capture.carrier_hz) == (700e-6, -45, 5.2e9)
    assert capture.transmitters[0] == MAC


@pytest.mark.parametrize(("half", "padding", "kind"), [(242, 14, 2), (996, 28, 3)])
def test_picoscenes_padding_at_160_mhz_is_dropped(half, padding, kind, read_bytes):
    csi = make_values(0, (1, 1, 2 * half))
    padded = np.insert(csi, [half] * padding, 9999, axis=-1)
    plain, capture = (
        read_bytes(w.encode_picoscenes(item, 0, 0x2000, 4, kind=kind), raw=True) for item in (csi, padded)
    )
    np.testing.assert_array_equal(capture.csi, plain.csi)


def test_picoscenes_rejects_software_radio(read_bytes):
    with pytest.raises(csiloc.InputError, match="unsupported device"):
        read_bytes(w.encode_picoscenes(make_values(0, (1, 1, 56)), device=0x1234))


def make_pcap(*payloads):
    return w.encode_pcap_header() + b"".join(
        w.encode_pcap_record(w.encode_udp_frame(p), 100 * n) for n, p in enumerate(payloads)
    )


@pytest.mark.parametrize("bins", [64, 128, 256])
@pytest.mark.parametrize("rssi", [None, -50])
@pytest.mark.parametrize(("chip", "exponent"), [(1, 0), (101, 0), (3, -9), (106, -20), (106, 7)])
def test_nexmon_chips(bins, rssi, chip, exponent, read_bytes):
    stored = make_values(0, (bins,), 256)
    capture = read_bytes(make_pcap(w.encode_nexmon_payload(stored, chip, rssi, exponent=exponent)), raw=True)
    np.testing.assert_array_equal(capture.csi[0, 0, 0], stored[capture.subcarriers] * 2.0**exponent)
    assert (capture.subcarriers[0], capture.carrier_hz) == ({64: -28, 128: -58, 256: -122}[bins], 5180e6)
    assert ((28 if bins == 64 else 2) in capture.subcarriers) == (rssi is None)


def test_nexmon_null_bins_do_not_affect_scale(read_bytes):
    stored = make_values(0, (64,))
    stored[[0, 1, *range(28, 36)]] = 30000
    assert compute_level_dbm(
        read_bytes(make_pcap(w.encode_nexmon_payload(stored))).csi
    ).item() == pytest.approx(-50, abs=1e-3)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("link_bytes", [14, 16, 20])
def test_pcap_containers_agree(order, link_bytes, read_bytes):
    frame = w.encode_udp_frame(w.encode_nexmon_payload(make_values(0, (64,))), link_bytes)
    files = [
        (w.encode_pcap_header(order), lambda t: w.encode_pcap_record(frame, t, order)),
        (w.encode_pcap_header(order, nano=True), lambda t: w.encode_pcap_record(frame, t, order, nano=True)),
        (w.encode_pcapng_header(order, 6), lambda t: w.encode_pcapng_record(frame, t, order, 10**6)),
        (w.encode_pcapng_header(order, 128 + 30), lambda t: w.encode_pcapng_record(frame, t, order, 2**30)),
    ]
    for header, record in files:
        assert read_bytes(header + record(5) + record(7_200_000_005)).time_s.tolist() == [0, 7200]


def test_nexmon_requires_name_of_unknown_chip(read_bytes):
    data = make_pcap(w.encode_nexmon_payload(make_values(0, (64,)), chip=0x1234))
    with pytest.raises(csiloc.InputError, match=r"unknown chip.*--chip"):
        read_bytes(data)
    assert len(read_bytes(data, chip="bcm4339")) == 1


@pytest.mark.parametrize("chip", [3, 106])
def test_nexmon_cores_and_streams_merge_into_frames(chip, read_bytes):
    slots = [(0, 0), (0, 1), (1, 0), (1, 1)]
    # The capture starts inside a frame, two frames share a sequence number, and one datagram is lost.
    sent = [(1, slots[2:]), (2, slots), (2, slots), (3, slots[:3]), (4, slots)]
    payloads = [
        w.encode_nexmon_payload(
            np.arange(64) - 35 + 2 * core + stream + 0j, chip, None, core, stream, sequence
        )
        for sequence, item in sent
        for core, stream in item
    ]
    data, nan = make_pcap(*payloads), np.nan
    capture = read_bytes(data, raw=True)
    expected = [[nan, nan, 3, 4], [1, 2, 3, 4], [1, 2, 3, 4], [1, 2, 3, nan], [1, 2, 3, 4]]
    np.testing.assert_array_equal(capture.csi[..., 0].reshape(5, 4), expected)
    stream = StreamDecoder(raw=True)
    chunks = [chunk for n in range(0, len(data), 100) for chunk in stream.feed(data[n : n + 100])]
    np.testing.assert_array_equal(join_captures(chunks).csi, capture.csi)


def test_nexmon_packets_stay_in_order_across_channels_and_firmware(read_bytes):
    kinds = [(64, -50), (128, -50), (64, None), (64, -50)] * 2
    capture = read_bytes(
        make_pcap(*(w.encode_nexmon_payload(make_values(0, (bins,)), rssi=rssi) for bins, rssi in kinds))
    )
    np.testing.assert_allclose(capture.time_s, np.arange(8) * 100e-6)
    assert np.isfinite(capture.csi).sum(axis=(1, 2, 3)).tolist() == [54, 113, 55, 54] * 2


def make_ubilocate_pcap(trailer=b""):
    """Return 12 frames of 4 x 4 whose value at -28 is the slot plus 1, with a counter in the chip field."""
    payloads = [
        w.encode_nexmon_payload(np.full(64, slot + 1 + 0j), 106, None, sequence=frame)
        for frame in range(12)
        for slot in range(16)
    ]
    return make_pcap(
        *(
            payload[:12]
            + bytes([index % 16, 0])
            + payload[14:16]
            + bytes([index // 16, 0])
            + payload[18:]
            + trailer
            for index, payload in enumerate(payloads)
        )
    )


@pytest.mark.parametrize("trailer", [b"", bytes(64)])
def test_nexmon_ubilocate_fork_is_read_with_chip_and_refused_without(trailer, read_bytes):
    capture = read_bytes(make_ubilocate_pcap(trailer), raw=True, chip="bcm4366c0")
    np.testing.assert_array_equal(
        capture.csi[..., 0], np.broadcast_to(np.arange(1, 17).reshape(4, 4), (12, 4, 4))
    )
    with pytest.raises(csiloc.InputError, match=r"unknown chip|header of an unknown length"):
        read_bytes(make_ubilocate_pcap(trailer))


def test_nexmon_frame_is_scaled_as_a_whole(read_bytes):
    csi = make_values(0, (64,))
    payloads = (w.encode_nexmon_payload(csi, 106, core=core, exponent=-4 * core) for core in (0, 1))
    levels_dbm = compute_level_dbm(read_bytes(make_pcap(*payloads)).csi).ravel()
    assert levels_dbm == pytest.approx([-47, -71.1], abs=0.1)


@pytest.mark.parametrize("frame_control", [0x80, 0x08], ids=["beacon", "data"])
def test_nexmon_edge_spike_does_not_affect_scale(frame_control, read_bytes):
    csi = make_values(0, (64,))
    csi[-28] = 7156
    capture = read_bytes(make_pcap(w.encode_nexmon_plus_payload(csi, -65, frame_control)))
    assert capture.subcarriers[[0, -1]].tolist() == [-26, 26]
    assert compute_level_dbm(capture.csi).item() == pytest.approx(-65, abs=1e-3)


def test_picoscenes_missing_noise_floor_is_replaced(read_bytes):
    frame = w.encode_picoscenes(make_values(0, (3, 1, 30)), device=0x5300)
    assert read_bytes(frame.replace(bytes([256 - 95, 50]), bytes([256 - 127, 35]), 1)).rssi_dbm[0] == -57


@pytest.mark.parametrize(
    ("tone_count", "kind", "edge"), [(48, 0, 26), (52, 0, 26), (52, 1, 28), (234, 2, 122)]
)
def test_picoscenes_frames_without_pilots_follow_frame_format(tone_count, kind, edge, read_bytes):
    capture = read_bytes(w.encode_picoscenes(make_values(0, (2, 1, tone_count)), 0, 0x2100, 4, kind=kind))
    assert capture.subcarriers[[0, -1]].tolist() == [-edge, edge]

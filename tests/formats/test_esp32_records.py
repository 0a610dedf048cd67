"""RuView's datagrams and ESPectre's stream. test_streams.py splits and damages the latter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csiloc.formats import StreamDecoder, get_ruview_node_id, join_captures
from tests.formats import writers
from tests.formats.writers import ASCENDING, FROM_CENTRE, LEGACY, make_values, map_to_bins

HT20 = [*range(-28, 0), *range(1, 29)]
CSI = make_values(0, (52,), 128)


@pytest.mark.parametrize("stored", [ASCENDING, FROM_CENTRE])
@pytest.mark.parametrize("extra_pair_count", [0, 64, 128])
def test_ruview_reads_legacy_field_of_any_buffer(stored, extra_pair_count, read_bytes):
    bins = np.r_[map_to_bins(CSI, LEGACY, stored), make_values(1, (extra_pair_count,))]
    capture = read_bytes(writers.encode_ruview(bins, node_id=7), raw=True)
    np.testing.assert_array_equal(capture.csi.ravel(), CSI[np.isin(LEGACY, capture.subcarriers)])
    assert len(capture.subcarriers) >= 51
    assert (capture.format, capture.carrier_hz, capture.time_s) == ("ruview", 2437e6, None)
    assert (capture.transmitters.tolist(), capture.rssi_dbm.tolist()) == ([7], [-50])


@given(st.lists(st.sampled_from([0, 0, 32, 48, 60]), min_size=1, max_size=20), st.integers(1, 400))
def test_ruview_skips_other_datagrams_however_the_stream_is_split(sizes, piece_size):
    datagrams = [
        writers.encode_ruview_vitals(size=size)
        if size
        else writers.encode_ruview(map_to_bins(make_values(index, (52,)), LEGACY, ASCENDING))
        for index, size in enumerate([0, *sizes])
    ]
    data = b"".join(datagrams)
    expected = [make_values(index, (52,)) for index, size in enumerate([0, *sizes]) if not size]
    for pieces in (
        datagrams,
        [data[start : start + piece_size] for start in range(0, len(data), piece_size)],
    ):
        decoder = StreamDecoder(raw=True)
        capture = join_captures(
            [chunk for piece in pieces for chunk in decoder.feed(piece)] + decoder.close()
        )
        np.testing.assert_array_equal(capture.csi[:, 0, 0], expected)
        assert (
            capture.skipped.get("without CSI", 0) == np.count_nonzero(sizes) == sum(capture.skipped.values())
        )


def test_ruview_emits_each_datagram_immediately():
    datagram = writers.encode_ruview(map_to_bins(CSI, LEGACY, ASCENDING))
    decoder = StreamDecoder()
    datagrams = [
        writers.encode_ruview_vitals(magic=0xC511A110),
        datagram,
        writers.encode_ruview_vitals(),
        datagram,
        datagram,
    ]
    assert [sum(map(len, decoder.feed(datagram))) for datagram in datagrams] == [0, 1, 0, 1, 1]


def test_get_ruview_node_id_accepts_every_datagram_type():
    datagrams = [
        writers.encode_ruview(CSI, 3),
        writers.encode_ruview_vitals(0),
        writers.encode_ruview_vitals(9, magic=0xC511A110),
    ]
    assert list(map(get_ruview_node_id, datagrams)) == [3, 0, 9]
    assert [get_ruview_node_id(data) for data in (b"", b"CSI_DATA,1", datagrams[0][:4])] == [None] * 3


@pytest.mark.parametrize(("training_field", "subcarriers"), [(1, LEGACY), (2, HT20)])
@given(seed=st.integers(0, 2**32), channel=st.integers(1, 13), start_us=st.integers(0, 2**50))
def test_espectre_round_trips_frames(training_field, subcarriers, seed, channel, start_us):
    csi = make_values(seed, (2, len(subcarriers)), 128)
    frames = [
        writers.encode_espectre(
            map_to_bins(row, subcarriers, ASCENDING), start_us + step_us, channel, -61, training_field
        )
        for row, step_us in zip(csi, (0, 250_000), strict=True)
    ]
    (capture,) = StreamDecoder(raw=True).feed(b"".join(frames))
    np.testing.assert_array_equal(capture.csi[:, 0, 0], csi)
    assert capture.subcarriers.tolist() == subcarriers
    assert (capture.time_s.tolist(), capture.rssi_dbm[0]) == ([0, 0.25], -61)
    assert capture.carrier_hz == 2407e6 + 5e6 * channel

"""What `fit` and `locate` refuse, and the rows that they mark as unavailable."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.io

import csiloc
from csiloc import Capture, InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import Link, LinkConfiguration, Window
from csiloc.core.site import Site
from csiloc.core.survey import Survey, Take
from csiloc.formats.manifest import read_manifest
from csiloc.methods import get_method_class
from csiloc.model import loading
from csiloc.model.loading import load_survey, load_training_set
from csiloc.model.stream import iterate_windows
from tests.formats import writers

CHANNEL_1_HZ = 2412e6
CHANNEL_11_HZ = 2462e6
POSITIONS = range(4)


def make_capture(position, packet_count=100, noise_seed=0, carrier_hz=CHANNEL_11_HZ):
    csi = writers.make_channel(position, packet_count, (2, 1, 30), noise_seed)
    return Capture(csi, time_s=np.arange(packet_count) / 100, carrier_hz=carrier_hz)


def make_table(captures=None, **columns):
    captures = captures or [make_capture(position) for position in POSITIONS]
    return pd.DataFrame({"file": captures, "x": np.arange(len(captures), dtype=float), "y": 0.0, **columns})


@pytest.fixture(scope="module")
def model():
    return csiloc.fit(make_table(), method="knn", window=20)


def damage_packets(capture, fault, packets):
    csi = capture.csi.copy()
    gains = np.linspace(1, 2, len(csi), dtype=np.float32)[:, None, None, None]
    damaged = {
        "zero": 0 * csi,
        "nan": np.nan * csi,
        "frozen": csi[0] * gains,
        "cycle": csi[np.arange(len(csi)) % 3],
    }
    csi[packets] = damaged[fault][packets]
    return replace(capture, csi=csi)


@pytest.mark.parametrize("fault", ["zero", "nan", "frozen", "cycle"])
@pytest.mark.parametrize("smooth", [False, True])
def test_locate_marks_unusable_windows_unavailable(model, fault, smooth):
    fixes = model.locate(damage_packets(make_capture(2, noise_seed=1), fault, slice(20, 60)), smooth=smooth)
    assert fixes.status.tolist() == ["ok", "unavailable", "unavailable", "ok", "ok"]
    assert fixes.label[1] == "unavailable"
    np.testing.assert_allclose(fixes.x, [2, np.nan, np.nan, 2, 2])
    entirely_damaged = model.locate(damage_packets(make_capture(2), fault, slice(None)), smooth=smooth)
    assert entirely_damaged.status.tolist() == ["unavailable"] * 5


@pytest.mark.parametrize("chunk_size", [1, 7])
def test_stream_gives_rows_of_file(model, chunk_size):
    capture = damage_packets(damage_packets(make_capture(2), "frozen", slice(10, 65)), "zero", slice(70, 85))
    stream = model.create_stream()
    parts = [
        stream.feed("", capture.select(slice(start, start + chunk_size)))
        for start in range(0, 100, chunk_size)
    ]
    streamed = pd.DataFrame(Fixes.concatenate([*parts, stream.close()]).to_columns())
    pd.testing.assert_frame_equal(streamed, model.locate(capture).drop(columns="take"))


def test_fit_drops_unusable_windows_and_rejects_unusable_take():
    captures = [make_capture(0), damage_packets(make_capture(1), "zero", slice(40))]
    windowed = load_survey(read_manifest(make_table(captures)), Window(20))
    assert [len(windows.time_s) for windows in windowed.windows] == [5, 3]
    captures[1] = damage_packets(make_capture(1), "frozen", slice(None))
    with pytest.raises(InputError, match=r"take-2 has no usable signal.*frozen"):
        csiloc.fit(make_table(captures), method="knn")


def test_other_carrier_is_refused_in_file_and_unavailable_live(model, tmp_path):
    model.save(tmp_path / "model.csiloc")
    loaded = csiloc.load(tmp_path / "model.csiloc")
    capture = make_capture(2, carrier_hz=CHANNEL_1_HZ)
    message = r"channel 1 \(2412 MHz\).*channel 11 \(2462 MHz\)"
    with pytest.raises(InputError, match=message):
        loaded.locate(capture)
    with pytest.raises(InputError, match=message):
        loaded.recalibrate(empty=capture)
    stream = loaded.create_stream()
    assert set(stream.feed("", capture).status) == {"unavailable"}
    assert "channel 1 (2412 MHz), but the survey is from channel 11" in stream.link_problems[""]
    later = replace(make_capture(2, noise_seed=1), time_s=capture.time_s + 1)
    assert (set(stream.feed("", later).status), stream.link_problems) == ({"ok"}, {})


def test_stray_carrier_is_ignored_and_channel_change_refused(model):
    def change_carrier(packet_count):
        carriers_hz = np.where(np.arange(100) < packet_count, CHANNEL_1_HZ, CHANNEL_11_HZ)
        return replace(make_capture(2), packet_carriers_hz=carriers_hz)

    assert set(model.locate(change_carrier(2)).status) == {"ok"}
    with pytest.raises(InputError, match="channel 1 "):
        csiloc.fit(make_table([make_capture(0), change_carrier(30)]), method="knn")


def test_fit_rejects_contradictory_site_carrier():
    load_survey(read_manifest(make_table(), site=Site(carrier_hz=2452e6)))  # the centre of a 40 MHz channel
    with pytest.raises(InputError, match=r"channel 11 .*carrier_hz in site\.toml is channel 1 "):
        load_survey(read_manifest(make_table(), site=Site(carrier_hz=CHANNEL_1_HZ)))


@pytest.mark.parametrize("wide_count", [2, 12])
def test_fit_uses_shape_of_most_packets(wide_count, tmp_path):
    wide = writers.encode_intel(writers.make_values(0, (3, 2, 30)), wide=True)
    for position in POSITIONS:
        (tmp_path / f"{position}.dat").write_bytes(
            wide * wide_count + writers.make_channel_log("intel", position, 88)
        )
    (tmp_path / "later.dat").write_bytes(writers.make_channel_log("intel", 2, 50, noise_seed=1))
    model = csiloc.fit(
        make_table([tmp_path / f"{position}.dat" for position in POSITIONS]), method="knn", window=20
    )
    assert model.link_config.links[0].shape == (3, 1, 30)
    for name in ("later.dat", "2.dat"):
        np.testing.assert_allclose(model.locate(tmp_path / name).x, 2)


@pytest.mark.parametrize("time_s", [(0, 5000), (1.8e9, 1.8e9 + 5), (0, 2)], ids=["ms", "unix", "short"])
def test_fit_rejects_track_that_does_not_span_take(time_s):
    def load_walk(time_s):
        track = pd.DataFrame({"time_s": time_s, "x": [0, 3], "y": 0})
        return load_survey(read_manifest(pd.DataFrame([{"file": make_capture(0, 500), "track": track}])))

    assert len(load_walk((0.2, 4.5)).windows) == 1
    with pytest.raises(InputError, match=rf"runs from {time_s[0]:.0f} to {time_s[1]:.0f}.* 0 to 5\.0 s"):
        load_walk(time_s)


def test_fit_rejects_positions_far_outside_bounds():
    site = Site(bounds_m=(0, 0, 6, 5))
    load_survey(read_manifest(make_table(y=6.0), site=site))
    with pytest.raises(InputError, match="y = 480, far outside bounds_m"):
        load_survey(read_manifest(make_table(y=480.0), site=site))


def test_duplicate_capture_is_counted_once():
    captures = [make_capture(0), make_capture(1), make_capture(0), make_capture(1)]
    windowed = load_survey(read_manifest(make_table(captures, x=[0, 1, 0, 5])))
    assert [take.name for take in windowed.survey.takes] == ["take-1", "take-2", "take-4"]


STORED_ARRAYS = {
    "--units db": lambda csi: 20 * np.log10(np.abs(csi) / 100 + 1e-3),
    "--units interleaved-iq": lambda csi: csi.view(float),
    "--axes rx,subcarrier,packet": lambda csi: np.abs(csi).transpose(1, 2, 0),
    "--axes packet,subcarrier,rx": lambda csi: csi.transpose(0, 2, 1),
    "--axes subcarrier,packet": lambda csi: csi[:, 0].T,
}


@pytest.mark.parametrize("flag", STORED_ARRAYS)
def test_misread_layout_is_named_and_its_flag_is_remembered(flag, tmp_path, cli):
    for name, position in [*zip("abcd", POSITIONS, strict=True), ("later", 2)]:
        csi = writers.make_channel(position, 100, (3, 30), noise_seed=len(name))
        np.save(tmp_path / name, STORED_ARRAYS[flag](csi))
    (tmp_path / "survey.csv").write_text("file,x,y\na.npy,0,0\nb.npy,1,0\nc.npy,2,0\nd.npy,3,0")
    command = ["fit", tmp_path / "survey.csv", "-o", tmp_path / "model", "--method", "knn"]
    status, _, errors = cli(*command)
    assert (status, flag in errors) == (2, True)
    assert flag in cli("inspect", tmp_path / "a.npy")[1]
    assert "fit for locating" in cli("inspect", tmp_path / "a.npy", *flag.split())[1]
    assert cli(*command, *flag.split())[0] == 0
    np.testing.assert_allclose(csiloc.load(tmp_path / "model").locate(tmp_path / "later.npy").x, [2] * 4)


def test_site_arrays_table_is_remembered(tmp_path):
    for position in POSITIONS:
        amplitudes_db = 20 * np.log10(np.abs(writers.make_channel(position, 50, (3, 30))) + 0.1)
        scipy.io.savemat(
            tmp_path / f"{position}.mat", {"myData": amplitudes_db.transpose(1, 2, 0), "other": np.eye(3)}
        )
    (tmp_path / "site.toml").write_text(
        '[arrays]\naxes = ["rx", "subcarrier", "packet"]\nunits = "db"\nvariable = "myData"'
    )
    (tmp_path / "survey.csv").write_text("file,x,y\n" + "".join(f"{x}.mat,{x},0\n" for x in POSITIONS))
    csiloc.fit(tmp_path / "survey.csv", method="knn", window=10).save(tmp_path / "model")
    np.testing.assert_allclose(csiloc.load(tmp_path / "model").locate(tmp_path / "3.mat").x, [3] * 5)


def test_fit_rejects_files_decoded_with_wrong_bit_width(tmp_path):
    for position in POSITIONS:
        (tmp_path / f"{position}.pcap").write_bytes(writers.make_channel_log("nexmon", position, 30))
    with pytest.raises(InputError, match="bit width"):
        csiloc.fit(make_table(sorted(tmp_path.iterdir())), method="knn", chip="bcm4366c0")


def test_load_training_set_rereads_files_beyond_cache(tmp_path, monkeypatch):
    for position in POSITIONS:
        (tmp_path / f"{position}.dat").write_bytes(writers.make_channel_log("intel", position, 30))
    survey = read_manifest(make_table(sorted(tmp_path.iterdir())))
    extract_features = get_method_class("knn").extract_features
    expected = load_survey(survey).build_training_set(extract_features)
    monkeypatch.setattr(loading, "CACHE_BYTES", 30_000)
    actual = load_training_set(survey, extract_features)
    for actual_take, expected_take in zip(actual.recordings, expected.recordings, strict=True):
        np.testing.assert_array_equal(actual_take.features, expected_take.features)


def test_version_1_link_gets_values_of_version_1(tmp_path):
    """Version 0.1 scaled each Nexmon stream to the RSSI, and kept the pilots of a MIMO frame."""
    payloads = [
        writers.encode_nexmon_payload(csi, 106, stream=stream, sequence=index, exponent=-3 * stream)
        for index, csi in enumerate(writers.make_channel(0, 10, (64,)))
        for stream in (0, 1)
    ]
    records = (
        writers.encode_pcap_record(writers.encode_udp_frame(payload), 1000 * index)
        for index, payload in enumerate(payloads)
    )
    (tmp_path / "mimo.pcap").write_bytes(writers.encode_pcap_header() + b"".join(records))
    take = Take("mimo", {"": tmp_path / "mimo.pcap"})
    link_config = LinkConfiguration((Link("", 1, 2, (*range(-28, 0), *range(1, 28)), has_phase=True),))
    (located,) = iterate_windows(take, link_config, Window(10), None, None)
    (loaded,) = load_survey(Survey((take,)), Window(10), link_config).windows
    for windows in (located, loaded):
        power = np.mean(np.abs(windows.links[0].csi) ** 2, axis=-1)
        np.testing.assert_allclose(10 * np.log10(power), 92 - 50, atol=1e-3)

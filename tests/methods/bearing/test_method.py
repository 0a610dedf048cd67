"""The `bearing` method, in a simulated room whose cards have unknown phase offsets and jumps of pi."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import csiloc
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.site import Radio
from csiloc.core.survey import Survey, Take
from csiloc.formats.manifest import read_manifest
from csiloc.formats.site import write_site
from csiloc.model.link_inference import infer_link_configuration
from csiloc.simulate import Card, Room, stand, walk, write_intel

RADIOS = {
    "tx": Radio("tx"),
    "rx1": Radio("rx", (0.2, 1.8), 90),
    "rx2": Radio("rx", (2.2, 0.2), 0),
    "rx3": Radio("rx", (5.8, 3.2), 270),
    "rx4": Radio("rx", (4.0, 4.8), 180),
}
ROOM = Room((6.0, 5.0), RADIOS, [(5.5, 1.0), (1.0, 4.5)], bounces=1, card=Card(pi_jumps=0.4))
SITE = ROOM.site
RATE_HZ = 10


def make_walker(seed, corner_count):
    return walk(np.random.default_rng(seed).uniform([0.7, 0.7], [5.3, 4.3], (corner_count, 2)), speed_m_s=0.8)


TEST_WALKER = make_walker(1, 14)


@cache
def record_walk(person=TEST_WALKER):
    return ROOM.record(person, rate_hz=RATE_HZ)


@pytest.fixture(scope="module")
def calibration_captures():
    return record_walk(make_walker(0, 24))


@pytest.fixture(scope="module")
def model(calibration_captures):
    return csiloc.fit(SITE).recalibrate(calibration_captures)


def compute_errors_m(fixes, person=TEST_WALKER):
    true_m = np.column_stack([np.interp(fixes["time_s"], person.time_s, axis) for axis in person.xy_m.T])
    return np.linalg.norm(fixes[["x", "y"]].to_numpy() - true_m, axis=1)


def compute_coverage(fixes, person=TEST_WALKER):
    return (compute_errors_m(fixes, person) <= fixes["radius_m"]).mean()


def replace_csi(captures, link, transform):
    return captures | {link: replace(captures[link], csi=transform(captures[link].csi).astype(np.complex64))}


def test_uncalibrated_radius_spans_the_floor(caplog):
    fixes = csiloc.fit(SITE).locate(record_walk())
    assert compute_coverage(fixes) > 0.9
    assert (fixes["status"] == "stale").all()
    assert "not calibrated" in caplog.text


@pytest.mark.parametrize("smooth", [False, True])
def test_unlabelled_walk_calibrates_the_arrays(model, smooth):
    fixes = model.locate(record_walk(), smooth=smooth)
    assert compute_errors_m(fixes).mean() < 0.3
    assert compute_coverage(fixes) > 0.85
    assert fixes["radius_m"].mean() < 0.8
    assert (fixes["status"] == "ok").all()
    assert fixes["motion"].mean() > 0.7


def test_stationary_transmitter_is_within_its_radius(model):
    people = [stand(*xy_m) for xy_m in np.random.default_rng(2).uniform([1, 1], [5, 4], (8, 2))]
    takes = [model.locate(ROOM.record(person, duration_s=8, rate_hz=RATE_HZ)) for person in people]
    assert np.mean(list(map(compute_coverage, takes, people, strict=True))) > 0.8
    assert pd.concat(takes)["motion"].mean() < 0.4


def test_calibration_corrects_antenna_order_and_array_direction(calibration_captures):
    def permute_antennas(captures):
        return replace_csi(captures, "rx2", lambda csi: csi[:, [1, 0, 2]])

    radios = RADIOS | {
        "rx1": replace(RADIOS["rx1"], array_deg=96),
        "rx3": replace(RADIOS["rx3"], array_deg=90),
    }
    model = csiloc.fit(replace(SITE, radios=radios)).recalibrate(permute_antennas(calibration_captures))
    arrays = {link: radio_map.array for link, radio_map in model.method.calibration.maps.items()}
    assert arrays["rx2"].antenna_index.tolist() == [1, 0, 2]
    assert arrays["rx3"].antenna_index.tolist() == [2, 1, 0]
    assert np.degrees(arrays["rx1"].rotation_rad) < -1.5
    assert compute_errors_m(model.locate(permute_antennas(record_walk()))).mean() < 0.35


def test_labelled_takes_calibrate_two_arrays():
    def select_links(captures):
        return {link: captures[link] for link in ("rx1", "rx2")}

    takes = [
        Take(str(xy_m), select_links(ROOM.record(stand(*xy_m), rate_hz=RATE_HZ)), people_m=(xy_m,))
        for xy_m in [(1.5, 1.0), (2.0, 3.5), (3.0, 2.5), (4.5, 1.5), (4.5, 3.5), (1.2, 2.4)]
    ]
    room_model = csiloc.fit(SITE).recalibrate(Survey(tuple(takes), SITE))
    fixes = room_model.locate(select_links(record_walk()))
    assert compute_coverage(fixes) > 0.75
    assert np.median(compute_errors_m(fixes)) < 1


def test_stream_matches_the_file_and_the_posterior(model):
    captures = record_walk()
    stream = model.create_stream(infer_link_configuration([captures]))
    parts = [
        stream.feed(link, capture.select(slice(start, start + 7)))
        for start in range(0, 140, 7)
        for link, capture in captures.items()
    ]
    live = Fixes.concatenate(parts)
    assert len(live) > 10
    np.testing.assert_allclose(live.xy_m, model.locate(captures)[["x", "y"]][: len(live)], atol=1e-3)
    posterior = model.compute_posterior(captures)
    np.testing.assert_allclose(posterior.probability.sum(axis=1), 1, atol=1e-4)
    latest = stream.tracker.get_posterior().probability[0]
    np.testing.assert_allclose(latest, posterior.probability[len(live) - 1], atol=1e-4)


def test_captures_without_a_clock_are_located_in_packets(calibration_captures):
    room = replace(ROOM, card=Card(lost=0))

    def record_without_clock(person):
        return {link: replace(one, time_s=None) for link, one in room.record(person, rate_hz=RATE_HZ).items()}

    room_model = csiloc.fit(SITE, window=RATE_HZ).recalibrate(record_without_clock(make_walker(0, 14)))
    fixes = room_model.locate(record_without_clock(TEST_WALKER))
    assert compute_errors_m(fixes.assign(time_s=fixes["time_s"] / RATE_HZ)).mean() < 0.35


def delay_link(captures):
    return captures | {"rx2": replace(captures["rx2"], time_s=captures["rx2"].time_s + 3)}


@pytest.mark.parametrize(
    ("corrupt", "diagnosis"),
    [
        (
            lambda captures: captures | {"rx1": captures["rx2"], "rx2": captures["rx1"]},
            "rx2 as rx1, rx1 as rx2",
        ),
        (delay_link, "link rx2 are 3 s late"),
        (
            lambda captures: replace_csi(captures, "rx3", lambda csi: csi * [[[1]], [[1j]], [[1]]]),
            "link rx3 is left out",
        ),
    ],
    ids=["swapped links", "late link", "restarted receiver"],
)
def test_faulty_links_are_diagnosed_and_the_radius_holds(model, corrupt, diagnosis):
    captures = corrupt(record_walk())
    assert compute_coverage(model.locate(captures)) > 0.75
    stream = model.create_stream(infer_link_configuration([captures]))
    for link, capture in captures.items():
        stream.feed(link, capture)
    assert diagnosis in stream.tracker.get_diagnosis()


def test_noise_is_stale(model):
    rng = np.random.default_rng(0)
    captures = record_walk()
    for link in captures:
        captures = replace_csi(captures, link, lambda csi: rng.normal(size=(*csi.shape, 2)) @ [1, 1j])
    fixes = model.locate(captures)
    assert (fixes["status"] == "stale").mean() > 0.9
    assert compute_coverage(fixes) > 0.85


def test_recalibrate_keeps_a_calibration_from_longer_walks(model):
    assert model.recalibrate(record_walk()) is model


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (lambda: ROOM.record(stand(2, 3), duration_s=30, rate_hz=RATE_HZ), "one position"),
        (lambda: record_walk(make_walker(3, 3)), "needs 20 s"),
        (lambda: {link: record_walk()[link] for link in ("rx1", "rx2")}, "3 or more arrays, not 2"),
        (lambda: replace_csi(record_walk(), "rx1", np.zeros_like), "link rx1 has no usable phase"),
        (lambda: {f"rx{i}": record_walk(make_walker(i, 14))[f"rx{i}"] for i in (1, 2, 3, 4)}, "check"),
    ],
    ids=["stationary", "short", "two arrays", "dead link", "unrelated walks"],
)
def test_recalibrate_rejects_walks_that_determine_nothing(record, cause):
    with pytest.raises(InputError, match=cause):
        csiloc.fit(SITE).recalibrate(record())


@pytest.mark.parametrize(
    ("arrays", "bounds_m", "cause"),
    [
        ([((0, 1), 90), ((3, 0), None)], None, "has them for 1"),
        ([((0, 0), 0), ((2, 0), 0), ((5, 0), 0)], None, "give bounds_m"),
        ([((0, 2), 90), ((0, 2.3), 90)], (0, 0, 6, 5), "nearly parallel"),
    ],
)
def test_fit_rejects_geometry_that_cannot_work(arrays, bounds_m, cause):
    radios = {f"rx{index}": Radio("rx", *array) for index, array in enumerate(arrays)}
    with pytest.raises(InputError, match=cause):
        csiloc.fit(replace(SITE, radios=radios, bounds_m=bounds_m))


def test_fit_report_names_where_the_geometry_fails():
    radios = {"a": Radio("rx", (0.2, 2.5), 90), "b": Radio("rx", (5.8, 2.5), 90)}
    assert "of the floor, as at" in csiloc.fit(replace(SITE, radios=radios)).method.format_fit_report()
    assert "of the floor, as at" not in csiloc.fit(SITE).method.format_fit_report()


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda captures: {"rx1": captures["rx1"]}, "two or more links"),
        (lambda captures: captures | {"rx9": captures["rx1"]}, "rx9 has no xy_m"),
        (lambda captures: replace_csi(captures, "rx1", lambda csi: csi[:, :1]), "one receive antenna"),
        (lambda captures: replace_csi(captures, "rx1", lambda csi: csi[:, :2]), "another number of antennas"),
    ],
)
def test_locate_rejects_unsuitable_links(model, corrupt, cause):
    with pytest.raises(InputError, match=cause):
        model.locate(corrupt(record_walk()))


def test_commands_fit_recalibrate_and_locate(calibration_captures, tmp_path, cli):
    write_site(tmp_path / "site.toml", SITE)
    for take, captures in {"walks": calibration_captures, "test": record_walk()}.items():
        for link, capture in captures.items():
            write_intel(tmp_path / f"{take}-{link}.dat", capture)
        rows = "".join(f"{take}-{link}.dat,{link},{take}\n" for link in captures)
        (tmp_path / f"{take}.csv").write_text("file,link,take\n" + rows)
    assert cli("fit", tmp_path / "site.toml", "-o", tmp_path / "a.csiloc")[0] == 0
    assert (
        cli("recalibrate", tmp_path / "a.csiloc", tmp_path / "walks.csv", "-o", tmp_path / "b.csiloc")[0] == 0
    )
    assert cli("locate", tmp_path / "b.csiloc", tmp_path / "test.csv", "-o", tmp_path / "out.csv")[0] == 0
    assert compute_errors_m(pd.read_csv(tmp_path / "out.csv")).mean() < 0.3


def test_real_walks_are_located_without_ground_truth(shared_directory):
    directory = shared_directory / "data/hwild-laboratory"
    room_model = csiloc.fit(directory / "site.toml").recalibrate(directory / "unlabelled.csv")
    take = read_manifest(directory / "test.csv").takes[0]
    fixes = room_model.locate(take.captures)
    assert compute_errors_m(fixes, take.track).mean() < 0.55
    assert compute_coverage(fixes, take.track) > 0.85

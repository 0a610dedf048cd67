import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import csiloc
from csiloc.core.errors import InputError
from csiloc.core.fixes import COLUMNS, Fixes
from csiloc.core.site import Radio
from csiloc.formats.manifest import read_manifest
from csiloc.formats.site import write_site
from csiloc.model.link_inference import infer_link_configuration
from csiloc.simulate import Person, Room, walk, write_intel
from csiloc.tracking import gaussian_sum
from csiloc.tracking.link_diagnosis import LinkDiagnoser

RADIOS = {
    "tx": Radio("tx", (0.5, 0.6)),
    "rx1": Radio("rx", (4.6, 0.4), 20),
    "rx2": Radio("rx", (0.4, 4.3), 100),
    "rx3": Radio("rx", (1.0, 0.3), 140),
}
ROOM = Room((6.0, 5.0), RADIOS, [(5.5, 4.0), (3.0, 4.8), (5.2, 1.0)])
ROUTE_M = [(1.5, 2), (1.5, 2), (3, 4), (5, 2.5), (5, 2.5), (3, 1.5), (1.5, 3.5)]
PERSON = Person(np.array(ROUTE_M), np.array([0, 1, 3.5, 6, 12, 14.5, 17]), 0.01)
SITE = ROOM.site


@pytest.fixture(scope="module")
def captures():
    return ROOM.record(PERSON, rate_hz=120)


def get_positions_m(fixes):
    return fixes[["x", "y"]].to_numpy()


def compute_errors_m(fixes, person=PERSON):
    true_m = np.column_stack([np.interp(fixes["time_s"], person.time_s, axis) for axis in person.xy_m.T])
    return np.linalg.norm(get_positions_m(fixes) - true_m, axis=1)


@pytest.mark.parametrize(
    ("smooth", "window", "max_error_m"), [(True, None, 0.35), (False, None, 0.6), (True, 90, 0.5)]
)
def test_walk_is_tracked_within_its_radius_and_position_holds_in_a_pause(
    captures, smooth, window, max_error_m
):
    fixes = csiloc.fit(SITE, window=window).locate(captures, smooth=smooth)
    assert compute_errors_m(fixes).mean() < max_error_m
    assert (compute_errors_m(fixes) < fixes["radius_m"]).mean() > 0.85 and fixes["radius_m"].iloc[-1] < 1
    assert np.ptp(get_positions_m(fixes[fixes["time_s"].between(7, 11)]), axis=0).max() < 0.05


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("rotation_deg", "mirror", "has_bounds"), [(90, 1, True), (180, -1, True), (37, -1, False)]
)
def test_fixes_are_equivariant_to_rigid_transforms_of_the_site(
    captures, smooth, rotation_deg, mirror, has_bounds
):
    cos = np.cos(np.radians(rotation_deg))
    sin = np.sin(np.radians(rotation_deg))

    def transform_points(points_m):
        return np.multiply(points_m, [1, mirror]) @ [[cos, sin], [-sin, cos]] + [130, -7]

    site = replace(SITE, bounds_m=SITE.bounds_m if has_bounds else None, doors_m=((0, 2),))
    other = replace(
        site,
        radios={
            name: Radio(radio.role, tuple(transform_points(radio.xy_m))) for name, radio in RADIOS.items()
        },
        bounds_m=tuple(np.sort(transform_points([(0, 0), ROOM.size_m]), axis=0).ravel())
        if has_bounds
        else None,
        doors_m=(tuple(transform_points((0, 2))),),
    )
    original, transformed = (csiloc.fit(each).locate(captures, smooth=smooth) for each in (site, other))
    np.testing.assert_allclose(
        get_positions_m(transformed), transform_points(get_positions_m(original)), atol=1e-3
    )
    np.testing.assert_allclose(transformed["radius_m"], original["radius_m"], atol=1e-3)


def test_stream_matches_the_file_and_is_causal(captures):
    model = csiloc.fit(SITE)
    stream = model.create_stream(infer_link_configuration([captures]))
    parts = [
        stream.feed(link, capture.select(slice(start, start + 37)))
        for start in range(0, 37 * 25, 37)
        for link, capture in captures.items()
    ]
    live = Fixes.concatenate(parts)
    assert len(live) > 25
    np.testing.assert_allclose(live.xy_m, get_positions_m(model.locate(captures))[: len(live)], atol=1e-3)


def test_smoothing_does_not_depend_on_the_checkpoint_interval(captures, monkeypatch):
    expected = csiloc.fit(SITE).locate(captures, smooth=True)
    monkeypatch.setattr(gaussian_sum, "CHECKPOINT_INTERVAL", 7)
    assert csiloc.fit(SITE).locate(captures, smooth=True).equals(expected)


def test_locate_accepts_a_subset_of_the_links(captures):
    fixes = csiloc.fit(SITE).locate({link: captures[link] for link in ("rx1", "rx2")}, smooth=True)
    assert compute_errors_m(fixes).mean() < 0.7


def test_track_recovers_after_an_outage(captures):
    stream = csiloc.fit(SITE).create_stream(infer_link_configuration([captures]))
    parts = [
        stream.feed(link, capture.select(abs(capture.time_s - 7) > 5.2)) for link, capture in captures.items()
    ]
    fixes = pd.DataFrame(Fixes.concatenate(parts).to_rows(""), columns=COLUMNS)
    assert compute_errors_m(fixes)[-4:].max() < 0.7
    assert (compute_errors_m(fixes) < fixes["radius_m"]).mean() > 0.8


def test_door_improves_the_first_fixes_and_ends_the_track():
    visitor = Person(np.array([(5.9, 3), (3.5, 2.5), (3, 4), (5.9, 3)]), np.array([0, 2.5, 4, 7]))
    inside = ROOM.record(visitor, rate_hz=120)
    empty = ROOM.record(duration_s=5, rate_hz=120)
    captures = {
        link: replace(
            capture,
            csi=np.concatenate([capture.csi, empty[link].csi]),
            time_s=np.r_[capture.time_s, empty[link].time_s + 7],
            rssi_dbm=None,
        )
        for link, capture in inside.items()
    }
    without_door, with_door = (
        csiloc.fit(replace(SITE, doors_m=doors)).locate(captures) for doors in ((), ((6, 3),))
    )
    assert (
        compute_errors_m(with_door, visitor)[:8].mean()
        < 0.7 * compute_errors_m(without_door, visitor)[:8].mean()
    )
    assert (with_door["label"][:28] == "occupied").all() and (with_door["label"][-4:] == "empty").all()
    assert (without_door["label"] == "occupied").all()


@pytest.mark.parametrize("smooth", [False, True])
def test_room_without_motion_is_empty(smooth):
    fixes = csiloc.fit(SITE).locate(ROOM.record(duration_s=6, rate_hz=120), smooth=smooth)
    assert (fixes["label"][fixes["time_s"] > 3.2] == "empty").all() and fixes["radius_m"].min() > 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"carrier_hz": None}, "needs carrier_hz"),
        ({"radios": {}}, "it has 0 and 0"),
        ({"radios": RADIOS | {"tx2": Radio("tx", (3, 3))}}, "it has 2 and 3"),
        ({"radios": RADIOS | {"rx2": Radio("rx", (2.5, 0.5))}}, "in a line"),
    ],
)
def test_fit_rejects_an_unsuitable_site(changes, cause):
    with pytest.raises(InputError, match=cause):
        csiloc.fit(replace(SITE, **changes))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda capture: replace(capture, csi=capture.csi[:, :1]), "one receive antenna"),
        (lambda capture: replace(capture, csi=np.abs(capture.csi)), "amplitudes only"),
        (lambda capture: capture.select(slice(None, None, 4)), "30 packets a second"),
        (lambda capture: replace(capture, time_s=None), "no clock"),
        (lambda capture: replace(capture, transmitters=np.arange(len(capture)) % 2), "several transmitters"),
    ],
)
def test_locate_rejects_unsuitable_captures(captures, corrupt, cause):
    with pytest.raises(InputError, match=cause):
        csiloc.fit(SITE).locate({link: corrupt(capture) for link, capture in captures.items()})


@pytest.mark.parametrize(
    ("links", "window", "cause"),
    [
        (["rx1"], None, "not 1"),
        (["rx1", "rx3"], None, "in a line"),
        (["rx1", "rx9"], None, "rx9 is not placed"),
        (["rx1", "tx"], None, "tx is not placed"),
        (["rx1", "rx2"], 5, "window 5 lasts"),
        (["rx1", "rx2"], "4s", "window 4s lasts"),
    ],
)
def test_locate_rejects_unsuitable_links_and_windows(captures, links, window, cause):
    with pytest.raises(InputError, match=cause):
        csiloc.fit(SITE, window=window).locate(dict.fromkeys(links, captures["rx1"]))


def test_motion_is_high_while_walking_and_low_in_a_pause(captures):
    fixes = csiloc.fit(SITE).locate(captures)
    assert fixes["motion"][fixes["time_s"].between(1.5, 5.5)].mean() > 0.9
    assert fixes["motion"][fixes["time_s"].between(7, 11)].max() < 0.3
    assert (fixes["status"] == "ok").all()


@pytest.mark.parametrize("smooth", [False, True])
def test_posterior_agrees_with_the_fixes(captures, smooth):
    model = csiloc.fit(SITE)
    fixes = model.locate(captures, smooth=smooth)
    posterior = model.compute_posterior(captures, smooth=smooth)
    np.testing.assert_allclose(posterior.probability.sum(axis=1), 1, atol=1e-4)
    distance_m = np.linalg.norm(posterior.xy_m - get_positions_m(fixes)[:, None], axis=2)
    mass = (posterior.probability * (distance_m <= fixes["radius_m"].to_numpy()[:, None])).sum(axis=1)
    assert 0.85 < np.median(mass) < 0.96


def test_stream_reports_the_latest_posterior_and_link_motion(captures):
    model = csiloc.fit(SITE)
    stream = model.create_stream(infer_link_configuration([captures]))
    assert stream.tracker.get_posterior() is None
    fixes = Fixes.concatenate([stream.feed(link, capture) for link, capture in captures.items()])
    posterior = stream.tracker.get_posterior()
    np.testing.assert_allclose(posterior.probability @ posterior.xy_m, fixes.xy_m[-1:], atol=0.05)
    assert stream.tracker.get_link_motion().max() > 0.9
    assert stream.tracker.get_diagnosis() == ""


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("corrupt", "diagnosis"),
    [
        (lambda links: {"rx1": links["rx3"], "rx3": links["rx1"]}, "rx3 as rx1, rx1 as rx3"),
        (lambda links: {"rx2": replace(links["rx2"], time_s=links["rx2"].time_s + 3)}, "rx2 are 3 s late"),
    ],
    ids=["swapped links", "late link"],
)
def test_faulty_links_are_stale_and_diagnosed_and_the_radius_holds(
    captures, corrupt, diagnosis, smooth, caplog
):
    fixes = csiloc.fit(SITE).locate(captures | corrupt(captures), smooth=smooth)
    assert (compute_errors_m(fixes) <= fixes["radius_m"]).mean() >= 0.75
    assert (fixes["status"] == "stale").any()
    assert diagnosis in caplog.text


def test_no_diagnosis_runs_without_stale_rows(captures, monkeypatch):
    model = csiloc.fit(SITE)
    stream = model.create_stream(infer_link_configuration([captures]))
    for link, capture in captures.items():
        stream.feed(link, capture)
    monkeypatch.setattr(LinkDiagnoser, "get_diagnosis", lambda _: "a fault")
    assert stream.tracker.get_diagnosis() == ""


def test_diagnosis_lists_both_orders_that_a_symmetric_layout_cannot_distinguish(captures, caplog):
    csiloc.fit(SITE).locate(captures | {"rx1": captures["rx3"], "rx3": captures["rx1"]})
    assert "(rx3 as rx1, rx1 as rx3)" in caplog.text
    assert "(rx2 as rx1, rx3 as rx2, rx1 as rx3)" in caplog.text


def test_a_door_widens_the_radius_after_a_swap_that_mirrors_the_layout():
    positions_m = {"tx": (0.5, 0.5), "rx1": (4.5, 0.5), "rx2": (0.5, 4.5), "rx3": (0.6, 0.6)}
    radios = {name: Radio(name[:2], xy_m) for name, xy_m in positions_m.items()}
    room = Room((6.0, 6.0), radios, ROOM.furniture_m, doors_m=((6.0, 1.5),))
    coverages = []
    for seed in range(4):
        person = walk([(5.8, 1.5), *np.random.default_rng(seed).uniform(1, 5, (4, 2))])
        links = room.record(person, rate_hz=120)
        for site in (room.site, replace(room.site, doors_m=())):
            fixes = csiloc.fit(site).locate(links | {"rx1": links["rx2"], "rx2": links["rx1"]})
            coverages.append((compute_errors_m(fixes, person) <= fixes["radius_m"]).mean())
    with_door, without_door = np.reshape(coverages, (-1, 2)).mean(axis=0)
    assert with_door >= 0.75 > without_door


def test_fit_report_names_links_whose_exchange_mirrors_the_layout():
    report = csiloc.fit(SITE).method.format_fit_report()
    assert "Exchanging rx1 and rx2" in report
    assert report.count("Exchanging") == 1


def test_commands_track_from_a_site_file_and_logs(captures, tmp_path, cli):
    write_site(tmp_path / "site.toml", SITE)
    for link, capture in captures.items():
        write_intel(tmp_path / f"{link}.dat", capture)
    (walk := tmp_path / "walk.csv").write_text(
        "file,link,take\n" + "".join(f"{k}.dat,{k},w\n" for k in captures)
    )
    assert cli("fit", tmp_path / "site.toml", "-o", model := tmp_path / "room.csiloc")[0] == 0
    assert cli("locate", model, walk, "--smooth", "-o", out := tmp_path / "out.csv")[0] == 0
    assert compute_errors_m(pd.read_csv(out)).mean() < 0.35


def test_real_tracks_are_near_their_routes(shared_directory):
    survey = read_manifest(shared_directory / "data/witraj/test.csv")
    for take in survey.takes[::4]:
        estimated_m = get_positions_m(csiloc.fit(survey.site).locate(take.captures, smooth=True))
        assert np.linalg.norm(estimated_m[[0, -1]] - take.track.xy_m[[0, -1]], axis=1).max() < 0.7
        assert np.linalg.norm(take.track.xy_m[:, None] - estimated_m, axis=2).min(axis=1).mean() < 0.35


@pytest.mark.parametrize("link", ["rx2", "rx3"])
def test_late_link_is_named_on_a_real_circular_walk(shared_directory, link, caplog):
    survey = read_manifest(shared_directory / "data/witraj/test.csv")
    captures = {name: csiloc.read(path) for name, path in survey.takes[2].captures.items()}
    captures[link] = replace(captures[link], time_s=captures[link].time_s + 3)
    csiloc.fit(survey.site).locate(captures)
    assert re.findall(r"link (\w+) are [\d.]+ s late", caplog.text) == [link]

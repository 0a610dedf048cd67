from dataclasses import replace

import numpy as np
import pytest

import csiloc
from csiloc.core.site import Radio
from csiloc.core.survey import EMPTY, Survey
from csiloc.methods.baselines.lifs import BODY_RADIUS_M, compute_fading_db
from csiloc.simulate import example_room
from tests.methods.scenes import CENTRE_M, SPOTS, compute_error_m, compute_label_accuracy, make_survey

ROOM = example_room()
LEARNED_BASELINES = ["monophy", "pilot", "svr", "dnn"]


@pytest.fixture(scope="module")
def two_sessions():
    takes = [
        replace(t, name=f"{n}{t.name}", session=str(n))
        for n in (2, 3)
        for t in make_survey(ROOM, seed=n).takes
    ]
    return Survey(tuple(takes))


@pytest.mark.parametrize("method", LEARNED_BASELINES)
def test_saved_baseline_beats_the_centroid_and_detects_the_empty_room(method, two_sessions, tmp_path):
    model, test = csiloc.fit(two_sessions, method=method, window=10), make_survey(ROOM, seed=1)
    model.save(tmp_path / "model")
    fixes = csiloc.load(tmp_path / "model").locate(test)
    assert fixes.equals(model.locate(test))
    assert compute_error_m(model, test) < 0.75 * CENTRE_M
    assert np.mean(fixes.label[fixes["take"] == EMPTY] == EMPTY) > 0.5


@pytest.mark.parametrize("method", LEARNED_BASELINES)
def test_labels_without_positions_give_no_positions(method):
    model = csiloc.fit(make_survey(ROOM, named=True), method=method, window=10)
    test = make_survey(ROOM, named=True, seed=1)
    assert compute_label_accuracy(model, test) > 0.6
    assert model.locate(test).x.isna().all()
    assert "halves of takes" in model.method.format_fit_report()


@pytest.mark.parametrize("method", [*LEARNED_BASELINES, "tdl", "lifs"])
def test_fit_accepts_a_single_window(method):
    survey = make_survey(ROOM, SPOTS[:1], empty=False, duration_s=0.02)
    assert np.isfinite(csiloc.fit(survey, method=method, window=10).locate(survey).x).all()


@pytest.mark.parametrize("method", ["monophy", "pilot", "svr", "tdl", "lifs"])
def test_locate_tolerates_a_silent_link(method):
    survey = make_survey(ROOM, SPOTS[:2], empty=False)
    takes = [
        replace(t, captures={**t.captures, "rx2": t.captures["rx2"].select(slice(5))}) for t in survey.takes
    ]
    fixes = csiloc.fit(replace(survey, takes=tuple(takes)), method=method, window=10).locate(
        Survey(tuple(takes))
    )
    assert len(fixes) >= 8
    assert np.isfinite(fixes.x).all()


def test_pilot_detects_a_person_from_the_empty_room_alone():
    model = csiloc.fit(make_survey(ROOM, []), method="pilot", window=10)
    fixes = model.locate(make_survey(ROOM, seed=1))
    assert np.mean((fixes.label == EMPTY) == (fixes["take"] == EMPTY)) > 0.9


def test_tuning_holds_out_sessions_and_keeps_a_given_setting(two_sessions):
    summary = csiloc.fit(two_sessions, method="svr", window=10, c=0.123).method.format_fit_report()
    assert "c=0.123" in summary
    assert "held-out sessions" in summary


@pytest.mark.parametrize("value", [0, -1, np.nan, 1e30])
def test_tuning_rejects_an_invalid_setting(value):
    with pytest.raises(csiloc.InputError, match="gamma"):
        csiloc.fit(make_survey(ROOM, []), method="svr", gamma=value)


def test_knife_edge_at_grazing_incidence_loses_6_db():
    grazing, clear, behind = compute_fading_db(
        0j, 8 + 0j, np.array([3 + 1j * BODY_RADIUS_M, 3 + 1j, -0.5]), 0.056
    )[0]
    assert (grazing, clear, behind) == pytest.approx((6.02, 0, 0), abs=0.01)


def test_lifs_needs_many_links_and_no_reference_points():
    spots = [tuple(spot) for spot in np.random.default_rng(0).uniform((0.8, 0.8), (5.2, 4.2), (20, 2))]
    centre_m, errors_m = np.linalg.norm(np.subtract(spots, (3, 2.5)), axis=1).mean(), {}
    for receivers in (1, 32):
        directions = np.exp(2j * np.pi * np.arange(receivers) / receivers)
        directions /= np.maximum(np.abs(directions.real), np.abs(directions.imag))  # out to the walls
        ring = {
            f"rx{i}": Radio("rx", (3 + 2.8 * direction.real, 2.5 + 2.3 * direction.imag))
            for i, direction in enumerate(directions)
        }
        room = replace(ROOM, radios={"tx": Radio("tx", (3, 2.5)), **ring})
        model = csiloc.fit(make_survey(room, [], duration_s=0.2), method="lifs", window=10)
        errors_m[receivers] = compute_error_m(model, make_survey(room, spots, duration_s=0.22))
    assert errors_m[32] < 0.65 * centre_m
    assert errors_m[1] > 0.85 * centre_m


def test_lifs_recalibrate_replaces_the_baseline():
    stale = csiloc.fit(make_survey(ROOM, []), method="lifs", window=10)
    later = ROOM.next_day(moved=1)
    refitted, test = csiloc.fit(make_survey(later, []), method="lifs", window=10), make_survey(later)
    assert stale.recalibrate(make_survey(later, [])).locate(test).equals(refitted.locate(test))
    assert not stale.locate(test).equals(refitted.locate(test))


def test_lifs_names_the_missing_site_keys():
    with pytest.raises(csiloc.InputError, match="xy_m of both ends"):
        csiloc.fit(Survey(make_survey(ROOM, []).takes), method="lifs")

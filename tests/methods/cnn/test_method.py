import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import csiloc
from csiloc.core.survey import Survey, Take
from csiloc.formats.manifest import read_manifest, write_manifest
from csiloc.methods.cnn.graph import run_network
from csiloc.methods.cnn.network import HeatMapHead
from csiloc.methods.cnn.postprocessing import HeatMapFilter, Postprocessor
from csiloc.methods.cnn.runtime import create_session
from csiloc.simulate import example_room, stand, write_intel
from csiloc.tracking.motion import MotionModel
from tests.methods.auto.helpers import locate_survey
from tests.methods.cnn.helpers import (
    FIT_OPTIONS,
    ROOM,
    build_training_set,
    compute_mean_error_m,
    locate_with_errors,
    map_captures,
    map_takes,
    simulate_walks,
)

RUN_WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from csiloc.cli import main; sys.exit(main())"
WEST_M = ((0.8, 0.8), (1.8, 3.2))
EAST_M = ((3.4, 0.8), (4.2, 3.2))


def compute_centroid_error_m(survey):
    xy_m = build_training_set(survey).examples.xy_m
    return np.linalg.norm(xy_m - xy_m.mean(axis=0), axis=1).mean()


def compute_coverage(fixes):
    return (fixes.error_m <= fixes.radius_m).mean()


def swap_links(survey):
    return map_takes(
        survey, lambda t: replace(t, captures={"rx1": t.captures["rx2"], "rx2": t.captures["rx1"]})
    )


def test_locate_beats_the_centroid_with_a_calibrated_radius(model, held_out_survey):
    fixes = locate_with_errors(model, held_out_survey)
    assert fixes.error_m.mean() < 0.4 * compute_centroid_error_m(held_out_survey)
    assert compute_coverage(fixes) > 0.8
    assert fixes.radius_m.median() < 3 * fixes.error_m.mean()
    assert (fixes.status == "stale").mean() < 0.2
    assert "guessing the centre gives" in model.method.format_fit_report()


@pytest.fixture
def filtered_model(model):
    """The model with a motion filter, whether or not validation chose one."""
    postprocessor = replace(model.method.postprocessor, motion=MotionModel(speed_m_s=1.0))
    return replace(model, method=replace(model.method, postprocessor=postprocessor))


def test_filter_and_smoother_reject_a_false_mode():
    time_s = np.arange(40) / 2
    true_m = np.column_stack([time_s / 2, np.ones(40)])
    head = HeatMapHead.fit(np.array([[0, 0], [10, 6]]))
    false_m = np.random.default_rng(0).uniform((0, 4), (10, 6), (40, 2))
    logits = np.log(0.4 * head.encode_targets(true_m) + 0.6 * head.encode_targets(false_m))
    postprocessor = Postprocessor(radius_m=1, error_m=1, motion=MotionModel(speed_m_s=0.5))
    beliefs = (
        HeatMapFilter(head.grid, replace(postprocessor, motion=None)).update(time_s, logits),
        HeatMapFilter(head.grid, postprocessor).update(time_s, logits),
        postprocessor.smooth_beliefs(head.grid, time_s, logits),
    )
    raw_m, causal_m, smoothed_m = (np.abs(belief @ head.grid.xy_m - true_m).mean() for belief in beliefs)
    assert smoothed_m < causal_m < raw_m / 4


def test_tracker_gives_the_same_fixes_for_any_chunking(filtered_model, small_survey):
    model = filtered_model
    recording = build_training_set(small_survey).recordings[0]
    expected = model.method.create_tracker().update(recording.time_s, recording.features)
    tracker = model.method.create_tracker()
    chunks = [tracker.update(recording.time_s[s], recording.features[s]) for s in np.s_[:1, 1:1, 1:3, 3:]]
    for column in ("xy_m", "radius_m", "staleness"):
        actual = np.concatenate([getattr(chunk, column) for chunk in chunks])
        np.testing.assert_allclose(actual, getattr(expected, column), atol=1e-3)


def test_posterior_mean_is_near_the_fixes(model, small_survey):
    recording = build_training_set(small_survey).recordings[0]
    posterior = model.method.compute_posterior(recording.time_s, recording.features)
    fixes = model.method.create_tracker().update(recording.time_s, recording.features)
    assert np.linalg.norm(posterior.probability @ posterior.xy_m - fixes.xy_m, axis=1).mean() < 0.15


def test_one_epoch_in_a_real_room_beats_the_released_network(shared_directory):
    room = shared_directory / "data" / "hwild-laboratory"
    model = csiloc.fit(room / "train.csv", **FIT_OPTIONS | {"window": "1s"}, epochs=1)
    fixes = locate_with_errors(model, read_manifest(room / "test.csv"))
    assert fixes.error_m.mean() < 0.5
    assert compute_coverage(fixes) > 0.8


def test_swapped_links_are_stale_and_inside_the_radius(model, held_out_survey):
    fixes = locate_with_errors(model, swap_links(held_out_survey))
    assert (fixes.status == "stale").mean() > 0.8
    assert compute_coverage(fixes) > 0.75


def test_radius_grows_away_from_the_surveyed_area(model):
    west_model = csiloc.fit(simulate_walks(range(3), area_m=WEST_M), **FIT_OPTIONS, base=model, epochs=4)
    west, east = (
        locate_with_errors(west_model, simulate_walks([30, 31], area_m=a)) for a in (WEST_M, EAST_M)
    )
    assert east.radius_m.median() > 2 * west.radius_m.median()
    assert compute_coverage(east) > 0.75


def test_radius_grows_geometrically_with_staleness(model, small_survey):
    recording = build_training_set(small_survey).recordings[0]

    def compute_last_radius_m(staleness):
        # Every distance is negligible beside these limits, so every window scores `staleness`.
        detector = replace(
            model.method.novelty_detector,
            typical_distance=-2e6 * staleness,
            stale_distance=1e6 - 2e6 * staleness,
        )
        tracker = replace(model.method, novelty_detector=detector).create_tracker()
        for _ in range(5):  # until the moving average has settled
            fixes = tracker.update(recording.time_s[:1].repeat(10), recording.features[:1].repeat(10, axis=0))
        assert fixes.staleness[-1] == pytest.approx(staleness, abs=1e-3)
        return fixes.radius_m[-1]

    fresh_m, ordinary_m, borderline_m, room_m = map(compute_last_radius_m, (0, 0.15, 0.5, 1))
    assert fresh_m == pytest.approx(ordinary_m)
    assert room_m > 2 * fresh_m
    assert borderline_m == pytest.approx(np.sqrt(fresh_m * room_m), rel=0.01)


def test_fit_report_says_when_nothing_was_learnt(model, survey):
    rng = np.random.default_rng(0)
    shuffled = map_captures(survey, lambda capture: replace(capture, csi=rng.permutation(capture.csi)))
    report = csiloc.fit(shuffled, **FIT_OPTIONS, base=model, epochs=1).method.format_fit_report()
    assert "not significantly below" in report


def test_radius_of_a_network_that_memorised_one_run_holds_in_another_room(shared_directory):
    model = csiloc.fit(
        shared_directory / "data/wsr-nlos/train-one-run.csv", method="cnn", window="0.25s", epochs=3
    )
    rows = locate_survey(model, read_manifest(shared_directory / "data/wsr-los/test-one-run.csv"))
    assert "not significantly below" in model.method.format_fit_report()
    assert rows.is_covered.mean() >= 0.85


def test_phase_jumps_of_pi_do_not_change_fixes(model, small_survey):
    rng = np.random.default_rng(0)
    flipped = map_captures(
        small_survey, lambda c: replace(c, csi=c.csi * rng.choice([-1, 1], (len(c), 3, 1, 1)))
    )
    np.testing.assert_allclose(
        model.locate(flipped)[["x", "y"]], model.locate(small_survey)[["x", "y"]], atol=1e-3
    )


def test_window_without_a_link_has_a_position_and_no_radius(model, small_survey):
    captures = small_survey.takes[0].captures
    fixes = model.locate({**captures, "rx2": captures["rx2"].select(captures["rx2"].time_s < 1)})
    assert fixes.x.notna().all()
    assert fixes.radius_m[fixes.time_s < 1].notna().all()
    assert fixes.radius_m.iloc[-2:].isna().all()


def test_labelled_points_are_recognised_from_amplitudes_alone():
    points_m = {"door": (1.0, 1.0), "desk": (4.0, 3.0)}
    takes = [
        Take(f"{label}{day}", ROOM.record(stand(*xy_m), seed=day), str(day), label, (xy_m,))
        for day in range(4)
        for label, xy_m in points_m.items()
    ]
    takes = map_captures(Survey(tuple(takes)), lambda c: replace(c, csi=np.abs(c.csi))).takes
    fixes = csiloc.fit(Survey(takes[2:]), **FIT_OPTIONS, epochs=2).locate(Survey(takes[:2]))
    assert (fixes.label + "0" == fixes["take"]).all()


def test_transfer_learns_another_room(model, survey, held_out_survey):
    transferred = csiloc.fit(swap_links(survey), **FIT_OPTIONS, base=model, epochs=3)
    other_room = swap_links(held_out_survey)
    baseline_m = min(compute_centroid_error_m(held_out_survey), compute_mean_error_m(model, other_room))
    assert compute_mean_error_m(transferred, other_room) < 0.5 * baseline_m


def test_recalibrate_learns_the_new_area_and_keeps_the_rest(model):
    def shift_track(take):
        return replace(take, track=replace(take.track, xy_m=take.track.xy_m - [1, 0]))

    tuned = model.recalibrate(map_takes(simulate_walks(range(20, 23), area_m=WEST_M), shift_track))
    changed = map_takes(simulate_walks([30, 31], area_m=WEST_M), shift_track)
    unchanged = simulate_walks([32, 33], area_m=EAST_M)
    assert compute_mean_error_m(tuned, changed) < 0.6 * compute_mean_error_m(model, changed)
    assert compute_mean_error_m(tuned, unchanged) < compute_mean_error_m(model, unchanged) + 0.2
    frozen = slice(model.method.network.count_parameters(19))
    np.testing.assert_array_equal(
        tuned.method.network.parameters[frozen], model.method.network.parameters[frozen]
    )


def test_recalibrate_needs_positions(model, small_survey):
    with pytest.raises(csiloc.InputError, match="only from known positions"):
        model.recalibrate(empty=small_survey)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda c: replace(c, csi=c.csi[:, :2]), "2 receive antennas, not 3"),
        (lambda c: replace(c, csi=c.csi[..., :20], subcarriers=c.subcarriers[:20]), "20 subcarriers, not 30"),
        (lambda c: replace(c, csi=np.abs(c.csi)), "amplitude-only values, not complex"),
        (None, "3 links, not 2"),
    ],
)
def test_transfer_rejects_a_base_with_other_links(model, small_survey, change, difference):
    other = map_captures(small_survey, change) if change else simulate_walks([0], example_room(carried=True))
    with pytest.raises(csiloc.InputError, match=difference):
        csiloc.fit(other, **FIT_OPTIONS, base=model)


@pytest.mark.parametrize(
    ("has_base", "settings", "message"),
    [
        (False, {"freeze": 19}, "name that model with --from"),
        (False, {"preset": "huge"}, "choose from small, paper"),
        (False, {"epochs": 0}, "at least 1"),
        (False, {"device": "cuda:99"}, "choose from auto, cpu"),
        (True, {"freeze": 28}, "0 to 27"),
        (True, {"freeze": -1}, "0 to 27"),
        (True, {"preset": "paper"}, "leave out --preset"),
    ],
)
def test_fit_rejects_an_invalid_setting(model, small_survey, has_base, settings, message):
    with pytest.raises(csiloc.InputError, match=message):
        csiloc.fit(small_survey, base=model if has_base else None, **FIT_OPTIONS | settings)


def test_another_method_is_rejected_as_base_and_for_export(small_survey, tmp_path, cli):
    csiloc.fit(small_survey, method="knn").save(tmp_path / "knn.csiloc")
    with pytest.raises(csiloc.InputError, match="not a CNN"):
        csiloc.fit(small_survey, **FIT_OPTIONS, base=tmp_path / "knn.csiloc")
    status, _, message = cli("export", tmp_path / "knn.csiloc", tmp_path / "knn.onnx")
    assert status == 2
    assert "no network to export" in message


def test_locate_needs_no_torch_and_fit_names_the_extra(model, small_survey, tmp_path, cli):
    takes = []
    for take in small_survey.takes:
        paths = {name: tmp_path / f"{take.name}-{name}.dat" for name in take.captures}
        for name, capture in take.captures.items():
            write_intel(paths[name], capture)
        takes.append(replace(take, captures=paths))
    write_manifest(manifest := tmp_path / "walks.csv", takes)
    model.save(model_path := tmp_path / "cnn.csiloc")
    located, fitted = (
        subprocess.run([sys.executable, "-c", RUN_WITHOUT_TORCH, *arguments], capture_output=True, text=True)
        for arguments in (
            ["locate", model_path, manifest],
            ["fit", manifest, "-o", model_path, "--method=cnn", "--window=25"],
        )
    )
    assert (located.returncode, located.stdout) == cli("locate", model_path, manifest)[:2]
    assert located.stdout.count("walk") > 10
    assert fitted.returncode == 2
    assert "pip install 'csiloc[cnn]'" in fitted.stderr


def test_export_gives_the_networks_positions(model, small_survey, tmp_path, cli):
    model.save(model_path := tmp_path / "cnn.csiloc")
    assert cli("export", model_path, model_path)[0] == 2
    export_path = tmp_path / "cnn.onnx"
    assert cli("export", model_path, export_path)[0] == 0
    onnx.checker.check_model(export_path, full_check=True)
    session = create_session(export_path.read_bytes())
    images = build_training_set(small_survey).examples.features
    network = model.method.network
    (actual_m,) = session.run(None, {"image": images})
    expected_m = network.head.decode_positions_m(run_network(network, images).outputs)
    np.testing.assert_allclose(actual_m, expected_m, atol=1e-4)
    assert session.get_modelmeta().custom_metadata_map["links"] == "rx1,rx2"

"""Tracking with no survey: accuracy, the value of each measurement, and the radius under faulty links.

python benchmarks/tracking.py               Doppler tracking in simulated rooms of random size and layout
python benchmarks/tracking.py DIRECTORY...  a carried transmitter in these surveys, calibrated on train.csv
                                            without its ground truth, and tested on test.csv
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import csiloc
from csiloc.core.links import Window
from csiloc.core.site import Radio
from csiloc.core.survey import Survey, Take, Track
from csiloc.formats.manifest import read_manifest
from csiloc.model.loading import load_survey
from csiloc.signal.doppler import DopplerMeasurements, estimate_doppler
from csiloc.simulate import Room, walk

ROOM_COUNT = 12
DOPPLER_WINDOW = Window(duration_s=0.25)
DELAY_WINDOWS = 12


def simulate_walk(seed, in_corner, carrier_hz=5.32e9, rate_hz=200):
    """Return the site, take, windows and features of a walk at 0.6 to 1.3 m/s in 5 x 4 to 10 x 8 m."""
    rng = np.random.default_rng(seed)
    size_m = rng.uniform([5, 4], [10, 8])
    if in_corner:  # one receiver beside the transmitter and two along the walls, in any of the corners
        radios_m = np.array([[0, 0], [3.5, 0], [0, 3], [0.1, 0.1]]) + rng.uniform(0.3, 0.7, 2)
        radios_m = np.where(rng.random(2) < 0.5, radios_m, size_m - radios_m)
    else:
        fractions = np.array([[0.05, np.nan], [np.nan, 0.05], [0.95, np.nan], [np.nan, 0.95]])
        fractions = np.where(np.isnan(fractions), rng.uniform(0.1, 0.9, (4, 2)), fractions)
        radios_m = rng.permutation(fractions) * size_m
    names = ("tx", "rx1", "rx2", "rx3")
    radios = {n: Radio(n[:2], tuple(xy), rng.uniform(0, 360)) for n, xy in zip(names, radios_m, strict=True)}
    furniture_m = (rng.uniform(0.05, 0.95, (8, 2)) * size_m).tolist()
    room = Room(tuple(size_m), radios, furniture_m, carrier_hz=carrier_hz, seed=seed)
    person = walk(rng.uniform(0.15, 0.85, (5, 2)) * size_m, speed_m_s=rng.uniform(0.6, 1.3))
    take = Take("walk", room.record(person, rate_hz=rate_hz), track=Track(person.xy_m, person.time_s))
    windows = load_survey(Survey((take,), room.site), DOPPLER_WINDOW).windows[0]
    return room.site, take, windows, estimate_doppler(windows)


def score_fixes(fixes, take):
    """Return the mean error of `fixes` against `take`, the radius's coverage, and the fraction stale."""
    error_m = np.linalg.norm(fixes.xy_m - take.interpolate_positions_m(fixes.time_s), axis=1)
    return [np.nanmean(error_m), (error_m <= fixes.radius_m).mean(), (fixes.status == "stale").mean()]


def omit_field(name):
    """Return a transform that sets the Doppler measurement `name` to NaN."""
    return lambda features: np.where(np.array(DopplerMeasurements._fields) == name, np.nan, features)


def delay_link(features):
    """Return `features` with the second link DELAY_WINDOWS late."""
    delayed = features.copy()
    delayed[:DELAY_WINDOWS, 1] = np.nan
    delayed[DELAY_WINDOWS:, 1] = features[:-DELAY_WINDOWS, 1]
    return delayed


def print_row(name, scores):
    print(f"| {name} |", " | ".join(f"{mean:.2f}" for mean in np.mean(scores, axis=0)), "|", flush=True)


def report_doppler(name, walks, transform=np.copy, link_count=3, has_bounds=True):
    """Print the scores on `walks`, after `transform` of the features of the first `link_count` links."""
    scores = []
    for site, take, windows, features in walks:
        link_config = replace(windows.link_config, links=windows.link_config.links[:link_count])
        method = csiloc.fit(site if has_bounds else replace(site, bounds_m=None)).method.bind_links(
            link_config
        )
        arguments = (windows.time_s, transform(features[:, :link_count]))
        causal = method.create_tracker().update(*arguments)
        smoothed = method.create_tracker().compute_estimates(*arguments, smooth=True).fixes
        scores.append(score_fixes(causal, take) + score_fixes(smoothed, take))
    print_row(name, scores)


def report_bearing(directory):
    """Print the scores of the survey in `directory`, calibrated without ground truth."""
    train, test = (read_manifest(directory / f"{name}.csv") for name in ("train", "test"))
    unlabelled = replace(train, takes=tuple(take.drop_ground_truth() for take in train.takes))
    model = csiloc.fit(train.site).recalibrate(unlabelled)
    scores = []
    for take in test.takes:
        windows = load_survey(replace(test, takes=(take,)), model.window).windows[0]
        method = model.method.bind_links(windows.link_config)
        arguments = (windows.time_s, method.extract_features(windows))
        causal = method.create_tracker().update(*arguments)
        scores.append(score_fixes(causal, take) + score_fixes(method.locate(*arguments), take))
    print_row(directory.name + " (simulated)" * train.site.simulated, scores)


def main():
    print("| room | live, m | in radius | stale | smoothed, m | in radius | stale |\n|" + " --- |" * 7)
    for directory in sys.argv[1:]:
        report_bearing(Path(directory))
    if sys.argv[1:]:
        return
    walks = [simulate_walk(seed, in_corner=False) for seed in range(ROOM_COUNT)]
    report_doppler("a radio by each wall", walks)
    report_doppler("the same, rx1 and rx2 swapped", walks, lambda features: features[:, [1, 0, 2]])
    report_doppler("the same, rx2 3 s late", walks, delay_link)
    walks = [simulate_walk(seed, in_corner=True) for seed in range(ROOM_COUNT)]
    report_doppler("radios in one corner", walks)
    report_doppler("the same, rx1 and rx3 swapped", walks, lambda features: features[:, [2, 1, 0]])
    report_doppler(
        "the same, rx1 and rx2 swapped (nearly a mirror)", walks, lambda features: features[:, [1, 0, 2]]
    )
    report_doppler("the same, rx2 3 s late", walks, delay_link)
    report_doppler("the same, two links", walks, link_count=2)
    report_doppler("the same, without power", walks, omit_field("power_db"))
    report_doppler("the same, without delay", walks, omit_field("excess_path_m"))
    report_doppler("the same, without `bounds_m`", walks, has_bounds=False)
    walks = [simulate_walk(seed, True, 2.437e9, 100) for seed in range(ROOM_COUNT)]
    report_doppler("the same, 100 packets a second at 2.4 GHz", walks)


if __name__ == "__main__":
    main()

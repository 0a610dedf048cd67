"""How well `auto` knows its own error: python -m benchmarks.confidence PATH/TO/benchmarks.toml"""

import logging
import re
import sys
import tomllib
from pathlib import Path

import numpy as np

import csiloc
from csiloc.core.survey import Survey
from csiloc.formats.manifest import read_manifest
from csiloc.simulate import example_room
from tests.methods.auto.helpers import WALL_SPOTS, WINDOW, locate_survey, make_spot_survey

PREDICTION = re.compile(r"([\d.]+)(%| m).*?give or take ([\d.]*\d)")
ROOM_SEEDS = range(10, 16)
"""Rooms that no constant was chosen on."""


def measure_part(benchmark, directory, part):
    """Return the mean error and radius, the stale share, and whether the prediction covers the error."""
    model = csiloc.fit(directory / benchmark["train"].format(part), window=benchmark["window"])
    survey = read_manifest(directory / benchmark["test"].format(part))
    if recalibration := benchmark.get("recalibrate"):
        if recalibration == "unlabelled":
            model = model.recalibrate(
                Survey(tuple(take.drop_ground_truth() for take in survey.takes), survey.site)
            )
        else:
            model = model.recalibrate(directory / recalibration.format(part))
    if benchmark["metric"] == "position_m":
        rows = locate_survey(model, survey)
        errors = rows.error_m
    else:
        rows = model.locate(survey)
        errors = rows.label != rows["take"].map({take.name: take.label for take in survey.takes})
    error = errors.groupby(rows["take"]).mean().mean()
    is_predicted = False
    if match := PREDICTION.search(model.method.format_fit_report()):
        scale = 100 if match[2] == "%" else 1
        is_predicted = abs(float(match[1]) - scale * error) <= float(match[3])
    return error, rows.radius_m.mean(), (rows.status == "stale").mean(), is_predicted


def print_benchmarks(path):
    print("| benchmark | radius over error | stale | parts predicted |\n| --- | --- | --- | --- |")
    predictions = []
    for name, benchmark in tomllib.loads(path.read_text()).items():
        is_surveyed = "method" not in benchmark and benchmark["train"].endswith(".csv")
        if is_surveyed and benchmark["metric"] in ("position_m", "wrong_label"):
            directory = path.parent / benchmark["folder"]
            parts = np.array(
                [measure_part(benchmark, directory, part) for part in benchmark.get("parts", [""])]
            )
            error, radius_m, stale_share, _ = parts.mean(axis=0)
            predictions += list(parts[:, 3])
            counts = f"{parts[:, 3].sum():.0f} of {len(parts)}"
            ratio = f"{radius_m / error:.1f}" if np.isfinite(radius_m) else ""
            print(f"| `{name}` | {ratio} | {stale_share:.0%} | {counts} |", flush=True)
    print(f"\nThe prediction covers {sum(predictions):.0f} of {len(predictions)} parts.\n")


def print_simulated_rooms():
    print("| links | coverage at walls | stale in another room | coverage there |\n| --- | --- | --- | --- |")
    for receiver_count in (1, 2, 3):
        results = []
        for seed in ROOM_SEEDS:
            room, other_room = (
                example_room(seed=own, receivers=receiver_count) for own in (seed, seed + 100)
            )
            model = csiloc.fit(make_spot_survey(room), window=WINDOW)
            walls = locate_survey(model, make_spot_survey(room, WALL_SPOTS, seed=1)).dropna(subset="x")
            other = locate_survey(model, make_spot_survey(other_room)).dropna(subset="x")
            results.append(
                [walls.is_covered.mean(), (other.status == "stale").mean(), other.is_covered.mean()]
            )
        cells = [f"{own.mean():.0%} ({own.min():.0%} to {own.max():.0%})" for own in np.transpose(results)]
        print(f"| {receiver_count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print_benchmarks(Path(sys.argv[1]))
    print_simulated_rooms()

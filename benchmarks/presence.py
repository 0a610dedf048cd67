"""The figures of docs/presence.md.

python benchmarks/presence.py recordings       real recordings, from the directory that CSILOC_DATA names
python benchmarks/presence.py household [30]   simulated days, streamed through the whole pipeline
python benchmarks/presence.py faults           recalibration and changed rooms, on real recordings
"""

import csv
import os
import resource
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import csiloc
from csiloc.core.errors import InputError
from csiloc.core.survey import Survey, Take
from csiloc.formats.manifest import read_manifest
from csiloc.simulate import Card, example_room, simulate_household

THINNED_RATE_HZ = 10
THINNING_PHASES = (0.0, 0.2, 0.4, 0.6, 0.8)
BENCHMARKS = {
    "quiet": ("1s", [f"espectre/{{}}-quiet{index}.csv" for index in range(1, 5)]),
    "visits": ("1s", [f"espectre/{{}}-visits{index}.csv" for index in range(1, 7)]),
    "classroom, both surveyed": ("2s", ["c6-door/{}-both.csv", "c6-typing/{}-both.csv"]),
    "classroom, one empty take": ("2s", ["c6-door/{}.csv", "c6-typing/{}.csv"]),
    "still person": ("2s", [f"esp32-presence/{{}}-session{index}.csv" for index in range(1, 6)]),
    "cells": ("2s", [f"esp32-cells/{{}}-fold{index}.csv" for index in range(4)]),
}


def thin_captures(captures, phase):
    """Keep the first packet of `captures`, by link, in each period of THINNED_RATE_HZ shifted by `phase`."""
    return {
        link: capture.select(np.diff(np.floor(capture.time_s * THINNED_RATE_HZ + phase), prepend=-1) > 0)
        for link, capture in captures.items()
    }


def read_states(manifest, time_s):
    """Return the state at each of `time_s` from the interval file of a one-take `manifest`, or None."""
    row = next(csv.DictReader(manifest.read_text().splitlines()))
    if "states" not in row:
        return None
    states = np.full(len(time_s), "", "U8")
    for interval in csv.DictReader((manifest.parent / row["states"]).read_text().splitlines()):
        states[(time_s >= float(interval["start_s"])) & (time_s < float(interval["end_s"]))] = interval[
            "state"
        ]
    return states


def score_take(rows, take, manifest):
    """Return the error rates of one take's `rows`, by name."""
    is_occupied = (rows["label"] != "empty").to_numpy()
    is_moving = (rows["motion"] >= 0.5).to_numpy()
    states = read_states(manifest, rows["time_s"].to_numpy())
    if states is not None:
        return {
            "false occupied": is_occupied[states == "empty"].mean(),
            "false empty": 1 - is_occupied[states == "still"].mean(),
            "false motion": is_moving[states == "empty"].mean(),
            "missed motion": 1 - is_moving[states == "moving"].mean(),
        }
    if take.is_empty:
        return {"false occupied": is_occupied.mean(), "false motion": is_moving.mean()}
    return {"false empty": 1 - is_occupied.mean()}


def measure_recordings():
    root = Path(os.environ["CSILOC_DATA"])
    for name, (window, patterns) in BENCHMARKS.items():
        scores = defaultdict(lambda: defaultdict(list))
        for pattern in patterns:
            model = csiloc.fit(root / pattern.format("train"), method="presence", window=window)
            unsurveyed = replace(model, method=model.method.create(model.link_config, model.window))
            manifest = root / pattern.format("test")
            for take in read_manifest(manifest).takes:
                captures = {link: csiloc.read(path) for link, path in take.captures.items()}
                variants = [
                    ("as recorded", model, captures),
                    *(("10 Hz", model, thin_captures(captures, phase)) for phase in THINNING_PHASES),
                    ("no survey", unsurveyed, captures),
                ]
                for variant, own_model, own_captures in variants:
                    for key, value in score_take(own_model.locate(own_captures), take, manifest).items():
                        scores[variant][key].append(value)
        for variant, by_key in scores.items():
            figures = "  ".join(f"{key} {np.mean(values):.1%}" for key, values in by_key.items())
            print(f"{name:27}{variant:13}{figures}", flush=True)


def measure_faults():
    root = Path(os.environ["CSILOC_DATA"]) / "esp32-presence"
    accepted = Counter()
    other_sessions = defaultdict(list)
    for index in range(1, 6):
        model = csiloc.fit(root / f"train-session{index}.csv", method="presence", window="2s")
        for take in read_manifest(root / f"test-session{index}.csv").takes:
            try:
                model.recalibrate(empty=dict(take.captures))
                accepted[take.label, "accepted"] += 1
            except InputError:
                accepted[take.label, "refused"] += 1
        for manifest in (root / f"test-session{other}.csv" for other in range(1, 6) if other != index):
            for take in read_manifest(manifest).takes:
                for key, value in score_take(model.locate(dict(take.captures)), take, manifest).items():
                    other_sessions[key].append(value)
    print("recalibrate --empty on takes that are:", dict(accepted))
    print("on the other sessions:", {key: f"{np.mean(values):.1%}" for key, values in other_sessions.items()})


def measure_household(days=30, seed=0):
    """Stream `days` simulated days of one single-antenna link at 2.4 GHz and 10 packets a second."""
    # These walls and this noise give the contrast of the weaker real recordings. The default room has less.
    card = Card(n_rx=1, noise_dbm=-70)
    room = replace(
        example_room(receivers=1, seed=seed), carrier_hz=2.437e9, reflection=0.7, bounces=3, card=card
    )
    empty = Take("empty", room.record(duration_s=30, rate_hz=10), label="empty")
    model = csiloc.fit(Survey((empty,), room.site), method="presence", window="2s")
    stream = model.create_stream()
    window_counts, occupied_counts = Counter(), Counter()
    longest_false_s, last_empty_s, peak_memory_kb = 0.0, 0.0, {}
    start_s = time.process_time()
    for episode in simulate_household(room, days=days, seed=seed):
        fixes = stream.feed("rx1", episode.captures["rx1"])
        is_occupied = fixes.label == "occupied"
        window_counts[episode.activity] += len(fixes)
        occupied_counts[episode.activity] += int(is_occupied.sum())
        if episode.activity != "empty":
            last_empty_s = episode.end_s
        elif len(fixes):
            run_start_s = np.maximum.accumulate(np.where(is_occupied, last_empty_s, fixes.time_s))
            longest_false_s = max(longest_false_s, (fixes.time_s - run_start_s).max())
            last_empty_s = run_start_s[-1]
        peak_memory_kb[int(episode.start_s // 86_400)] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{days} simulated days, seed {seed}, in {time.process_time() - start_s:.0f} s of CPU time")
    for activity, count in window_counts.items():
        print(f"{activity:9}{2 * count / 3600:6.1f} h, {occupied_counts[activity] / count:.2%} occupied")
    print(f"longest false occupied: {longest_false_s:.0f} s")
    first_mb, last_mb = peak_memory_kb[0] / 1024, max(peak_memory_kb.values()) / 1024
    print(f"peak memory: {first_mb:.0f} MB after day 1, {last_mb:.0f} MB at the end")


if __name__ == "__main__":
    commands = {"recordings": measure_recordings, "household": measure_household, "faults": measure_faults}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*map(int, sys.argv[2:]))

"""Doppler tracking of recorded walks with one faulty link: python -m benchmarks.link_faults MANIFEST

The walks are past the receivers rx1, rx2 and rx3. The reference is each unaltered walk's smoothed track.
"""

import logging
import re
import sys
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from logging.handlers import BufferingHandler

import numpy as np

import csiloc
from csiloc.formats.manifest import read_manifest

LINKS = ("rx1", "rx2", "rx3")
OFFSET_S = 3.0


def swap_links(captures, first, second):
    """Return `captures` with two links exchanged, a pattern of the true diagnosis, and the walk's delay."""
    swapped = {**captures, first: captures[second], second: captures[first]}
    return swapped, rf"\({second} as {first}, {first} as {second}\)", 0.0


def offset_link(captures, link, direction):
    """Like `swap_links`, for a `link` whose `direction` is "late" or "early"."""
    is_late = direction == "late"
    delayed = {
        name: replace(capture, time_s=capture.time_s + OFFSET_S) if (name == link) == is_late else capture
        for name, capture in captures.items()
    }
    return delayed, rf"link {link} are [\d.]+ s {direction}", 0.0 if is_late else OFFSET_S


def compute_coverage(fixes, reference, delay_s):
    """Return the fraction of `fixes` whose radius holds the `reference` track, `delay_s` earlier."""
    expected_m = [np.interp(fixes.time_s - delay_s, reference.time_s, reference[axis]) for axis in "xy"]
    return (np.hypot(fixes.x - expected_m[0], fixes.y - expected_m[1]) <= fixes.radius_m).mean()


def score_fault(model, captures, reference, apply_fault):
    """Return the live and smoothed coverage, and whether the true fault or only wrong ones are reported."""
    faulty, pattern, delay_s = apply_fault(captures)
    logging.getLogger("csiloc").addHandler(handler := BufferingHandler(100))
    coverage = [
        compute_coverage(model.locate(faulty, smooth=flag), reference, delay_s) for flag in (False, True)
    ]
    logging.getLogger("csiloc").removeHandler(handler)
    messages = " ".join(record.getMessage() for record in handler.buffer)
    is_reported = bool(re.search(pattern, messages))
    return *coverage, is_reported, "fits much better" in messages and not is_reported


def main(manifest):
    logging.getLogger("csiloc").addHandler(logging.NullHandler())
    survey = read_manifest(manifest)
    model = csiloc.fit(survey.site)
    walks = [{name: csiloc.read(path) for name, path in take.captures.items()} for take in survey.takes]
    references = [model.locate(walk, smooth=True) for walk in walks]
    faults = {
        f"{first} swapped with {second}": partial(swap_links, first=first, second=second)
        for first, second in combinations(LINKS, 2)
    } | {
        f"{link} {OFFSET_S:g} s {direction}": partial(offset_link, link=link, direction=direction)
        for link, direction in product(LINKS, ("late", "early"))
    }
    print(
        "| fault | in radius, live | in radius, smoothed | true fault reported | only wrong ones reported |"
    )
    print("| --- " * 5 + "|")
    for name, apply_fault in faults.items():
        live, smoothed, reported, wrong = np.transpose(
            [score_fault(model, *pair, apply_fault) for pair in zip(walks, references, strict=True)]
        )
        counts = f"{reported.sum():.0f} of {len(walks)} | {wrong.sum():.0f}"
        print(f"| {name} | {live.mean():.2f} | {smoothed.mean():.2f} | {counts} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

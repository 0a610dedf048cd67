"""Checks of a survey's ground truth and captures, which refuse what cannot be right."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from csiloc.core.array_layout import AMPLITUDE, ArrayLayout
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.survey import Survey, Take
from csiloc.signal.plausibility import Finding, Severity, check_channel

log = logging.getLogger(__name__)

MIN_BOUNDS_MARGIN_M = 2.0
BOUNDS_MARGIN_FRACTION = 0.25
"""A survey may extend through a door, by the larger of these two margins."""
MIN_TRACK_SLACK_S = 1.0
TRACK_SLACK_FRACTION = 0.2
"""A track may leave the larger of these two parts of its take uncovered."""
MAX_TRACK_RATIO = 100
"""A track may outlast a trimmed capture. One in milliseconds is a thousand times too long."""
HASHED_PACKETS = 16


def check_bounds(survey: Survey) -> None:
    """Refuse a `survey` with a position far outside its site's `bounds_m`."""
    if survey.site.bounds_m is None:
        return
    lower_m, upper_m = np.reshape(survey.site.bounds_m, (2, 2))
    margin_m = max(MIN_BOUNDS_MARGIN_M, BOUNDS_MARGIN_FRACTION * (upper_m - lower_m).max())
    for take in survey.takes:
        xy_m = np.reshape(take.people_m if take.track is None else take.track.xy_m, (-1, 2))
        excess_m = np.maximum(lower_m - xy_m, xy_m - upper_m).max(axis=1)
        if (excess_m > margin_m).any():
            x, y = xy_m[excess_m.argmax()]
            bounds = ", ".join(f"{value:g}" for value in survey.site.bounds_m)
            raise InputError(
                f"{survey.source}: take {take.name} is at x = {x:g}, y = {y:g}, far outside bounds_m = "
                f"[{bounds}]; give positions in metres, or correct bounds_m in site.toml"
            )


def check_track_span(take: Take, start: float, end: float, has_clock: bool, source: str) -> None:
    """Refuse a `take` whose track does not span its packets, from `start` to `end`.

    These are seconds with `has_clock`, and otherwise packet numbers.
    """
    if take.track is None or take.track.time_s is None:
        return
    track_start, track_end = take.track.time_s[[0, -1]]
    duration = end - start
    uncovered = max(track_start - start, 0) + max(end - track_end, 0)
    is_too_long = track_end - track_start > MAX_TRACK_RATIO * max(duration, MIN_TRACK_SLACK_S)
    if is_too_long or uncovered > max(MIN_TRACK_SLACK_S, TRACK_SLACK_FRACTION * duration):
        span = f"{start:g} to {end:.1f} s" if has_clock else f"packet {start:g} to {end:g}, with no clock"
        unit = "seconds from the take's first packet" if has_clock else "packet numbers"
        raise InputError(
            f"{source}: the track of take {take.name} runs from {track_start:.10g} to {track_end:.10g}, but "
            f"its captures from {span}; give time_s in {unit}, over the whole take"
        )


def check_layout(capture: Capture, layout: ArrayLayout) -> Finding | None:
    """Refuse a `capture` that was misread under `layout`, and return any lesser finding."""
    finding = check_channel(
        capture, is_layout_given=layout.axes is not None, is_amplitude=layout.units == AMPLITUDE
    )
    if finding and finding.severity is Severity.ERROR:
        raise InputError(f"{capture.source}: {finding.message}")
    return finding


def report_findings(findings: Sequence[tuple[str, Finding]], file_count: int) -> None:
    """Refuse a survey of `file_count` files if most are noise. Otherwise log its `findings` by source."""
    noise = [(source, finding) for source, finding in findings if finding.severity is Severity.NOISE]
    if file_count and len(noise) > file_count / 2:
        raise InputError(f"{noise[0][0]}: {noise[0][1].message}")
    if findings:
        source, finding = findings[0]
        others = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
        log.warning("%s%s: %s", source, others, finding.message)


def hash_captures(captures: Mapping[str, Capture]) -> bytes:
    """Return a digest that identifies the recording in a take's `captures`. Noise makes a sample unique."""
    digest = hashlib.sha256()
    for name, capture in sorted(captures.items()):
        digest.update(f"{name} {capture.csi.shape}".encode())
        digest.update(capture.csi[:: -(len(capture) // HASHED_PACKETS + 1)].tobytes())
    return digest.digest()


def find_distinct_takes(survey: Survey, digests: Sequence[bytes]) -> list[int]:
    """Return the indices of the takes of `survey`, without those that repeat another's packets and truth.

    `digests` are from `hash_captures`. Takes with equal packets and contradictory truth all stay, since
    nothing shows which is right, and the model's uncertainty must reflect that.
    """
    takes = survey.takes
    kept: dict[bytes, list[int]] = defaultdict(list)
    for index in sorted(range(len(takes)), key=lambda index: not takes[index].has_truth):
        copies = kept[digests[index]]
        if copies and (
            not takes[index].has_truth or any(_have_equal_truth(takes[copy], takes[index]) for copy in copies)
        ):
            continue
        if len(copies) == 1:
            log.warning(
                "%s: takes %s and %s hold the same packets, but have different ground truth",
                survey.source, takes[copies[0]].name, takes[index].name,
            )  # fmt: skip
        copies.append(index)
    indices = sorted(index for copies in kept.values() for index in copies)
    if duplicate_count := len(takes) - len(indices):
        log.warning(
            "%s: %d of its takes repeat another, and are counted once", survey.source, duplicate_count
        )
    return indices


def _have_equal_truth(first: Take, second: Take) -> bool:
    tracks = [() if take.track is None else take.track.xy_m for take in (first, second)]
    return (first.label, first.people_m) == (second.label, second.people_m) and np.array_equal(
        tracks[0], tracks[1]
    )

"""Batches of features to fixes: causal for files and streams alike, or smoothed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from csiloc.core.arrays import FloatArray, list_slices
from csiloc.core.fixes import UNAVAILABLE, Fixes
from csiloc.methods.base import Method, OnlineTracker
from csiloc.model.batching import Run, RunFeatures, concatenate_runs, iterate_batches


class TakeFixes(NamedTuple):
    """Consecutive fixes of one take."""

    take_index: int
    fixes: Fixes
    tracker: OnlineTracker | None = None
    """The take's causal estimator. None for smoothed fixes."""


def track_takes(method: Method, runs: Iterable[Run]) -> Iterator[TakeFixes]:
    """Yield the causal fixes of `method` for each of `runs`."""
    trackers: dict[int, OnlineTracker] = {}
    for batch in iterate_batches(method, runs):
        link_configs = {run.take_index: run.link_config for run in batch}
        trackers = {
            index: trackers[index] if index in trackers else method.bind_links(link_config).create_tracker()
            for index, link_config in link_configs.items()
        }
        for run, fixes in zip(batch, track_batch(batch, trackers), strict=True):
            yield TakeFixes(run.take_index, fixes, trackers[run.take_index])


def track_batch(batch: Sequence[RunFeatures], trackers: Mapping[int, OnlineTracker]) -> list[Fixes]:
    """Return the fixes of each run of `batch`. `trackers`, by take index, see no unavailable window."""
    located: Iterator[Fixes] = iter(())
    if usable := [run for run in batch if len(run.time_s)]:
        owners = [trackers[run.take_index] for run in usable]
        parts = list(zip(owners, list_slices(len(run.time_s) for run in usable), strict=True))
        joined = concatenate_runs(usable)
        located = iter(owners[0].update_batch(parts, joined.time_s, joined.features))
    return [
        _insert_unavailable(next(located) if len(run.time_s) else Fixes.create(), run.unavailable_time_s)
        for run in batch
    ]


def smooth_takes(method: Method, runs: Iterable[Run]) -> Iterator[TakeFixes]:
    """Yield the smoothed fixes of `method` for each whole take in `runs`."""
    for take in collect_takes(method, runs):
        located = Fixes.create()
        if len(take.time_s):
            located = method.bind_links(take.link_config).locate(take.time_s, take.features)
        yield TakeFixes(take.take_index, _insert_unavailable(located, take.unavailable_time_s))


def collect_takes(method: Method, runs: Iterable[Run]) -> Iterator[RunFeatures]:
    """Yield the features of `method` for each whole take in `runs`."""
    extracted = chain.from_iterable(iterate_batches(method, runs))
    for _, take_runs in groupby(extracted, key=attrgetter("take_index")):
        yield concatenate_runs(list(take_runs))


def _insert_unavailable(fixes: Fixes, time_s: FloatArray) -> Fixes:
    """Return `fixes` with an `unavailable` row at each of `time_s`, in order of time."""
    if not len(time_s):
        return fixes
    merged = Fixes.concatenate([fixes, Fixes.create(time_s, label=UNAVAILABLE)])
    return merged.select(merged.time_s.argsort(kind="stable"))

"""Features of consecutive takes, in batches that amortise the fixed cost of each NumPy call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, FloatArray, list_slices
from csiloc.core.links import LinkConfiguration
from csiloc.core.prefetching import prefetch_items
from csiloc.methods.base import FeatureExtractor, Method
from csiloc.signal.windows import Windows

MAX_BATCH_WINDOWS = 256
"""A larger batch is no faster, as it leaves the processor's cache."""


class Run(NamedTuple):
    """Consecutive windows of one take, unavailable ones too."""

    take_index: int
    windows: Windows


class RunFeatures(NamedTuple):
    """What remains of a run once its packets are released."""

    take_index: int
    link_config: LinkConfiguration
    time_s: FloatArray
    features: Array
    """Of the usable windows, which are at `time_s`."""
    unavailable_time_s: FloatArray


def iterate_batches(method: Method, runs: Iterable[Run]) -> Iterator[list[RunFeatures]]:
    """Yield the features of `method` for `runs`. If it batches takes, a thread prepares the next batch."""
    extractor = method.get_feature_extractor()
    if not method.BATCH_BYTES:
        return (extract_runs([run], extractor) for run in runs)

    def compute_load(run: Run) -> float:
        return max(len(run.windows.time_s) / MAX_BATCH_WINDOWS, run.windows.byte_count / method.BATCH_BYTES)

    extracted = (run for group in _group_items(runs, compute_load) for run in extract_runs(group, extractor))
    batches = _group_items(extracted, lambda run: max(len(run.time_s), 1) / MAX_BATCH_WINDOWS)
    return prefetch_items(batches, unthreaded_count=1)


def _group_items[T](items: Iterable[T], compute_load: Callable[[T], float]) -> Iterator[list[T]]:
    """Yield lists of `items`, each ending where one more like its last would exceed a total load of 1."""
    group: list[T] = []
    total_load = 0.0
    for item in items:
        group.append(item)
        total_load += (load := compute_load(item))
        if total_load + load > 1:
            yield group
            group = []
            total_load = 0.0
    if group:
        yield group


def extract_runs(runs: Sequence[Run], extractor: FeatureExtractor) -> list[RunFeatures]:
    """Return the features of each of `runs`, all of one link configuration, by one call of `extractor`."""
    usable = Windows.concatenate([run.windows for run in runs]).drop_unavailable()
    time_s, features = (np.empty(0), np.empty(0)) if usable is None else (usable.time_s, extractor(usable))
    slices = list_slices(int(np.count_nonzero(run.windows.is_available)) for run in runs)
    return [
        RunFeatures(index, windows.link_config, time_s[rows], features[rows], windows.unavailable_time_s)
        for (index, windows), rows in zip(runs, slices, strict=True)
    ]


def concatenate_runs(runs: Sequence[RunFeatures]) -> RunFeatures:
    """Return the windows of all `runs`, under the take index and link configuration of the first."""
    if len(runs) == 1:
        return runs[0]
    usable = [run for run in runs if len(run.time_s)] or runs[:1]
    return runs[0]._replace(
        time_s=np.concatenate([run.time_s for run in usable]),
        features=np.concatenate([run.features for run in usable]),
        unavailable_time_s=np.concatenate([run.unavailable_time_s for run in runs]),
    )

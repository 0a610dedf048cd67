"""One take's records to fixes: presence, position, and a second person where the model can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray, list_slices
from csiloc.core.fixes import Fixes
from csiloc.core.posterior import Posterior
from csiloc.core.presence import PresenceSettings
from csiloc.core.schema import Key, register_component
from csiloc.core.survey import OCCUPIED
from csiloc.methods.auto.estimator import PositionEstimator, compute_fallback_weight, smooth_beliefs
from csiloc.methods.auto.link_diagnosis import LinkDiagnosis
from csiloc.methods.auto.records import unpack_records
from csiloc.methods.auto.remoteness import RemotenessModel
from csiloc.methods.auto.second_target import SecondTargetDetector
from csiloc.methods.auto.staleness import StalenessMonitor
from csiloc.methods.base import OnlineTracker
from csiloc.observation.background import Background
from csiloc.observation.radio_map import Features, RadioMap, select_rows
from csiloc.stats.moving_average import ExponentialMovingAverage

BATCH_SIZE = 256
"""Windows filtered at a time, which bounds the memory."""
SMOOTHING_BATCH_SIZE = 512
SMOOTHING_LAG = 128
"""The smoother sees at least this many windows ahead, by when the filter has long forgotten."""
PAIR_MEMORY_WINDOWS = 2.0
"""The time constant of the average likelihood that the second-target test uses."""


@register_component("locator")
@dataclass(frozen=True, eq=False)
class Locator:
    """The part of `auto` that says where a person is, given that one is present."""

    radio_map: Annotated[RadioMap, Key("radio_map")]
    estimator: Annotated[PositionEstimator, Key("estimator")]
    second_target: Annotated[SecondTargetDetector | None, Key("second_target")]
    held_out_errors: Annotated[FloatArray, Key("held_out_errors", "takes")]
    """Each take's mean cross-validated error, by its index in `radio_map`. NaN where it was not scored."""
    ticks_per_second: Annotated[float, Key("ticks_per_second")]
    """One second in the unit of a take's times, which are packet numbers without a clock."""

    @cached_property
    def remoteness(self) -> RemotenessModel:
        """The test for a person who is far from the links."""
        return RemotenessModel(self.radio_map.features)


class PositionTracker:
    """The state of a `Locator` within one take."""

    def __init__(self, locator: Locator, background: Background, *, smooth: bool = False) -> None:
        """With `smooth`, `update` must get the whole take at once, and each fix may use all of it."""
        self._locator = locator
        self._background = background
        self._smooth = smooth
        self._filter = locator.estimator.create_filter()
        self._monitor = StalenessMonitor(locator.estimator.staleness)
        self._pair_average = ExponentialMovingAverage(PAIR_MEMORY_WINDOWS * locator.radio_map.window_s)
        self.diagnosis = LinkDiagnosis(locator.estimator, locator.radio_map.link_config, background)
        self.beliefs: list[tuple[FloatArray, Fixes]] = []
        """The beliefs and single-person fixes of the latest batch or, with `keep_beliefs`, of every one."""

    def update(self, time_s: FloatArray, records: Array, *, keep_beliefs: bool = False) -> Fixes:
        """Return the fixes for the next `records` at `time_s`."""
        owner = np.zeros(len(time_s), np.intp)
        return self.update_takes([self], owner, time_s, records, keep_beliefs=keep_beliefs)[0]

    def update_takes(
        self,
        trackers: Sequence[PositionTracker],
        owner: IntArray,
        time_s: FloatArray,
        records: Array,
        *,
        keep_beliefs: bool = False,
    ) -> tuple[Fixes, IntArray]:
        """Return the fixes for `records` at `time_s`, and the index of the window behind each.

        `owner` (n_windows,) is the ascending index of each window's tracker in `trackers`, which are
        configured like this one. The stateless steps run once for all of them.
        """
        estimator = self._locator.estimator
        size, lag = (SMOOTHING_BATCH_SIZE, SMOOTHING_LAG) if self._smooth else (BATCH_SIZE, 0)
        batches = []
        window_indices: list[IntArray] = [np.empty(0, np.intp)]
        for start in range(0, len(time_s), size):
            rows = slice(start, start + size + lag)
            seconds = time_s[rows] / self._locator.ticks_per_second
            raw_features = unpack_records(records[rows])
            features = self._background.subtract(raw_features)
            likelihoods, scores = estimator.evaluate_features(features)
            indices, counts = (values.tolist() for values in np.unique_counts(owner[start : start + size]))
            parts = list(zip((trackers[index] for index in indices), list_slices(counts), strict=True))
            beliefs: FloatArray = np.empty((sum(counts), len(estimator.states)), np.float32)
            staleness = np.empty(len(beliefs))
            for tracker, part in parts:
                beliefs[part] = tracker._filter.run(seconds[part], likelihoods.select(part))
                staleness[part] = tracker._monitor.update(seconds[part], scores[part])
                tracker.diagnosis.update(select_rows(raw_features, part), staleness[part])
            if self._smooth:
                beliefs = smooth_beliefs(estimator, beliefs, seconds, likelihoods)
            features = select_rows(features, slice(size))
            remoteness = self._locator.remoteness.compute_remoteness(features, staleness)
            fixes = estimator.summarise_beliefs(time_s[rows][:size], beliefs, staleness, remoteness)
            for tracker, part in parts:
                kept = tracker.beliefs if keep_beliefs else ()
                tracker.beliefs = [*kept, (beliefs[part], fixes.select(part))]
            fixes, index = self._add_second_targets(parts, fixes, seconds, features)
            batches.append(fixes)
            window_indices.append(start + index)
        return Fixes.concatenate(batches), np.concatenate(window_indices)

    def _add_second_targets(
        self,
        parts: Sequence[tuple[PositionTracker, slice]],
        fixes: Fixes,
        seconds: FloatArray,
        features: Features,
    ) -> tuple[Fixes, IntArray]:
        index = np.arange(len(fixes))
        if (detector := self._locator.second_target) is None:
            return fixes, index
        evidence = detector.compute_log_likelihood(features)
        log_likelihood = np.concatenate(
            [tracker._pair_average.update(seconds[part], evidence[part])[0] for tracker, part in parts]
        )
        is_pair = detector.compute_log_bayes_factor(log_likelihood) > detector.threshold
        index = index.repeat(1 + is_pair)
        fixes = fixes.select(index)
        for window in np.flatnonzero(is_pair):
            rows = index == window
            fixes.xy_m[rows], radius_m = detector.estimate_positions(log_likelihood[window])
            fixes.radius_m[rows] = np.maximum(
                radius_m * self._locator.estimator.radius_scale, fixes.radius_m[rows]
            )
            fixes.probability[rows] = 1
        return replace(fixes, label=np.where(is_pair[index], OCCUPIED, fixes.label)), index

    def build_posterior(self, rows: slice = slice(None)) -> Posterior | None:
        """Return the posterior at `rows` of the kept beliefs, or None without a grid or a window."""
        states = self._locator.estimator.states
        if states.grid is None or not self.beliefs:
            return None
        fixes = Fixes.concatenate([fixes for _, fixes in self.beliefs]).select(rows)
        probability = states.project_to_cells(
            np.vstack([beliefs for beliefs, _ in self.beliefs])[rows]
        ).astype(float)
        probability /= probability.sum(axis=1, keepdims=True)
        probability += compute_fallback_weight(fixes.staleness)[:, None] * (
            states.grid.prior.ravel() - probability
        )
        return Posterior(fixes.time_s, states.cell_xy_m, probability)


def add_positions(
    presence: Fixes, records: Array, parts: Sequence[tuple[PositionTracker, slice]]
) -> list[Fixes]:
    """Return the `presence` fixes of `records`, with positions in the occupied windows, for each of `parts`.

    A part is a take's tracker, and its rows.
    """
    occupied = np.flatnonzero(presence.label == OCCUPIED)
    trackers = [tracker for tracker, _ in parts]
    stops = np.array([rows.stop for _, rows in parts])
    located, index = trackers[0].update_takes(
        trackers,
        stops.searchsorted(occupied, "right"),
        presence.time_s[occupied],
        records if len(occupied) == len(records) else records[occupied],
    )
    window = occupied[index]
    located = replace(
        located,
        probability=located.probability * presence.probability[window],
        motion=presence.motion[window],
    )
    others = np.flatnonzero(presence.label != OCCUPIED)
    window = np.concatenate([window, others])
    order = window.argsort(kind="stable")
    fixes = Fixes.concatenate([located, presence.select(others)])
    return [fixes.select(rows) for rows in np.split(order, window[order].searchsorted(stops[:-1]))]


class AutoTracker(OnlineTracker):
    """The presence tracker, and a position tracker for the windows in which somebody is present."""

    def __init__(self, presence: OnlineTracker, position: PositionTracker) -> None:
        self._presence = presence
        self._position = position

    def update(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return the fixes for the next windows, given their `time_s` and the records in `features`."""
        return self.update_batch([(self, slice(0, len(time_s)))], time_s, features)[0]

    @classmethod
    def update_batch(
        cls, parts: Sequence[tuple[Self, slice]], time_s: FloatArray, features: Array
    ) -> list[Fixes]:
        """Return the fixes of each of `parts`, whose rows of `time_s` and `features` are scored together."""
        presence = [tracker._presence.update(time_s[rows], features[rows]) for tracker, rows in parts]
        positions = [(tracker._position, rows) for tracker, rows in parts]
        return add_positions(Fixes.concatenate(presence), features, positions)

    def get_posterior(self) -> Posterior | None:
        """Return the posterior of the latest window in which somebody was present."""
        return self._position.build_posterior(slice(-1, None))

    def get_diagnosis(self) -> str:
        """Return the exchange of links that explains recent stale windows, if there is one."""
        return self._position.diagnosis.find_swapped_links()

    def get_link_motion(self) -> FloatArray | None:
        """Return each link's motion probability in the latest window."""
        return self._presence.get_link_motion()

    def configure_presence(self, settings: PresenceSettings) -> None:
        """Apply `settings` to the presence tracker."""
        self._presence.configure_presence(settings)

    def export_state(self) -> dict[str, Array]:
        """Return what the presence tracker has learnt."""
        return self._presence.export_state()

    def import_state(self, state: Mapping[str, Array]) -> None:
        """Restore the presence tracker's `state`."""
        self._presence.import_state(state)

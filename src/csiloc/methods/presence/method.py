"""The `presence` method."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray, pack_records
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import Link, LinkConfiguration, Window
from csiloc.core.presence import PresenceSettings
from csiloc.core.schema import Key, register_component
from csiloc.methods.base import FitOptions, Method
from csiloc.methods.presence.backgrounds import Backgrounds
from csiloc.methods.presence.evidence import Calibration, compute_sway_probability
from csiloc.methods.presence.fitting import (
    compute_motion_probability,
    compute_survey_statistics,
    fit_backgrounds,
    fit_noise,
    fit_packet_variance,
    fit_survey,
    remove_motion,
)
from csiloc.methods.presence.sampling import Timing, compute_take_statistics
from csiloc.methods.presence.smoothing import smooth_estimates
from csiloc.methods.presence.tracker import PresenceTracker, build_fixes
from csiloc.methods.training import TakeFeatures, TrainingSet
from csiloc.signal.motion import PACKET_COUNTS, extract_presence_features, get_antenna_shape
from csiloc.signal.motion_statistics import MotionStatistics
from csiloc.signal.windows import Windows

MIN_EMPTY_PACKET_COUNT = 10
"""Fewer packets cannot show that nothing moves."""
UNSURVEYED_LOG_ODDS = 2.0
"""The prior of a survey of people without an empty room. Only the timeout overcomes it."""
MAX_MOTION_SHARE = 0.5
"""An empty take may start with somebody leaving, whose windows are left out."""
MAX_SWAY_SHARE = 0.25
"""A still person sways on and off, and the first windows of a take cannot show it."""
MAX_RECALIBRATED_COUNT = 8
"""The backgrounds of the latest recalibrations that a model keeps beside its survey's."""


@register_component("presence")
@dataclass(frozen=True, eq=False)
class Presence(Method):
    """Whether anybody is there, from motion, sway, breathing and the distance to the backgrounds."""

    SETTINGS: ClassVar[Mapping[str, Any]] = asdict(PresenceSettings())

    links: Annotated[tuple[Link, ...], Key("links")]
    timing: Annotated[Timing, Key("timing")]
    backgrounds: Annotated[Backgrounds, Key("backgrounds")]
    calibration: Annotated[Calibration, Key("calibration")]
    settings: Annotated[PresenceSettings, Key("settings")]
    is_carried: Annotated[bool, Key("is_carried")] = False
    """Whether the person carries the transmitter, so that any signal means occupied."""

    @staticmethod
    def extract_features(windows: Windows) -> Array:
        """Return a record for each of `windows`, with the fields of `extract_presence_features`."""
        return pack_records(extract_presence_features(windows))

    @classmethod
    def create(
        cls, link_config: LinkConfiguration, window: Window, settings: PresenceSettings | None = None
    ) -> Self:
        """Return a detector without a survey for `link_config` and `window`, with `settings` if given."""
        antenna_count, bin_count = get_antenna_shape(link_config.links)
        profiles = np.empty((0, len(link_config.links), antenna_count * bin_count))
        backgrounds = Backgrounds.create(profiles, 1.0, is_provisional=False)
        calibration = Calibration.create_default(len(link_config.links))
        timing = Timing.create(link_config, window)
        return cls(link_config.links, timing, backgrounds, calibration, settings or PresenceSettings())

    @classmethod
    def fit(cls, training: TrainingSet, options: FitOptions) -> Self:
        """Fit any empty and occupied takes of `training`, with this method's settings in `options`."""
        if not training.link_config.links:
            raise InputError(f"{training.source}: the presence method needs captures; give a manifest")
        settings = {name: value for name, value in options.settings.items() if name in cls.SETTINGS}
        method = cls.create(training.link_config, training.window, PresenceSettings(**settings))
        if training.site.target == "carried":
            return replace(method, is_carried=True)
        labelled = [recording for recording in training.recordings if recording.take.has_truth]
        empty = [recording for recording in labelled if recording.take.is_empty]
        occupied = [recording for recording in labelled if not recording.take.is_empty]
        fitted = fit_survey(empty, occupied, method.timing, len(method.links))
        if fitted is None:
            return method.assume_occupied() if occupied else method
        backgrounds, calibration = fitted
        return replace(method, backgrounds=backgrounds, calibration=calibration)

    def assume_occupied(self) -> Self:
        """Return the detector with the prior of a survey that has people in it and no empty room."""
        return replace(self, calibration=replace(self.calibration, prior_log_odds=UNSURVEYED_LOG_ODDS))

    def bind_links(self, link_config: LinkConfiguration) -> Self:
        """Return this detector, or one without a survey where `link_config` has other links."""
        if link_config.links == self.links:
            return self
        window = Window(duration_s=self.timing.window_s)
        return replace(self.create(link_config, window, self.settings), is_carried=self.is_carried)

    def create_tracker(self) -> PresenceTracker:
        """Return a causal estimator for a new take."""
        return PresenceTracker(
            self.links,
            self.timing,
            self.backgrounds,
            self.calibration,
            self.settings,
            is_carried=self.is_carried,
        )

    def locate(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return smoothed fixes for a whole take's `time_s` and `features`."""
        tracker = self.create_tracker()
        tracker.memory.unlearnt_identifiers = []
        estimates = tracker.estimate_occupancy(time_s, features)
        seconds = time_s * self.timing.seconds_per_tick
        return build_fixes(time_s, smooth_estimates(seconds, estimates, tracker.memory.unlearnt_identifiers))

    def recalibrate(self, calibration_set: TrainingSet, options: FitOptions) -> Self:
        """Return the detector with the empty takes of `calibration_set` added, or itself if it has none.

        The new backgrounds are provisional and the old ones stay, so an unnoticed still person does no
        lasting harm. `options` is unused.
        """
        recordings = [recording for recording in calibration_set.recordings if recording.take.is_empty]
        if self.is_carried or not recordings:
            return self
        for recording in recordings:
            self._validate_empty_take(recording)
        trimmed = [remove_motion(recording, self.timing) for recording in recordings]
        empty = compute_survey_statistics(trimmed, self.timing)
        calibration = fit_noise(empty, self.calibration)
        if not len(self.backgrounds):
            calibration = fit_packet_variance(trimmed, calibration)
        profiles, least_radius = fit_backgrounds(empty, calibration)
        added = Backgrounds.create(
            profiles, np.maximum(least_radius, calibration.radius), is_provisional=True
        )
        backgrounds = self._merge_backgrounds(added, empty[-1])
        prior_log_odds = calibration.prior_log_odds if len(self.backgrounds) else 0.0
        calibration = replace(calibration, prior_log_odds=prior_log_odds)
        return replace(self, backgrounds=backgrounds, calibration=calibration)

    def get_recalibration_advice(self) -> str:
        """Return the cheapest way to update the backgrounds."""
        return "Record the empty room for 10 s, and run csiloc recalibrate --empty."

    def format_fit_report(self) -> str:
        """Return what presence rests on, as a message for the user."""
        if self.is_carried:
            return ""
        timeout = f"{self.settings.timeout_s:g} s without motion or breathing"
        if not len(self.backgrounds):
            delay = timeout if self.calibration.prior_log_odds > 0 else "the first period of stillness"
            return f"Presence: the survey has no empty take, so the empty room is learnt after {delay}."
        report = (
            f"Presence: {len(self.backgrounds)} empty-room profile(s); `occupied` expires after {timeout}."
        )
        if self.calibration.prior_log_odds > 0:
            report += " Some occupied takes look like the empty room, so doubtful windows count as occupied."
        return report

    def _merge_backgrounds(self, added: Backgrounds, empty: MotionStatistics) -> Backgrounds:
        """Return the survey's backgrounds and the latest recalibrations', ending with `added`.

        Where the room, whose statistics are `empty`, is back at an earlier background, the provisional
        ones since then are dropped: they may have held a person.
        """
        is_provisional = self.backgrounds.is_provisional
        distances = np.median(self.backgrounds.compute_distances(empty, self.calibration), axis=0)
        last_index = distances.argmin() if (distances < 1).any() else len(distances)
        kept = self.backgrounds.select(is_provisional & (np.arange(len(distances)) <= last_index))
        recalibrated = kept.concatenate(added).select(slice(-MAX_RECALIBRATED_COUNT, None))
        return self.backgrounds.select(~is_provisional).concatenate(recalibrated)

    def _validate_empty_take(self, recording: TakeFeatures) -> None:
        """Raise InputError if `recording` does not show an empty room."""
        subject = f"empty take {recording.take.name}"
        features: Array = recording.features
        packet_count = int(features[PACKET_COUNTS].sum(axis=0).max())
        if packet_count < MIN_EMPTY_PACKET_COUNT:
            raise InputError(
                f"{subject} has {packet_count} packet(s), fewer than {MIN_EMPTY_PACKET_COUNT}; record 10 s"
            )
        statistics = compute_take_statistics(self.timing, recording.time_s, recording.features)
        if statistics is None:
            raise InputError(
                f"{subject} has only zero, NaN or frozen CSI; check the receiver and record again"
            )
        (quiet,) = compute_survey_statistics([remove_motion(recording, self.timing)], self.timing)
        # The noise ratio of a chip that was never surveyed is not known, so the take supplies its own.
        calibration = self.calibration if len(self.backgrounds) else fit_noise([quiet], self.calibration)
        motion = compute_motion_probability(statistics, calibration)
        sway = compute_sway_probability(quiet, self.calibration)
        for cause, share, limit in (
            ("motion", np.mean(motion > 0.5), MAX_MOTION_SHARE),
            ("a still person's sway", np.mean(sway), MAX_SWAY_SHARE),
        ):
            if share > limit:
                raise InputError(
                    f"{subject} shows {cause} for {share:.0%} of its time; record it with nobody there"
                )

"""Recalibration: check fresh takes with a model that has not seen them, merge them, and fit again."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from csiloc.core.errors import InputError
from csiloc.core.fixes import STALE_THRESHOLD, Fixes
from csiloc.methods.auto.locator_fitting import fit_locator
from csiloc.methods.auto.self_training import assign_spots
from csiloc.methods.auto.survey_data import build_radio_map, subtract_background
from csiloc.methods.auto.tracker import Locator, PositionTracker
from csiloc.methods.training import TakeFeatures, TrainingSet
from csiloc.observation.background import Background
from csiloc.observation.base import ObservationModel
from csiloc.observation.radio_map import Features, RadioMap
from csiloc.stats.distances import compute_squared_distances
from csiloc.stats.groups import rank_within_group
from csiloc.stats.inference import is_significantly_lower

log = logging.getLogger(__name__)

MIN_SPOT_FRACTION = 0.75
"""Fresh fingerprints of fewer spots would attract the fresh windows of all the others."""
MIN_FLOOR_FRACTION = 0.25
"""Of a walked survey's locations, which unlabelled walks must cross."""
MIN_CHANNEL_SIMILARITY = 0.8
"""Moved furniture leaves more of the static channel than this. Another room or rig leaves less."""
MAX_ERROR_GROWTH = 1.25
"""A refit draws new folds, which alone moves the old takes' cross-validated error by less than this."""
MAX_VISITS = 40
"""The most takes kept of one spot."""


def update_background(background: Background, empty: Features, source: str) -> Background:
    """Return `background` for the `empty` room, or raise InputError for `source` if it is another."""
    if not background.empty_fingerprint:  # the first sight of the empty room cannot show what has changed
        return background
    updated = background.update_empty_room(empty)
    similarities = [
        new.compute_similarity(old) for new, old in zip(updated.links, background.links, strict=True)
    ]
    if similarities and (similarity := float(np.median(similarities))) < MIN_CHANNEL_SIMILARITY:
        raise InputError(
            f"{source}: the empty room's channel has a similarity of {similarity:.2f} to the model's, under "
            f"{MIN_CHANNEL_SIMILARITY}: it is another room, or a radio has moved; survey the room again"
        )
    return updated


@dataclass(frozen=True, eq=False)
class Recalibration:
    """The inputs that every step of one recalibration shares."""

    candidates: Sequence[type[ObservationModel]]
    background: Background
    calibration_set: TrainingSet

    def add_labelled_takes(
        self, locator: Locator, takes: Sequence[TakeFeatures]
    ) -> tuple[Locator, list[str]]:
        """Return `locator` fitted again with the labelled `takes`, and its report, or itself and no lines."""
        old = locator.radio_map.select(~locator.radio_map.is_pseudo_labelled)
        fresh = self._build_radio_map(locator, takes)
        self._reject_contradictions(locator, old, takes)
        point = old.concatenate(fresh).reference_point
        old_spots = point[: len(old)][~old.is_trajectory]
        is_revisit = np.isin(point[len(old) :], old_spots)
        if (
            len(np.unique(point[len(old) :][is_revisit])) < MIN_SPOT_FRACTION * len(np.unique(old_spots))
            and is_revisit.any()
        ):
            log.warning("Takes at surveyed spots are not used: they cover under three quarters of the spots.")
            fresh = fresh.select(~is_revisit)
        if not len(fresh):
            return locator, []
        refitted, lines = self._refit_locator(locator, old, fresh)
        if _has_grown_worse(locator, refitted):
            raise InputError(
                f"{self.calibration_set.source}: with the labelled takes, the survey's own takes are located "
                "significantly worse; check their labels, positions and links, or survey the room again"
            )
        return refitted, lines

    def add_unlabelled_takes(
        self, locator: Locator, takes: Sequence[TakeFeatures]
    ) -> tuple[Locator, list[str]]:
        """Return `locator` fitted again with pseudo-labels for `takes`, which replace all earlier ones."""
        surveyed = locator.radio_map.select(~locator.radio_map.is_pseudo_labelled)
        fresh = self._build_radio_map(locator, takes)
        fresh = replace(fresh, is_pseudo_labelled=np.ones(len(fresh), bool))
        if surveyed.is_trajectory.any():
            fresh, is_spread = self._assign_tracks(locator, surveyed, fresh, takes)
        else:
            fresh, spot_fraction = assign_spots(locator, surveyed, fresh)
            is_spread = spot_fraction >= MIN_SPOT_FRACTION and len(surveyed.first_rows) > 1
        if not is_spread:
            log.warning("The unlabelled takes are not used: they cover too little of the surveyed area.")
            return locator, []
        refitted, lines = self._refit_locator(locator, surveyed, fresh)
        if _has_grown_worse(locator, refitted):
            log.warning(
                "The unlabelled takes are not used: with them, the survey's own takes are located worse."
            )
            return locator, []
        # The pseudo-labels came from the labelled takes, so validating on those is now optimistic.
        radius_scale = max(refitted.estimator.radius_scale, locator.estimator.radius_scale)
        refitted = replace(refitted, estimator=replace(refitted.estimator, radius_scale=radius_scale))
        return replace(refitted, held_out_errors=locator.held_out_errors), lines

    def _build_radio_map(self, locator: Locator, takes: Sequence[TakeFeatures]) -> RadioMap:
        old = locator.radio_map
        return subtract_background(
            build_radio_map(takes, self.calibration_set, old.config, old.seed), self.background
        )

    def _refit_locator(self, locator: Locator, old: RadioMap, fresh: RadioMap) -> tuple[Locator, list[str]]:
        merged = old.concatenate(fresh)
        visits, visit = np.unique(
            np.column_stack([merged.reference_point, -merged.take]), axis=0, return_inverse=True
        )
        age = rank_within_group(visits[:, 0])[0][visit.ravel()]
        merged = merged.select((age < MAX_VISITS) | fresh.is_pseudo_labelled.any()).limit_size()
        return fit_locator(self.candidates, merged, self.background, locator.ticks_per_second)

    def _locate_take(self, locator: Locator, take: TakeFeatures) -> Fixes:
        tracker = PositionTracker(replace(locator, second_target=None), self.background, smooth=True)
        return tracker.update(take.time_s, take.features)

    def _reject_contradictions(
        self, locator: Locator, surveyed: RadioMap, takes: Sequence[TakeFeatures]
    ) -> None:
        """Raise InputError where most `takes` on surveyed floor match the survey, but somewhere else."""
        contradicted = []
        checked_count = 0
        has_walk = False
        for take in takes:
            fixes = self._locate_take(locator, take)
            true_m = take.take.interpolate_positions_m(take.time_s)
            if np.isfinite(true_m).all() and surveyed.has_position.any():
                nearest_m2 = np.nanmin(compute_squared_distances(true_m, surveyed.location_xy_m), axis=1)
                is_checked = nearest_m2 < surveyed.config.bin_m**2
                is_wrong = (
                    np.linalg.norm(fixes.xy_m - true_m, axis=1) > fixes.radius_m + surveyed.config.bin_m
                )
            else:
                is_checked = np.full(len(fixes), take.take.label in surveyed.label)
                is_wrong = (fixes.label != take.take.label) & (fixes.probability > 0.75)
            if is_checked.any():
                checked_count += 1
                has_walk |= take.take.track is not None
                if np.mean((is_wrong & (fixes.staleness < STALE_THRESHOLD))[is_checked]) > 0.5:
                    contradicted.append(take.take.name)
        # A calibrated radius misses one take in ten, so one stationary take proves little.
        if len(contradicted) > max(checked_count / 2, 0 if has_walk else 1):
            raise InputError(
                f"{self.calibration_set.source}: {len(contradicted)} of {checked_count} labelled takes, "
                f"such as {contradicted[0]}, match the survey at another position; "
                "check their labels, x and y"
            )

    def _assign_tracks(
        self, locator: Locator, surveyed: RadioMap, fresh: RadioMap, takes: Sequence[TakeFeatures]
    ) -> tuple[RadioMap, bool]:
        """Return the rows of `fresh` that are not stale, on smoothed tracks, and whether they spread."""
        fixes = Fixes.concatenate(
            [
                (own := self._locate_take(locator, take)).select(
                    np.isin(own.time_s / locator.ticks_per_second, fresh.time_s[fresh.take == index])
                )
                for index, take in enumerate(takes)
            ]
        )
        fresh = replace(fresh, xy_m=fixes.xy_m, label=fixes.label, is_trajectory=np.ones(len(fresh), bool))
        fresh = fresh.select((fixes.staleness < STALE_THRESHOLD) & fresh.has_position)
        if not len(fresh):
            return fresh, False
        is_spread = len(fresh.location_xy_m) >= MIN_FLOOR_FRACTION * len(surveyed.location_xy_m)
        # No location may outweigh the others, as one where somebody sits for hours would.
        max_count = 3 * np.median(np.bincount(surveyed.location))
        return fresh.select(rank_within_group(fresh.location)[0] < max_count), is_spread


def _has_grown_worse(old: Locator, new: Locator) -> bool:
    """Return whether the takes that both scored have a significantly larger held-out error in `new`."""
    is_comparable = (old.radio_map.visit_fold is None) == (new.radio_map.visit_fold is None)
    if not (is_comparable and old.radio_map.has_enough_positions):
        return False
    count = min(len(old.held_out_errors), len(new.held_out_errors))
    errors = np.array(
        [
            MAX_ERROR_GROWTH * old.held_out_errors[:count] + old.radio_map.config.stance_m,
            new.held_out_errors[:count],
        ]
    )
    return is_significantly_lower(*errors[:, np.isfinite(errors).all(axis=0)])

"""From a training set to a radio map, and from a radio map to a state space and its dynamics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.survey import OCCUPIED
from csiloc.methods.auto.records import unpack_records
from csiloc.methods.training import TakeFeatures, TrainingSet
from csiloc.observation.background import Background
from csiloc.observation.config import EstimatorConfig
from csiloc.observation.radio_map import RadioMap
from csiloc.stats.distances import compute_median_spacing, compute_squared_distances
from csiloc.stats.groups import encode_groups
from csiloc.tracking.state_grid import StateGrid
from csiloc.tracking.state_space import StateSpace
from csiloc.tracking.survey_filter import FilterDynamics

MAX_STEP_WINDOWS = 2.5
"""Windows of a take that are further apart than this many window lengths are not consecutive."""
MIN_EXTENT_M = 0.005
"""No ground truth is more exact than this."""


def list_occupied_takes(training: TrainingSet) -> list[TakeFeatures]:
    """Return the takes of `training` that have one person and a ground truth."""
    return [
        recording
        for recording in training.recordings
        if recording.take.has_truth and not recording.take.is_empty and len(recording.take.people_m) < 2
    ]


def collect_empty_features(training: TrainingSet) -> dict[str, Array] | None:
    """Return the features of the empty takes of `training`, or None where it has none."""
    parts = [recording.features for recording in training.recordings if recording.take.is_empty]
    return unpack_records(np.concatenate(parts)) if parts else None


def get_ticks_per_second(training: TrainingSet) -> float:
    """Return one second in the time unit of `training`. Without a clock, one window counts as a second."""
    return 1.0 if training.link_config.rate_hz else float(training.window.packets or 1)


def compute_window_duration(window: Window, link_config: LinkConfiguration) -> float:
    """Return the seconds in a `window` at the packet rate of `link_config`, or 1 without a clock."""
    if window.duration_s:
        return window.duration_s
    return (window.packets or 1) / link_config.rate_hz if link_config.rate_hz else 1.0


def build_radio_map(
    takes: Sequence[TakeFeatures], training: TrainingSet, config: EstimatorConfig, seed: int
) -> RadioMap:
    """Return the windows of `takes`, which belong to `training`, before background subtraction."""
    sizes = [len(take.time_s) for take in takes]
    ticks_per_second = get_ticks_per_second(training)
    radio_map = RadioMap(
        features={"row": np.arange(sum(sizes))},
        time_s=np.concatenate([take.time_s for take in takes]) / ticks_per_second,
        xy_m=np.concatenate([take.take.interpolate_positions_m(take.time_s) for take in takes]),
        label=np.repeat([take.take.label or OCCUPIED for take in takes], sizes),
        is_trajectory=np.repeat([take.take.track is not None for take in takes], sizes),
        take=np.repeat(np.arange(len(takes)), sizes),
        session=encode_groups(np.array([take.take.session for take in takes])).repeat(sizes),
        is_pseudo_labelled=np.zeros(sum(sizes), bool),
        site=training.site,
        link_config=training.link_config,
        window_s=compute_window_duration(training.window, training.link_config),
        config=config,
        seed=seed,
    ).limit_size()  # before the features are copied, so that memory does not grow with the survey
    rows = radio_map.features["row"] - np.r_[0, np.cumsum(sizes)][radio_map.take]
    records = np.concatenate(
        [take.features[rows[radio_map.take == index]] for index, take in enumerate(takes)]
    )
    return replace(radio_map, features=unpack_records(records))


def subtract_background(radio_map: RadioMap, background: Background) -> RadioMap:
    """Return `radio_map` with its features relative to `background`, within the limit of size."""
    features = {
        name: np.ascontiguousarray(values) for name, values in background.subtract(radio_map.features).items()
    }
    return replace(radio_map, features=features).limit_size()


def build_state_space(radio_map: RadioMap) -> StateSpace:
    """Return the reference points of `radio_map`, and a grid over them and the site's bounds."""
    first = radio_map.first_rows
    point = radio_map.reference_point
    is_step = (np.diff(radio_map.take) == 0) & (
        np.diff(radio_map.time_s) < MAX_STEP_WINDOWS * radio_map.window_s
    )
    successor = np.arange(len(first))
    successor[point[:-1][is_step]] = point[1:][is_step]
    is_trajectory = radio_map.is_trajectory[first]
    # A point between two windows of a walk is typically a third of a step from the one that it matches.
    step_extent_m = max(MIN_EXTENT_M, radio_map.motion.speed_m_s * radio_map.window_s / 3)
    return StateSpace(
        grid=_build_grid(radio_map) if radio_map.has_position.any() else None,
        reference_xy_m=radio_map.xy_m[first],
        reference_label=radio_map.label[first],
        successor=successor,
        is_trajectory=is_trajectory,
        reference_extent_m=np.where(is_trajectory, step_extent_m, radio_map.config.stance_m),
    )


def _build_grid(radio_map: RadioMap) -> StateGrid:
    """Return a grid over the site's bounds, or else to half a spacing past the outermost positions."""
    locations_m = radio_map.location_xy_m[np.isfinite(radio_map.location_xy_m[:, 0])]
    margin_m = _compute_margin(locations_m, radio_map.config)
    points_m = radio_map.xy_m[radio_map.has_position]
    lower_m = points_m.min(axis=0)
    upper_m = points_m.max(axis=0)
    bounds_m = np.array(radio_map.site.bounds_m or [*(lower_m - margin_m), *(upper_m + margin_m)])
    cell_count = radio_map.config.cell_count
    cell_m = float(np.sqrt(np.prod(upper_m - lower_m + 2 * margin_m) / cell_count))
    lower_m = np.minimum(bounds_m[:2], lower_m)
    upper_m = np.maximum(bounds_m[2:], upper_m)
    if not radio_map.is_trajectory.any() and len(locations_m) > 1:
        # Spots resolve nothing finer than half their spacing, and the filter's time grows with the cells.
        resolution_m = min(compute_median_spacing(locations_m) / 2, radio_map.config.bin_m)
        coarsest_m = float(np.sqrt(np.prod(upper_m - lower_m) / (cell_count / 2)))
        cell_m = max(cell_m, min(resolution_m, coarsest_m))
    grid = StateGrid.from_bounds((*lower_m, *upper_m), cell_m)
    return fit_prior(
        replace(grid, has_walls=radio_map.site.bounds_m is not None), locations_m, radio_map.config
    )


def _compute_margin(locations_m: FloatArray, config: EstimatorConfig) -> float:
    return max(config.bin_m, compute_median_spacing(locations_m) if len(locations_m) > 1 else 0) / 2


def fit_prior(grid: StateGrid, locations_m: FloatArray, config: EstimatorConfig) -> StateGrid:
    """Return `grid` with a prior that is flat around `locations_m` (n, 2) and, by `config`, low elsewhere."""
    nearest_m2 = compute_squared_distances(grid.xy_m, locations_m).min(axis=1)
    width_m = max(
        np.sqrt(2) * _compute_margin(locations_m, config), grid.cell_m
    )  # reaches a square's corners
    near_survey = np.exp(-((nearest_m2 / width_m**2) ** 2))
    prior = near_survey / near_survey.sum() + config.unsurveyed_probability / len(grid)
    return replace(grid, prior=(prior / prior.sum()).reshape(grid.prior.shape))


def build_dynamics(radio_map: RadioMap) -> FilterDynamics:
    """Return the motion model of `radio_map`, and its configured forgetting factors as time constants."""
    config = radio_map.config

    def convert_factor(factor: float) -> float:
        return float(-radio_map.window_s / np.log(factor)) if factor < 1 else np.inf

    return FilterDynamics(
        motion=radio_map.motion,
        stationary_forgetting_time_s=convert_factor(config.stationary_forgetting_factor),
        walking_forgetting_time_s=convert_factor(
            1 if radio_map.is_trajectory.any() else config.walking_forgetting_factor
        ),
        spot_forgetting_time_s=convert_factor(config.spot_forgetting_factor),
        spot_change_probability=config.spot_change_probability,
    )

"""From walks without ground truth to a calibration: the arrays, then a radio map, then the error model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, ComplexArray, FloatArray
from csiloc.core.errors import InputError
from csiloc.core.site import Radio
from csiloc.methods.bearing.arrays import AntennaArray, build_pair_matrix
from csiloc.methods.bearing.calibration import (
    CalibrationSamples,
    Candidate,
    compute_sample_posteriors,
    infer_array_layout,
    refine_arrays,
    search_offsets,
)
from csiloc.methods.bearing.config import BearingConfig
from csiloc.methods.bearing.radio_map import ArrayRadioMap
from csiloc.methods.bearing.tracker import (
    STEP_COUNT,
    BearingFilter,
    Calibration,
    average_steps,
)
from csiloc.stats.probability import compute_softmax
from csiloc.tracking.state_grid import StateGrid

MIN_UNLABELLED_ARRAYS = 3
"""Two bearings always intersect, so only a third can check them."""
MIN_UNLABELLED_S = 20.0
"""About one tour of a room."""
MIN_LINK_WINDOWS = 2
SAMPLES_PER_WINDOW = 2
MAX_SEARCH_SAMPLES = 250
MAX_REFINEMENT_SAMPLES = 600
SEARCH_CELL_SCALE = 1.8
REFINEMENT_CELL_SCALE = 1.2
"""The cells of the two stages, relative to the tracker's. These and the sample counts bound the time."""
CANDIDATE_SCORE_SCALE = 0.05
"""A candidate whose score is lower by this much is e times less plausible."""
BIAS_TIME_S = 3.0
"""Residuals are averaged over this time, which leaves the part that the filter cannot average out."""
MAX_SHIFTED_WINDOWS = 120
MAD_TO_STD = 1.483


class Walk(NamedTuple):
    """One take's windows."""

    time_s: FloatArray
    """(n_windows,), in seconds."""
    features: Array
    """(n_windows, n_links, n_slots, n_orders, n_pairs)"""
    xy_m: FloatArray
    """(n_windows, 2): the true position, or NaN."""

    def interpolate_steps(self, xy_m: FloatArray, step_count: int, window_s: float) -> FloatArray:
        """Return the windows' `xy_m` at the middles of `step_count` steps in each window of `window_s`."""
        time_s = (
            self.time_s[:, None] + ((np.arange(step_count) + 0.5) / step_count - 0.5) * window_s
        ).ravel()
        return np.column_stack([np.interp(time_s, self.time_s, axis) for axis in xy_m.T])


def fit_calibration(
    walks: Sequence[Walk],
    radios: Mapping[str, tuple[Radio, int]],
    grid: StateGrid,
    config: BearingConfig,
    *,
    window_s: float,
    seed: int,
) -> Calibration:
    """Return the calibration on `grid` from `walks`, in windows of `window_s`, with random starts of `seed`.

    `radios` holds each link's radio and antenna count, in the order of the features. Raises InputError
    where the walks do not determine the arrays' phase offsets.
    """
    features = np.concatenate([walk.features for walk in walks])
    duration_s = len(features) * window_s
    has_truth = any(np.isfinite(walk.xy_m).any() for walk in walks)
    if not has_truth:
        _check_unlabelled_walks(len(radios), duration_s)
    layouts = []
    for link, (name, (radio, antenna_count)) in enumerate(radios.items()):
        if features[:, link].any(axis=(1, 2, 3)).sum() < MIN_LINK_WINDOWS:
            raise InputError(f"link {name} has no usable phase differences; check its antennas and captures")
        slots = features[:, link].reshape(-1, *features.shape[3:])
        layouts.append(infer_array_layout(radio, slots, antenna_count, config))
    samples = CalibrationSamples(
        average_steps(features, SAMPLES_PER_WINDOW),
        np.vstack([walk.interpolate_steps(walk.xy_m, SAMPLES_PER_WINDOW, window_s) for walk in walks]),
        grid,
    )
    candidates = search_offsets(
        layouts, _subsample_calibration(samples, MAX_SEARCH_SAMPLES, SEARCH_CELL_SCALE), config, seed
    )
    if candidates[0].score < config.min_agreement:
        raise InputError(
            "the arrays' bearings do not intersect under any phase offsets; check the links' names, xy_m and "
            "array_deg, and that the antennas are in a line, half a wavelength apart"
        )
    samples = _subsample_calibration(samples, MAX_REFINEMENT_SAMPLES, REFINEMENT_CELL_SCALE)
    arrays = refine_arrays(candidates[0].arrays, samples, config)
    error_m = _estimate_calibration_error(arrays, candidates, samples, config, has_truth=has_truth)

    maps = {
        name: ArrayRadioMap.from_array(array, grid, config)
        for name, array in zip(radios, arrays, strict=True)
    }
    geometric = Calibration(maps, duration_s, error_m)
    return _learn_radio_map(walks, BearingFilter(grid, geometric, config, window_s))


def _check_unlabelled_walks(array_count: int, duration_s: float) -> None:
    if array_count < MIN_UNLABELLED_ARRAYS:
        raise InputError(
            f"unlabelled walks calibrate {MIN_UNLABELLED_ARRAYS} or more arrays, not {array_count}; add a "
            "receiver, or give some takes x and y or a track"
        )
    if duration_s < MIN_UNLABELLED_S:
        raise InputError(
            f"the walks last {duration_s:.0f} s, but calibration needs {MIN_UNLABELLED_S:.0f} s or more; "
            "carry the transmitter over the whole floor for a few minutes"
        )


def _subsample_calibration(
    samples: CalibrationSamples, max_count: int, cell_scale: float
) -> CalibrationSamples:
    """Return at most `max_count` evenly spaced `samples`, on cells that are `cell_scale` times as large."""
    grid = samples.grid
    bounds_m = (*(grid.xy_m[0] - grid.cell_m / 2), *(grid.xy_m[-1] + grid.cell_m / 2))
    samples = samples.select(slice(None, None, -(-len(samples.xy_m) // max_count)))
    return replace(samples, grid=StateGrid.from_bounds(bounds_m, cell_scale * grid.cell_m))


def _estimate_calibration_error(
    arrays: Sequence[AntennaArray],
    candidates: Sequence[Candidate],
    samples: CalibrationSamples,
    config: BearingConfig,
    *,
    has_truth: bool,
) -> float:
    """Return the RMS distance between the positions of `samples` under `arrays` and plausible alternatives.

    The alternatives are the search's other `candidates`, and refits to each half of the samples. Raises
    InputError where they disagree too much, or, unless `has_truth`, where the walks cover too little.
    """
    cells_m = samples.grid.xy_m
    log_prior = replace(samples, xy_m=samples.xy_m * np.nan).compute_log_prior()

    def locate_samples(arrays: Sequence[AntennaArray]) -> FloatArray:
        return compute_sample_posteriors(arrays, samples, log_prior, config)[0] @ cells_m

    def compute_mean_square(xy_m: FloatArray, other_m: FloatArray) -> float:
        # From the median, as for a Rayleigh distribution: single samples have ambiguous positions.
        return float(np.median(((xy_m - other_m) ** 2).sum(axis=1)) / np.log(2))

    floor_variances = np.linalg.eigvalsh(np.cov(cells_m.T))
    walk_variances = np.linalg.eigvalsh(np.cov(locate_samples(arrays).T))
    if not has_truth and walk_variances[0] < config.min_spread**2 * floor_variances[0]:
        raise InputError(
            "the transmitter stays in one position or on one line, which does not determine the arrays' "
            "phase offsets; carry it over the whole floor"
        )
    middle = len(samples.xy_m) // 2
    halves = [
        refine_arrays(arrays, samples.select(rows), config) for rows in (slice(middle), slice(middle, None))
    ]
    variance_m2 = compute_mean_square(*map(locate_samples, halves)) / 4
    weights = compute_softmax(np.array([candidate.score for candidate in candidates]) / CANDIDATE_SCORE_SCALE)
    positions_m = [locate_samples(candidate.arrays) for candidate in candidates]
    variance_m2 += float(weights @ [compute_mean_square(xy_m, positions_m[0]) for xy_m in positions_m])
    if variance_m2 > config.max_calibration_error**2 * floor_variances.sum():
        raise InputError(
            f"several calibrations fit the walks, and they differ by {np.sqrt(variance_m2):.1f} m; "
            "check that array_deg points from each array's first antenna to its last, walk over the whole "
            "floor, or give some takes x and y"
        )
    return float(np.sqrt(variance_m2))


def _learn_radio_map(walks: Sequence[Walk], geometric: BearingFilter) -> Calibration:
    """Return the calibration of `geometric` with a radio map and error model, from its smoothed `walks`."""
    grid = geometric.grid
    config = geometric.config
    tracks_m = []
    for walk in walks:
        blocks = geometric.iterate_smoothed(walk.time_s, walk.features)
        smoothed_m = np.vstack([tracked.probability @ grid.xy_m for tracked in blocks])
        xy_m = np.where(np.isnan(walk.xy_m), smoothed_m, walk.xy_m)
        tracks_m.append(walk.interpolate_steps(xy_m, STEP_COUNT, geometric.window_s))
    xy_m = np.vstack(tracks_m)
    features = np.concatenate([walk.features for walk in walks])
    steps = average_steps(features)

    maps = {}
    cosine_errors = []
    bias_step_count = min(len(steps), max(1, round(BIAS_TIME_S * STEP_COUNT / geometric.window_s)))
    for link, (name, radio_map) in enumerate(geometric.calibration.maps.items()):
        maps[name] = radio_map.fit(steps[:, link], xy_m, config)
        residuals = radio_map.compute_residuals(steps[:, link], xy_m)
        cosine_errors.append(
            [_estimate_cosine_std(radio_map.array, residuals, n) for n in (bias_step_count, 1)]
        )
    bias_std, step_std = np.median(cosine_errors, axis=0)
    # The track takes two of the bearings' degrees of freedom, unless it is the ground truth.
    is_labelled = all(np.isfinite(walk.xy_m).all() for walk in walks)
    scale = 1 if is_labelled else config.bias_scale * np.sqrt(len(maps) / max(len(maps) - 2, 1))
    calibration = replace(
        geometric.calibration,
        maps=maps,
        cosine_std=(float(scale * bias_std), float(config.stationary_scale * step_std)),
    )
    return replace(
        calibration, evidence_range=_measure_evidence(features, replace(geometric, calibration=calibration))
    )


def _estimate_cosine_std(array: AntennaArray, residuals: ComplexArray, step_count: int) -> float:
    """Return the robust standard deviation of the direction cosine, in means of `step_count` `residuals`."""
    means = np.add.reduceat(residuals, np.arange(0, len(residuals), step_count))
    slopes_rad = array.spacing * build_pair_matrix(array.antenna_count) @ array.phase_slope_rad
    cosine_errors = np.angle(means[means.any(axis=1)]) @ slopes_rad / (slopes_rad @ slopes_rad)
    return float(MAD_TO_STD * np.median(np.abs(cosine_errors)))


def _measure_evidence(features: ComplexArray, bearing_filter: BearingFilter) -> tuple[float, float]:
    """Return the mean evidence of `features` with the links shifted against each other, and as they are."""
    window_count, link_count = features.shape[:2]
    shifted = np.stack(
        [np.roll(features[:, link], link * window_count // link_count, axis=0) for link in range(link_count)],
        1,
    )
    means = []
    for values in (shifted[:MAX_SHIFTED_WINDOWS], features):
        blocks = bearing_filter.iterate_smoothed(np.arange(len(values)) * bearing_filter.window_s, values)
        means.append(float(np.concatenate([tracked.evidence for tracked in blocks]).mean()))
    return means[0], means[1]

"""What `fit` tells the user: the chosen models, and the error to expect."""

from collections.abc import Sequence

import numpy as np

from csiloc.methods.auto.calibration import UNSEEN_VARIATION_FACTOR, UNVALIDATED_RELIABILITY, HeldOutResult
from csiloc.methods.auto.estimator import PositionEstimator
from csiloc.observation.radio_map import RadioMap
from csiloc.stats.groups import compute_group_means
from csiloc.stats.inference import compute_margin, is_significantly_lower

MIN_MARGIN_M = 0.01
"""The report's resolution: it never claims an uncertainty of zero."""
SESSION_VARIATION = 0.5
"""The 95% margin of a later session's mean error, relative to the held-out one. No fold can measure it."""


def format_estimator_report(
    estimator: PositionEstimator, radio_map: RadioMap, results: Sequence[HeldOutResult]
) -> list[str]:
    """Return the report's lines for `estimator`, from its held-out `results` on `radio_map`."""
    if len(radio_map.first_rows) < 2:
        return []
    fusion = estimator.fusion
    weights = fusion.revisit_weights if fusion.revisit_probability > 0.5 else fusion.interpolation_weights
    used = ", ".join(f"{name} ({weight:.2f})" for name, weight in weights.items())
    lines = [f"Observation models and their weights: {used}."] if used else []
    if not results or results[0].held_out == "halves of takes":
        return [*lines, "The error on a later visit is unknown: survey each spot twice to measure it."]
    if not results[0].windows.has_position.any():
        return [*lines, _format_label_error(results[0])]
    lines.append(_format_position_error(results[0], radio_map))
    if results[0].held_out == "locations":
        lines.append("Exactly on the surveyed spots or routes, the error is usually lower.")
    for result in results[1:]:
        error_m = compute_group_means(result.errors, result.unit).mean()
        lines.append(f"Beyond the surveyed area, expect {error_m:.2f} m (held-out {result.held_out}).")
    return lines


def _format_position_error(result: HeldOutResult, radio_map: RadioMap) -> str:
    windows = result.windows
    errors_m = compute_group_means(result.errors, result.unit)
    centre_m = compute_group_means(windows.xy_m, result.unit).mean(axis=0)
    baseline_m = compute_group_means(np.linalg.norm(windows.xy_m - centre_m, axis=1), result.unit)
    mean_m = errors_m.mean()
    # Whole walks differ more than their blocks suggest.
    sampling_margin_m = max(
        compute_margin(errors_m), compute_margin(compute_group_means(result.errors, windows.take))
    )
    margin_m = max(float(np.hypot(sampling_margin_m, SESSION_VARIATION * mean_m)), MIN_MARGIN_M)
    held_out = result.held_out
    if radio_map.is_single_route:
        mean_m *= UNSEEN_VARIATION_FACTOR
        margin_m = max(margin_m, mean_m)
        held_out = "parts of a walk, widened for other walks and people"
    figures = f"{mean_m:.2f} m, give or take {margin_m:.2f}, on held-out {held_out}"
    figures += f"; guessing the centre gives {baseline_m.mean():.2f} m."
    if is_significantly_lower(errors_m, baseline_m):
        return f"Expect an error of {figures}"
    return f"The error is not significantly below the centre's: {figures}"


def _format_label_error(result: HeldOutResult) -> str:
    errors = compute_group_means(result.errors, result.unit)
    weights = result.windows.sample_weight
    guess = 1 - np.bincount(result.windows.reference_point, weights).max() / weights.sum()
    # A later session loses a part of the advantage over a guess: from none of it, to twice the expected part.
    loss = (1 - UNVALIDATED_RELIABILITY) * max(guess - errors.mean(), 0)
    sampling_margin = max(compute_margin(errors), 3 / (len(errors) + 3))  # the rule of three, for no errors
    margin = max(np.hypot(sampling_margin, loss), 0.01)
    figures = (
        f"{errors.mean() + loss:.0%} of windows at the wrong spot, give or take {margin:.0%}, on a later "
    )
    figures += f"day; held-out {result.held_out} give {errors.mean():.0%}, and a guess gives {guess:.0%}."
    if is_significantly_lower(errors, np.full(len(errors), guess)):
        return f"Expect {figures}"
    return f"The error is not significantly below a guess's: {figures}"

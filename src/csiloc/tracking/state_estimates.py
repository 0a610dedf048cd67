"""Point estimates and credible radii from probabilities over positions."""

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.fixes import COVERAGE
from csiloc.stats.distances import compute_squared_distances

WEISZFELD_ITERATIONS = 6
RADIUS_BIN_COUNT = 128


def estimate_position(belief: FloatArray, xy_m: FloatArray, extent_m: FloatArray | float) -> FloatArray:
    """Return the geometric median (n_windows, 2), which minimises the expected distance error.

    `belief` (n_windows, n_states) is over the positions `xy_m` (n_states, 2), each of which stands for
    the floor within `extent_m`. The algorithm is Weiszfeld's iteration, from the mean.
    """
    origin_m = xy_m.mean(axis=0)
    local_m = (xy_m - origin_m).astype(np.float32)
    # |e - x|^2 + extent^2 = [e, 1, |e|^2] . [-2x, |x|^2 + extent^2, 1], which is one matrix product.
    moments = np.column_stack([local_m, np.ones(len(xy_m))]).astype(np.float32)
    squares = np.vecdot(local_m, local_m) * (1 + 1e-6) + np.square(extent_m)
    factors = np.vstack([-2 * local_m.T, squares, moments[:, 2]]).astype(np.float32)
    belief = belief.astype(np.float32, copy=False)
    sums = belief @ moments
    for _ in range(WEISZFELD_ITERATIONS):
        sums /= sums[:, 2:]
        distance_m = np.column_stack([sums, np.vecdot(sums[:, :2], sums[:, :2])]) @ factors
        sums = np.divide(belief, np.sqrt(distance_m, out=distance_m), out=distance_m) @ moments
    return origin_m + sums[:, :2] / sums[:, 2:]


def compute_gaussian_radius(
    belief: FloatArray, xy_m: FloatArray, extent_m: FloatArray, centre_m: FloatArray
) -> FloatArray:
    """Return radii (n_windows,) that hold COVERAGE of circular Gaussians around `centre_m` (n_windows, 2).

    Each has the mean squared distance of its `belief`, which with `xy_m` and `extent_m` is as in
    `estimate_position`. Unlike a credible radius, this grows smoothly with a distant mode's probability.
    """
    origin_m = xy_m.mean(axis=0)
    local_m = xy_m - origin_m
    centre_m = centre_m - origin_m
    moments = belief @ np.column_stack(
        [local_m, np.vecdot(local_m, local_m) + extent_m**2, np.ones(len(xy_m))]
    )
    moments /= moments[:, 3:]
    mean_square_m2 = moments[:, 2] + np.vecdot(centre_m, centre_m - 2 * moments[:, :2])
    return np.sqrt(-np.log(1 - COVERAGE) * mean_square_m2)


def compute_credible_radius(
    belief: FloatArray,
    xy_m: FloatArray,
    extent_m: FloatArray | float,
    centre_m: FloatArray,
    credible_level: float = COVERAGE,
) -> FloatArray:
    """Return radii (n_windows,) around `centre_m` (n_windows, 2) that hold `credible_level` of `belief`.

    `belief`, `xy_m` and `extent_m` are as in `estimate_position`. The radius is interpolated in a
    histogram of log distances, which is several times faster than sorting.
    """
    origin_m = xy_m.mean(axis=0)
    squares = compute_squared_distances(
        *((points - origin_m).astype(np.float32) for points in (centre_m, xy_m))
    )
    squares += np.square(extent_m, dtype=np.float32)
    lowest = float(np.log(np.min(extent_m) ** 2))
    bin_width = float(np.log(np.sum(np.ptp(xy_m, axis=0) ** 2) + 2 * np.max(extent_m) ** 2) - lowest)
    bin_width /= RADIUS_BIN_COUNT
    rows = np.arange(len(belief))
    bins = ((np.log(squares) - lowest) / bin_width).astype(np.intp).clip(0, RADIUS_BIN_COUNT - 1)
    bins += RADIUS_BIN_COUNT * rows[:, None]
    totals = np.bincount(bins.ravel(), belief.ravel(), len(belief) * RADIUS_BIN_COUNT)
    histogram = totals.reshape(-1, RADIUS_BIN_COUNT)
    excess = histogram.cumsum(axis=1) - credible_level * histogram.sum(axis=1, keepdims=True)
    last = (excess >= 0).argmax(axis=1)
    return np.exp((lowest + bin_width * (last + 1 - excess[rows, last] / histogram[rows, last])) / 2)

"""Reductions that skip NaN, without the warnings and the per-row loops of numpy's nan-functions."""

import numpy as np

from csiloc.core.arrays import FloatArray


@np.errstate(invalid="ignore")
def compute_finite_mean(values: FloatArray, axis: int) -> FloatArray:
    """Return the mean of the finite `values` along `axis`, or NaN where there are none."""
    total = values.sum(axis=axis)
    if np.isfinite(total).all():
        return total / values.shape[axis]
    is_finite = np.isfinite(values)
    return np.where(is_finite, values, 0).sum(axis=axis) / is_finite.sum(axis=axis, dtype=values.dtype)


def compute_finite_median(values: FloatArray, axis: int) -> FloatArray:
    """Return the median along `axis` of those `values` that are not NaN, or NaN where there are none."""
    axes = list(range(values.ndim))
    axes.append(axes.pop(axis))
    moved = values.transpose(axes)
    ordered = np.array(moved, order="C").reshape(-1, moved.shape[-1])
    ordered.sort(axis=1)  # NaN sorts last
    size = ordered.shape[1]
    if np.count_nonzero(np.isnan(ordered[:, -1])):
        counts = np.add.reduce(values == values, axis, np.int32).ravel()
        starts = np.arange(0, ordered.size, size)
        lower, upper = (
            ordered.take(starts + ((counts - (counts > 0)) >> 1)),
            ordered.take(starts + (counts >> 1)),
        )
    else:
        lower, upper = ordered[:, (size - 1) // 2], ordered[:, size // 2]
    return ((lower + upper) / 2).reshape(moved.shape[:-1])

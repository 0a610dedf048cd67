"""Log-domain arithmetic and densities. SciPy has these, but its import costs more than a small job."""

import numpy as np

from csiloc.core.arrays import FloatArray

MIN_EXPONENT = -60.0
"""Smaller exponents give subnormal single-precision products, which are many times slower to compute."""


def compute_softmax(log_values: FloatArray, axis: int | None = -1) -> FloatArray:
    """Return exp(`log_values`), normalised to sum to 1 along `axis`."""
    values = np.exp(np.maximum(log_values - log_values.max(axis=axis, keepdims=True), MIN_EXPONENT))
    values /= values.sum(axis=axis, keepdims=True)
    return values


def compute_log_sum_exp(log_values: FloatArray, axis: int = -1) -> FloatArray:
    """Return log(sum(exp(`log_values`))) along `axis`, without overflow."""
    maximum = log_values.max(axis=axis, keepdims=True)
    return np.log(np.exp(np.maximum(log_values - maximum, MIN_EXPONENT)).sum(axis=axis)) + maximum.squeeze(
        axis
    )


def compute_sigmoid(log_odds: FloatArray) -> FloatArray:
    """Return the probability that has the given `log_odds`."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def compute_student_t_log_kernel(
    squared_distance: FloatArray, degrees_of_freedom: float, dimension_count: float = 1
) -> FloatArray:
    """Return the log density of a multivariate Student's t, less its normalising constant.

    That is -(nu + d) / 2 * log(1 + m / nu), for the squared Mahalanobis distance m = `squared_distance`,
    nu = `degrees_of_freedom` and d = `dimension_count`.
    """
    # np.log1p is not vectorised, and takes four times as long.
    return (
        -float(degrees_of_freedom + dimension_count) / 2 * np.log(1 + squared_distance / degrees_of_freedom)
    )

"""Statistics and subsampling of rows that belong to groups, such as the windows of takes."""

import numpy as np

from csiloc.core.arrays import Array, BoolArray, IntArray

RUN_LENGTH = 20
"""Subsampling keeps runs of this many consecutive windows, so that a filter can follow them."""


def encode_groups(keys: Array) -> IntArray:
    """Return an index (n_rows,) from 0 for each distinct value or row of `keys`, in sorted order."""
    return np.unique(keys, axis=0 if keys.ndim > 1 else None, return_inverse=True)[1].ravel()


def compute_group_means(values: Array, group: IntArray) -> Array:
    """Return the mean (n_groups, ...) of `values` (n_rows, ...) for each `group`, in sorted order."""
    order = np.argsort(group, kind="stable")
    _, starts, counts = np.unique(group[order], return_index=True, return_counts=True)
    totals = np.add.reduceat(values[order], starts)
    return totals / counts.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))


def rank_within_group(group: IntArray) -> tuple[IntArray, IntArray]:
    """Return each row's index among the rows of its `group` (n_rows,), and the size of that group."""
    _, index, counts = np.unique(group, return_inverse=True, return_counts=True)
    rank = np.empty(len(group), np.intp)
    rank[np.argsort(group, kind="stable")] = np.arange(len(group)) - np.repeat(
        counts.cumsum() - counts, counts
    )
    return rank, counts[index]


def compute_quota(counts: IntArray, max_rows: int) -> int:
    """Return the most rows that each group of `counts` may keep, at least 1, for `max_rows` in all."""
    counts = np.sort(counts)
    quotas = (max_rows - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    exceeded = quotas[counts > quotas]
    return max(1, int(exceeded[0]) if len(exceeded) else int(counts.sum()))


def subsample_per_group(group: IntArray, max_rows: int, run_length: int = 1) -> BoolArray:
    """Return a mask of about `max_rows` rows at most, which the largest groups lose first.

    Each `group` keeps evenly spaced runs of `run_length` consecutive rows.
    """
    rank, size = rank_within_group(group)
    quota = compute_quota(np.unique(group, return_counts=True)[1], max_rows)
    run_length = min(run_length, quota)
    run_quota = quota // run_length
    return (size <= quota) | (rank // run_length * run_quota % -(-size // run_length) < run_quota)

"""Names for array types, and the packing of named arrays into one. Shapes are given in docstrings."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.integer[Any]]
FloatArray = NDArray[np.floating[Any]]
ComplexArray = NDArray[np.complexfloating[Any, Any]]
TextArray = NDArray[np.str_]


def list_slices(counts: Iterable[int]) -> list[slice]:
    """Return consecutive slices from 0, with the lengths `counts`."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]


def pack_records(columns: Mapping[str, Array]) -> Array:
    """Return a structured array (n_rows,) with a field, at most single precision, for each of `columns`."""
    fields = []
    for name, values in sorted(columns.items()):
        single = np.dtype(np.complex64 if np.iscomplexobj(values) else np.float32)
        fields.append((name, values.dtype if values.dtype.itemsize == 2 else single, values.shape[1:]))
    records = np.empty(len(next(iter(columns.values()))), fields)
    for name, values in columns.items():
        records[name] = values
    return records

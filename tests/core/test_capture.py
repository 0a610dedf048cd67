import subprocess
import sys

import numpy as np
import pytest

from csiloc import Capture, InputError


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int16, np.complex64, np.complex128])
@pytest.mark.parametrize(
    ("shape", "antennas"), [((4, 8), (1, 1)), ((4, 3, 8), (3, 1)), ((4, 3, 2, 8), (3, 2))]
)
def test_capture_converts_any_type_and_shape(dtype, shape, antennas):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    capture = Capture(array)
    expected = array.reshape(4, *antennas, 8).copy()
    array[:] = 0
    np.testing.assert_array_equal(capture.csi, expected)
    assert capture.csi.dtype == (np.complex64 if np.iscomplexobj(array) else np.float32)
    assert (capture.subcarriers.tolist(), capture.csi.flags.writeable) == (list(range(8)), False)


def test_capture_accepts_times_by_keyword_or_position():
    time_s = 1.8e9 + np.arange(4) / 4
    for capture in (Capture(np.ones((4, 8)), time_s=time_s), Capture(np.ones((4, 4)), time_s)):
        assert capture.time_s.tolist() == [0, 0.25, 0.5, 0.75]


def test_capture_keeps_times_of_stream_chunk():
    capture = Capture(np.ones((2, 1, 1, 2), np.float32), np.array([-1, 1]), np.array([5.0, 6.0]))
    assert (capture.subcarriers.tolist(), capture.time_s.tolist()) == ([-1, 1], [5, 6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"csi": np.ones(8)}, r"shape \(8,\)"),
        ({"csi": np.ones((0, 8))}, "no packets"),
        ({"csi": [[1, 2], [3]]}, "not a rectangular"),
        ({"csi": "hall.dat"}, "expected numbers"),
        ({"time_s": [0, 1]}, "expected 3 real values"),
        ({"time_s": [0, 2, 1]}, r"time_s\[2\] is 1"),
        ({"time_s": [0, np.nan, 1]}, "finite"),
        ({"subcarriers": [1, 0]}, "ascending"),
    ],
)
def test_capture_rejects_invalid_input(arguments, message):
    with pytest.raises(InputError, match=message):
        Capture(**{"csi": np.ones((3, 2)), **arguments})


def test_import_allocates_no_large_block():
    """Freeing one would raise glibc's mmap threshold for the whole process."""
    code = "import numpy, tracemalloc as t; t.start(); import csiloc.formats; print(t.get_traced_memory()[1])"
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 1 << 24


def test_capture_leaves_the_callers_arrays_writeable():
    arrays = np.ones((4, 1, 1, 3), np.complex64), np.arange(3), np.arange(4.0), np.zeros(4, np.float32)
    capture = Capture(*arrays)
    assert all(array.flags.writeable for array in arrays)
    assert not any(array.flags.writeable for array in (capture.csi, capture.subcarriers, capture.time_s))

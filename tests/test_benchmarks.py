"""A quick subset of the accuracy benchmarks, scored through the command line. None may get worse."""

import subprocess
import sys

import pytest

REFERENCE_ERRORS = {
    "lounge": 0.016,
    "flat": 0.396,
    "robot-one-run": 0.027,
    "rounds": 1.10,
    "one-link-strips": 3.43,
    "handheld": 0.357,
    "meeting": 0.74,
    "meeting-walk": 1.20,
    "two-people": 1.97,
    "carried-hall": 0.173,
    "visits": 0.0,
    "walks": 0.151,
}
"""From docs/results.md. Lower a figure here when a change improves it."""
RELATIVE_TOLERANCE = 0.06
ABSOLUTE_TOLERANCE = 0.02


@pytest.mark.parametrize("name", REFERENCE_ERRORS)
def test_benchmark_holds_and_is_no_worse_than_its_reference(shared_directory, name):
    command = [
        sys.executable,
        shared_directory / "score.py",
        name,
        "--command",
        f"{sys.executable} -m csiloc",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    error = float(result.stdout.splitlines()[1].split()[2])
    assert error <= (1 + RELATIVE_TOLERANCE) * REFERENCE_ERRORS[name] + ABSOLUTE_TOLERANCE

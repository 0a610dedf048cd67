"""How time and memory grow at ten times the first paper's packets, spots and links. All is simulated."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from csiloc.core.survey import Take
from csiloc.formats.manifest import write_manifest
from csiloc.simulate import example_room, stand, write_intel

CSILOC = Path(sys.executable).with_name("csiloc")
ROOM = replace(example_room((12, 10), receivers=1, seed=6), bounces=1)
# A child's peak memory counts its parent's, so a small process starts each command.
MEASURE_SCRIPT = """
import os, subprocess, sys, time
start, child = time.perf_counter(), subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


def measure_command(*arguments):
    """Return the seconds and the peak megabytes of a csiloc command."""
    process = subprocess.run(
        [sys.executable, "-c", MEASURE_SCRIPT, CSILOC, *map(str, arguments)], check=True, capture_output=True
    )
    return np.array(process.stdout.split(), float)


def write_capture(path, spot, packets):
    """Write two seconds, repeated: simulating every packet would take longer than the benchmark."""
    capture = ROOM.record(stand(*spot))["rx1"]
    write_intel(
        path, replace(capture.select(np.arange(packets) % len(capture)), time_s=np.arange(packets) / 50)
    )
    return path


def measure_fit(directory, method, spots=56, packets=1000, links=1):
    takes = []
    for index, spot in enumerate(np.random.default_rng(0).uniform((2, 2), (10, 8), (spots, 2)).tolist()):
        if not (path := directory / f"{index}-{packets}.dat").exists():
            write_capture(path, spot, packets)
        takes.append(Take(str(index), {f"rx{link}": path for link in range(links)}, people_m=(tuple(spot),)))
    write_manifest(directory / "survey.csv", takes)
    return measure_command(
        "fit", directory / "survey.csv", "-o", directory / "model", "--method", method, "--window", 25
    )


def print_row(description, usual, larger):
    print(
        "| {} | {:.1f} | {:.0f} | {:.1f} | {:.1f} |".format(description, *larger, *(larger / usual)),
        flush=True,
    )


def main():
    print("| ten times the | seconds | MB | time ratio | memory ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        short, long = (write_capture(directory / f"{n}.dat", (5, 5), n) for n in (50_000, 500_000))
        for method in ("knn", "auto"):
            usual = measure_fit(directory, method)
            measurements = [measure_command("locate", directory / "model", path) for path in (short, long)]
            print_row(f"recording (2.8 hours), `{method}` locate", *measurements)
            for description, size in {"packets": 10_000, "spots": 560, "links": 10}.items():
                print_row(
                    f"{description}, `{method}` fit",
                    usual,
                    measure_fit(directory, method, **{description: size}),
                )


if __name__ == "__main__":
    main()

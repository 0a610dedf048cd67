"""From files to positions, by command and in Python, on small and large simulated surveys."""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import csiloc
from benchmarks import plain_knn, plain_trees
from benchmarks.timing import measure_alternately
from csiloc.formats.manifest import read_manifest
from csiloc.simulate import example_room, simulate_survey

CSILOC = Path(sys.executable).with_name("csiloc")
RATE_HZ = 50
SURVEY_SIZES = {"13 x 200 packets": ((4, 3), 4), "57 x 1,000 packets": ((8, 7), 20)}


def run_command(*arguments):
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


def measure_time(job, repeat_count=3):
    """Return the shortest of `repeat_count` runs of `job`, in seconds."""
    return min(timeit.repeat(job, number=1, repeat=repeat_count))


def print_row(job, own_s, baseline, baseline_s):
    print(f"| {job} | {own_s:.3f} | {baseline} | {baseline_s:.3f} | {baseline_s / own_s:.2f} |", flush=True)


def compare_methods(size, directory):
    train, test, model_path, output = (
        directory / name for name in ("train.csv", "test-day1.csv", "model", "out.csv")
    )

    def fit_by_command(method):
        run_command(CSILOC, "fit", train, "-o", model_path, "--method", method, "--window", 25)

    def locate_by_command():
        run_command(CSILOC, "locate", model_path, test, "-o", output)

    def fit_model(method):
        return csiloc.fit(train, method=method, window=25)

    def run_script(name, *arguments):
        run_command(sys.executable, "-m", f"benchmarks.{name}", *arguments)

    jobs = [
        lambda: (fit_by_command("knn"), locate_by_command()),
        lambda: run_script("plain_knn", train, test, output),
    ]
    own_s, baseline_s = measure_alternately(jobs, 2)
    print_row(f"`knn`, files to positions, {size}, command", own_s, "the plain script", baseline_s)
    jobs = [lambda: fit_model("knn").locate(test), lambda: plain_knn.main(train, test, output)]
    own_s, baseline_s = measure_alternately(jobs, 6)
    print_row(f"`knn`, files to positions, {size}, Python", own_s, "the plain script", baseline_s)
    own_s = measure_time(lambda: fit_by_command("auto"), 1)
    print_row(
        f"`auto` fit, {size}, command",
        own_s,
        "400 trees",
        measure_time(lambda: run_script("plain_trees", train), 1),
    )
    own_s = measure_time(lambda: fit_model("auto"), 1)
    print_row(
        f"`auto` fit, {size}, Python", own_s, "400 trees", measure_time(lambda: plain_trees.main(train), 1)
    )
    recorded_s = sum(len(csiloc.read(take.captures["rx1"])) for take in read_manifest(test).takes) / RATE_HZ
    print_row(f"`auto` locate, {size}, command", measure_time(locate_by_command, 1), "real time", recorded_s)
    auto, knn = csiloc.load(model_path), fit_model("knn")
    own_s, baseline_s = measure_alternately([partial(auto.locate, test), partial(knn.locate, test)], 3)
    print_row(f"`auto` locate, {size}, Python", own_s, "`knn` locate", baseline_s)


def main():
    print("| job | seconds | against | seconds | times as fast |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary_directory:
        room = example_room((12, 10), receivers=1, seed=5)
        for index, (size, (grid, duration_s)) in enumerate(SURVEY_SIZES.items()):
            directory = Path(temporary_directory) / str(index)
            compare_methods(
                size,
                simulate_survey(directory, room, days=1, grid=grid, duration_s=duration_s, rate_hz=RATE_HZ),
            )
        capture = next(Path(temporary_directory).glob("0/day1/*.dat"))
        numpy_s = measure_time(lambda: run_command(sys.executable, "-c", "import numpy"), 5)
        for job, arguments in {
            "`--help`": ["--help"],
            "`inspect`, a small file": ["inspect", capture],
        }.items():
            print_row(
                job, measure_time(partial(run_command, CSILOC, *arguments), 5), "`import numpy`", numpy_s
            )


if __name__ == "__main__":
    main()

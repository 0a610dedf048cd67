"""csiloc.read beside csiread, on one large file and on many small ones, each time with scaling.

Run from the repository's root: python -m benchmarks.speed_readers [--all]
By default only the Intel 3x2 and Atheros logs get the large file, which keeps the run short.
The files are synthetic. The two readers take turns, and each timing is the best of several.
"""

import argparse
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import csiread
import numpy as np

import csiloc
from benchmarks.timing import measure_alternately
from tests.formats.writers import LOGS

SMALL_FILE_COUNT = 1000
SMALL_FILE_PACKETS = 100
LARGE_CASES = ("Intel 5300, 3x2", "Atheros, 3x2")


def scale_to_rssi(csi: np.ndarray, rssi_dbm: np.ndarray) -> np.ndarray:
    """Scale `csi` in place to `rssi_dbm`, which csiread leaves to its user on all cards but Intel's."""
    parts = csi.reshape(len(csi), -1).view(float)
    parts *= np.sqrt(10 ** (rssi_dbm / 10) / np.einsum("ij,ij->i", parts, parts))[:, None]
    return csi


def make_intel_reader(n_tx: int) -> Callable[[str], np.ndarray]:
    def read(path: str) -> np.ndarray:
        log = csiread.Intel(path, 3, n_tx, if_report=False)
        log.read()
        return log.get_scaled_csi(inplace=True)

    return read


def read_atheros(path: str) -> np.ndarray:
    log = csiread.Atheros(path, 3, 2, if_report=False)
    log.read("big")
    return scale_to_rssi(log.csi, log.rssi - 95.0)


def make_nexmon_reader(chip: str, width_mhz: int) -> Callable[[str], np.ndarray]:
    def read(path: str) -> np.ndarray:
        log = csiread.Nexmon(path, chip, width_mhz, if_report=False)
        log.read()
        return scale_to_rssi(log.csi, (log.magic >> 16).astype(np.int8))

    return read


def read_esp32(path: str) -> np.ndarray:
    log = csiread.ESP32(path, if_report=False)
    log.read()
    return scale_to_rssi(log.csi, log.rssi)


def read_picoscenes(path: str) -> np.ndarray:
    log = csiread.Picoscenes(path, {"CSI": [56, 3, 1]}, if_report=False)
    log.read()
    return scale_to_rssi(np.ascontiguousarray(log.raw["CSI"]["CSI"]), log.raw["RxSBasic"]["RSSI"] - 95.0)


CASES = {
    "Intel 5300, 3x2": ("intel", make_intel_reader(2)),
    "Intel 5300, 3x1 with frames": ("intel-frames", make_intel_reader(1)),
    "Atheros, 3x2": ("atheros", read_atheros),
    "Nexmon, 20 MHz integers": ("nexmon", make_nexmon_reader("43455c0", 20)),
    "Nexmon, 80 MHz packed floats": ("nexmon-packed", make_nexmon_reader("4366c0", 80)),
    "ESP32-CSI-Tool": ("esp32-tool", read_esp32),
    "PicoScenes, QCA9300": ("picoscenes", read_picoscenes),
}


def count_packets(case: str, is_csiloc: bool, paths: list[str]) -> int:
    """Read `paths` with csiloc or with the peer of `case`, and return their total packet count."""
    read = (lambda path: csiloc.read(path).csi) if is_csiloc else CASES[case][1]
    return sum(len(read(path)) for path in paths)


def measure_speed_ratio(case: str, paths: list[str], round_count: int) -> float:
    """Return csiread's time over csiloc's for `paths`, from `round_count` rounds."""
    jobs = [partial(count_packets, case, is_csiloc, paths) for is_csiloc in (True, False)]
    assert jobs[0]() == jobs[1](), "the two readers disagree on the packet count"
    own_s, peer_s = measure_alternately(jobs, round_count)
    return peer_s / own_s


def measure_peak_kb(case: str, is_csiloc: bool, warm_up_path: str, path: str) -> int:
    """Return the peak memory that reading `path` adds to a process that has read `warm_up_path`."""
    count_packets(case, is_csiloc, [warm_up_path])
    initial_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    count_packets(case, is_csiloc, [path])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kb


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_case(case: str, directory: Path, megabytes: int) -> str:
    """Return the table row for `case`. Its large file has `megabytes`, or is left out for 0."""
    format, header, write_record = LOGS[CASES[case][0]]
    header = header if format == "nexmon" else b""  # csiread takes no marker byte
    records = b"".join(map(write_record, range(SMALL_FILE_PACKETS)))
    paths = [str(directory / f"small-{index}") for index in range(SMALL_FILE_COUNT)]
    for path in paths:
        Path(path).write_bytes(header + records)
    cells = [f"{run_in_new_process(measure_speed_ratio, case, paths, 4):.2f}", "", ""]
    if megabytes:
        large_path = str(directory / "large")
        Path(large_path).write_bytes(header + records * (megabytes * 10**6 // len(records)))
        own_kb, peer_kb = (
            run_in_new_process(measure_peak_kb, case, is_csiloc, paths[0], large_path)
            for is_csiloc in (True, False)
        )
        speed_ratio = run_in_new_process(measure_speed_ratio, case, [large_path], 2)
        cells[1:] = [f"{speed_ratio:.2f}", f"{own_kb / peer_kb:.2f}"]
    return f"| {case} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--all", action="store_true", help="time the large file in every format")
    options = parser.parse_args()
    small = f"{SMALL_FILE_COUNT} files of {SMALL_FILE_PACKETS} packets"
    print("Speed and peak memory, as multiples of csiread's.\n")
    print(f"| format | speed: {small} | speed: {options.megabytes} MB | memory |")
    print("| --- " * 4 + "|")
    for case in CASES:
        megabytes = options.megabytes if options.all or case in LARGE_CASES else 0
        with tempfile.TemporaryDirectory() as directory:
            print(measure_case(case, Path(directory), megabytes), flush=True)


if __name__ == "__main__":
    main()

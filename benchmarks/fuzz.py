"""Fuzz one reader with atheris (pip install atheris).

Run from the repository's root: python -m benchmarks.fuzz intel5300 -max_total_time=600
Flags after the reader's name go to libFuzzer. An input fails if it raises anything but InputError, warns,
takes 20 s, asks for 256 MB at once, or gives other packets when it is cut in two.
"""

import gzip
import io
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import scipy.io

with atheris.instrument_imports(include=["csiloc"]):
    import csiloc.formats.arrays  # noqa: F401 (it is otherwise imported on first use)
    from csiloc.core.errors import InputError
    from csiloc.formats import FORMATS, StreamDecoder, join_captures, read_chunks
    from csiloc.signal.health import compute_diagnostics

from tests.formats import writers

# The instrumented process grows by some kilobytes an input, which the plain one does not.
LIMITS = [
    "-max_len=16384",
    "-timeout=20",
    "-malloc_limit_mb=256",
    "-rss_limit_mb=6000",
    "-print_final_stats=1",
]


def generate_seeds(format: str) -> Iterator[bytes]:
    yield from (writers.encode_log(name, 3) for name, log in writers.LOGS.items() if log[0] == format)
    csi = writers.make_values(0, (3, 2, 30))
    bins = writers.make_values(0, (64,))
    if format == "nexmon":
        payloads = [
            writers.encode_nexmon_payload(writers.make_values(n, (64,)), 3, None, n % 2) for n in range(5)
        ]
        yield writers.encode_pcap_header() + b"".join(
            writers.encode_pcap_record(writers.encode_udp_frame(p)) for p in payloads
        )
        yield writers.encode_pcap_header() + b"".join(
            writers.encode_pcap_record(
                writers.encode_udp_frame(writers.encode_nexmon_payload(bins, 106, core=slot), link_bytes)
            )
            for slot, link_bytes in ((0, 14), (4, 18), (8, 0), (0, 14))
        )
        yield (
            writers.encode_pcap_header()
            + writers.encode_pcap_record(writers.encode_udp_frame(writers.encode_nexmon_plus_payload(bins)))
            * 2
        )
    if format == "intel5300":
        yield b"".join(writers.encode_intel(csi[:n_rx], antennas=(2, 1, 0)) for n_rx in (3, 1, 2))
    if format == "ruview":
        buffers = (
            bins,
            writers.make_values(0, (128,)),
            writers.make_values(0, (53,)),
            writers.make_values(0, (256,)),
        )
        yield writers.encode_ruview_vitals().join(map(writers.encode_ruview, buffers))
    if format == "picoscenes":
        yield writers.encode_picoscenes(csi, device=0x5300, version=7, basic=6, frames=2) * 2
    if format == "esp32":
        yield b"".join(
            writers.encode_esp32(writers.make_values(0, (n,)), layout=k) for n, k in [(117, 15), (52, 30)]
        )
        yield b"".join(
            writers.encode_esp32(writers.make_values(0, (n,)), layout=15, rssi=0) for n in (26, 114, 128)
        )
        yield writers.encode_esp32_packed_12_bit(writers.make_values(0, (26,), 2000)) * 2
        yield (
            b"time;rssi;csi\n"
            + f"1,5;-40;{writers.encode_esp_list(writers.make_values(0, (64,)), ' ')}\n".encode() * 2
        )
    if format == "array":
        arrays = {"csi": csi, "time_s": np.arange(3.0), "subcarriers": np.arange(30)}
        for save in (
            lambda f: np.save(f, csi),
            lambda f: np.savez(f, **arrays),
            lambda f: np.savez(f, csi_data=np.ones((2, 128), np.int8), channel=[1, 6], wifi_rx_ts_us=[1, 2]),
            lambda f: scipy.io.savemat(f, arrays),
            lambda f: scipy.io.savemat(f, {"trace": np.array([{"csi": csi}, {"csi": csi[:2]}])}),
            lambda f: writers.save_matlab_73(f, csi=csi),
        ):
            save(file := io.BytesIO())
            yield file.getvalue()
        yield from (
            table := b"title\ntime_s;a;b;c;d;rssi\n0,5;1;2;3;4;-40\n1;2;;4;5;-41\n",
            gzip.compress(table),
            b"amp0,amp1,amp2,amp3,phase0,phase1,phase2,phase3\n1,2,3,4,0.1,0.2,0.3,0.4\n",
        )


def check_stream(format: str, data: bytes) -> None:
    results = []
    for cut in (0, sum(data[-8:]) * 7 % (len(data) + 1)):
        stream = StreamDecoder(format, live=False)
        chunks = stream.feed(data[:cut]) + stream.feed(data[cut:]) + stream.close()
        results.append(join_captures(chunks) if chunks else None)
    whole, pieces = results
    if whole is None or pieces is None:
        assert whole is pieces
        return
    assert np.array_equal(whole.csi, pieces.csi, equal_nan=True)
    assert (whole.carrier_hz, whole.antennas) == (pieces.carrier_hz, pieces.antennas)
    assert not np.isinf(whole.csi).any()
    assert whole.time_s is None or (np.array_equal(whole.time_s, pieces.time_s) and min(whole.time_s) >= 0)


def main() -> None:
    if len(sys.argv) < 2 or (format := sys.argv[1]) not in FORMATS:
        sys.exit(f"name a reader: {', '.join(FORMATS)}")
    with tempfile.TemporaryDirectory() as directory:
        corpus, path = Path(directory, "corpus"), Path(directory, "input")
        corpus.mkdir()
        for number, seed in enumerate(generate_seeds(format)):
            (corpus / str(number)).write_bytes(seed)

        def check(data: bytes) -> None:
            with suppress(InputError), warnings.catch_warnings(action="error", category=RuntimeWarning):
                if format == "array":
                    path.write_bytes(data)
                    compute_diagnostics(read_chunks(path))
                else:
                    check_stream(format, data)

        atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[2:], str(corpus)], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

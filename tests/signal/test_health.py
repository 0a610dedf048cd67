from dataclasses import replace

import numpy as np
import pytest

from csiloc.core.capture import Capture
from csiloc.formats import join_captures
from csiloc.signal.health import DECIMATED_PACKETS, PacketDecimator, compute_diagnostics

PACKET_COUNT = 200
HEALTHY = Capture(
    1 + 0.01j * np.random.default_rng(0).normal(size=(PACKET_COUNT, 3, 1, 30)),
    np.arange(30),
    np.arange(PACKET_COUNT) / 100,
    np.full(PACKET_COUNT, -50.0),
    np.full(PACKET_COUNT, 7),
    "atheros",
)


def scale_values(factor, *where):
    csi = HEALTHY.csi.copy()
    csi[where] *= factor
    return replace(HEALTHY, csi=csi)


def test_diagnostics_give_no_advice_for_healthy_capture():
    diagnostics = compute_diagnostics([replace(HEALTHY, skipped={"without CSI": 500, "cut short": 1})])
    assert (diagnostics.advice, diagnostics.rate_hz, diagnostics.gaps, diagnostics.rssi_dbm) == (
        [],
        100,
        0,
        -50,
    )


@pytest.mark.parametrize(
    ("capture", "phrase"),
    [
        (HEALTHY.select(slice(10)), "Too few"),
        (replace(HEALTHY, time_s=np.zeros(PACKET_COUNT)), "stands still"),
        (replace(HEALTHY, time_s=np.arange(PACKET_COUNT) / 2), "Under 10 packets"),
        (replace(HEALTHY, time_s=HEALTHY.time_s + 3 * (np.arange(PACKET_COUNT) > 99)), "Gaps of over"),
        (replace(HEALTHY, transmitters=1 + np.arange(PACKET_COUNT) % 2), "Several transmitters"),
        (replace(HEALTHY, skipped={"damaged": 50}), "unusable"),
        (replace(HEALTHY, rssi_dbm=np.full(PACKET_COUNT, -88.0)), "under -80 dBm"),
        (replace(HEALTHY, csi=HEALTHY.csi.imag - 1), "negative"),
        (scale_values(0.01, slice(None), 1), "Antenna 2 is 40 dB below"),
        (scale_values(0, slice(None), 2), "Antenna 3 has no signal"),
        (scale_values(0.01, ..., slice(15)), "only noise"),
        (scale_values(np.nan, slice(50), ..., slice(4)), "Frames differ"),
        (scale_values(0, slice(50)), "all zeros"),
        (replace(HEALTHY, csi=HEALTHY.csi[np.arange(PACKET_COUNT) % 3]), "frozen"),
        (
            replace(HEALTHY, packet_carriers_hz=2412e6 + 50e6 * (np.arange(PACKET_COUNT) > 150)),
            r"channel 11 (2462 MHz)",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_diagnostics_name_each_fault_in_any_chunking(capture, phrase):
    diagnostics = compute_diagnostics([capture])
    assert [phrase in line for line in diagnostics.advice] == [True]
    assert (
        compute_diagnostics(
            [capture.select(slice(100)), replace(capture.select(slice(100, None)), skipped={})]
        )
        == diagnostics
    )


def test_decimator_keeps_bounded_even_sample():
    decimator = PacketDecimator()
    for start in range(0, 100 * PACKET_COUNT, PACKET_COUNT):
        decimator.add_chunk(replace(HEALTHY, time_s=np.arange(start, start + PACKET_COUNT, dtype=float)))
    kept = join_captures(decimator.chunks).time_s
    assert DECIMATED_PACKETS <= len(kept) <= 2 * DECIMATED_PACKETS
    np.testing.assert_array_equal(kept, np.arange(0, 100 * PACKET_COUNT, decimator.step))

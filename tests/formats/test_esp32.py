import base64
import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import csiloc
from csiloc.formats import StreamDecoder
from tests.formats import writers
from tests.formats.writers import (
    ASCENDING,
    FROM_CENTRE,
    LEGACY,
    encode_esp32,
    encode_esp_list,
    encode_log,
    make_values,
    map_to_bins,
)

CSI = make_values(0, (52,), 128)
BINS = map_to_bins(CSI, LEGACY, ASCENDING)


def list_subcarriers(first, last):
    return [*range(-last, 1 - first), *range(first, last + 1)]


def list_fft_order(pairs):
    return [*range((pairs + 1) // 2), *range(-(pairs // 2), 0)]


@pytest.mark.parametrize("pairs", [64, 128, 188, 190, 192, 306])
@pytest.mark.parametrize(("secondary", "stored"), [(0, FROM_CENTRE), (1, ASCENDING), (2, ASCENDING)])
def test_esp32_reads_legacy_field_of_every_frame_type(pairs, secondary, stored, read_bytes):
    bins = np.r_[map_to_bins(CSI, LEGACY, stored), make_values(1, (pairs - 64,))]
    capture = read_bytes(encode_esp32(bins, secondary=secondary), raw=True)
    np.testing.assert_array_equal(capture.csi.ravel(), CSI)
    assert (capture.subcarriers.tolist(), capture.carrier_hz, capture.rssi_dbm[0]) == (LEGACY, 2437e6, -60)


@pytest.mark.parametrize(
    ("secondary", "stored", "tones", "more"),
    [
        (0, FROM_CENTRE, list_subcarriers(1, 28), 0),
        (0, FROM_CENTRE, list_subcarriers(1, 28), 64),
        (1, ASCENDING, list_subcarriers(1, 28), 0),
        (1, range(-30, 32), list_subcarriers(1, 28), 62),
        (2, range(-32, 31), list_subcarriers(1, 28), 63),
        (1, list_fft_order(128), list_subcarriers(2, 58), 0),
        (2, list_fft_order(121), list_subcarriers(2, 58), 121),
    ],
)
def test_esp32_reads_ht_field_on_request(secondary, stored, tones, more, read_bytes):
    csi = make_values(2, (len(tones),))
    bins = np.r_[BINS, map_to_bins(csi, tones, stored), make_values(3, (more,))]
    capture = read_bytes(encode_esp32(bins, secondary=secondary), raw=True, chip="ht-ltf")
    np.testing.assert_array_equal(capture.csi.ravel(), csi)


@pytest.mark.parametrize(
    ("pairs", "first", "last"),
    [(53, 1, 26), (57, 1, 28), (64, 1, 28), (117, 2, 58), (128, 2, 58), (245, 2, 122)],
)
@pytest.mark.parametrize("ascending", [False, True])
def test_esp32_infers_single_field_order_from_nulls(pairs, first, last, ascending, read_bytes):
    tones = list_subcarriers(first, last)
    csi = make_values(0, (len(tones),), 2048)
    bins = map_to_bins(csi, tones, sorted(list_fft_order(pairs)) if ascending else list_fft_order(pairs))
    capture = read_bytes(encode_esp32(bins, layout=15), raw=True)
    np.testing.assert_array_equal(capture.csi.ravel(), csi)
    assert capture.subcarriers.tolist() == tones


@pytest.mark.parametrize(("layout", "flag", "kept"), [(25, 0, True), (25, 1, False), (26, 0, False)])
def test_esp32_drops_subcarrier_in_invalid_first_word(layout, flag, kept, read_bytes):
    line = encode_esp32(map_to_bins(CSI, LEGACY, FROM_CENTRE), layout=layout, secondary=0, first_word=flag)
    assert (1 in read_bytes(line).subcarriers) == kept


def test_esp32_reads_radar_console_in_decimal_and_base64(read_bytes):
    line = encode_esp32(np.roll(CSI, 26), layout=30, secondary=0)
    packed = base64.b64encode(np.array(encode_esp_list(CSI).split(","), int).astype(np.int8))
    other = encode_esp32(CSI, layout=30).partition(b'"')[0] + packed + b"\n"
    np.testing.assert_array_equal(read_bytes(line + other, raw=True).csi[:, 0, 0], [CSI, CSI])


def test_esp32_accepts_short_list_only_from_csi_tool(read_bytes):
    capture = read_bytes(encode_esp32(BINS, layout=26, length=384) + encode_esp32(BINS, length=384))
    assert (len(capture), capture.skipped) == (1, {"damaged": 1})


def test_esp32_ignores_host_timestamps(read_bytes):
    line = encode_esp32(BINS, layout=26)
    assert len(read_bytes(b"12:00:01.5 > " + line + line[:-1] + b",1725261757.79\n" + b"5," + line)) == 3


def test_esp32_unwraps_signed_clock(read_bytes):
    assert read_bytes(encode_esp32(BINS, 2**31 - 500) + encode_esp32(BINS, 500 - 2**31)).time_s.tolist() == [
        0,
        0.001,
    ]


@given(st.lists(st.integers(-9999, 9999).filter(bool), min_size=104, max_size=104))
def test_esp32_parses_numbers_of_any_length(numbers):
    """Zeros are left to the null subcarriers, from which the decoder infers the layout."""
    csi = np.array(numbers[::2]) + 1j * np.array(numbers[1::2])
    (chunk,) = StreamDecoder(raw=True).feed(encode_esp32(map_to_bins(csi, LEGACY, ASCENDING)))
    np.testing.assert_array_equal(chunk.csi.ravel(), csi)


@pytest.mark.parametrize("number", [b"12345", b"1x", b"1.5", b"\xff"])
def test_esp32_skips_only_line_with_invalid_number(number, read_bytes):
    line = encode_esp32(BINS)
    capture = read_bytes(line + line.replace(b"[0", b"[" + number) + line)
    assert (len(capture), capture.skipped) == (2, {"damaged": 1})


@pytest.mark.parametrize("cell", ["{spaces}", '"{commas}"', '"[{commas}]"', "[{spaces}]", "{commas}"])
def test_esp32_accepts_custom_list_syntax(cell, read_bytes):
    rows = [
        cell.format(spaces=encode_esp_list(bins, " "), commas=encode_esp_list(bins, ", "))
        for bins in (BINS, map_to_bins(CSI, LEGACY, FROM_CENTRE))
    ]
    capture = read_bytes("note,RSSI,CSI\n" + "".join(f'"a, b",-40,{row}\n' for row in rows), raw=True)
    np.testing.assert_array_equal(capture.csi[0].ravel(), CSI)
    np.testing.assert_array_equal(capture.csi[1].ravel(), np.where(np.array(LEGACY) == 1, np.nan, CSI))
    assert (capture.time_s, capture.transmitters) == (None, None)


@pytest.mark.parametrize(
    ("heading", "cells", "seconds"),
    [
        ("local_us", ("1000", "251000"), 0.25),
        ("time_ms", ("1000", "1250"), 0.25),
        ("pc_time", ("1782951437.5", "1782951437.75"), 0.25),
        ("timestamp", ("1782951437500", "1782951437750"), 0.25),
        ("timestamp", ("2025-11-10 00:35:22.50", "2025-11-10 00:35:22.75"), 0.25),
        ("timestamp", ("1000", "1250"), None),
    ],
)
def test_esp32_uses_custom_clock_only_with_known_unit(heading, cells, seconds, read_bytes):
    capture = read_bytes(
        f"data,{heading}\n" + "".join(f"{encode_esp_list(BINS, ' ')},{cell}\n" for cell in cells)
    )
    assert (None if capture.time_s is None else capture.time_s[1]) == seconds


def test_esp32_accepts_single_column(read_bytes):
    np.testing.assert_array_equal(
        read_bytes(f"csi\n{encode_esp_list(BINS, ' ')}\n", raw=True).csi.ravel(), CSI
    )


def resave_csv(text, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(csv.reader(text.splitlines()))
    return file.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: resave_csv(text, delimiter=";").encode(),
        lambda text: resave_csv(text, delimiter="\t").encode("utf-16"),
        lambda text: resave_csv(text, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16-be"),
        lambda text: ("Küche, Montag\n\n" + text.upper().replace("\n", ",,\n,,,\n")).encode("cp1252"),
        lambda text: text.replace("local_timestamp", "Local Timestamp").replace("-60", "-6.0E+01").encode(),
        lambda text: text.replace(",", " , ").rstrip().encode(),
    ],
)
def test_esp32_accepts_log_resaved_by_editor(save, read_bytes):
    clean, capture = read_bytes(encode_log("esp32", 4)), read_bytes(save(encode_log("esp32", 4).decode()))
    for name in ("csi", "time_s", "rssi_dbm", "transmitters"):
        np.testing.assert_array_equal(getattr(capture, name), getattr(clean, name))
    assert capture.skipped == {}


def test_esp32_rejects_unknown_list_length(read_bytes):
    with pytest.raises(csiloc.InputError, match="unknown set of subcarriers"):
        read_bytes(encode_esp32(make_values(0, (40,))))


@given(st.integers(0, 2**32))
def test_c5_packed_12_bit_field_round_trips(seed):
    csi = make_values(seed, (26,), 2048)
    (chunk,) = StreamDecoder(raw=True).feed(writers.encode_esp32_packed_12_bit(csi))
    np.testing.assert_array_equal(chunk.csi.ravel(), csi)
    assert chunk.subcarriers.tolist() == [*range(-26, 0, 2), *range(2, 27, 2)]


@pytest.mark.parametrize("is_ascending", [False, True])
def test_c5_stbc_order_survives_cyclic_shift_angle_at_dc(is_ascending, read_bytes):
    csi = np.concatenate([writers.make_channel(seed, 2, (57,)) for seed in range(20)])
    fields = csi.copy()
    fields[:, 28] = 90
    stored = fields if is_ascending else np.roll(fields, -28, axis=1)
    capture = read_bytes(b"".join(encode_esp32(np.r_[field, field], layout=15) for field in stored), raw=True)
    np.testing.assert_array_equal(capture.csi[:, 0, 0], np.delete(csi, 28, axis=1))


def test_arduino_line_needs_no_header(read_bytes):
    line = f'CSI_DATA,1,02:00:00:00:00:01,-48,11,1,0,0,-95,6,1000,128,"[{encode_esp_list(BINS)}]"\n'
    capture = read_bytes(line, raw=True)
    np.testing.assert_array_equal(capture.csi.ravel(), CSI)
    assert (capture.rssi_dbm[0], capture.carrier_hz) == (-48, 2437e6)


def test_unsigned_bytes_are_restored(read_bytes):
    csi = writers.make_channel(0, 1, (52,))[0]
    unsigned = (map_to_bins(csi, LEGACY, ASCENDING).view(float) % 256).view(complex)
    np.testing.assert_array_equal(read_bytes(encode_esp32(unsigned), raw=True).csi.ravel(), csi)


@pytest.mark.parametrize("levels_dbm", [(0, 0, -1, 2), (-60, 0, -61, 196)])
def test_invalid_rssi_causes_no_power_step(levels_dbm, read_bytes):
    capture = read_bytes(b"".join(encode_esp32(BINS, rssi=level_dbm) for level_dbm in levels_dbm))
    assert np.ptp(20 * np.log10(np.abs(capture.csi[:, 0, 0, 0]))) < 1.1

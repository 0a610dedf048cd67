import gzip
import io
import zipfile

import numpy as np
import pytest
import scipy.io

import csiloc
from tests.formats.writers import make_values

TABLE = np.arange(1, 19).reshape(3, 6) / 4


def serialize_arrays(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def save_mat(file, **arrays):
    scipy.io.savemat(file, arrays, do_compression=True)


@pytest.mark.parametrize(
    ("shape", "antennas"), [((5, 30), (1, 1)), ((5, 4, 30), (4, 1)), ((5, 3, 2, 30), (3, 2))]
)
@pytest.mark.parametrize("is_complex", [False, True])
def test_read_gives_same_capture_for_every_container(shape, antennas, is_complex, read_bytes):
    csi = make_values(0, shape) if is_complex else np.abs(make_values(0, shape).real)
    files = [
        serialize_arrays(np.save, csi),
        serialize_arrays(np.save, np.asfortranarray(csi)),
        gzip.compress(serialize_arrays(np.save, csi.astype(csi.dtype.newbyteorder(">")))),
        serialize_arrays(np.savez_compressed, anything=csi, label=np.array(["sofa"])),
        serialize_arrays(save_mat, CSI=csi, other=np.eye(3)),
    ]
    for capture in map(read_bytes, files):
        np.testing.assert_array_equal(capture.csi, csi.reshape(5, *antennas, 30))
        assert (capture.format, capture.has_phase, capture.time_s) == ("array", is_complex, None)


@pytest.mark.parametrize("save", [np.savez, save_mat])
def test_read_uses_companion_arrays(save, read_bytes):
    capture = read_bytes(
        serialize_arrays(save, csi=TABLE, time_s=[10, 10.5, 12], subcarriers=[-3, -2, -1, 1, 2, 3])
    )
    assert (capture.time_s.tolist(), capture.subcarriers[0]) == ([0, 0.5, 2], -3)


def test_read_chunks_splits_long_array(tmp_path):
    csi = np.random.default_rng(0).random((9000, 90), np.float32)
    np.savez(tmp_path / "long.npz", csi=csi, time_s=np.arange(9000))
    assert len(list(csiloc.read_chunks(tmp_path / "long.npz"))) > 2
    capture = csiloc.read(tmp_path / "long.npz")
    np.testing.assert_array_equal(capture.csi[:, 0, 0], csi)
    np.testing.assert_array_equal(capture.time_s, np.arange(9000))


def make_oversized_header(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return serialize_arrays(np.lib.format.write_array_header_1_0, header) + bytes(64)


def save_zip(file, data):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("csi.npy", data)


REFUSALS = {
    "declares an array": lambda: make_oversized_header((10**12, 90)),
    "but only 64 bytes": lambda: serialize_arrays(save_zip, make_oversized_header((10**12, 90))),
    "limit of 100 times": lambda: serialize_arrays(np.savez_compressed, np.zeros((500_000, 100), np.uint8)),
    "expands to more": lambda: serialize_arrays(save_mat, csi=np.zeros((500_000, 100), np.uint8)),
    "limit of 65536 values": lambda: serialize_arrays(np.save, np.ones((2, 70_000), np.uint8)),
    "not numbers": lambda: serialize_arrays(np.save, np.array([[{}, {}]])),
    r"shape is \(30,\)": lambda: serialize_arrays(np.save, np.ones(30)),
    r"shape is \(0, 30\)": lambda: serialize_arrays(np.save, np.ones((0, 30))),
    r"several arrays \(a, b\)": lambda: serialize_arrays(np.savez, a=TABLE, b=TABLE),
    "time_s has 2 values": lambda: serialize_arrays(np.savez, csi=TABLE, time_s=[0, 1]),
    "time_s decreases": lambda: serialize_arrays(np.savez, csi=TABLE, time_s=[0, 2, 1]),
    "array file is damaged": lambda: serialize_arrays(np.savez, csi=TABLE)[:-30],
    "damaged .*signature": lambda: b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400),
    "line 3: '1.2.3' is not a number": lambda: b"5,2,3,4\n\n1,1.2.3,3,4\n1,2,3,4\n",
    "line 2: it has 5 cells": lambda: b"5,2,3,4\n1,2,3,4,5\n1,2,3,4\n",
    "line 3: time_s is blank or decreases": lambda: b"time_s,a,b,c,d\n2,1,2,3,4\n1,1,2,3,4\n",
    "may mark thousands": lambda: b"987\t1,234\t2,345\t876\n",
    "line 1: '#DIV/0!'": lambda: b"#DIV/0!,2,3,4,5\n",
    # A wrong type in a MATLAB file, on which scipy's reader crashes.
    "file is damaged": lambda: serialize_arrays(scipy.io.savemat, {"csi": TABLE}).replace(
        b"csi\0\x09", b"csi\0\x63"
    ),
    "not a capture": lambda: b"time_s,x,y\n0,1,2\n1,2,3\n",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_read_rejects_invalid_array(message, read_bytes):
    with pytest.raises(csiloc.InputError, match=message):
        read_bytes(REFUSALS[message]())


def format_table(separator=",", before="", end="\n", table=TABLE, cell="{}"):
    return "".join(before + separator.join(map(cell.format, row)) + end for row in table)


@pytest.mark.parametrize(
    "data",
    [
        format_table(),
        format_table("  ", " ").rstrip(),
        format_table(";").replace(".", ","),
        format_table(cell='"{}"').replace(".", ","),
        format_table("\t", end="\r\n").encode("utf-16"),
        format_table(end=",\r").encode("utf-8-sig"),
        "Kitchen, Monday\n\n A , B , C , D , E , F \n" + format_table(end="\n,,,,,\n"),
        ",0,1,2,3,4,5\n" + format_table(before="7,"),
        "timestamp,label,s1,s2,s3,s4,s5,s6\n" + format_table(before="2025-01-01 10:00,sofa,"),
        "CSI data,,,,,\n,,,,,\n" + format_table(),
        "Time (s),a,b,c,d,e,f,Remarks\ns,-,-,-,-,-,-,\n" + format_table(before="7,", end=",checked\n"),
        "# time_s a b c d e f\n" + format_table(" ", "7 "),
    ],
    ids=range(12),
)
def test_read_accepts_csv_dialects(data, read_bytes):
    np.testing.assert_array_equal(read_bytes(data).csi[:, 0, 0], TABLE)


@pytest.mark.parametrize("cell", ["{}", "{0.real}{0.imag:+}i"])
def test_read_parses_complex_csv(cell, read_bytes):
    csi = make_values(0, (3, 6))
    np.testing.assert_array_equal(read_bytes(format_table(table=csi, cell=cell)).csi[:, 0, 0], csi)


def test_read_keeps_csv_clock_and_blanks_and_drops_truncated_row(read_bytes):
    capture = read_bytes("Time_s,rssi,a,b,c,d\n5,-40,1,2,3,4\n5.5,-41,1,,3,4\n6,-42,1")
    assert (capture.time_s.tolist(), capture.rssi_dbm.tolist()) == ([0, 0.5], [-40, -41])
    assert (np.isnan(capture.csi).sum(), capture.skipped) == (1, {"cut short": 1})

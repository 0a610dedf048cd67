"""Arrays in other layouts and containers: [arrays], MATLAB, HDF5 and paired CSV columns."""

import io
from itertools import permutations

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

import csiloc
from csiloc.core.array_layout import AXES, ArrayLayout
from csiloc.formats.arrays import convert_array
from tests.formats.writers import make_values, save_matlab_73

CSI = make_values(0, (5, 3, 2, 30))


def serialize_arrays(save, *arguments, **variables):
    save(file := io.BytesIO(), *arguments, **variables)
    return file.getvalue()


def save_matlab_5(file, **variables):
    def convert_value(value):
        if not isinstance(value, list):
            return value
        cells = np.empty(len(value), object)
        cells[:] = value
        return cells

    scipy.io.savemat(file, {name: convert_value(value) for name, value in variables.items()})


@given(
    order=st.sampled_from(list(permutations(range(4)))), units=st.sampled_from([None, "db", "interleaved-iq"])
)
def test_convert_array_inverts_any_layout(order, units):
    stored = {None: CSI, "db": 20 * np.log10(np.abs(CSI)), "interleaved-iq": CSI.view(float)}[units]
    capture = convert_array(stored.transpose(order), ArrayLayout.parse([AXES[axis] for axis in order], units))
    np.testing.assert_allclose(capture.csi, np.abs(CSI) if units == "db" else CSI, rtol=1e-6)


@pytest.mark.parametrize("save", [np.save, lambda file, table: np.savetxt(file, table, delimiter=",")])
@pytest.mark.parametrize("axes", ["packets, subcarriers", "Subcarrier,Packet"])
def test_read_applies_axes_and_decibels(save, axes, read_bytes):
    amplitudes = np.abs(CSI[:, 0, 0])
    stored = 20 * np.log10(amplitudes if axes.startswith("packet") else amplitudes.T)
    capture = read_bytes(serialize_arrays(save, stored), axes=axes, units="dB")
    np.testing.assert_allclose(capture.csi[:, 0, 0], amplitudes, rtol=1e-5)


def test_read_accepts_separate_iq_axis(read_bytes):
    stored = np.stack([CSI.real, CSI.imag], axis=-1).astype(np.int8)
    np.testing.assert_array_equal(
        read_bytes(serialize_arrays(np.save, stored), units="interleaved-iq").csi, CSI
    )


@pytest.mark.parametrize("save", [save_matlab_5, save_matlab_73])
@pytest.mark.parametrize(
    ("variables", "variable"),
    [
        ({"myData": CSI, "x": np.arange(5.0)}, None),
        ({"a": CSI, "b": 2 * CSI}, "a"),
        ({"trace": {"csi": CSI, "gains": np.eye(3)}}, None),
        ({"day1": {"csi": CSI}, "day2": {"csi": 2 * CSI}}, "day1.csi"),
        ({"packets": list(CSI)}, None),
        ({"runs": [CSI[:, 0, 0][:3], CSI]}, "runs.2"),
    ],
    ids=["matrix", "named", "struct", "path", "cell", "cell-index"],
)
def test_read_finds_csi_in_matlab_files(save, variables, variable, read_bytes):
    np.testing.assert_array_equal(read_bytes(serialize_arrays(save, **variables), variable=variable).csi, CSI)


@pytest.mark.parametrize("save", [save_matlab_5, save_matlab_73])
def test_read_stacks_structs_of_intel_tool(save, read_bytes):
    packets = [CSI[0], CSI[1][:, :1]]
    trace = [
        {"timestamp_low": 500_000 * index, "Ntx": csi.shape[1], "csi": csi.swapaxes(0, 1)}
        for index, csi in enumerate(packets)
    ]
    capture = read_bytes(serialize_arrays(save, csi_trace=trace))
    np.testing.assert_array_equal(capture.csi[:, :, 0], CSI[:2, :, 0])
    assert np.isnan(capture.csi[1, :, 1]).all()
    assert capture.time_s.tolist() == [0, 0.5]


def test_read_opens_plain_hdf5_without_following_external_links(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["csi"] = 2 * CSI
    with h5py.File(tmp_path / "capture.h5", "w") as file:
        file["run/values"] = CSI
        file["run/time_s"] = np.arange(5) + 100
        file["csi"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "csi")
    capture = csiloc.read(tmp_path / "capture.h5")
    np.testing.assert_array_equal(capture.csi, CSI)
    assert capture.time_s[-1] == 4


def test_read_refuses_hdf5_that_declares_more_than_it_holds(tmp_path):
    with h5py.File(tmp_path / "sparse.h5", "w") as file:
        file.create_dataset("csi", (10**8, 30), "f4", chunks=(10, 30))
    with pytest.raises(csiloc.InputError, match="expands to more"):
        csiloc.read(tmp_path / "sparse.h5")


def test_read_recovers_after_parser_failure(read_bytes):
    intact = serialize_arrays(save_matlab_5, csi=CSI.real)
    with pytest.raises(csiloc.InputError, match="damaged"):
        read_bytes(intact.replace(b"csi\0\x09", b"csi\0\x63"))
    assert len(read_bytes(intact)) == len(CSI)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "packet,subcarrier"}, r"shape is \(5, 3, 2, 30\), but axes names 2"),
        ({"axes": "packet,rx"}, "must name packet and subcarrier"),
        ({"units": "volts"}, "units must be one of"),
        ({"units": "db"}, "values are complex"),
        ({"variable": "other"}, "the file has data"),
    ],
)
def test_read_rejects_contradictory_layout(options, message, read_bytes):
    with pytest.raises(csiloc.InputError, match=message):
        read_bytes(serialize_arrays(np.savez, data=CSI), **options)


@pytest.mark.parametrize(
    ("headings", "parts"),
    [
        (("amplitude_{}", "phase_{}"), (np.abs, np.angle)),
        (("Mag {}", "Phase {} (deg)"), (np.abs, lambda csi: np.angle(csi, deg=True))),
        (("sc{}_re", "sc{}_im"), (np.real, np.imag)),
    ],
)
def test_read_pairs_csv_columns(headings, parts, read_bytes):
    csi = CSI[:, 0, 0]
    header = ",".join(heading.format(index) for index in range(30) for heading in headings)
    table = np.stack([part(csi) for part in parts], axis=-1).reshape(5, 60)
    capture = read_bytes(serialize_arrays(np.savetxt, table, delimiter=",", header=header, comments=""))
    np.testing.assert_allclose(capture.csi[:, 0, 0], csi, rtol=1e-6)


def test_read_orders_numbered_csv_columns(read_bytes):
    assert read_bytes("amp_10,amp_2,amp_1,amp_3\n40,20,10,30\n").csi.ravel().tolist() == [10, 20, 30, 40]
    assert read_bytes("amp_-2,amp_-1,amp_1,amp_2\n10,20,30,40\n").csi.ravel().tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize("cell", ["1", "1+2j"])
def test_read_rejects_parenthesized_rssi(cell, read_bytes):
    with pytest.raises(csiloc.InputError, match=r"'\(50\)' is not a number"):
        read_bytes(f"rssi,a,b,c,d\n(50),{cell},2,3,4\n")

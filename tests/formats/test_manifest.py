import zipfile

import numpy as np
import pandas as pd
import pytest

import csiloc
from csiloc import InputError
from csiloc.core.site import Radio, Site
from csiloc.formats.draft import draft_takes
from csiloc.formats.manifest import is_manifest, read_manifest, write_manifest
from csiloc.formats.site import read_site, write_site

CLEAN = "file,label,x,y\nday/a.dat,01,1.5,-2\nday/b.dat,NA,0,3.25\nday/c.dat,Küche,,\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace("1.5", "1,5").replace("3.25", "3,25").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "padded capitals": CLEAN.replace("file,label,x,y", " FILE , Label,X ,Y").encode(),
    "title": ("My survey, day one\n\n" + CLEAN).encode(),
    "empty rows": CLEAN.replace("\n", "\r\n,,,\r\n\r\n").encode(),
    "windows paths": CLEAN.replace("/", "\\").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
}


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "day").mkdir()
    for name in "abc":
        (tmp_path / "day" / f"{name}.dat").touch()
    return tmp_path / "m.csv"


def list_ground_truths(survey):
    return [(dict(take.captures), take.session, take.label, take.people_m) for take in survey.takes]


@pytest.mark.parametrize("how", SAVED)
def test_read_manifest_accepts_csv_dialects(manifest, how):
    manifest.write_bytes(SAVED[how])
    assert is_manifest(manifest)
    assert list_ground_truths(read_manifest(manifest)) == [
        ({"": manifest.parent / "day/a.dat"}, "", "01", ((1.5, -2),)),
        ({"": manifest.parent / "day/b.dat"}, "", "NA", ((0, 3.25),)),
        ({"": manifest.parent / "day/c.dat"}, "", "Küche", ()),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "no header row"),
        (b"file\n", "no rows"),
        (b"file,x,y\nday/a.dat,one,2", "line 2: x is 'one'"),
        (b"file,x,y\nday/a.dat,nan,2", "not a number"),
        (b"file,x,y\nday/a.dat,1,5,2", "4 cells under 3"),
        (b"file,x,y\nday/a.dat,1,", "only one of x and y"),
        (b"file,x,X\nday/a.dat,1,2", "two columns are called x"),
        (b"file\nday/z.dat", "no file .*z.dat"),
        (b"file,take\nday/a.dat,t\nday/b.dat,t", "two files for one link"),
        (b"file,label\nday/a.dat,sofa\nday/a.dat,bed", "bed here but sofa above"),
        (b"file,label,x,y\nday/a.dat,Empty,1,2", "the label empty"),
        (b"file,take,link,x,y\nday/a.dat,t,p,1,2\nday/b.dat,t,q,1,3", "differ in x or y"),
        (b"file,label\nday/a.dat,K\xfcche", "line 2: the encoding"),
    ],
)
def test_read_manifest_names_error(manifest, text, message):
    manifest.write_bytes(text)
    with pytest.raises(InputError, match=message):
        read_manifest(manifest)


def test_read_manifest_skips_ground_truth_on_request(manifest):
    manifest.write_text("file,label,x,y,track\nday/a.dat,sofa,one,,gone.csv")
    assert not read_manifest(manifest, truth=False).takes[0].has_truth


def test_write_manifest_escapes_formulas_reversibly(manifest):
    manifest.write_text("file,label,x,y\nday/a.dat,=1+1,-1,2\nday/b.dat,,0,0\nday/b.dat,,1,1")
    survey = read_manifest(manifest)
    write_manifest(manifest, survey.takes)
    assert ",'=1+1,-1.0," in manifest.read_text()
    assert list_ground_truths(read_manifest(manifest)) == list_ground_truths(survey)


def test_read_track_sorts_rows_and_rejects_unknown_time_unit(manifest):
    manifest.write_text("file,track\nday/a.dat,t.csv")
    manifest.with_name("t.csv").write_text("Time_s;x;y\n2;4;0\n0;0;1")
    assert read_manifest(manifest).takes[0].interpolate_positions_m([1.0]).tolist() == [[2, 0.5]]
    manifest.with_name("t.csv").write_text("time_ms,x,y\n0,0,1")
    with pytest.raises(InputError, match="call time_ms time_s"):
        read_manifest(manifest)


def test_write_site_round_trips(tmp_path):
    site = Site("carried", 5.24e9, (0, 0, 3, 4), ((0, 1),), True, {'K"ü.che': Radio("tx", (1, 2), 0)})
    write_site(tmp_path / "site.toml", site)
    assert read_site(tmp_path / "site.toml") == site


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("carrier_hz = 5.24", "in hertz"),
        ("bounds = [0, 0, 1, 1]", "not a known key"),
        ("bounds_m = [0, 0, 1,5, 2]", "write it as in"),
        ("target = 'phone'", "target has the invalid value"),
        ("[radios.a]\nxy_m = [1, nan]", "radios.a.xy_m"),
        ("target = ", "site.toml"),
    ],
)
def test_read_site_names_error(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_site(tmp_path / "site.toml")


def test_manifest_command_parses_file_names(tmp_path, cli):
    for name in ["mon/x1.5_y-2_rx1.dat", "mon/x1.5_y-2_rx2.dat", "tue/x0_y0_rx1.dat", "tue/notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    status, _, messages = cli("manifest", tmp_path, "{session}/x{x}_y{y}_{link}.dat")
    takes = read_manifest(tmp_path / "manifest.csv").takes
    assert [(t.session, t.people_m, list(t.captures)) for t in takes] == [
        ("mon", ((1.5, -2),), ["rx1", "rx2"]),
        ("tue", ((0, 0),), ["rx1"]),
    ]
    assert status == 0 and "1 of the files" in messages
    assert cli("manifest", tmp_path, "*/*.dat")[0] == 2
    with pytest.raises(InputError, match="not a column"):
        draft_takes(tmp_path, "{day}/*")


@pytest.mark.parametrize("header", ["x_m,y_m", "X (m),Y (m)", "x [cm],y [cm]"])
def test_read_manifest_accepts_units_in_headings(manifest, header):
    manifest.write_text(f"File,{header}\nday/a.dat,200,100")
    assert read_manifest(manifest).takes[0].people_m == (((2, 1),) if "cm" in header else ((200, 100),))


def test_read_manifest_accepts_empty_label_in_mixed_case(manifest):
    manifest.write_text("file,take,link,label\nday/a.dat,1,a,empty\nday/a.dat,1,b,EMPTY")
    assert read_manifest(manifest).takes[0].is_empty


def test_workbook_is_named_as_manifest_and_as_capture(tmp_path):
    with zipfile.ZipFile(tmp_path / "survey.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "")
    for read in (read_manifest, csiloc.read):
        with pytest.raises(InputError, match="workbook"):
            read(tmp_path / "survey.xlsx")


def test_read_manifest_accepts_data_frame(manifest):
    capture = csiloc.Capture(np.ones((2, 8)))
    files = [manifest.parent / "day/a.dat", capture, capture, np.ones((3, 8))]
    table = pd.DataFrame(
        {"file": files, "x": [None, 1, 2, 3], "y": [None, 0, 0, 0], "session": [1, 1, 1, None]}
    )
    takes = read_manifest(table).takes
    assert [take.name for take in takes] == [str(files[0]), "take-1", "take-2"]
    assert [(len(take.people_m), take.session) for take in takes] == [(0, "1"), (2, "1"), (1, "")]
    with pytest.raises(InputError, match="lacks the column file"):
        read_manifest(table.drop(columns="file"))


def test_read_site_leaves_missing_target_unknown(tmp_path):
    (tmp_path / "site.toml").write_text("carrier_hz = 5.24e9")
    assert read_site(tmp_path / "site.toml").target is None


def test_draft_takes_divides_adjacent_text_fields_where_digits_start(tmp_path):
    (tmp_path / "bathroom12.dat").touch()
    (take,) = draft_takes(tmp_path, "{label}{session}.dat")
    assert (take.label, take.session) == ("bathroom", "12")
    with pytest.raises(InputError, match="none of its 1 files matches"):
        draft_takes(tmp_path, "{label}{session}12.dat")


def test_draft_takes_rejects_ambiguous_digits(tmp_path):
    (tmp_path / "coordinate710.mat").touch()
    with pytest.raises(InputError, match="ambiguous: x = 71, y = 0 or x = 7, y = 10"):
        draft_takes(tmp_path, "coordinate{x}{y}.mat")
    assert draft_takes(tmp_path, "coordinate{x}{y:2}.mat")[0].people_m == ((7, 10),)

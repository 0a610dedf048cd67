"""Manifests, from files or DataFrames, and the tracks that they name."""

from __future__ import annotations

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.files import PathLike, open_atomic
from csiloc.core.site import Point, Site
from csiloc.core.survey import EMPTY, Survey, Take, Track
from csiloc.formats.array_conversion import convert_array
from csiloc.formats.site import read_site
from csiloc.formats.tables import Row, Table, convert_frame, encode_rows, find_header, read_table

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("file", "link", "take", "session", "label", "x", "y", "track")
HEAD_BYTES = 8192


def is_manifest(path: PathLike) -> bool:
    """Return whether the file at `path` is a table with a `file` column, and not a capture."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        head = file.read(HEAD_BYTES)
    lines = head.decode(json.detect_encoding(head), "replace").splitlines()
    return any("file" in line.lower() for line in lines) and find_header(lines, {"file"}) is not None


def read_manifest(
    manifest: PathLike | pd.DataFrame, *, truth: bool = True, site: Site | None = None
) -> Survey:
    """Return the survey that a manifest lists.

    Args:
        manifest: A CSV file, or a DataFrame. In a DataFrame, `file` holds paths relative to the working
            directory, captures or arrays, and `track` holds paths, tracks or DataFrames.
        truth: Whether to read the columns label, x, y and track.
        site: The site. Default: the site.toml beside a manifest file, if there is one.
    """
    documents: tuple[Path, ...] = ()
    if isinstance(manifest, str | os.PathLike):
        source = str(manifest)
        directory = Path(manifest).parent
        table = read_table(manifest, {"file"}, COLUMNS)
        documents = (Path(manifest), site_path := directory / "site.toml")
        site = site or (read_site(site_path) if site_path.exists() else None)
    else:
        source = "the survey table"
        directory = Path()
        table = convert_frame(manifest, source, {"file"}, COLUMNS)
    site = site or Site()
    takes = tuple(
        _build_take(name, rows, directory, site, truth) for name, rows in _group_rows(table).items()
    )
    tracks = {_get_path(row, "track", directory) for row in table.rows if _has_path(row, "track")}
    return Survey(takes, site, source, (*documents, *tracks))


def _group_rows(table: Table) -> dict[str, list[Row]]:
    """Return the rows of each take. The default name is the path, or a number for a capture in memory."""
    groups: dict[str, list[Row]] = defaultdict(list)
    names_by_object: dict[int, str] = {}
    for row in table.rows:
        if _has_path(row, "file"):
            default_name = row.get_text("file")
        elif isinstance(capture := row.cells.get("file", ""), str):
            raise InputError(f"{row.source_location}: file is blank; name a capture, or delete the row")
        else:
            default_name = names_by_object.setdefault(id(capture), f"take-{len(names_by_object) + 1}")
        groups[row.get_text("take") or default_name].append(row)
    return groups


def _build_take(name: str, rows: Sequence[Row], directory: Path, site: Site, truth: bool) -> Take:
    captures = _collect_captures(name, rows, directory, site)
    take = Take(name, captures, _get_common_value(rows, "session", name), array_layout=site.arrays)
    if not truth:
        return take
    people_m = tuple(sorted({point for row in rows if (point := _get_position(row))}))
    label = "" if len(people_m) > 1 else _get_common_value(rows, "label", name)
    track = _get_track(rows, directory, name)
    if bool(people_m) + bool(track) + (label == EMPTY) > 1:
        raise InputError(
            f"{rows[0].source_location}: {name} needs one of a position, a track or the label empty"
        )
    if len(people_m) > 1 and len(rows) == len(captures):
        raise InputError(
            f"{rows[0].source_location}: the links of take {name} differ in x or y; "
            "for two people, repeat each row"
        )
    return replace(take, label=label, people_m=people_m, track=track)


def _collect_captures(
    take_name: str, rows: Sequence[Row], directory: Path, site: Site
) -> dict[str, Path | Capture]:
    captures: dict[str, Path | Capture] = {}
    identities: dict[str, Path | int] = {}
    for row in rows:
        link = _get_link(row, site)
        cell = row.cells["file"]
        path = _get_existing_path(row, "file", directory) if _has_path(row, "file") else None
        if identities.setdefault(link, path or id(cell)) != (path or id(cell)):
            raise InputError(
                f"{row.source_location}: take {take_name} has two files for one link; name each one's link"
            )
        if path:
            captures[link] = path
        elif not isinstance(cell, Capture):
            captures[link] = convert_array(cell, site.arrays, row.source_location)
        else:
            captures[link] = replace(cell, source=row.source_location) if cell.source == "capture" else cell
    return captures


def _get_link(row: Row, site: Site) -> str:
    link = row.get_text("link")
    if not link or not site.radios or link in site.radios:
        return link
    if len(matches := [name for name in site.radios if name.lower() == link.lower()]) != 1:
        raise InputError(
            f"{row.source_location}: link {link} is not a radio in site.toml, "
            f"which has {', '.join(site.radios)}"
        )
    return matches[0]


def _has_path(row: Row, column: str) -> bool:
    cell = row.cells.get(column)
    return isinstance(cell, str | os.PathLike) and cell != ""


def _get_path(row: Row, column: str, directory: Path) -> Path:
    return directory / row.get_text(column).replace("\\", "/")


def _get_existing_path(row: Row, column: str, directory: Path) -> Path:
    path = _get_path(row, column, directory)
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        raise InputError(
            f"{row.source_location}: there is no file {path}; paths are relative to the manifest"
        )
    return path


def _get_common_value(rows: Sequence[Row], column: str, take_name: str) -> str:
    """Return the one value of `column` in the `rows` of a take, ignoring blanks."""
    rows_by_value = {}
    for row in rows:
        if value := row.get_text(column):
            rows_by_value[EMPTY if column == "label" and value.lower() == EMPTY else value] = row
    if len(rows_by_value) > 1:
        first, second = list(rows_by_value)[:2]
        raise InputError(
            f"{rows_by_value[second].source_location}: take {take_name} has {column} {second} here but "
            f"{first} above; give each take its own name"
        )
    return next(iter(rows_by_value), "")


def _get_position(row: Row) -> Point | None:
    x, y = row.get_number("x"), row.get_number("y")
    if (x is None) != (y is None):
        raise InputError(f"{row.source_location}: it has only one of x and y; give both, or neither")
    return None if x is None or y is None else (x, y)


def _get_track(rows: Sequence[Row], directory: Path, take_name: str) -> Track | None:
    if path_rows := [row for row in rows if _has_path(row, "track")]:
        _get_common_value(path_rows, "track", take_name)
        return read_track(_get_existing_path(path_rows[0], "track", directory))
    for row in rows:
        cell = row.cells.get("track", "")
        source = f"{row.source_location}, track"
        if isinstance(cell, Track):
            return cell
        if hasattr(cell, "itertuples"):
            return _build_track(convert_frame(cell, source, {"x", "y"}, {"time_s"}), source)
        if not isinstance(cell, str):
            raise InputError(f"{source}: expected a path, a Track or a DataFrame, got {type(cell).__name__}")
    return None


def read_track(path: Path) -> Track:
    """Return the track in the CSV at `path`, which has the columns x and y, and optionally time_s."""
    return _build_track(read_table(path, {"x", "y"}, {"time_s"}), str(path))


def _build_track(table: Table, source: str) -> Track:
    clocks = [name for name in table.columns if name in ("t", "t_s") or name.startswith("time")]
    if clocks and "time_s" not in clocks:
        raise InputError(
            f"{source}: call {clocks[0]} time_s if it is seconds from the first packet, or else delete it"
        )
    is_timed = any(row.get_text("time_s") for row in table.rows)
    columns = ("x", "y", "time_s") if is_timed else ("x", "y")
    values = np.array([[row.get_number(name) for name in columns] for row in table.rows], float)
    if (has_blank := np.isnan(values).any(axis=1)).any():
        raise InputError(
            f"{table.rows[has_blank.argmax()].source_location}: a cell is blank; fill it in or delete the row"
        )
    if not is_timed:
        return Track(values)
    values = values[np.argsort(values[:, 2], kind="stable")]
    return Track(values[:, :2], values[:, 2])


def write_manifest(path: PathLike, takes: Iterable[Take]) -> None:
    """Write `takes`, whose captures are files, to `path`, and their tracks into `tracks/` beside it."""
    directory = Path(path).parent
    rows: list[Sequence[object]] = []
    for take in takes:
        track = "" if take.track is None else _write_track(directory, take.track)
        for link, file in take.captures.items():
            if not isinstance(file, Path):
                raise TypeError("a manifest can list only captures that are files")
            relative_path = Path(os.path.relpath(file, directory)).as_posix()
            for x, y in take.people_m or [("", "")]:
                rows.append((relative_path, link, take.name, take.session, take.label, x, y, track))
    with open_atomic(path) as output:
        output.write(encode_rows([COLUMNS, *rows]))


def _write_track(directory: Path, track: Track) -> str:
    """Write `track` under a content hash, which cannot change an older manifest, and return its path."""
    header = ("x", "y") if track.time_s is None else ("time_s", "x", "y")
    values = track.xy_m if track.time_s is None else np.column_stack([track.time_s, track.xy_m])
    data = encode_rows([header, *values.round(6).tolist()])
    name = f"tracks/{hashlib.sha256(data).hexdigest()[:12]}.csv"
    (directory / "tracks").mkdir(exist_ok=True)
    with open_atomic(directory / name) as file:
        file.write(data)
    return name

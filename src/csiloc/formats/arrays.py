"""Captures saved as arrays: .npy, .npz, .mat, HDF5 and numeric text."""

import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from tokenize import TokenError
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from csiloc.core.array_layout import AMPLITUDE, DEFAULT_LAYOUT, ArrayLayout
from csiloc.core.arrays import Array
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.formats.array_conversion import convert_array, convert_blocks, decode_espectre_chunk
from csiloc.formats.esp32_buffers import LLTF_PAIRS
from csiloc.formats.joining import join_captures
from csiloc.formats.limits import BLOCK_BYTES, MAX_ARRAY_BYTES, check_expansion
from csiloc.formats.magics import ARRAY_MAGICS, NPY_MAGIC, ZIP_MAGIC
from csiloc.formats.numeric_text import read_text_chunks
from csiloc.formats.variables import COMPANIONS, choose_variable, find_companions

__all__ = ["convert_array", "read_array_chunks", "write_npz"]

MAX_NPZ_MEMBERS = 1000
_DAMAGE_ERRORS = (
    ArithmeticError, EOFError, LookupError, OSError, RuntimeError, SyntaxError, TokenError, TypeError,
    ValueError, struct.error, zipfile.BadZipFile, zlib.error,
)  # fmt: skip
"""The exceptions that numpy and zipfile raise on a damaged file."""


def write_npz(file: BinaryIO, capture: Capture) -> None:
    """Write `capture` to `file` as an .npz. Times and RSSI that it lacks are NaN."""
    unknown = np.full(len(capture), np.nan)
    arrays = {name: value for name in COMPANIONS if (value := getattr(capture, name, None)) is not None}
    arrays = {"time_s": unknown, "rssi_dbm": unknown.astype(np.float32)} | arrays
    np.savez(file, csi=capture.csi.astype(np.complex64, copy=False), **arrays)


def read_array_chunks(
    file: IO[bytes],
    head: bytes,
    blocks: Iterator[bytes],
    layout: ArrayLayout,
    source: str,
    raw: bool,
    is_version_1: bool,
) -> Iterator[Capture]:
    """Yield the array in `file`, whose bytes are `head` and then `blocks`. Nothing if it holds none."""
    if not head.startswith(ARRAY_MAGICS):
        yield from _apply_layout_to_text(
            read_text_chunks(head, blocks, source, pairs_columns=not is_version_1), layout, source
        )
        return
    if not file.seekable() or file.seek(0) or file.read(4) != head[:4]:  # a pipe, or gzip
        file = io.BytesIO(b"".join(chain([head], blocks)))
    if not head.startswith((NPY_MAGIC, ZIP_MAGIC)):
        from csiloc.formats.isolation import convert_to_npz

        file.seek(0)
        file = io.BytesIO(convert_to_npz(file.read(), layout.variable, source))
        layout = replace(layout, variable="csi")
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        if head.startswith(NPY_MAGIC):
            array = _NpyArray(file, size, source)
            yield from convert_blocks(array.read_blocks(layout), array.shape, {}, layout, source)
        else:
            yield from _read_npz_chunks(file, size, layout, source, raw)
    except InputError:
        raise
    except _DAMAGE_ERRORS as error:
        raise InputError(f"{source}: the array file is damaged ({str(error)[:100]}); save it again") from None


def _apply_layout_to_text(chunks: Iterator[Capture], layout: ArrayLayout, source: str) -> Iterator[Capture]:
    if not layout.axes and layout.units in (None, AMPLITUDE):
        yield from chunks
    elif _has_packets_first(layout):
        for chunk in chunks:
            converted = convert_array(chunk.csi[:, 0, 0], layout, source)
            yield replace(chunk, csi=converted.csi, subcarriers=converted.subcarriers)
    elif (first := next(chunks, None)) is not None:
        yield convert_array(join_captures(chain([first], chunks)).csi[:, 0, 0], layout, source)


def _has_packets_first(layout: ArrayLayout) -> bool:
    return not layout.axes or layout.axes[0] == "packet"


class _NpyArray:
    """An .npy stream, whose header is checked against its size before anything is allocated."""

    def __init__(self, file: IO[bytes], size: int, source: str) -> None:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        self._file = file
        self._source = source
        self.shape, self._is_fortran_order, self.dtype = read_header(file)
        self.is_numeric = self.dtype.kind in "biufc"
        self._byte_count = math.prod(self.shape) * self.dtype.itemsize
        if self.is_numeric and (self._byte_count > size - file.tell() or min(self.shape, default=0) < 0):
            raise InputError(
                f"{source}: its header declares an array of shape {self.shape}, but only "
                f"{size - file.tell()} bytes follow; the file is truncated or damaged, so save it again"
            )

    def read_all(self) -> Array:
        """Return the whole array."""
        data = self._file.read(min(self._byte_count, MAX_ARRAY_BYTES))
        return self._decode_values(data).reshape(self.shape, order="F" if self._is_fortran_order else "C")

    def read_blocks(self, layout: ArrayLayout) -> Iterator[Array]:
        """Yield runs of packets, or the whole array where `layout` does not store packets contiguously."""
        if not self.is_numeric:
            raise InputError(
                f"{self._source}: it holds {self.dtype} values, not numbers; save a numeric array"
            )
        if self._is_fortran_order or not _has_packets_first(layout):
            yield self.read_all()
            return
        row_bytes = self._byte_count // self.shape[0]
        step = BLOCK_BYTES // row_bytes + 1
        for start in range(0, self.shape[0], step):
            row_count = min(step, self.shape[0] - start)
            yield self._decode_values(self._file.read(row_count * row_bytes)).reshape(
                row_count, *self.shape[1:]
            )

    def _decode_values(self, data: bytes) -> Array:
        return np.frombuffer(data, np.uint8 if self.dtype.kind == "b" else self.dtype)


def _read_npz_chunks(
    file: IO[bytes], size: int, layout: ArrayLayout, source: str, raw: bool
) -> Iterator[Capture]:
    with zipfile.ZipFile(file) as archive:
        if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
            raise InputError(f"{source}: it is a spreadsheet workbook; save its sheet as CSV")
        if "model.json" in archive.namelist():
            raise InputError(
                f"{source}: it is a csiloc model, not a capture; check the order of the arguments"
            )
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_expansion(source, size, sum(member.file_size for member in members))
        arrays = {
            member.filename.removesuffix(".npy"): _NpyArray(archive.open(member), member.file_size, source)
            for member in members[:MAX_NPZ_MEMBERS]
        }
        arrays = {name: array for name, array in arrays.items() if array.is_numeric}
        if {"csi", "subcarriers", "has_phase"} <= set(arrays):  # `write_npz` always uses the default layout
            layout = DEFAULT_LAYOUT
        name = choose_variable({name: array.shape for name, array in arrays.items()}, layout.variable, source)
        csi = arrays[name]
        companions = {key: arrays[path].read_all() for key, path in find_companions(arrays, name).items()}
        is_espectre = (name, csi.dtype, csi.shape[1:]) == ("csi_data", np.dtype(np.int8), (2 * LLTF_PAIRS,))
        if is_espectre and layout.units != AMPLITUDE:
            companions.pop("subcarriers", None)
            chunks = convert_blocks(
                csi.read_blocks(DEFAULT_LAYOUT), csi.shape, companions, DEFAULT_LAYOUT, source
            )
            yield from (decode_espectre_chunk(chunk, raw) for chunk in chunks)
        else:
            yield from convert_blocks(csi.read_blocks(layout), csi.shape, companions, layout, source)

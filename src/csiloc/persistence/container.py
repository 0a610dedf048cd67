"""The container: an uncompressed zip of `model.json` and the `.npy` arrays that it refers to."""

import json
import math
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from csiloc.core.arrays import Array
from csiloc.core.errors import InputError
from csiloc.core.files import PathLike, open_atomic
from csiloc.persistence.decoding import Decoder
from csiloc.persistence.encoding import ARRAY_DTYPE_KINDS, Encoder

FORMAT_NAME = "csiloc-model"
FORMAT_VERSION = 2
HEADER_NAME = "model.json"
MALFORMED_FILE_ERRORS = (
    zipfile.BadZipFile,
    OSError,
    EOFError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
)


def write_component(path: PathLike, component: object) -> None:
    """Save the registered dataclass `component` to `path` atomically. Equal components give equal bytes."""
    encoder = Encoder()
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "model": encoder.encode(component)}
    header_text = json.dumps(header, allow_nan=False)
    # A ZipInfo has a fixed date, where a plain name would get the current time.
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER_NAME), header_text)
        for name, array in encoder.arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


def read_component[T](path: PathLike, cls: type[T]) -> T:
    """Return the instance of `cls` saved at `path`, migrating an earlier format. No code is run from it."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_member_sizes(archive, Path(path).stat().st_size)
            return _decode_archive(archive, cls)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}; give a model that csiloc fit wrote") from None
    except MALFORMED_FILE_ERRORS as error:
        raise InputError(
            f"{path}: the file is damaged, or is not a csiloc model ({error}); give one that csiloc fit wrote"
        ) from None


def _check_member_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    """Refuse compressed or overlapping members, so that `archive` needs at most `file_size` of memory."""
    members = archive.infolist()
    is_compressed = any(member.compress_type for member in members)
    if is_compressed or sum(member.file_size for member in members) > file_size:
        raise ValueError("its members claim more bytes than it has")


def _decode_archive[T](archive: zipfile.ZipFile, cls: type[T]) -> T:
    header = json.loads(archive.read(HEADER_NAME))
    version = header["version"]
    if version > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this csiloc reads; upgrade csiloc")
    arrays = {name: _read_array(archive, name) for name in set(archive.namelist()) - {HEADER_NAME}}
    if version == 1:
        from csiloc.persistence.format_1 import migrate_model

        return migrate_model(header["model"], arrays, cls)
    return Decoder(arrays).decode(header["model"], cls)


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Return member `name` of `archive` as a read-only array, whose header must agree with its size."""
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, is_fortran_order, dtype = npy.read_array_header_1_0(member)
        data = member.read()
    if dtype.kind not in ARRAY_DTYPE_KINDS or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"{name} does not hold the numbers that its header declares")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran_order else "C")

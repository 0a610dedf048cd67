"""MATLAB and HDF5 files, read with scipy and h5py. This module runs in the worker of `isolation.py`.

A file is read as a tree of arrays, structs (dicts) and cells (lists), and then flattened to dotted paths.
"""

import io
import math
from importlib import import_module
from typing import Any

import numpy as np

from csiloc.core.arrays import Array
from csiloc.formats.limits import check_expansion
from csiloc.formats.variables import choose_variable, find_companions

MAX_DEPTH = 8
"""Of nested structs, cells and groups. It also ends a cycle of HDF5 references."""
MAX_INDEXED_CELLS = 100
"""A longer cell array is offered only as one stacked array."""

type Node = Array | Hdf5Array | dict[str, Node] | list[Node] | None


class Hdf5Array:
    """An HDF5 dataset, which is read only if it is used."""

    def __init__(self, dataset: Any, is_matlab: bool) -> None:
        self._dataset = dataset
        self._is_matlab = is_matlab
        self.shape: tuple[int, ...] = dataset.shape[::-1] if is_matlab else dataset.shape
        self.nbytes: int = math.prod(self.shape) * dataset.dtype.itemsize

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        values = np.asarray(self._dataset[()])
        if values.dtype.names:
            values = values["real"] + 1j * values["imag"]
        return values.T if self._is_matlab else values  # MATLAB stores its axes in reverse


def import_parser(data: bytes) -> Any:
    """Return the module that parses the file `data`: scipy.io or h5py."""
    return import_module("scipy.io" if _is_version_5(data) else "h5py")


def _is_version_5(data: bytes) -> bool:
    return data.startswith(b"MATLAB") and not data.startswith(b"MATLAB 7.3")


def read_variables(data: bytes, variable: str | None, source: str) -> dict[str, Array]:
    """Return the CSI in the file `data` as "csi", with its companions. `variable` is its path, if known."""
    parser = import_parser(data)
    if _is_version_5(data):
        variables = parser.loadmat(io.BytesIO(data))
        tree = {name: _convert_matlab(value, 0) for name, value in variables.items() if name[:2] != "__"}
        return _select_variables(tree, variable, source, len(data))
    with parser.File(io.BytesIO(data)) as file:
        root = _convert_hdf5(file, is_matlab=data.startswith(b"MATLAB"), depth=0)
        return _select_variables(root, variable, source, len(data))


def _select_variables(tree: Node, variable: str | None, source: str, file_bytes: int) -> dict[str, Array]:
    leaves = _flatten_node(tree, "")
    path = choose_variable({name: leaf.shape for name, leaf in leaves.items()}, variable, source)
    paths = {"csi": path, **find_companions(leaves, path)}
    check_expansion(source, file_bytes, sum(leaves[path].nbytes for path in paths.values()))
    arrays = {name: np.asarray(leaves[path]) for name, path in paths.items()}
    if arrays["csi"].ndim == 4 and path.removesuffix("csi") + "Ntx" in leaves:
        arrays["csi"] = arrays["csi"].swapaxes(1, 2)  # the Intel tool's structs have tx before rx
    return arrays


def _convert_matlab(value: Any, depth: int) -> Node:
    if not isinstance(value, np.ndarray) or depth > MAX_DEPTH or not value.size:
        return None
    if value.dtype.kind in "biufc":
        return value
    if value.dtype.names:
        return {
            name: [_convert_matlab(item, depth + 1) for item in value[name].ravel("F")]
            for name in value.dtype.names
        }
    return [_convert_matlab(item, depth + 1) for item in value.ravel("F")] if value.dtype == object else None


def _convert_hdf5(node: Any, is_matlab: bool, depth: int) -> Node:
    import h5py

    if depth > MAX_DEPTH:
        return None
    if isinstance(node, h5py.Group):
        # Other links, like external and virtual storage below, can refer to other files on this machine.
        names = [name for name in node if isinstance(node.get(name, getlink=True), h5py.HardLink)]
        return {name: _convert_hdf5(node[name], is_matlab, depth + 1) for name in names if name[:1] != "#"}
    if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual or not node.size:
        return None
    if h5py.check_ref_dtype(node.dtype) is h5py.Reference:
        return [_convert_hdf5(node.file[reference], is_matlab, depth + 1) for reference in np.ravel(node[()])]
    if node.attrs.get("MATLAB_class") == b"char" or "MATLAB_empty" in node.attrs:
        return None
    is_numeric = node.dtype.kind in "biufc" or node.dtype.names == ("real", "imag")
    return Hdf5Array(node, is_matlab) if is_numeric else None


def _flatten_node(node: Node, path: str) -> dict[str, Array | Hdf5Array]:
    """Return the arrays under `node` by their dotted paths. A cell array is stacked, one cell a packet."""
    if node is None:
        return {}
    if isinstance(node, dict):
        children = (_flatten_node(child, f"{path}.{name}".lstrip(".")) for name, child in node.items())
        return {name: leaf for child in children for name, leaf in child.items()}
    if not isinstance(node, list):
        return {path: node}
    cells = [leaves for child in node if (leaves := _flatten_node(child, path))]
    if len(cells) < 2:
        return cells[0] if cells else {}
    stacks = {name: _stack_cells([cell.get(name) for cell in cells]) for name in cells[0]}
    if len(node) <= MAX_INDEXED_CELLS and any(stack is None for stack in stacks.values()):
        return _flatten_node({str(number): child for number, child in enumerate(node, 1)}, path)
    return {name: stack for name, stack in stacks.items() if stack is not None}


def _stack_cells(cells: list[Array | Hdf5Array | None]) -> Array | None:
    """Return `cells` along a new first axis, padded with NaN, or None if they cannot be packets."""
    arrays = [np.asarray(cell) for cell in cells if cell is not None]
    arrays = [array.ravel() if array.ndim == 2 and 1 in array.shape else array for array in arrays]
    shapes = {array.shape for array in arrays}
    if len(arrays) < len(cells) or len({(len(shape), shape[-1:]) for shape in shapes}) > 1:
        return None
    if len(shapes) == 1:
        return np.stack(arrays)
    if arrays[0].ndim < 3:  # matrices of different heights are recordings of different lengths
        return None
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
    stack = np.full((len(arrays), *np.max(list(shapes), axis=0)), np.nan, dtype)
    for packet, array in zip(stack, arrays, strict=True):
        packet[tuple(map(slice, array.shape))] = array
    return stack

"""What a family's file must hold. It is checked before anything in it is used."""

import json
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from fbno_problem.errors import quote

FORMAT, FORMAT_VERSION = "fbno family", 1
ATTRIBUTES = {
    "problem": str,
    "solver": str,
    "build": str,
    "eps": np.floating,
    "points": np.integer,
    "history_length": np.integer,
}
# The arrays with a row for each member, in the order in which the checksum reads them.
ROWS = {
    "status": "u1",
    "parameters": "<f8",
    "f0": "<f8",
    "g": "<f8",
    "values": "<f8",
    "error_estimate": "<f8",
    "contraction": "<f8",
    "picard_steps": "<i8",
    "picard_history": "<f8",
    "newton_steps": "<i8",
    "reached": "<f8",
}
SHARED = ("points", "weights", "boundary_points", "boundary_normals", "boundary_weights")
MESH_PREFIXES = ("low_", "middle_", "")
CHECKSUM_BYTES = 32

Shape = tuple[int | None, ...]
"""None stands for any length."""


class DamageError(ValueError):
    """Says which part of the file is wrong."""


def row_layout(file: Any, size: int) -> dict[str, tuple[str, Shape]]:
    """The type and shape of each array with a row for each member, from the rest of the file."""
    widths = {
        "parameters": len(file["parameter_names"]),
        "f0": len(file["points"]),
        "values": len(file["points"]),
        "g": len(file["boundary_points"]),
        "picard_history": int(file.attrs["history_length"]),
        "checksum": CHECKSUM_BYTES,
    }
    return {
        name: (dtype, (size, widths[name]) if name in widths else (size,))
        for name, dtype in {**ROWS, "checksum": "u1"}.items()
    }


def check_layout(file: Any) -> None:
    """Raise DamageError, or h5py's own error, unless every part is there with its type and shape."""
    for name, kind in ATTRIBUTES.items():
        if not isinstance(value := file.attrs.get(name), kind):
            raise DamageError(f"the attribute {name} is {'missing' if value is None else quote(value)}")
    if file.attrs["solver"] not in ("reference", "operator"):
        raise DamageError(f"the attribute solver is {quote(file.attrs['solver'])}")
    try:
        json.loads(file.attrs["problem"])["domain"]["shape"]
    except ValueError, LookupError, TypeError:
        raise DamageError(f"the attribute problem is {quote(file.attrs['problem'])}") from None
    count, dimension = _dataset(file, "points", "<f8", (int(file.attrs["points"]), None)).shape
    boundary = _dataset(file, "boundary_points", "<f8", (None, dimension)).shape
    size = len(_dataset(file, "status", ROWS["status"], (None,)))
    _dataset(file, "parameter_names", "S", (None,))
    others = {
        "weights": ("<f8", (count,)),
        "boundary_normals": ("<f8", boundary),
        "boundary_weights": ("<f8", boundary[:1]),
    }
    _datasets(file, {**others, **row_layout(file, size)})
    if "stable" in file:
        _dataset(file, "stable", "i1", (size,))
    for index in range(max(len(file["stages"]), 1)):
        stage = file[f"stages/{index}"]
        members = _indices(stage, "members", (None if index else size,), size)
        if (np.diff(members) <= 0).any():
            raise DamageError(f"{stage.name}/members does not rise")
        nodes = _check_meshes(stage, dimension) if file.attrs["solver"] == "reference" else 0
        _dataset(stage, "coefficients", "<f8", (len(members), nodes))
        if "sample" in stage:
            _indices(stage, "sample", (None,), size)
        if "last" in stage or nodes:
            _dataset(stage, "last", "?", ())


def _check_meshes(stage: Any, dimension: int) -> int:
    """The number of nodes of the last."""
    _datasets(stage, {"origin": ("<f8", (dimension,)), "scale": ("<f8", ())})
    for prefix in MESH_PREFIXES:
        nodes = len(_dataset(stage, f"{prefix}nodes", "<f8", (None, None)))
        _dataset(stage, f"{prefix}degree", "<i8", ())
        _indices(stage, f"{prefix}cells", (None, None), nodes)
    return nodes


def _datasets(group: Any, layout: Mapping[str, tuple[str, Shape]]) -> None:
    for name, (dtype, shape) in layout.items():
        _dataset(group, name, dtype, shape)


def _dataset(group: Any, name: str, dtype: str, shape: Shape) -> Any:
    where = f"{group.name.rstrip('/')}/{name}"
    if not isinstance(data := group.get(name), h5py.Dataset) or data.shape is None:
        raise DamageError(f"the dataset {where} is missing")
    if not (data.dtype.kind == "S" if dtype == "S" else data.dtype == dtype):
        raise DamageError(f"{where} has the type {data.dtype}, not {np.dtype(dtype).name}")
    if data.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, data.shape, strict=True)):
        raise DamageError(f"{where} has the shape {data.shape}, not {str(shape).replace('None', 'any')}")
    return data


def _indices(group: Any, name: str, shape: Shape, count: int) -> Any:
    indices = _dataset(group, name, "<i8", shape)[()]
    if ((indices < 0) | (indices >= count)).any():
        raise DamageError(f"{group.name}/{name} has an index outside 0 to {count - 1}")
    return indices

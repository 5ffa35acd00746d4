"""Operators as safetensors files: tensors, and a JSON header that says how they nest. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from fbno_problem import InputError, Problem, Solid, write_whole

from .neural_operator import NeuralOperator
from .stored import Stored

FORMAT, VERSION = "fbno-operator", 1


def save_operator(operator: NeuralOperator, file: str | PathLike[str]) -> None:
    """Write the file whole, or leave what was there."""
    tensors: dict[str, Tensor] = {}
    layout = json.dumps(_flatten(operator, "", tensors))
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "layout": layout,
        "sha256": _digest(layout, tensors),
    }
    write_whole(file, serialise(tensors, metadata))


def load_operator(file: str | PathLike[str]) -> NeuralOperator:
    """The saved operator, on the CPU."""
    path = Path(file)
    try:
        with safe_open(path, "pt") as opened:
            metadata = opened.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"{path}: is a safetensors file, but not an operator that fbno saved")
            if metadata.get("version") != str(VERSION):
                raise InputError(
                    f"{path}: has format version {metadata.get('version')}, and this fbno reads {VERSION}; upgrade it"
                )
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    except SafetensorError as error:
        raise InputError(
            f"{path}: is damaged, or is not a saved operator ({error}); build it again"
        ) from None
    if metadata.get("sha256") != _digest(metadata.get("layout", ""), tensors):
        raise InputError(f"{path}: is damaged: its contents do not match their checksum; build it again")
    operator: NeuralOperator = _restore(json.loads(metadata["layout"]), tensors)
    return operator


def _digest(layout: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {values.dtype} {list(values.shape)}".encode())
        digest.update(values.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _flatten(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, Stored):
        fields = {
            key: _flatten(getattr(value, key), f"{name}.{key}".lstrip("."), tensors)
            for key in value.field_names
        }
        return {"module": type(value).__name__, "fields": fields}
    if isinstance(value, Problem):
        arrays = value.domain.arrays() if isinstance(value.domain, Solid) else {}
        solid = {key: _flatten(torch.tensor(array), f"solid.{key}", tensors) for key, array in arrays.items()}
        return {"problem": json.loads(value.text), "solid": solid}
    return value


def _restore(entry: Any, tensors: Mapping[str, Tensor]) -> Any:
    match entry:
        case {"tensor": name}:
            return tensors[name]
        case {"module": name, "fields": fields}:
            kind = {kind.__name__: kind for kind in Stored.__subclasses__()}[name]
            return kind(**{key: _restore(field, tensors) for key, field in fields.items()})
        case {"problem": tables, "solid": solid}:
            if solid:
                tables["domain"] = Solid.from_arrays(
                    {key: _restore(a, tensors).numpy() for key, a in solid.items()}
                )
            return Problem(**tables)
    return entry

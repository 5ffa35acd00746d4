"""Operators as safetensors files: tensors, and a JSON header that says how they nest. Nothing is pickled."""

import hashlib
import json
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from fbno_problem import InputError, Problem, Solid, write_whole

from .neural_operator import NeuralOperator
from .stored import Stored

# A safetensors file starts with the length of its JSON header, which the library limits.
_LENGTH_BYTES, _MAX_HEADER_BYTES = 8, 10**8


class Format(NamedTuple):
    """A kind of safetensors file, whose JSON layout and tensors are under one checksum."""

    name: str
    version: int
    noun: str
    remedy: str

    def require_replaceable(self, file: str | PathLike[str]) -> None:
        """Raise InputError if writing there would destroy anything but a file of this format, even a damaged one."""
        try:
            if not Path(file).is_file():
                return
            with Path(file).open("rb") as opened:
                length = opened.read(_LENGTH_BYTES)
                header = opened.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES))
        except OSError as error:
            raise InputError(f"{file}: exists and cannot be read: {error.strerror}") from None
        if length and not re.match(rb'\{.*"format": ?"%b"' % self.name.encode(), header, re.DOTALL):
            raise InputError(
                f"{file}: exists and is not {self.noun}, so it is left as it is; name another file, or delete it"
            )

    def write(self, file: str | PathLike[str], layout: Any, tensors: dict[str, Tensor]) -> None:
        """Write the file whole, or leave what was there."""
        self.require_replaceable(file)
        text = json.dumps(layout)
        metadata = {
            "format": self.name,
            "version": str(self.version),
            "layout": text,
            "sha256": _digest(text, tensors),
        }
        write_whole(file, serialise(tensors, metadata))

    def read(self, file: str | PathLike[str]) -> tuple[Any, dict[str, Tensor]]:
        def refuse(reason: str) -> InputError:
            return InputError(f"{file}: {reason}; {self.remedy}")

        try:
            with safe_open(Path(file), "pt") as opened:
                metadata = opened.metadata() or {}
                if metadata.get("format") != self.name:
                    raise refuse(f"is a safetensors file, but is not {self.noun} of fbno")
                if (found := metadata.get("version")) != str(self.version):
                    raise InputError(
                        f"{file}: has format version {found}, and this fbno reads {self.version}; upgrade it"
                    )
                tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        except OSError as error:
            raise InputError(f"{file}: cannot be read: {error}") from None
        except SafetensorError as error:
            raise refuse(f"is damaged, or is not {self.noun} ({error})") from None
        if metadata.get("sha256") != _digest(metadata.get("layout", ""), tensors):
            raise refuse("is damaged: it does not match its checksum")
        return json.loads(metadata["layout"]), tensors


OPERATOR = Format("fbno-operator", 1, "a saved operator", "build the operator again")


def save_operator(operator: NeuralOperator, file: str | PathLike[str]) -> None:
    if not isinstance(operator, NeuralOperator):
        raise InputError(
            f"a {type(operator).__name__} cannot be saved; save the operator that it was made from"
        )
    tensors: dict[str, Tensor] = {}
    OPERATOR.write(file, flatten(operator, "", tensors), tensors)


def load_operator(file: str | PathLike[str]) -> NeuralOperator:
    """The saved operator, on the CPU."""
    operator: NeuralOperator = restore(*OPERATOR.read(file))
    return operator


def _digest(layout: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {values.dtype} {list(values.shape)}".encode())
        digest.update(values.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def flatten(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, Stored):
        fields = {
            key: flatten(getattr(value, key), f"{name}.{key}".lstrip("."), tensors)
            for key in value.field_names
        }
        return {"module": type(value).__name__, "fields": fields}
    if isinstance(value, Problem):
        arrays = value.domain.arrays() if isinstance(value.domain, Solid) else {}
        solid = {key: flatten(torch.tensor(array), f"solid.{key}", tensors) for key, array in arrays.items()}
        return {"problem": json.loads(value.text), "solid": solid}
    return value


def restore(entry: Any, tensors: Mapping[str, Tensor]) -> Any:
    match entry:
        case {"tensor": name}:
            return tensors[name]
        case {"module": name, "fields": fields}:
            kind = {kind.__name__: kind for kind in Stored.__subclasses__()}[name]
            return kind(**{key: restore(field, tensors) for key, field in fields.items()})
        case {"problem": tables, "solid": solid}:
            if solid:
                tables["domain"] = Solid.from_arrays(
                    {key: restore(a, tensors).numpy() for key, a in solid.items()}
                )
            return Problem.from_tables(tables)
    return entry

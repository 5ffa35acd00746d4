"""Modules as safetensors files: tensors, and a JSON layout that says how they nest. Nothing is pickled."""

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

from .evaluate import NeuralOperator
from .frozen import TAGGED, Device, Frozen, as_device

# A safetensors file starts with the length of its JSON header, which the library limits.
_LENGTH_BYTES, _MAX_HEADER_BYTES = 8, 10**8


class FileFormat(NamedTuple):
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
        """The layout, brought up to this version, and the tensors."""

        def refuse(reason: str) -> InputError:
            return InputError(f"{file}: {reason}; {self.remedy}")

        try:
            with safe_open(Path(file), "pt") as opened:
                metadata = opened.metadata() or {}
                if metadata.get("format") != self.name:
                    raise refuse(f"is a safetensors file, but is not {self.noun} of fbno")
                if (found := metadata.get("version")) not in ("1", str(self.version)):
                    raise InputError(
                        f"{file}: has format version {found}, and this fbno reads up to {self.version}; upgrade it"
                    )
                tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        except OSError as error:
            raise InputError(f"{file}: cannot be read: {error}") from None
        except SafetensorError as error:
            raise refuse(f"is damaged, or is not {self.noun} ({error})") from None
        if metadata.get("sha256") != _digest(metadata.get("layout", ""), tensors):
            raise refuse("is damaged: it does not match its checksum")
        layout = json.loads(metadata["layout"])
        return (_from_version_1(layout) if found == "1" else layout), tensors


OPERATOR_FILE = FileFormat("fbno-operator", 2, "a saved operator", "build the operator again")


def save_operator(operator: NeuralOperator, file: str | PathLike[str]) -> None:
    if not isinstance(operator, NeuralOperator):
        raise InputError(
            f"a {type(operator).__name__} cannot be saved; save the operator that it was made from"
        )
    tensors: dict[str, Tensor] = {}
    OPERATOR_FILE.write(file, flatten(operator, "", tensors), tensors)


def load_operator(file: str | PathLike[str], device: Device = "cpu") -> NeuralOperator:
    """The saved operator, wherever it was built."""
    operator: NeuralOperator = restore(*OPERATOR_FILE.read(file))
    return operator.to(as_device(device))


def _digest(layout: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {values.dtype} {list(values.shape)}".encode())
        digest.update(values.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def flatten(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """A value's layout. Its tensors are added to `tensors`, under names that start with `name`."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, Frozen):
        keys = value.field_keys.values()
        fields = {key: flatten(getattr(value, key), f"{name}.{key}".lstrip("."), tensors) for key in keys}
        return {"tag": value.tag, "fields": fields}
    if isinstance(value, Problem):
        arrays = value.domain.arrays() if isinstance(value.domain, Solid) else {}
        solid = {key: flatten(torch.tensor(array), f"solid.{key}", tensors) for key, array in arrays.items()}
        return {"problem": json.loads(value.text), "solid": solid}
    return value


def restore(entry: Any, tensors: Mapping[str, Tensor]) -> Any:
    match entry:
        case {"tensor": name}:
            return tensors[name]
        case {"tag": tag, "fields": fields}:
            if tag not in TAGGED:
                raise InputError(f"the file holds a part, {tag!r}, that this fbno does not know; upgrade it")
            keys = TAGGED[tag].field_keys
            return TAGGED[tag](**{name: restore(fields[key], tensors) for name, key in keys.items()})
        case {"problem": tables, "solid": solid}:
            if solid:
                tables["domain"] = Solid.from_arrays(
                    {key: restore(a, tensors).numpy() for key, a in solid.items()}
                )
            return Problem.from_tables(tables)
    return entry


# Version 1 named classes, and gave each variant as a field that could be null. Here each of its names has the
# tags that it may stand for: the first whose key is not null, or else the last. Keys and tensors are unchanged.
_VERSION_1: dict[str, dict[str | None, str]] = {
    "Green": {"wavelets": "paper-green", "modes": "truncated-green", None: "adapted-green"},
    "Volume": {"split": "subtracted-potential", None: "fourier-potential"},
    "Reaction": {"expansion": "wavelet-reaction", None: "reaction"},
    "NeuralOperator": {None: "operator"},
    "Checker": {None: "error-estimator"},
    "Harmonics": {None: "harmonic-fit"},
    "Split": {None: "polynomial-subtraction"},
    "TensorBasis": {None: "tensor-basis"},
    "WaveletKernel": {None: "wavelet-kernel"},
    **{name: {None: name.lower()} for name in ("Box", "Convolution", "Grid", "Poles", "Scaffold")},
}


def _from_version_1(entry: Any) -> Any:
    match entry:
        case {"module": str(name), "fields": dict(fields)}:
            tags = [tag for key, tag in _VERSION_1[name].items() if key is None or fields[key] is not None]
            added = {"cascade": list[int]()} if name == "NeuralOperator" else {}
            return {"tag": tags[0], "fields": _from_version_1(fields) | added}
        case dict():
            return {key: _from_version_1(value) for key, value in entry.items()}
    return entry

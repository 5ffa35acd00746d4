"""A run as one safetensors file, which both resumes it and holds its result. Nothing is pickled."""

import json
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from fbno_operator.requ import Weights
from fbno_operator.storage import _digest, _flatten, _restore
from fbno_problem import InputError, write_whole

from .loop import Reading
from .network import TrainedOperator
from .tables import Scaffold

FORMAT, VERSION = "fbno-training", 1
_STATE = "state."


@dataclass(frozen=True)
class Checkpoint:
    identity: dict[str, Any]
    """The problem, the settings and the examples, as JSON values."""
    scaffold: Scaffold
    names: list[str]
    """Of the model's weights, in the order of `state`."""
    state: dict[str, Tensor]
    history: list[Reading]

    def operator(self) -> TrainedOperator:
        """With the weights of the best reading."""
        weights = {name: self.state[f"{i}.best"] for i, name in enumerate(self.names)}
        blank = torch.zeros(1, 1, dtype=torch.float64)
        depth = sum(name.endswith(".weight") for name in weights)
        layers = [Weights(blank, blank, blank, weights.get(f"layers.{i}.skip")) for i in range(depth)]
        model = TrainedOperator(self.scaffold, layers, blank, blank)
        for name, values in weights.items():  # by assignment, since each brings its own shape
            owner, _, own = name.rpartition(".")
            setattr(model.get_submodule(owner), own, torch.nn.Parameter(values.clone()))
        return model

    def require(self, identity: dict[str, Any], file: Path) -> None:
        """Raise InputError unless this is a checkpoint of the same run."""
        differences = [
            f"another {key}" if isinstance(value, dict) else f"{key} = {self.identity.get(key)}, not {value}"
            for key, value in identity.items()
            if self.identity.get(key) != value
        ]
        if differences:
            raise InputError(
                f"{file}: was trained with {' and '.join(differences)}, and is left as it is; "
                "name another file, or delete this one"
            )


def write_checkpoint(checkpoint: Checkpoint, file: Path) -> None:
    tensors = {_STATE + name: values.contiguous() for name, values in checkpoint.state.items()}
    header = json.dumps(
        {
            "identity": checkpoint.identity,
            "scaffold": _flatten(checkpoint.scaffold, "scaffold", tensors),
            "names": checkpoint.names,
            "history": [asdict(reading) for reading in checkpoint.history],
        }
    )
    metadata = {"format": FORMAT, "version": str(VERSION), "run": header, "sha256": _digest(header, tensors)}
    write_whole(file, serialise(tensors, metadata))


def read_checkpoint(file: Path) -> Checkpoint:
    def refuse(reason: str) -> InputError:
        return InputError(f"{file}: {reason}, and is left as it is; name another file")

    try:
        with safe_open(file, "pt") as opened:
            metadata = opened.metadata() or {}
            if (metadata.get("format"), metadata.get("version")) != (FORMAT, str(VERSION)):
                raise refuse(f"is not a checkpoint of fbno train in format version {VERSION}")
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error}") from None
    except SafetensorError as error:
        raise refuse(f"is damaged, or is not a checkpoint ({error})") from None
    if metadata.get("sha256") != _digest(metadata.get("run", ""), tensors):
        raise refuse("does not match its checksum, so it is damaged")
    run = json.loads(metadata["run"])
    return Checkpoint(
        run["identity"],
        _restore(run["scaffold"], tensors),
        run["names"],
        {name.removeprefix(_STATE): values for name, values in tensors.items() if name.startswith(_STATE)},
        [Reading(**reading) for reading in run["history"]],
    )


def load_trained(file: str | PathLike[str]) -> TrainedOperator:
    """The operator in a checkpoint of `fbno train`, finished or not. Its weights are frozen."""
    return read_checkpoint(Path(file)).operator().requires_grad_(False)

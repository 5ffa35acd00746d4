"""A run as one safetensors file, which both resumes it and holds its result. Nothing is pickled."""

import json
import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fbno_operator.network import Weights
from fbno_operator.storage import FileFormat, flatten, restore
from fbno_problem import InputError

from ..measure import Reading, as_json
from .network import TrainedOperator
from .tables import FixedParts

CHECKPOINT = FileFormat("fbno-training", 2, "a checkpoint", "it is left as it is, so name another file")
_STATE = "state."


@dataclass(frozen=True)
class Checkpoint:
    identity: dict[str, Any]
    """The problem, the settings and the examples, as JSON values."""
    fixed: FixedParts
    names: list[str]
    """Of the model's weights, in the order of `state`."""
    state: dict[str, Tensor]
    history: list[Reading]
    own_errors: bool = True
    """Whether the readings are of each member's own relative error. fbno 0.1 divided by the largest norm."""

    def operator(self) -> TrainedOperator:
        """With the weights of the best reading."""
        weights = {name: self.state[f"{i}.best"] for i, name in enumerate(self.names)}
        blank = torch.zeros(1, 1, dtype=torch.float64)
        depth = sum(name.endswith(".weight") for name in weights)
        layers = [Weights(blank, blank, blank, weights.get(f"layers.{i}.skip")) for i in range(depth)]
        model = TrainedOperator(self.fixed, layers, blank, blank)
        for name, values in weights.items():  # by assignment, since each brings its own shape
            owner, _, own = name.rpartition(".")
            setattr(model.get_submodule(owner), own, torch.nn.Parameter(values.clone()))
        return model

    def require(self, identity: dict[str, Any], file: Path) -> None:
        """Raise InputError unless this is a checkpoint of the same run."""
        differences = [
            f"another {key}" if isinstance(value, dict) else f"{key} = {self.identity.get(key)}, not {value}"
            for key, value in identity.items()
            if _given(self.identity.get(key)) != _given(value)
        ]
        if differences:
            raise InputError(
                f"{file}: was trained with {' and '.join(differences)}, and is left as it is; "
                "name another file, or delete this one"
            )


def _given(value: Any) -> Any:
    """Without the keys that are not set, which a later release may have added."""
    if not isinstance(value, dict):
        return value
    return {key: _given(item) for key, item in value.items() if item is not None}


def write_checkpoint(checkpoint: Checkpoint, file: Path) -> None:
    tensors = {_STATE + name: values.contiguous() for name, values in checkpoint.state.items()}
    run = {
        "identity": checkpoint.identity,
        "scaffold": flatten(checkpoint.fixed, "scaffold", tensors),
        "names": checkpoint.names,
        "history": json.loads(as_json(checkpoint.history)),
        "own_errors": checkpoint.own_errors,
    }
    CHECKPOINT.write(file, run, tensors)


def _reading(step: int, seconds: float, **errors: float | None) -> Reading:
    """An error that overflowed is stored as null."""
    return Reading(step, seconds, **{key: math.inf if x is None else x for key, x in errors.items()})


def read_checkpoint(file: Path) -> Checkpoint:
    run, tensors = CHECKPOINT.read(file)
    return Checkpoint(
        run["identity"],
        restore(run["scaffold"], tensors),
        run["names"],
        {name.removeprefix(_STATE): values for name, values in tensors.items() if name.startswith(_STATE)},
        [_reading(**reading) for reading in run["history"]],
        run.get("own_errors", False),
    )


def load_trained(file: str | PathLike[str]) -> TrainedOperator:
    """The operator in a checkpoint of `fbno train`, finished or not. Its weights are frozen."""
    return read_checkpoint(Path(file)).operator().requires_grad_(False)

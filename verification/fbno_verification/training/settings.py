"""What defines a training run. Two runs with equal settings may share a checkpoint."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fbno_problem.validation import Integer, KeyedError, Real, Validated

from .examples import MAX_MEMBERS

_RANDOM_RATE, _CONSTRUCTED_RATE = 1e-2, 1e-3
# Steps that disturb a constructed network by far more than its error only undo the construction. Measured
# from 5 to 59 layers, a good rate is about this times the error, over the depth squared.
_GENTLENESS = 30
_RANDOM_DEPTH, _RANDOM_WIDTH = 5, 12


class Settings(Validated):
    start: Literal["constructed", "random"] = "constructed"
    rank: Annotated[Integer, Field(ge=1, le=1000)] = 32
    depth: Annotated[Integer, Field(ge=2, le=64)] | None = None
    width: Annotated[Integer, Field(ge=2, le=256)] | None = None
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    learning_rate: Annotated[Real, Field(gt=0, le=1)] | None = None
    members: Annotated[Integer, Field(ge=1, le=MAX_MEMBERS)] | None = None
    held_out: Annotated[Integer, Field(ge=1, le=MAX_MEMBERS)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("depth", "width"):
            if self.start == "constructed" and (value := getattr(self, key)):
                raise KeyedError(
                    key, "the construction chooses it; leave it out, or start from random", value
                )
        return self

    def rate(self, error: float, depth: int) -> float:
        """The learning rate for a network that starts with this error."""
        gentle = min(_CONSTRUCTED_RATE, _GENTLENESS * error / depth**2)
        return self.learning_rate or (gentle if self.start == "constructed" else _RANDOM_RATE)

    @property
    def random_shape(self) -> tuple[int, int]:
        return self.depth or _RANDOM_DEPTH, self.width or _RANDOM_WIDTH

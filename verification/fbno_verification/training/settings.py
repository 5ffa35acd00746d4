"""What defines a training run. Two runs with equal settings may share a checkpoint."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fbno_problem.model import Integer, KeyedError, Model, Real

from .examples import MAX_MEMBERS

# Constructed weights are already near their best, and large steps would only undo the construction.
_LEARNING_RATES = {"constructed": 1e-3, "random": 1e-2}
_RANDOM_DEPTH, _RANDOM_WIDTH = 5, 12


class Settings(Model):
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

    @property
    def rate(self) -> float:
        return self.learning_rate or _LEARNING_RATES[self.start]

    @property
    def random_shape(self) -> tuple[int, int]:
        return self.depth or _RANDOM_DEPTH, self.width or _RANDOM_WIDTH

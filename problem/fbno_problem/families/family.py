"""The [family] table: how the members' data vary."""

import re
from typing import Annotated, Self

from pydantic import Field, PrivateAttr, model_validator

from ..errors import InputError
from ..expressions import FUNCTIONS, NAME
from ..validation import Integer, KeyedError, Real, Validated
from .sobolev import SobolevBall

MAX_SIZE = 10**8
MAX_PARAMETERS = 1000
_RESERVED = re.compile("|".join([*FUNCTIONS, "pi", "u", "x", "y", "z", "x[1-9]"]))


class Family(Validated):
    """Uniformly drawn `parameters`, which f0 and g may use, or random fields that are added to f0 and g."""

    size: Annotated[Integer, Field(ge=1, le=MAX_SIZE)] = 32
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    parameters: dict[str, tuple[Real, Real]] = Field(default_factory=dict, max_length=MAX_PARAMETERS)
    sobolev_ball: SobolevBall | None = None
    _order_lost: bool = PrivateAttr(default=False)

    @property
    def declared_in_order(self) -> bool:
        """Whether the parameters are known to have been declared in sorted order."""
        names = list(self.parameters)
        return len(names) < 2 or (names == sorted(names) and not self._order_lost)

    def without_order(self) -> Self:
        """The same family, as read from a file that sorted its keys."""
        family = self.model_copy()
        family._order_lost = True
        return family

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.parameters) == (self.sobolev_ball is not None):
            raise InputError("needs either parameters or sobolev_ball, and not both")
        for name, (low, high) in self.parameters.items():
            if not re.fullmatch(NAME, name) or _RESERVED.fullmatch(name):
                reason = (
                    "needs another name: letters, digits and _, but not a coordinate, u, pi or a function"
                )
                raise KeyedError(f"parameters.{name}", reason)
            if not 0 <= high - low < float("inf"):
                raise KeyedError(f"parameters.{name}", "must be a range [low, high]", [low, high])
        return self

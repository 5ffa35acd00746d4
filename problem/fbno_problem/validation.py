"""The base of every validated value, with errors that name the key, the value and the fix."""

import difflib
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .arrays import Array
from .errors import InputError, quote


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise InputError("must be a number")
    return value


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


Real = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Text = Annotated[str, BeforeValidator(_as_text)]
"""An expression as typed. A bare number is one too."""

# Keys are matched without regard to case, and in either spelling.
_SPELLINGS = {"center": "centre", "semi-axes": "semi_axes", "semiaxes": "semi_axes"}


def real_array(given: Any, what: str) -> Array:
    """As floats. NumPy's own conversion would drop imaginary parts."""
    try:
        if not np.iscomplexobj(array := np.asarray(given)):
            return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be rows of numbers: {error}") from None
    raise InputError(f"{what} must be real, and not complex; take the real part if that is what is meant")


class KeyedError(InputError):
    """Bad input under a key. Each enclosing table puts its own name in front."""

    def __init__(self, key: str, reason: str, value: object = None) -> None:
        super().__init__(f"{key}: {reason}" if value is None else f"{key} = {quote(value)}: {reason}")
        self.key, self.reason, self.value = key, reason, value


def plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    """The table under the keys' plain spellings."""
    plain: dict[str, Any] = {}
    for typed, value in table.items():
        key = _SPELLINGS.get(typed.lower(), typed.lower())
        if key in plain:
            raise KeyedError(typed, f"{key} is given twice; keep one")
        plain[key] = value
    return plain


class Validated(BaseModel):
    """A frozen value whose constructor raises InputError."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, /, **values: Any) -> None:
        values = plain_keys(values)
        known = list(type(self).model_fields)
        for key in values.keys() - known:
            guess = "".join(f"did you mean {close}? " for close in difflib.get_close_matches(key, known, 1))
            raise KeyedError(key[:70], f"unknown key; {guess}The keys here are {', '.join(known)}")
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _explain(error) from None

    def __eq__(self, other: object) -> bool:
        """Equal fields. Cached arrays, which pydantic would compare too, do not count."""
        return isinstance(other, Validated) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def _explain(error: ValidationError) -> InputError:
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"])
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, KeyedError):
        return KeyedError(f"{key}.{cause.key}".lstrip("."), cause.reason, cause.value)
    if first["type"] == "missing":
        return KeyedError(key, "is missing, and has no default")
    reason = str(cause) if cause else first["msg"].replace("Input should", "must").replace("tuple", "list")
    return KeyedError(key, reason, first["input"]) if key else InputError(reason)

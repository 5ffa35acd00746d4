"""The shapes by name. A new shape is one entry here."""

from typing import Any

from ..validation import KeyedError, plain_keys
from .domain import Domain
from .solid import Solid
from .starlike import Ellipsoid, Star, Superellipsoid
from .tubes import Ball, Capsule, Shell, Torus

SHAPES: dict[str, type[Domain]] = {
    shape.model_fields["shape"].default: shape
    for shape in (Ball, Ellipsoid, Shell, Torus, Capsule, Superellipsoid, Star, Solid)
}


def as_domain(value: Any) -> Any:
    """A [domain] table as its shape's class. Anything else is left to validation."""
    if not isinstance(value, dict):
        return value
    table = plain_keys(value)
    name = str(table.get("shape", "")).strip().lower()
    if name not in SHAPES:
        raise KeyedError("shape", f"must be one of {', '.join(SHAPES)}", table.get("shape"))
    return SHAPES[name](**{**table, "shape": name})

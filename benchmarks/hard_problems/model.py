"""A problem in unit coordinates, with its solution.

Formulas are text that both Python and a problem file can read. X, Y and Z are the coordinates, S is the squared
distance from the origin, and V is the unknown. Python evaluates them here, so no truth rests on fbno's parser.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fbno_problem import Array, Family

Field = Callable[[Array], Array]
"""From points (n, d), or from radii (n,), to values (n,)."""

COORDINATES = "XYZ"
_FUNCTIONS = {name: getattr(np, name) for name in ("sin", "cos", "exp", "log", "sqrt", "sinh", "tanh")}


class NoClearTruth(Exception):
    """The draw has no solution that a solver could fairly be held to, and is drawn again."""


@dataclass(frozen=True)
class Feature:
    """A sphere near which the solution changes within `width`. A point has radius 0."""

    radius: float
    width: float
    centre: Array | float = 0.0


@dataclass(frozen=True, kw_only=True)
class Model:
    """div(gamma grad V) + alpha = f0 where inner < |y| < 1, and V = g on the boundary."""

    dimension: int
    inner: float = 0.0
    alpha: str = "0"
    f0: str = "0"
    g: str = "0"
    guess: str | None = None
    gamma: Array | None = None  # None is the identity
    axes: Array | None = None  # the proportions of the ellipsoid that the ball is to become, if they matter
    family: Family | None = None
    member: int = 0

    solution: Field | None  # None if there is none
    coarser: Field | None = None  # the solution at a lower resolution, unless it is a closed form
    stable: bool = True
    features: tuple[Feature, ...] = ()


def formula(text: str) -> Callable[..., Array]:
    """A function of the text's symbols, by keyword."""
    code = compile(text, "<formula>", "eval")
    return lambda **symbols: eval(code, _FUNCTIONS | {"max": np.maximum}, symbols)


def closed_form(text: str) -> Field:
    function = formula(text)
    return lambda y: function(S=(y**2).sum(1), **dict(zip(COORDINATES, y.T, strict=False))) + np.zeros(len(y))


def substitute(text: str, **symbols: str) -> str:
    return re.sub(r"\b[A-Z]\b", lambda name: f"({symbols[name[0]]})" if name[0] in symbols else name[0], text)


def dot(vector: Array) -> str:
    return f"({' + '.join(f'{entry}*{name}' for entry, name in zip(vector, COORDINATES, strict=False))})"


def squared_distance(point: Array | list[str]) -> str:
    return (
        f"({' + '.join(f'({name} - {entry})**2' for entry, name in zip(point, COORDINATES, strict=False))})"
    )


def sphere_area(dimension: int) -> float:
    return {2: 2 * np.pi, 3: 4 * np.pi}[dimension]

"""What the two solvers must agree on: domains, equations, families and the files that hold them."""

from .algebra import derivative, polynomial_in, separate
from .arrays import Array
from .domain import Domain, Surface
from .equation import Equation
from .errors import AccuracyError, InputError, SolveError
from .expression import Expression, coordinates
from .family import Family
from .files import load, read_points, replacing, write_whole
from .parser import parse
from .problem import Problem
from .sobolev import SobolevBall
from .solid import Solid
from .solutions import DEFAULT_EPS, OFFSET_RATIO, Progress, Solutions, require_eps
from .starlike import Ellipsoid, Star, Superellipsoid
from .tubes import Ball, Capsule, Shell, Torus

__all__ = [
    "DEFAULT_EPS",
    "OFFSET_RATIO",
    "AccuracyError",
    "Array",
    "Ball",
    "Capsule",
    "Domain",
    "Ellipsoid",
    "Equation",
    "Expression",
    "Family",
    "InputError",
    "Problem",
    "Progress",
    "Shell",
    "SobolevBall",
    "Solid",
    "Solutions",
    "SolveError",
    "Star",
    "Superellipsoid",
    "Surface",
    "Torus",
    "coordinates",
    "derivative",
    "load",
    "parse",
    "polynomial_in",
    "read_points",
    "replacing",
    "require_eps",
    "separate",
    "write_whole",
]

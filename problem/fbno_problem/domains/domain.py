"""What every shape offers. All points are in the user's coordinates, with shape (count, d)."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from ..arrays import Array
from ..errors import InputError
from ..expressions import Expression, apply, offsets_from, squared_length
from ..validation import Integer, KeyedError, Real, Validated, real_array
from . import sampling

# Lengths whose fifth power is still far from overflow and underflow.
Length = Annotated[Real, Field(ge=1e-30, le=1e30)]
Regularity = Literal["smooth", "C1", "not C1"]
MAX_DIMENSION = 5
# Further out than this many sizes from the origin, coordinates keep under seven digits of the shape.
MAX_OFFSET = 1e9
# The longest side of the bounding box over the shortest that the solvers' grids and meshes can afford.
MAX_ASPECT = 100


class Surface(NamedTuple):
    """Points of the boundary, their outward unit normals, and the area that each stands for."""

    points: Array
    normals: Array
    weights: Array


class Domain(Validated):
    """A bounded open set. A shape implements the abstract members, about its own centre."""

    shape: str
    centre: tuple[Real, ...] = ()
    dimension: Annotated[Integer, Field(ge=2, le=MAX_DIMENSION)] = 3

    tolerance: ClassVar[float] = 1e-6
    """How far outside, in sizes, a point still counts as on the boundary: about six typed digits."""

    @model_validator(mode="before")
    @classmethod
    def _infer_dimension(cls, values: Any) -> Any:
        for key in ("semi_axes", "centre") if isinstance(values, dict) else ():
            if isinstance(entries := values.get(key), list | tuple | np.ndarray) and len(entries):
                return {"dimension": len(entries), **values}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("centre", "semi_axes"):
            if (value := getattr(self, key, ())) and len(value) != self.dimension:
                raise KeyedError(key, f"needs {self.dimension} entries, one for each dimension", list(value))
        self._check_shape()
        if np.abs(self.origin).max() > MAX_OFFSET * self.size:
            reason = f"is over {MAX_OFFSET:g} domain sizes from the origin; move the origin closer"
            raise KeyedError("centre", reason, list(self.centre))
        if np.ptp(self.bounds, axis=0).min() * MAX_ASPECT < 2 * self.size:
            raise InputError(f"the {self.shape} is over {MAX_ASPECT} times as long as it is thin")
        return self

    def _check_shape(self) -> None:
        """Raise KeyedError if the keys do not make a shape."""

    @property
    @abstractmethod
    def _half_widths(self) -> Array:
        """Of a box about the centre that holds the shape, (d,)."""

    @abstractmethod
    def _inside(self, offsets: Array) -> NDArray[np.bool_]:
        """Whether each point is in the open shape. Here and below, offsets are points less the centre."""

    @abstractmethod
    def _nearest(self, offsets: Array) -> tuple[Array, Array]:
        """The nearest boundary points, and the normals there."""

    @abstractmethod
    def _boundary(self, count: int, seed: int) -> Surface:
        """As `boundary`, with offsets for points."""

    def _cutoff(self, offsets: list[Expression]) -> Expression:
        """By default, a paraboloid on the largest ball that fits."""
        middle, depth = self.middle - self.origin, self.distance(self.middle[None])
        from_middle = (offset - float(shift) for offset, shift in zip(offsets, middle, strict=True))
        return apply("max", 0, 1 - squared_length(from_middle) / float(depth.max()) ** 2)

    @property
    def regularity(self) -> Regularity:
        return "smooth"

    @cached_property
    def origin(self) -> Array:
        """The centre as an array."""
        return np.array(self.centre or [0.0] * self.dimension)

    @cached_property
    def middle(self) -> Array:
        """A point deep inside: the centre, unless a sample is further from the boundary."""
        points = np.vstack([self.origin, self.interior(1024)])
        return np.asarray(points[self.distance(points).argmax()])

    @cached_property
    def bounds(self) -> Array:
        """The lower and the upper corner of a box around the domain, shape (2, d)."""
        return np.array([self.origin - self._half_widths, self.origin + self._half_widths])

    @cached_property
    def size(self) -> float:
        """Half the longest side of the box."""
        return float(np.ptp(self.bounds, axis=0).max() / 2)

    @property
    def stretch(self) -> Array:
        """The factors by which the axes of a rounder shape were stretched to make this one."""
        return np.ones(self.dimension)

    @cached_property
    def volume(self) -> float:
        """By the divergence theorem on boundary samples: three digits or better."""
        points, normals, weights = self.boundary(2**15)
        flux = np.einsum("pi,pi,p", points - self.bounds.mean(axis=0), normals, weights)
        return float(flux / self.dimension)

    @cached_property
    def cutoff(self) -> Expression:
        """A function that is at most 1 inside and vanishes on the boundary."""
        return self._cutoff(offsets_from(self.origin))

    def same_set(self, other: Domain) -> bool:
        """Whether two descriptions are of one domain. A default may be spelt out, and a file may have moved."""
        ours, theirs = (domain.model_dump(exclude={"centre", "path"}) for domain in (self, other))
        return ours == theirs and np.array_equal(self.origin, other.origin)

    def inside(self, points: Array) -> NDArray[np.bool_]:
        """Whether each point is in the open domain."""
        return self._inside(points - self.origin)

    def contains(self, points: Array) -> NDArray[np.bool_]:
        """Whether each point is in the closed domain, up to the tolerance."""
        inside = self.inside(points)
        if not inside.all():
            inside[~inside] = self.distance(points[~inside]) >= -self.tolerance * self.size
        return inside

    def nearest(self, points: Array) -> Surface:
        """The nearest boundary point to each point, with zero weight."""
        feet, normals = self._nearest(points - self.origin)
        return Surface(feet + self.origin, normals, np.zeros(len(points)))

    def distance(self, points: Array) -> Array:
        """The distance to the boundary: positive inside, negative outside."""
        offsets = points - self.origin
        return np.where(self._inside(offsets), 1, -1) * sampling.norm(self._nearest(offsets)[0] - offsets)

    def boundary(self, count: int, seed: int = 0) -> Surface:
        """About `count` evenly spread points, whose weights add up to the area."""
        points, normals, weights = self._boundary(count, seed)
        return Surface(points + self.origin, normals, weights)

    def interior(self, count: int, seed: int = 0) -> Array:
        """Exactly `count` evenly spread points inside."""
        lower, upper = self.bounds
        tried = count
        while True:
            points = lower + (upper - lower) * sampling.cube(tried, self.dimension, seed)
            points = points[self.inside(points)]
            if len(points) >= count:
                return np.take(points, np.linspace(0, len(points) - 1, count).astype(int), axis=0)
            tried = int(tried * min(1.01 * count / max(len(points), 1), 10)) + 1

    def require_inside(self, points: ArrayLike) -> Array:
        """The points, of shape (..., d), as an array. Raises InputError for one outside the closure."""
        array = real_array(points, "points")
        if array.ndim == 0 or array.shape[-1] != self.dimension:
            raise InputError(f"each point needs {self.dimension} coordinates, but the shape is {array.shape}")
        rows = array.reshape(-1, self.dimension)
        near = (np.abs(rows - self.bounds.mean(axis=0)) < 2 * self.size).all(axis=1)  # false for NaN
        near[near] = self.contains(rows[near])
        if not near.all():
            first = int(near.argmin())
            raise InputError(
                f"point {first + 1}, {show_point(rows[first])}, is outside the {self.shape} "
                f"({(~near).sum()} of {len(rows)} points are); give points of the closed domain"
            )
        return array


def paraboloid(offsets: list[Expression], semi_axes: Array) -> Expression:
    """1 at the centre of an ellipsoid, and 0 on its boundary."""
    return 1 - squared_length(offset / float(axis) for offset, axis in zip(offsets, semi_axes, strict=True))


def show_point(point: Array, digits: int = 8) -> str:
    return f"({', '.join(f'{x:.{digits}g}' for x in point)})"

"""Shapes that each ray from the centre leaves once: ellipsoid, superellipsoid and star."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.spatial import KDTree

from ..arrays import Array
from ..errors import InputError
from ..expressions import Expression, apply, coordinates, derivative, evaluate, parse
from ..validation import KeyedError, Real, Text
from .domain import Domain, Length, Regularity, Surface, paraboloid, show_point
from .sampling import norm, sphere, sphere_area, unit

_SAMPLES = 8192  # boundary points: enough to start the search for the nearest one on the right lobe
_SLIDES = 60  # steps of that search; near the boundary it stops after a few


class Starlike(Domain):
    @abstractmethod
    def radial(self, directions: Array) -> Array:
        """The distance from the centre to the boundary along each unit direction."""

    @abstractmethod
    def _normal(self, feet: Array) -> Array:
        """The outward unit normals at points of the boundary, given as offsets from the centre."""

    def _onto_boundary(self, offsets: Array) -> Array:
        directions = unit(offsets)
        return directions * self.radial(directions)[:, None]

    def _inside(self, offsets: Array) -> NDArray[np.bool_]:
        return norm(offsets) < self.radial(unit(offsets))

    def _boundary(self, count: int, seed: int) -> Surface:
        d = self.dimension
        points = self._onto_boundary(sphere(count, d, seed) * self.stretch)
        normals = self._normal(points)
        # Each point's cone from the centre has the volume weight * (point . normal) / d.
        cones = norm(points / self.stretch) ** d * self.stretch.prod() * sphere_area(d) / count
        return Surface(points, normals, cones / (points * normals).sum(axis=1))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._boundary(_SAMPLES, 0).points, balanced_tree=False, compact_nodes=False)

    def _nearest(self, offsets: Array) -> tuple[Array, Array]:
        """Start from a near boundary point, and slide along the tangent plane while that gets closer."""
        feet = self._onto_boundary(offsets)
        gaps = norm(feet - offsets)
        far = np.flatnonzero(gaps > 0.02 * self._half_widths.min())
        sample_gaps, samples = self._tree.query(offsets[far], eps=0.01)
        better = sample_gaps < gaps[far]
        feet[far[better]], gaps[far[better]] = self._tree.data[samples[better]], sample_gaps[better]
        active, strides = np.arange(len(feet)), np.ones(len(feet))
        for _ in range(_SLIDES):
            normals, away = self._normal(feet[active]), offsets[active] - feet[active]
            slides = strides[active, None] * (away - normals * (away * normals).sum(axis=1, keepdims=True))
            moving = norm(slides) > 1e-7 * gaps[active] + 1e-15 * self.size
            active, slides = active[moving], slides[moving]
            if not len(active):
                break
            trials = self._onto_boundary(feet[active] + slides)
            trial_gaps = norm(trials - offsets[active])
            closer = trial_gaps < gaps[active]
            # On a flat boundary the best stride is 1; elsewhere the parabola through the trial gives it.
            slope = (slides**2).sum(axis=1) / strides[active]
            curvature = np.maximum(trial_gaps**2 - gaps[active] ** 2 + 2 * slope, 1e-300)
            strides[active] *= (slope / curvature).clip(0.1, 3)
            feet[active[closer]], gaps[active[closer]] = trials[closer], trial_gaps[closer]
        return feet, self._normal(feet)


class _Stretched(Starlike):
    """The unit ball of a p-norm, stretched along the axes."""

    semi_axes: tuple[Length, ...] = Field(min_length=1)

    @property
    @abstractmethod
    def _power(self) -> float: ...

    @cached_property
    def _half_widths(self) -> Array:
        return np.array(self.semi_axes)

    @property
    def stretch(self) -> Array:
        return self._half_widths / self._half_widths.max()

    def radial(self, directions: Array) -> Array:
        lengths: Array = np.linalg.norm(directions / self.stretch, ord=self._power, axis=-1)
        return self._half_widths.max() / lengths

    def _inside(self, offsets: Array) -> NDArray[np.bool_]:
        inside: NDArray[np.bool_] = np.linalg.norm(offsets / self._half_widths, self._power, axis=-1) < 1
        return inside

    def _normal(self, feet: Array) -> Array:
        return unit(np.copysign(np.abs(feet / self._half_widths) ** (self._power - 1), feet) / self.stretch)

    def _cutoff(self, offsets: list[Expression]) -> Expression:
        """A paraboloid on the inscribed ellipsoid."""
        widths = self._half_widths * min(1, self.dimension ** (1 / 2 - 1 / self._power))
        inscribed = paraboloid(offsets, widths)
        return inscribed if self._power == 2 else apply("max", 0, inscribed)


class Ellipsoid(_Stretched):
    shape: Literal["ellipsoid"] = "ellipsoid"

    @property
    def _power(self) -> float:
        return 2.0


class Superellipsoid(_Stretched):
    """The sum of abs(x_i / a_i)^exponent is below 1. Under exponent 2 the curvature is unbounded."""

    shape: Literal["superellipsoid"] = "superellipsoid"
    exponent: Annotated[Real, Field(gt=1, le=50)]

    @property
    def _power(self) -> float:
        return self.exponent

    @property
    def regularity(self) -> Regularity:
        return "smooth" if self.exponent % 2 == 0 else "C1"


class Star(Starlike):
    """`radius` is an expression in the unit direction; a peanut is "0.6 + 0.4*z^2"."""

    shape: Literal["star"] = "star"
    radius: Text

    @cached_property
    def expression(self) -> Expression:
        try:
            return parse(self.radius, self.dimension)
        except InputError as error:
            raise KeyedError("radius", str(error), self.radius) from None

    @cached_property
    def _slopes(self) -> list[Expression]:
        return [derivative(self.expression, name) for name in coordinates(self.dimension)]

    @cached_property
    def _directions(self) -> Array:
        axes = np.eye(self.dimension)
        return np.vstack([axes, -axes, sphere(4 * _SAMPLES, self.dimension)])

    def _check_shape(self) -> None:
        radii = self.radial(self._directions)
        good = np.isfinite(radii) & (radii > 0.01 * np.nan_to_num(radii, posinf=0).max())
        if not good.all():
            first = good.argmin()
            raise KeyedError(
                "radius",
                f"is {radii[first]:g} in the direction {show_point(self._directions[first], 3)}; "
                "it must be positive, and at least 1/100 of its largest value, in every direction",
                self.radius,
            )

    @cached_property
    def regularity(self) -> Regularity:
        """A kink in the radius is an edge, unless a power above 1 rounds it."""
        nodes = self.expression.nodes
        kinks = {node for node in nodes if node.op in ("abs", "min", "max")}
        for node in nodes:
            rounded = node.op == "pow" and node.args[1].value > 1
            if not rounded and kinks.intersection(node.args):
                return "not C1"
        if self.expression in kinks:
            return "not C1"
        return "C1" if kinks else "smooth"

    @cached_property
    def _half_widths(self) -> Array:
        margin = 1.002 if self.dimension <= 3 else 1.05  # for what lies between the samples
        widths: Array = margin * np.abs(self._onto_boundary(self._directions)).max(axis=0)
        return widths

    def radial(self, directions: Array) -> Array:
        return evaluate(self.expression, directions)

    def _normal(self, feet: Array) -> Array:
        directions = unit(feet)
        slopes = np.nan_to_num(np.column_stack([evaluate(slope, directions) for slope in self._slopes]))
        along = (slopes * directions).sum(axis=1) + self.radial(directions)
        return unit(directions * along[:, None] - slopes)

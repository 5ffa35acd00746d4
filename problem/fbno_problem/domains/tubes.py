"""Shapes made of the points within one distance of a core: ball, shell, torus and capsule."""

import math
from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ..arrays import Array
from ..expressions import Expression, apply, squared_length
from ..validation import KeyedError, Real
from . import sampling
from .domain import Domain, Length, Regularity, Surface, paraboloid
from .sampling import norm, sphere, sphere_area, unit


class Tube(Domain):
    @property
    @abstractmethod
    def _thickness(self) -> float:
        """The distance from the core to the boundary."""

    @abstractmethod
    def _core(self, offsets: Array) -> Array:
        """The nearest points of the core."""

    def _across(self, offsets: Array) -> Array:
        """A direction at right angles to the core, for points that lie on it."""
        return unit(offsets)

    def _inside(self, offsets: Array) -> NDArray[np.bool_]:
        return norm(offsets - self._core(offsets)) < self._thickness

    def _nearest(self, offsets: Array) -> tuple[Array, Array]:
        core = self._core(offsets)
        away = offsets - core
        on_core = norm(away) <= 1e-12 * self._thickness  # where `away` is rounding noise
        away[on_core] = self._across(offsets[on_core])
        normals = unit(away)
        return core + self._thickness * normals, normals

    def distance(self, points: Array) -> Array:
        offsets = points - self.origin
        return self._thickness - norm(offsets - self._core(offsets))


def _sphere(radius: float, count: int, dimension: int, seed: int) -> Surface:
    normals = sphere(count, dimension, seed)
    area = sphere_area(dimension) * radius ** (dimension - 1)
    return Surface(radius * normals, normals, np.full(count, area / count))


def _join(*parts: Surface) -> Surface:
    return Surface(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


class Ball(Tube):
    shape: Literal["ball"] = "ball"
    radius: Length

    @property
    def _thickness(self) -> float:
        return self.radius

    @property
    def _half_widths(self) -> Array:
        return np.full(self.dimension, self.radius)

    def _core(self, offsets: Array) -> Array:
        return np.zeros_like(offsets)

    def _boundary(self, count: int, seed: int) -> Surface:
        return _sphere(self.radius, count, self.dimension, seed)

    def _cutoff(self, offsets: list[Expression]) -> Expression:
        return 1 - squared_length(offsets) / self.radius**2


class Shell(Tube):
    shape: Literal["shell"] = "shell"
    inner_radius: Length
    outer_radius: Length

    def _check_shape(self) -> None:
        if self.inner_radius > 0.99 * self.outer_radius:
            reason = f"must be at most 0.99 of outer_radius, which is {self.outer_radius:g}"
            raise KeyedError("inner_radius", reason, self.inner_radius)

    @property
    def _thickness(self) -> float:
        return (self.outer_radius - self.inner_radius) / 2

    @property
    def _half_widths(self) -> Array:
        return np.full(self.dimension, self.outer_radius)

    def _core(self, offsets: Array) -> Array:
        return unit(offsets) * (self.inner_radius + self._thickness)

    def _boundary(self, count: int, seed: int) -> Surface:
        # The inner sphere gets more than its share by area, so that a small hole is still sampled well.
        inner_count = math.ceil(count * self.inner_radius / (self.inner_radius + self.outer_radius))
        inner_count = max(inner_count, count // 8)
        inner = _sphere(self.inner_radius, inner_count, self.dimension, seed)
        outer = _sphere(self.outer_radius, max(count - inner_count, 1), self.dimension, seed)
        return _join(outer, inner._replace(normals=-inner.normals))

    def _cutoff(self, offsets: list[Expression]) -> Expression:
        inner, outer, squared = self.inner_radius**2, self.outer_radius**2, squared_length(offsets)
        return (squared - inner) * (outer - squared) / ((outer - inner) / 2) ** 2


class Torus(Tube):
    """About the z axis."""

    shape: Literal["torus"] = "torus"
    major_radius: Length
    minor_radius: Length

    def _check_shape(self) -> None:
        if self.dimension != 3:
            raise KeyedError("dimension", "a torus has three; in the plane use a shell", self.dimension)
        if self.minor_radius >= self.major_radius:
            reason = f"must be less than major_radius, which is {self.major_radius:g}, to leave a hole"
            raise KeyedError("minor_radius", reason, self.minor_radius)

    @property
    def _thickness(self) -> float:
        return self.minor_radius

    @property
    def _half_widths(self) -> Array:
        return np.asarray(np.array([self.major_radius, self.major_radius, 0]) + self.minor_radius)

    def _core(self, offsets: Array) -> Array:
        return self.major_radius * unit(offsets * [1, 1, 0])

    def _boundary(self, count: int, seed: int) -> Surface:
        around, across = 2 * np.pi * sampling.cube(count, 2, seed).T
        outward = np.column_stack([np.cos(around), np.sin(around), np.zeros(count)])
        normals = np.cos(across)[:, None] * outward + np.sin(across)[:, None] * [0, 0, 1]
        ring = self.major_radius + self.minor_radius * np.cos(across)
        points = self.major_radius * outward + self.minor_radius * normals
        return Surface(points, normals, 4 * np.pi**2 * self.minor_radius * ring / count)

    def _cutoff(self, offsets: list[Expression]) -> Expression:
        major, minor = self.major_radius**2, self.minor_radius**2
        quartic = 4 * major * squared_length(offsets[:2]) - (squared_length(offsets) + (major - minor)) ** 2
        return quartic / (4 * major * minor)


class Capsule(Tube):
    """Along the last axis. `length` is the distance between the caps' centres."""

    shape: Literal["capsule"] = "capsule"
    radius: Length
    length: Annotated[Real, Field(ge=0)]

    @property
    def regularity(self) -> Regularity:
        return "C1" if self.length else "smooth"

    @property
    def _thickness(self) -> float:
        return self.radius

    @property
    def _half_widths(self) -> Array:
        return np.array([*[self.radius] * (self.dimension - 1), self.radius + self.length / 2])

    def _core(self, offsets: Array) -> Array:
        core = np.zeros_like(offsets)
        core[:, -1] = offsets[:, -1].clip(-self.length / 2, self.length / 2)
        return core

    def _across(self, offsets: Array) -> Array:
        return unit(np.zeros_like(offsets))

    def _boundary(self, count: int, seed: int) -> Surface:
        d = self.dimension
        side_area = sphere_area(d - 1) * self.radius ** (d - 2) * self.length
        side_count = math.ceil(count * side_area / (side_area + sphere_area(d) * self.radius ** (d - 1)))
        caps = _sphere(self.radius, max(count - side_count, 1), d, seed)
        caps.points[:, -1] += np.copysign(self.length / 2, caps.normals[:, -1])
        if not side_count:
            return caps
        uniform = sampling.cube(side_count, 1 + sampling.sphere_inputs(d - 1), seed)
        normals = np.zeros((side_count, d))
        normals[:, :-1] = sampling.to_sphere(uniform[:, 1:], d - 1)
        points = self.radius * normals
        points[:, -1] = self.length * (uniform[:, 0] - 0.5)
        return _join(caps, Surface(points, normals, np.full(side_count, side_area / side_count)))

    def _cutoff(self, offsets: list[Expression]) -> Expression:
        """A paraboloid on the inscribed ellipsoid."""
        return apply("max", 0, paraboloid(offsets, self._half_widths))

"""Evenly spread, reproducible points in cubes and on spheres."""

import math

import numpy as np
from scipy.special import ndtri

from ..arrays import Array


def cube(count: int, dimension: int, seed: int = 0) -> Array:
    """A rank-1 lattice in the open unit cube; in two dimensions, Fibonacci's. The seed shifts it."""
    root = 2.0
    for _ in range(60):  # the generalised golden ratio, root^d = root + 1
        root = (1 + root) ** (1 / max(dimension, 2))
    steps = np.array([1 / count, *root ** -np.arange(1.0, dimension)])
    shift = np.random.default_rng(seed).random(dimension) * [1 / count, *[1] * (dimension - 1)]
    points: Array = (np.arange(count)[:, None] * steps + shift) % 1
    return points


def sphere(count: int, dimension: int, seed: int = 0) -> Array:
    """Unit vectors, each standing for an equal area."""
    return to_sphere(cube(count, sphere_inputs(dimension), seed), dimension)


def sphere_inputs(dimension: int) -> int:
    """How many uniform numbers `to_sphere` takes for a point."""
    return dimension - 1 if dimension in (2, 3) else dimension


def to_sphere(uniform: Array, dimension: int) -> Array:
    """Uniform points of a cube to uniform points of the sphere in R^dimension."""
    if dimension not in (2, 3):
        return unit(ndtri(uniform))
    angle = 2 * np.pi * uniform[:, -1]
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    if dimension == 2:
        return circle
    height = 2 * uniform[:, :1] - 1
    return np.hstack([circle * np.sqrt(1 - height**2), height])


def sphere_area(dimension: int) -> float:
    """The area of the unit sphere in R^dimension."""
    return float(2 * math.pi ** (dimension / 2) / math.gamma(dimension / 2))


def norm(vectors: Array) -> Array:
    """Lengths along the last axis."""
    lengths: Array = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return lengths


def unit(vectors: Array) -> Array:
    """Directions along the last axis. The zero vector gets the first axis."""
    lengths = norm(vectors)[..., None]
    first_axis = np.broadcast_to(np.eye(vectors.shape[-1])[0], vectors.shape).copy()
    directions: Array = np.divide(vectors, lengths, out=first_axis, where=lengths > 0)
    return directions

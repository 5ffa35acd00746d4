"""Finite element solutions as plain arrays, which can be evaluated anywhere in the closed domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fbno_problem import Array, Problem
from fbno_problem.domains import unit

from .arrays import Floats, Integers
from .mesh.curved import CurvedMesh
from .mesh.element import HIGHEST_COMPACT_RULE, product_rule, quadrature_rule
from .mesh.probe import Locator, Probe
from .solver.loads import into_domain

# Bounds the memory of an evaluation to little more than that of its result.
POINTS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Part:
    """The members that share a mesh: their rows in the whole, and their coefficients (rows, nodes)."""

    mesh: CurvedMesh
    rows: Integers
    coefficients: Floats

    @cached_property
    def locator(self) -> Locator:
        return Locator(self.mesh)


@dataclass(frozen=True)
class Solutions:
    """Follows `fbno_problem.AnySolutions`. Each part holds the members that share a mesh."""

    problem: Problem
    parts: Sequence[Part]
    error_estimate: Array
    picard_steps: NDArray[np.int64]
    newton_steps: NDArray[np.int64]
    """Zero for a member that Picard's iteration solved."""
    contraction: Array
    grad_error_estimate: Array
    """NaN for a member that was read from a file."""
    stable: NDArray[np.bool_]
    linear_solver: str = "direct"

    @staticmethod
    def join(pieces: Sequence[Solutions], rows: Sequence[Integers]) -> Solutions:
        """One Solutions, in which each piece's members have the given rows."""
        order = np.argsort(np.concatenate(rows))
        names = [name for name, value in vars(pieces[0]).items() if isinstance(value, np.ndarray)]
        arrays: dict[str, Any] = {
            name: np.concatenate([vars(p)[name] for p in pieces])[order] for name in names
        }
        parts = [
            replace(part, rows=own[part.rows])
            for piece, own in zip(pieces, rows, strict=True)
            for part in piece.parts
        ]
        return replace(pieces[-1], parts=parts, **arrays)

    @property
    def mesh(self) -> CurvedMesh:
        """The finest of the members' meshes."""
        return max((part.mesh for part in self.parts), key=lambda mesh: len(mesh.nodes))

    @property
    def details(self) -> dict[str, Any]:
        return {
            "method": "newton" if self.newton_steps.any() else "picard",
            "newton_steps": int(self.newton_steps.max()),
            "degree": self.mesh.degree,
            "cells": len(self.mesh.cells),
            "unknowns": len(self.mesh.nodes),
            "linear_solver": self.linear_solver,
            "half_plane": self.mesh.frame.axial,
            "regularity": self.problem.domain.regularity,
        }

    def evaluate(self, points: ArrayLike, order: int = 0) -> Array:
        """u, its gradient or its Hessian: shape (members, points), then one d for each order."""
        inside = self.problem.domain.require_inside(points)
        d = self.problem.dimension
        rows = inside.reshape(-1, d)
        values = np.empty((len(self.error_estimate), len(rows), *[d] * order))
        for part in self.parts:
            for start in range(0, len(rows), POINTS_AT_ONCE):
                block = slice(start, start + POINTS_AT_ONCE)
                values[part.rows, block] = Probe(part.locator, rows[block]).evaluate(part.coefficients, order)
        return values.reshape(len(values), *np.atleast_2d(inside).shape[:-1], *[d] * order)

    def quadrature(self, count: int) -> tuple[Array, Array]:
        """About `count` points of the closed domain, and weights that add up to its volume.

        It has at least one point in each cell. On a half plane, each point is turned about the axis at random.
        """
        mesh, frame, d = self.mesh, self.mesh.frame, self.mesh.element.dimension
        each = count / len(mesh.cells)
        rules = [quadrature_rule(d, degree) for degree in range(1, HIGHEST_COMPACT_RULE[d] + 1)]
        if each > len(rules[-1][1]):
            rules.append(product_rule(d, round(each ** (1 / d))))
        points, weights = mesh.measure(min(rules, key=lambda rule: abs(len(rule[1]) - each)))
        offsets = frame.embed(points.reshape(-1, d))
        if frame.axial:
            offsets[:, :-1] = offsets[:, :1] * unit(
                np.random.default_rng(0).normal(size=offsets[:, 1:].shape)
            )
        inside = into_domain(self.problem, frame.origin + frame.scale * offsets)
        return np.asarray(inside, dtype=float), np.asarray(weights.ravel() * frame.volume_unit, dtype=float)

    def straight_cells(self) -> tuple[Array, Integers]:
        """The mesh's nodes as points of space, and the straight simplices between them, for pictures."""
        mesh = self.mesh
        cells = mesh.cells[:, mesh.element.subcells()].reshape(-1, mesh.element.dimension + 1)
        return np.asarray(mesh.frame.to_space(mesh.nodes), dtype=float), cells

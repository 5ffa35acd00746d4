"""Radial solutions: the heat flow on finite volumes finds the branch, and spectral elements give the digits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.integrate import LSODA
from scipy.linalg import eigvalsh_tridiagonal, solve_banded
from scipy.sparse.linalg import spsolve

from fbno_problem import Array

from .model import Feature, Field, Model, NoClearTruth, formula

DEGREES = (10, 14)  # the answer has the second, and its error is far below the difference between the two
ELEMENTS = 32  # at least; a front of width 0.02 that no feature announces is then resolved to 1e-9
VOLUMES_PER_ELEMENT = 6
END_OF_TIME = 1e3  # diffusion crosses the domain in a time of 1
FLOW_TOLERANCE = {
    "rtol": 1e-5,
    "atol": 1e-10,
}  # the smallest data are 1e-4, and their growth must be followed
BLOW_UP = 20.0  # no steady state that is drawn comes near this, and exp(V) is still harmless
NUDGE = 0.03  # the data change by this share to see whether the branch is in doubt
SAME_BRANCH = 0.3  # the most, relative to its maximum, that the solution may then move
NEWTON_STEPS, NEWTON_TOLERANCE = (
    30,
    1e-9,
)  # convergence is quadratic, so the step after that would be rounding
COMPLEX_STEP = 1e-30


@dataclass(frozen=True, kw_only=True)
class Radial:
    """V'' + (d - 1) V'/r + alpha(S, V) = f0(S), where S = r^2. The features are centred at the origin."""

    dimension: int
    inner: float = 0.0
    alpha: str = "0"
    f0: str = "0"
    g: str = "0"
    guess: str | None = None
    features: tuple[Feature, ...] = ()

    def linear(self) -> Model:
        """For an alpha that is linear in V, whose one solution need not be stable."""
        return self._polished(np.zeros_like(self._nodes))

    def unique(self) -> Model:
        """For an alpha that falls with V, so that the flow may start anywhere."""
        return self._polished(self._flow(self._at(self.g, self._nodes)))

    def by_heat_flow(self, *, blow_up_is_proof: bool = False) -> Model:
        """The steady state of the flow from `guess`, or from the solution without alpha.

        If alpha is positive, every solution lies above the one without alpha and bounds the flow. Then blow-up
        proves that there is none. The flow keeps order, so the two nudged ones enclose all smaller changes.
        """
        steady, *nudged = (self._flow(self._start(nudge), nudge) for nudge in (0, -NUDGE, NUDGE))
        if steady is None and blow_up_is_proof and all(other is None for other in nudged):
            return Model(**self._problem, solution=None)
        if steady is None or any(other is None for other in nudged):
            raise NoClearTruth("the flow blows up")
        if np.abs(np.array(nudged) - steady).max() > SAME_BRANCH * np.abs(steady).max():
            raise NoClearTruth("slightly different data lead to another branch")
        if not self._is_stable(steady):
            raise NoClearTruth("the flow rests on an unstable state")
        return self._polished(steady)

    @property
    def _problem(self) -> dict:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @staticmethod
    def _at(text: str, radii: Array, nudge: float = 0.0) -> Array:
        return _nudged(formula(text)(S=radii**2) + np.zeros_like(radii), nudge)

    def _slope(self, radii: Array, values: Array) -> Array:
        return np.imag(formula(self.alpha)(S=radii**2, V=values + COMPLEX_STEP * 1j)) / COMPLEX_STEP

    @cached_property
    def _edges(self) -> Array:
        """No element is longer than half its distance from a feature, plus half that feature's width."""
        edges, step = [self.inner], 0.0
        while edges[-1] + step / 2 < 1:
            limits = [(feature.width + abs(edges[-1] - feature.radius)) / 2 for feature in self.features]
            step = min([(1 - self.inner) / ELEMENTS, *limits])
            edges.append(edges[-1] + step)
        return np.array([*edges[:-1], 1.0])

    def _in_elements(self, places: Array) -> Array:
        """Places in [-1, 1], as radii in each element in turn."""
        return (self._edges[:-1, None] + np.diff(self._edges)[:, None] * (places + 1) / 2).ravel()

    @property
    def _free(self) -> slice:
        """The nodes that are not on the boundary."""
        return slice(1 if self.inner else 0, -1)

    # Finite volumes

    @cached_property
    def _nodes(self) -> Array:
        return np.append(self._in_elements(np.linspace(-1, 1, VOLUMES_PER_ELEMENT, endpoint=False)), 1.0)

    @cached_property
    def _laplacian(self) -> tuple[Array, Array]:
        """The weights of each node's inner and outer neighbour."""
        faces = (self._nodes[1:] + self._nodes[:-1]) / 2
        conductances = faces ** (self.dimension - 1) / np.diff(self._nodes)
        volumes = np.diff(np.r_[self.inner, faces, 1] ** self.dimension) / self.dimension
        inward, outward = np.zeros((2, len(volumes)))
        inward[self._free] = (np.r_[0, conductances] / volumes)[self._free]
        outward[self._free] = (np.r_[conductances, 0] / volumes)[self._free]
        return inward, outward

    def _with_boundary(self, inside: Array, radii: Array, nudge: float = 0.0) -> Array:
        values = self._at(self.g, radii, nudge)
        values[self._free] = inside[self._free]
        return values

    def _start(self, nudge: float) -> Array:
        if self.guess:
            return self._with_boundary(self._at(self.guess, self._nodes, nudge), self._nodes, nudge)
        inward, outward = self._laplacian
        diagonal = np.where(outward > 0, -inward - outward, 1)
        load = self._with_boundary(self._at(self.f0, self._nodes, -nudge), self._nodes, nudge)
        return solve_banded((1, 1), [np.roll(outward, 1), diagonal, np.roll(inward, -1)], load)

    def _flow(self, start: Array, nudge: float = 0.0) -> Array | None:
        """The steady state, or None after blow-up. A positive nudge changes all data so as to raise it."""
        (inward, outward), free = self._laplacian, self._free
        alpha, squares, f0 = formula(self.alpha), self._nodes**2, self._at(self.f0, self._nodes, -nudge)

        def rate(_: float, values: Array) -> Array:
            rates, steps = np.zeros_like(values), values[1:] - values[:-1]
            rates[free] = (_nudged(alpha(S=squares, V=values), nudge) - f0)[free]
            rates[:-1] += outward[:-1] * steps
            rates[1:] -= inward[1:] * steps
            return rates

        flow = LSODA(rate, 0, start, END_OF_TIME, lband=1, uband=1, **FLOW_TOLERANCE)
        while flow.status == "running":
            flow.step()
            if np.abs(flow.y).max() > BLOW_UP:
                return None
        if flow.status == "failed":
            raise NoClearTruth("the flow could not be integrated")
        return flow.y

    def _is_stable(self, values: Array) -> bool:
        """The lowest mode of a radial potential is radial, so no other mode need be tried."""
        inward, outward = self._laplacian
        diagonal = (inward + outward - self._slope(self._nodes, values))[self._free]
        beside = -np.sqrt(outward[self._free][:-1] * inward[self._free][1:])
        return bool(eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0] > 0)

    # Spectral elements

    def _polished(self, rough: Array) -> Model:
        coarser, finer = (self._newton(rough, degree) for degree in DEGREES)
        return Model(
            **self._problem,
            solution=of_radius(finer),
            coarser=of_radius(coarser),
            stable=self._is_stable(finer(self._nodes)),
        )

    def _newton(self, rough: Array, degree: int) -> Field:
        """Galerkin's method on continuous piecewise polynomials, from values at the finite volumes' nodes."""
        chebyshev = -np.cos(np.linspace(0, np.pi, degree + 1))
        to_legendre = np.linalg.inv(legendre.legvander(chebyshev, degree))
        gauss, gauss_weights = legendre.leggauss(2 * degree)
        halves, radii = np.diff(self._edges) / 2, self._in_elements(gauss)
        weights = np.outer(halves, gauss_weights).ravel() * radii ** (self.dimension - 1)
        unknowns = degree * np.arange(len(halves))[:, None] + np.arange(degree + 1)
        gather = sparse.eye_array(unknowns.max() + 1, format="csr")[unknowns.ravel()]
        basis, slopes = (
            sparse.kron(
                sparse.diags_array(halves**-order),
                legendre.legval(gauss, legendre.legder(to_legendre, order)).T,
                format="csr",
            )
            @ gather
            for order in (0, 1)
        )
        stiffness = slopes.T @ sparse.diags_array(weights) @ slopes
        nodes, free = np.append(self._in_elements(chebyshev[:-1]), 1.0), self._free
        values = self._with_boundary(np.interp(nodes, self._nodes, rough), nodes)
        for _ in range(NEWTON_STEPS):
            inside = basis @ values
            source = formula(self.alpha)(S=radii**2, V=inside) - self._at(self.f0, radii)
            residual = slopes.T @ (weights * (slopes @ values)) - basis.T @ (weights * source)
            jacobian = stiffness - basis.T @ sparse.diags_array(weights * self._slope(radii, inside)) @ basis
            step = spsolve(jacobian.tocsc()[free, free], residual[free])
            values[free] -= step
            if np.abs(step).max() <= NEWTON_TOLERANCE * np.abs(values).max():
                return _piecewise(self._edges, to_legendre @ values[unknowns].T)
        raise NoClearTruth("Newton's method does not converge")


def _nudged(values: Array, share: float) -> Array:
    return values + share * np.abs(values)


def _piecewise(edges: Array, coefficients: Array) -> Field:
    """A column of Legendre coefficients for each element."""

    def profile(radii: Array) -> Array:
        element = np.searchsorted(edges[1:-1], radii)
        places = 2 * (radii - edges[element]) / np.diff(edges)[element] - 1
        return legendre.legval(places, coefficients[:, element], tensor=False)

    return profile


def of_radius(profile: Field) -> Field:
    return lambda points: profile(np.linalg.norm(points, axis=1))

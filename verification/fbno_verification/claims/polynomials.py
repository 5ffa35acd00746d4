"""Proposition 1 and Corollary 2: ReQU-ResNets compute polynomials exactly, and so are universal."""

import itertools

import numpy as np
import torch
from numpy.polynomial import polynomial

from fbno_operator import PolynomialNetwork
from fbno_problem import Array

from ..measure import Claim, Table
from .rule import CONSTRUCTION, Evidence, verdict

_EXACT = 1e-11
_SHAPES = ((1, 12), (2, 6), (3, 4), (5, 2))  # variables, and the degree in each
_FIT_DEGREES = (2, 4, 8, 12)


def _largest_error(network: PolynomialNetwork, x: Array, truth: Array) -> float:
    return float(np.abs(network(torch.from_numpy(x)).detach().numpy() - truth).max())


def polynomials(evidence: Evidence) -> Claim:
    random, exact, errors = np.random.default_rng(0), [], []
    for variables, degree in _SHAPES:
        terms = {powers: random.normal() for powers in itertools.product(range(degree + 1), repeat=variables)}
        network, x = PolynomialNetwork(terms), random.uniform(-1, 1, (200, variables))
        truth = np.sum([c * (x**powers).prod(axis=1) for powers, c in terms.items()], axis=0)
        errors.append(_largest_error(network, x, truth) / float(np.abs(truth).max()))
        exact.append((variables, degree, network.depth, network.width, errors[-1]))

    x = np.sin(np.pi / 2 * random.uniform(-1, 1, (4000, 2)))
    kinked = np.abs(x[:, 0] - x[:, 1] ** 2) + np.sin(3 * x[:, 1])
    uniform = []
    for degree in _FIT_DEGREES:
        fit = np.linalg.lstsq(polynomial.polyvander2d(x[:, 0], x[:, 1], [degree] * 2), kinked)[0]
        network = PolynomialNetwork(dict(np.ndenumerate(fit.reshape(degree + 1, -1))))
        uniform.append(_largest_error(network, x, kinked))
    holds = max(errors) <= _EXACT and bool((np.diff(uniform) < 0).all())
    by_degree = list(zip(_FIT_DEGREES, uniform, strict=True))
    return Claim(
        name="polynomials",
        statement="ReQU-ResNets compute polynomials exactly",
        where="Proposition 1",
        verdict=verdict(holds, fails=max(errors) > 1e3 * _EXACT),
        paper="exact",
        measured=f"within {max(errors):.0e}, with the four-unit product",
        evidence="Networks are built for random polynomials and compared with direct evaluation. The claim holds if "
        "they agree to rounding, and if the largest error for a continuous function with a kink falls as the degree "
        "rises; that one function illustrates Corollary 2's universality, and does not show it. "
        "The product as printed gives x^2 + xy + y^2, and is replaced by ((x + y)^2 - (x - y)^2) / 4.",
        scope=CONSTRUCTION,
        figures={"error": max(errors)},
        tables=[
            Table(
                "Random polynomials",
                ["variables", "degree in each", "depth", "width", "relative error"],
                exact,
            ),
            Table("abs(x - y^2) + sin(3 y) on the square", ["degree", "largest error"], by_degree),
        ],
    )

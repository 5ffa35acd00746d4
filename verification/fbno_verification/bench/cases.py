"""The built-in cases, each a change to the benchmark family."""

from typing import NamedTuple

from fbno_problem import Ball, Capsule, Domain, Family, Problem, SobolevBall, Torus

_BALL = Ball(radius=1)
_TORUS, _CAPSULE = Torus(major_radius=0.7, minor_radius=0.35), Capsule(radius=0.6, length=1)
_OSCILLATORY = (6.0, 10.0)


class Case(NamedTuple):
    domain: Domain
    k: tuple[float, float] | None = None
    alpha: str | None = None
    fields: SobolevBall | None = None
    """In place of f0 and g."""
    least_eps: float = 1e-6
    """For a smaller eps, no finer reference is to be had within the limit on unknowns."""

    def problem(self, benchmark: Problem) -> Problem:
        family = benchmark.family
        assert family is not None
        problem = benchmark.replace(domain=self.domain, alpha=self.alpha or benchmark.equation.alpha)
        if self.fields:
            return problem.replace(f0="0", g="0", family=Family(size=family.size, sobolev_ball=self.fields))
        ranges = family.parameters | ({"k": self.k} if self.k else {})
        return problem.replace(family=family.model_copy(update={"parameters": ranges}))


CASES = {
    "ball": Case(_BALL, least_eps=1e-8),
    "ball-oscillatory": Case(_BALL, _OSCILLATORY),
    "ball-nonlinear": Case(_BALL, alpha="8*u^2 - 4*u^3"),
    "ball-random-fields": Case(_BALL, fields=SobolevBall(s=1, delta=4)),
    "torus": Case(_TORUS),
    "torus-oscillatory": Case(_TORUS, _OSCILLATORY),
    "capsule": Case(_CAPSULE),
    "capsule-oscillatory": Case(_CAPSULE, _OSCILLATORY),
}
QUICK = ["ball", "torus"]

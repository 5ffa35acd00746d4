"""alpha(x, u) as the polynomial in u that the network holds."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from fbno_problem import Expression, polynomial_in
from fbno_problem.expressions import MAX_DEGREE, ZERO, U, apply

from ..bases import Box, TensorBasis
from ..frozen import Frozen
from .expressions import translate, translate_in_blocks

Pointwise = Callable[[Tensor], Tensor]
"""From u at some fixed points, (batch, points), to alpha there."""

# An approximated alpha holds on the range of u that the samples visit, widened by this factor.
_WIDENING = 1.3
_NARROWEST = 1e-6  # of a polynomial's scale over its centre, so that a constant u is not scaled by rounding
_ROUNDINGS_OF_G = 1e3  # by which a g such as 1 - x^2 - y^2 may miss zero on the boundary
_ROUNDING = 1e-11  # an interpolated coefficient this much smaller than the largest is zero


class Reaction(Frozen, tag="reaction"):
    """The sum of c_h(x) t^h, with t = (u - centre) / radius.

    A polynomial alpha is kept as it is, and any other is interpolated for t in [-1, 1]. The scaling
    keeps both factors of each ReQU product near 1, where it does not cancel.
    """

    centre: float
    radius: float
    size: float
    """The largest abs(c_h)."""
    degree: int
    terms: list[int]
    """The h for which c_h is not zero."""
    constants: list[float | None]
    """For each h, the value of c_h if it does not depend on x."""

    def coefficients(self, alpha: Expression, box: Box, points: Tensor) -> Tensor:
        """c_h at points in box coordinates, shape (degree + 1, points)."""
        values = _coefficients(alpha, box.physical(points), self.centre, self.radius, self.degree)
        return values * values.new_tensor([h in self.terms for h in range(len(values))])[:, None]

    def pointwise(self, coefficients: Tensor) -> Pointwise:
        """The varying part: alpha without c_0."""
        powers = self.radius ** -torch.arange(self.degree + 1).to(coefficients)
        scaled = coefficients * powers[:, None]
        polynomial = horner([c if h > 0 and h in self.terms else None for h, c in enumerate(scaled)])
        return (lambda u: polynomial(u - self.centre)) if self.centre else polynomial

    @property
    def bias_terms(self) -> list[int]:
        """The h whose c_h(x) is a bias function. They follow the constant, which is bias 0."""
        return [h for h in self.terms if self.constants[h] is None]

    @property
    def bias_rank(self) -> int:
        """The functions that the biases add to the network's frame."""
        return 1 + len(self.bias_terms)

    @property
    def bias_parameters(self) -> int:
        return 0


class WaveletReaction(Reaction, tag="wavelet-reaction"):
    """The `paper` build's: each c_h is a row of `expansion`, in the frame that Psi has too."""

    frame: TensorBasis
    expansion: Tensor

    def coefficients(self, alpha: Expression, box: Box, points: Tensor) -> Tensor:
        return self.frame.forward(self.expansion, points)

    @property
    def bias_rank(self) -> int:
        return 0

    @property
    def bias_parameters(self) -> int:
        return self.expansion[self.bias_terms].numel()


def horner(coefficients: Sequence[Tensor | None]) -> Pointwise:
    """The polynomial with these coefficients of 1, u, u^2, ..., where None is zero."""

    def evaluate(u: Tensor) -> Tensor:
        total = None
        for c in reversed(coefficients):
            if total is None:
                total = c
            elif c is None:
                total = total * u
            else:
                total = torch.addcmul(c, total, u)
        return torch.zeros_like(u) if total is None else torch.broadcast_tensors(total, u)[0]

    return evaluate


def exact_alpha(alpha: Expression, points: Tensor) -> Pointwise:
    """alpha itself, at points in the user's coordinates."""
    # As it is written: the expansion of (u - 300)^3 in powers of u would cancel.
    return lambda u: torch.broadcast_tensors(translate_in_blocks(alpha, points, {"u": u}), u)[0]


def undefined(
    alpha: Expression, points: Tensor, boundary: Tensor, u: Tensor, g: Tensor, error: Tensor | float
) -> Tensor:
    """Whether alpha takes the root of a negative number, for each member.

    That is, for g at the boundary points beyond its rounding, or for u at the points beyond its relative `error`.
    """
    roots = (n for n in alpha.nodes if n.op == "sqrt" or (n.op == "pow" and not n.args[1].value.is_integer()))
    failed, size = torch.zeros_like(u[:, 0], dtype=torch.bool), u.abs().amax(dim=1)
    rounding = _ROUNDINGS_OF_G * torch.finfo(u.dtype).eps
    for base in (root.args[0] for root in roots if "u" in root.args[0].symbols):
        for where, values, slack in ((points, u, (error + rounding) * size), (boundary, g, rounding * size)):
            trials = [translate(base, where, {"u": values + side * slack[:, None]}) for side in (-1, 0, 1)]
            failed |= (torch.stack(trials) < 0).all(dim=0).any(dim=1)
    return failed


def _about(alpha: Expression, centre: float) -> list[Expression] | None:
    """A polynomial's coefficients in powers of u - centre. The constants fold first, so an offset cancels exactly."""
    moved = alpha.fold(lambda node, args: apply(node.op, *args) if args else {U: U + centre}.get(node, node))
    return polynomial_in(moved, "u")


def _coefficients(alpha: Expression, points: Tensor, centre: float, radius: float, degree: int) -> Tensor:
    # An operator may hold fewer powers than alpha has, and then interpolates it.
    if (monomials := _about(alpha, centre)) is not None and (not centre or degree + 1 == len(monomials)):
        return torch.stack(
            [translate(a, points, {}).expand(len(points)) * radius**h for h, a in enumerate(monomials)]
        )
    nodes = chebyshev.chebpts1(degree + 1)
    values = translate(alpha, points, {"u": points.new_tensor(centre + radius * nodes)[:, None]})
    # Through Chebyshev coefficients, whose decay hides the large entries of the change to monomials.
    series = points.new_tensor(np.linalg.inv(chebyshev.chebvander(nodes, degree))) @ values
    monomial = np.column_stack(
        [np.pad(chebyshev.cheb2poly(np.eye(h + 1)[h]), (0, degree - h)) for h in range(degree + 1)]
    )
    return (points.new_tensor(monomial) @ series).expand(-1, len(points))


def make_reaction(
    alpha: Expression, points: Tensor, low: float, high: float, tolerance: float | None
) -> Reaction:
    """For u in [low, high]: about the middle, to an absolute `tolerance` if a degree up to the limit gives that.

    Without a tolerance, alpha must be a polynomial, and is kept in the powers of u as the paper has it.
    """
    if tolerance is None:
        monomials = polynomial_in(alpha, "u") or []
        centre, radius = 0.0, max(abs(low), abs(high)) or 1.0
        coefficients = _coefficients(alpha, points, centre, radius, 0)
        terms = [h for h, a in enumerate(monomials) if a is not ZERO]
        uniform = [not a.symbols for a in monomials]
    else:
        centre, radius, coefficients = _approximate(alpha, points, low, high, tolerance)
        sizes = coefficients.abs().amax(dim=1)
        noise = _ROUNDING * sizes.max() if polynomial_in(alpha, "u") is None else 0
        terms = torch.nonzero(sizes > noise)[:, 0].tolist()
        uniform = [alpha.symbols == {"u"}] * len(sizes)
    return Reaction(
        centre=centre,
        radius=radius,
        size=coefficients.abs().max().item() or 1.0,
        degree=len(coefficients) - 1,
        terms=terms,
        constants=[c[0].item() if same else None for c, same in zip(coefficients, uniform, strict=True)],
    )


def _approximate(
    alpha: Expression, points: Tensor, low: float, high: float, tolerance: float
) -> tuple[float, float, Tensor]:
    centre, half = (low + high) / 2, max((high - low) / 2, 1e-3 * abs(high)) or 1e-3
    if (monomials := _about(alpha, centre)) is not None:
        radius = max(_WIDENING * (high - low) / 2, _NARROWEST * abs(centre)) or 1.0
        return centre, radius, _coefficients(alpha, points, centre, radius, len(monomials) - 1)
    t = torch.linspace(-1, 1, 4 * MAX_DEGREE, dtype=points.dtype, device=points.device)[:, None]
    best = (float("inf"), half, points.new_zeros(1, len(points)))
    # The wider range serves more inputs, but alpha may be singular just outside the narrow one.
    # Beside a large offset, the range that suits a constant u is far too wide.
    for radius in dict.fromkeys((_WIDENING * half, half, _WIDENING * (high - low) / 2 or half)):
        truth = translate(alpha, points, {"u": centre + radius * t})
        for degree in range(1, MAX_DEGREE + 1):
            coefficients = _coefficients(alpha, points, centre, radius, degree)
            error = (t ** torch.arange(degree + 1).to(t) @ coefficients - truth).abs().max().item()
            if error <= tolerance:
                return centre, radius, coefficients
            if error < best[0]:
                best = (error, radius, coefficients)
    return centre, *best[1:]

"""Nested iteration (Bornemann and Deuflhard, 1996): early steps on the leading nodes alone, in single precision.

Each later step shrinks an earlier one's error by the contraction factor, so the early steps may be rough. The
result stays within a small share of eps of the layers' own. It serves large batches that need no gradient.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..bases import Linear
from ..budget import CASCADE_SHARE
from ..green import KernelGreen, single_product
from ..network import Pointwise
from .picard import Picard, rms, spectral_radius, tangent

_SHARES = (0.06, 0.1, 0.15, 0.2, 0.27, 0.35, 0.45, 0.55, 0.65, 0.75, 0.87)
"""Of the nodes, that a step may use."""
_SINGLE = 2 * torch.finfo(torch.float32).eps  # a product's rounding, over that of the absolute values
_SLOWEST = 0.8  # with a larger contraction factor, too many steps' errors would pile up


class Cascade:
    """`counts` has the nodes that each step reads, from the last step but one backwards."""

    def __init__(self, green: KernelGreen, counts: Sequence[int]) -> None:
        self._green, self._counts = green, [len(green.grid.nodes), *counts]

    @property
    def memory(self) -> int:
        return 4 * sum(inputs * outputs for outputs, inputs in self._sizes)

    @property
    def _sizes(self) -> list[tuple[int, int]]:
        return list(zip(self._counts, self._counts[1:], strict=False))

    @cached_property
    def _steps(self) -> list[tuple[int, Linear]]:
        """From the first step on: how many nodes it writes, and its G."""
        step, interpolation = self._green.step.matrix, self._green.volume.interpolation

        def product(outputs: int, inputs: int) -> Linear:
            rest = interpolation.prolongation(inputs).to(step) @ step[inputs:, :outputs]
            return single_product(step[:inputs, :outputs] + rest)

        with torch.inference_mode(False), torch.no_grad():
            products = {size: product(*size) for size in set(self._sizes)}
        return [(size[0], products[size]) for size in reversed(self._sizes)]

    def source(self, picard: Picard, alpha: Callable[[int], Pointwise]) -> Tensor:
        """As `picard.source`. `alpha` gives its alpha on the leading nodes."""
        source = picard.forcing[:, : self._counts[-1]]
        for count, green in self._steps:
            source = alpha(count)(green(source).add_(picard.w_g[:, :count])) + picard.forcing[:, :count]
        return source


def plan_cascade(
    green: KernelGreen, picard: Picard, source: Tensor, tolerances: Tensor, steps: int
) -> list[int]:
    """The counts that keep each sample within its share of its relative tolerance; none if they cannot."""
    u, nodes = picard.u(source), source.shape[1]
    contraction = spectral_radius(picard.green, picard.alpha, u).max().item()
    allowed = CASCADE_SHARE * tolerances * rms(u)
    if picard.damping < 1 or not contraction < _SLOWEST:
        return []
    counts, interpolation = [max(round(share * nodes), 1) for share in _SHARES], green.volume.interpolation
    lost = picard.green(interpolation.residuals(source, counts).flatten(0, 1)).view(len(counts), *u.shape)
    signs = u.new_tensor(np.random.default_rng(0).choice([-1, 1], nodes))
    rounded = _SINGLE * picard.green(source.abs()) * signs
    felt = picard.green((tangent(picard.alpha, u) * torch.cat([lost, rounded[None]])).flatten(0, 1))
    *errors, rounding = (rms(felt).view(len(counts) + 1, -1) / allowed).nan_to_num(0).amax(dim=1).tolist()
    if not rounding < 1 - contraction:
        return []
    # Errors of different steps have different patterns, and add as squares.
    factors = (contraction**later * steps**0.5 for later in range(steps - 1))
    return [next((c for c, e in zip(counts, errors, strict=True) if e * f <= 1), nodes) for f in factors]

"""Boys's function F_a(t) (1950), the integral of v^(a - 1) exp(-t v) over 0 < v < 1, in torch.

The potential of the Gaussian exp(-p r^2) in d dimensions is F_(d/2 - 1)(p r^2) / (4 p), and F_a' = -F_(a + 1).
F_0 is infinite, so 1 is taken from its exponential, which changes a potential in the plane only by a constant.
"""

import math
from functools import cache

import numpy as np
import torch
from scipy.special import exp1, gamma, gammainc
from torch import Tensor

from fbno_problem import Array

_FAR = 42  # beyond this t, exp(-t) is lost in rounding and the integral is its own limit
_ROWS_PER_UNIT, _TERMS = 256, 5  # of Taylor's series about the nearest row, whose remainder is then 1e-16
_TERMS_FOR_AUTOGRAD = 7  # two derivatives of the series are as accurate


def boys(a: float, t: Tensor) -> Tensor:
    """For t >= 0 in double precision."""
    if a == 0.5 and not t.requires_grad:
        root = t.clamp(min=1e-300).sqrt_()
        return torch.erf(root).div_(root).mul_(math.sqrt(math.pi))
    scaled = t.clamp(max=_FAR) * _ROWS_PER_UNIT
    rows = scaled.detach().round()
    step, rows = scaled - rows, rows.long()
    *lower, highest = _taylor(a, t.device)[: _TERMS_FOR_AUTOGRAD if t.requires_grad else _TERMS]
    near: Tensor = highest.take(rows)
    for coefficients in reversed(lower):
        near = torch.addcmul(coefficients.take(rows), near, step)
    if not t.numel() or not t.max() > _FAR:
        return near
    beyond = t.clamp(min=_FAR)
    far: Tensor = math.gamma(a) * beyond.rsqrt() ** round(2 * a) if a else -beyond.log() - np.euler_gamma
    return torch.where(t > _FAR, far, near)


@cache
def _taylor(a: float, device: torch.device) -> Tensor:
    """Shape (terms, rows)."""
    t = np.arange(_FAR * _ROWS_PER_UNIT + 1) / _ROWS_PER_UNIT
    terms = [
        _exact(a + k, t) * (-1 / _ROWS_PER_UNIT) ** k / math.factorial(k) for k in range(_TERMS_FOR_AUTOGRAD)
    ]
    with torch.inference_mode(False):
        return torch.tensor(np.array(terms), device=device)


def _exact(a: float, t: Array) -> Array:
    # Below 1 the closed forms cancel or divide by zero, and the power series converges fast.
    small, large, powers = t[t < 1], t[t >= 1], range(0 if a else 1, 20)
    series = sum((-small) ** k / (math.factorial(k) * (a + k)) for k in powers)
    closed = gamma(a) * gammainc(a, large) / large**a if a else -exp1(large) - np.log(large) - np.euler_gamma
    return np.concatenate([series, closed])

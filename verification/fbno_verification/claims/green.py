"""Section 2.2: the two parts of the Green function."""

import numpy as np
import torch
from torch import Tensor

from fbno_operator.bases import DEFAULT_ORDER, Geometry, make_frame
from fbno_operator.construct import ranks_up_to
from fbno_operator.green import Expansion, Placement, Spacing, fundamental_solution
from fbno_problem import Ball

from ..measure import Claim, Plot, Series, Table, divisors, slope
from .curves import before_saturation
from .rule import Evidence, verdict
from .sweeps import SWEEP_WAVELETS, summarise

_DEPTHS = (0.4, 0.3, 0.22, 0.16, 0.12, 0.09)
_POLES = 2500  # enough for a charge at the least depth
_BUMPS, _BUMP_RADIUS = 48, 0.25  # the radius is in box half-widths, and a few cells of the grid


def smooth_psi(evidence: Evidence) -> Claim:
    """Psi(., y) is minus the harmonic function with the boundary values of Phi(. - y)."""
    geometry = Geometry(Ball(radius=1), np.eye(3))
    harmonics = Placement(geometry, Spacing.even(geometry, _POLES)).harmonics(1e-6)
    direction = torch.tensor([0.6, 0.48, 0.64], dtype=torch.float64)
    charges = torch.outer(1 - direction.new_tensor(_DEPTHS), direction)
    phi = fundamental_solution(1.0, 3) / torch.cdist(charges, geometry.box.physical(harmonics.points))
    strengths = harmonics.strengths(phi @ harmonics.analysis)
    diagonal = harmonics.poles(strengths, geometry.box(charges)).diagonal().tolist()
    exact = [1 / (4 * np.pi * (1 - (1 - depth) ** 2)) for depth in _DEPTHS]
    power = slope(np.log(_DEPTHS), np.log(diagonal))
    assert power is not None
    rows = [(f"{d:g}", f"{-x:.4f}", f"{-y:.4f}") for d, x, y in zip(_DEPTHS, diagonal, exact, strict=True)]
    series = [Series("measured", _DEPTHS, diagonal), Series("closed form", _DEPTHS, exact, guide=True)]
    return Claim(
        name="smooth_psi",
        statement="Psi is smooth on D x D, up to the boundary",
        where="Eq. (4), Lemmas 5 and 6",
        verdict=verdict(holds=power.low > -0.1, fails=power.high < -0.5),
        paper="Psi(x, x) is bounded",
        measured=f"Psi(x, x) ~ distance^{power}",
        evidence="Psi(x, x) is computed by the operator's boundary fit on the unit ball, at points that approach "
        "the boundary. The claim is contradicted if it grows faster than the inverse square root of the distance. "
        "Kelvin's closed form, -1 / (4 pi (1 - |x|^2)), stands beside it.",
        figures={"exponent": power.value},
        scope="the unit ball",
        tables=[Table("Psi on the diagonal", ["distance to the boundary", "measured", "closed form"], rows)],
        plots=[Plot("Psi on the diagonal", "distance to the boundary", "-Psi(x, x)", series)],
    )


def convolution_needed(evidence: Evidence) -> Claim:
    """Each part of the Green layer is taken away in turn."""
    level = evidence.setup.levels["adapted"][-1]
    geometry, green = level.factory.geometry, level.factory.level.green
    green = green.replace(volume=green.volume.convolution_only())
    points = torch.from_numpy(geometry.interior(3000, seed=5))
    centres = torch.from_numpy(geometry.interior(_BUMPS, seed=6)) * (1 - _BUMP_RADIUS)
    sources = {
        "this family": level.factory.sources,
        "bumps": (1 - (torch.cdist(centres, green.grid.nodes) / _BUMP_RADIUS) ** 2).relu() ** 3,
    }
    curves, least, alone = [], [], {}
    for name, source in sources.items():
        whole, psi = green.solve(source), green.psi(source)
        scales = torch.from_numpy(divisors(_norms(whole.at(points)).numpy()))
        alone[name] = _worst(psi.at(points), scales)
        for label, field in (("with", psi), ("without", whole)):
            evidence.setup.progress(
                f"expanding the Green layer in wavelets, {label} its convolution, for {name}"
            )
            frame = make_frame(geometry.dimension, SWEEP_WAVELETS, DEFAULT_ORDER, 1)
            expansion = Expansion(geometry, green, frame, field.at)
            projected, exact = expansion.project(field.at), field.at(points)
            errors = {
                n: _worst(expansion.frame(n)(projected(n), points) - exact, scales)
                for n in ranks_up_to(expansion.size)
            }
            curves.append(before_saturation(f"{name}, {label} it", errors))
            least.append(errors[expansion.size])
    table, plot = summarise("The convolution taken away", "sources", curves)
    columns = ["sources", "relative L2 error of Phi alone"]
    gains = [least[1] / least[0], least[3] / least[2]]
    return Claim(
        name="convolution",
        statement="Wavelets approximate the singular part badly, so the convolution is needed",
        where="Section 2.2",
        verdict=verdict(holds=min(gains) > 10, fails=max(gains) < 2),
        paper="slow without it",
        measured=f"without it the error is {gains[0]:.0f} times larger on this family, "
        f"and {gains[1]:.0f} times on bumps",
        evidence="With the convolution, N wavelets must hold Psi applied to the sources. Without it they must hold "
        "all of G applied to them, and the best N-term error bounds that of any kernel in the frame from below. The "
        "claim holds if, with all the wavelets, that error is ten times larger for both kinds of source.",
        figures={"gain_on_family": gains[0], "gain_on_bumps": gains[1]},
        scope="our wavelets, on these sources",
        tables=[table, Table("The finite-rank part taken away", columns, list(alone.items()))],
        plots=[plot],
    )


def _norms(values: Tensor) -> Tensor:
    return values.square().mean(dim=1).sqrt()


def _worst(errors: Tensor, scales: Tensor) -> float:
    return (_norms(errors) / scales).max().item()

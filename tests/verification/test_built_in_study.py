"""The built-in study is a fair test: every part of the operator matters to it."""

import numpy as np
import torch

import fbno
from fbno_operator.construct import OperatorFactory
from fbno_operator.evaluate.inputs import Inputs


def test_it_contracts_moderately_and_needs_psi_f0_g_and_alpha():
    study = fbno.example("ball")
    assert study.size >= 32
    assert study.family.sobolev_ball.modes >= 50
    assert np.abs(study.gamma).min() > 0
    operator = OperatorFactory.on_grid(study, range(4), 3e-3, True, lambda _: None, 30_000).converged()
    points = study.domain.interior(500)
    given = {"parameters": Inputs.of_members(study, range(32)).parameters}
    solutions = operator.solve(study.f0, study.g, **given)
    assert 0.2 <= np.median(solutions.contraction) <= solutions.contraction.max() <= 0.4

    green = operator.green
    no_psi = green.replace(volume=green.volume.convolution_only()).truncated(0)
    u, given = solutions(points), given | {"check": False}
    for dropped in (
        operator.replace(green=no_psi)(study.f0, study.g, points, **given),
        operator(0, study.g, points, **given),
        operator(study.f0, 0, points, **given),
        operator(study.f0, study.g, points, alpha=[0], **given),
    ):
        assert torch.median((dropped - u).norm(dim=1) / u.norm(dim=1)) > 0.05

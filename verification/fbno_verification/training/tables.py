"""Definition 3's fixed linear maps as dense matrices, with which a training step is a few products."""

from typing import NamedTuple

import torch
from torch import Tensor

from fbno_operator import NeuralOperator
from fbno_operator.bases import Combination
from fbno_operator.evaluate import Function, Inputs, Parameters
from fbno_operator.frozen import Frozen, kept
from fbno_operator.green import PaperGreen


def paper_green(operator: NeuralOperator) -> PaperGreen:
    assert isinstance(operator.green, PaperGreen)
    return operator.green


class Tabulation(NamedTuple):
    """A column for each of the grid's inner nodes, and then for each output point.

    The grid's boundary nodes are left out: no integral of the `paper` build reads them.
    """

    points: Tensor
    """In the user's coordinates, with a row for each column."""
    convolution: Tensor
    """From a source at the nodes to Phi * source, in the unit of potentials."""
    frame: Tensor
    """The orthonormal frame's functions."""
    extension: Tensor
    """From g at the boundary points to S_gamma(g)."""


class FixedParts(Frozen, tag="scaffold"):
    """What training leaves alone: the grid, Phi, the frame and S_gamma of an operator, and some units.

    In these units every weight is of order one, whatever the problem's own units, so one learning rate
    serves all weights and all problems.
    """

    operator: NeuralOperator
    orthonormal: Tensor
    """Combines the wavelets, which are nearly dependent on the domain, into orthonormal functions."""
    f0_unit: float
    u_unit: float
    potential_unit: float
    """The size of G 1."""

    @property
    def green(self) -> PaperGreen:
        return paper_green(self.operator)

    @property
    def nodes(self) -> int:
        return self.operator.green.grid.inner

    def table(self, points: Tensor) -> Tabulation:
        """For output points in the box's coordinates. The last table is kept, since points are often reused."""
        last = self._last_table()
        if not (last and torch.equal(last[0][0], points)):
            with torch.inference_mode(False), torch.no_grad():
                last[:] = [(points.clone(), self._table(points.clone()))]
        return last[0][1]

    @kept()
    def _last_table(self) -> list[tuple[Tensor, Tabulation]]:
        return []

    @kept()
    def _unit_responses(self) -> tuple[Combination, Combination]:
        """Phi * the unit source at each node, and S_gamma of the unit value at each boundary point."""
        green, like = self.green, self.orthonormal
        strengths = green.extend(torch.eye(len(green.harmonics.points)).to(like))
        return green.volume(torch.eye(self.nodes).to(like)), green.harmonic(strengths)

    def _table(self, points: Tensor) -> Tabulation:
        everywhere = torch.cat([self.green.grid.nodes[: self.nodes], points])
        potentials, extensions = self._unit_responses()
        return Tabulation(
            self.operator.box.physical(everywhere),
            potentials.at(everywhere) / self.potential_unit,
            self.orthonormal @ self.green.wavelets.frame.matrix(everywhere).T,
            extensions.at(everywhere),
        )

    def channels(self, f0: Function, g: Function, table: Tabulation, parameters: Parameters | None) -> Tensor:
        """The network's input (f0, w_g) in their units, shape (2, members, columns)."""
        inputs = Inputs(self.operator.problem, f0, g, None, parameters)
        data = inputs.at(table.points, self.operator.own_points[1])
        return torch.stack([data.f0 / self.f0_unit, data.g @ table.extension / self.u_unit])

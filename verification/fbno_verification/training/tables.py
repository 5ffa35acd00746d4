"""Definition 3's fixed linear maps as dense matrices, with which a training step is a few products."""

from typing import NamedTuple

import torch
from torch import Tensor

from fbno_operator import NeuralOperator
from fbno_operator.inputs import Function, Inputs, Parameters
from fbno_operator.stored import Stored
from fbno_operator.tensor_basis import TensorBasis


class Tabulation(NamedTuple):
    """A column for each of the grid's inner nodes, and then for each output point.

    The grid's rim is left out: no integral of the `paper` build reads it.
    """

    points: Tensor
    """In the user's coordinates, with a row for each column."""
    convolution: Tensor
    """From a source at the nodes to Phi * source, in the unit of potentials."""
    frame: Tensor
    """The orthonormal frame's functions."""
    extension: Tensor
    """From g at the boundary points to S_gamma(g)."""


class Scaffold(Stored):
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
    def frame(self) -> TensorBasis:
        assert self.operator.green.wavelets is not None
        return self.operator.green.wavelets.frame

    @property
    def nodes(self) -> int:
        return self.operator.green.grid.inner

    def table(self, points: Tensor) -> Tabulation:
        """For output points in the box's coordinates. The last table is kept, since points are often reused."""
        last: list[tuple[Tensor, Tabulation]] = self.derived("last", list)
        if not (last and torch.equal(last[0][0], points)):
            with torch.inference_mode(False), torch.no_grad():
                last[:] = [(points.clone(), self._table(points.clone()))]
        return last[0][1]

    def _table(self, points: Tensor) -> Tabulation:
        green = self.operator.green
        everywhere = torch.cat([green.grid.nodes[: self.nodes], points])
        potentials = self.derived("Phi", lambda: green.convolve(torch.eye(self.nodes).to(points)))
        harmonics = self.derived("S", lambda: green.extend(torch.eye(len(green.harmonics.points)).to(points)))
        return Tabulation(
            self.operator.box.physical(everywhere),
            green.at(potentials, everywhere) / self.potential_unit,
            self.orthonormal @ self.frame.matrix(everywhere).T,
            green.harmonics.poles(harmonics, everywhere),
        )

    def channels(self, f0: Function, g: Function, table: Tabulation, parameters: Parameters | None) -> Tensor:
        """The network's input (f0, w_g) in their units, shape (2, members, columns)."""
        operator = self.operator
        inputs = Inputs(operator.problem, f0, g, None, parameters)
        source, boundary = inputs.batched(
            inputs.sample("f0", inputs.f0, table.points, 0),
            inputs.sample("g", inputs.g, operator.box.physical(operator.green.harmonics.points), 0),
        )
        return torch.stack([source / self.f0_unit, boundary @ table.extension / self.u_unit])

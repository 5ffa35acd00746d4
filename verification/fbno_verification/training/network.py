"""The Definition 3 network with every weight free: the layers, the kernel's c_nm and the biases' expansions."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fbno_operator import CNO, NeuralOperator
from fbno_operator.bases import uniform
from fbno_operator.evaluate import Function, Parameters
from fbno_operator.network import Integrals, Layer, Weights
from fbno_problem import InputError, Problem

from .loop import ALL, Predict
from .tables import FixedParts

_POINTS_AT_ONCE, _MEMBERS_AT_ONCE = 4096, 8  # bound the tables' memory, and keep the channels in cache
_APART = 0.1  # about the size of G v over that of Phi * v


class TrainedOperator(nn.Module):
    """From (f0, g) to u. Unlike a constructed operator, it has no estimate of its error.

    Its weights are held in the fixed parts' units, and `network()` gives them in the problem's own.
    """

    def __init__(self, fixed: FixedParts, layers: Sequence[Weights], kernel: Tensor, biases: Tensor) -> None:
        super().__init__()
        self.scaffold = fixed  # its key in a state_dict
        self.layers = nn.ModuleList(map(Layer, layers))
        self.kernel = nn.Parameter(kernel)
        self.biases = nn.Parameter(biases)

    @property
    def fixed(self) -> FixedParts:
        return self.scaffold

    @property
    def problem(self) -> Problem:
        """The one that it was trained for."""
        return self.fixed.operator.problem

    @property
    def _layers(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def forward(
        self, f0: Function, g: Function, points: ArrayLike, *, parameters: Parameters | None = None
    ) -> Tensor:
        """u at points (count, d), shape (members, count). f0 and g are numbers, expressions or callables."""
        t = torch.atleast_2d(self.fixed.operator.to_box(points)).detach()
        if t.ndim != 2:
            raise InputError(f"points have the shape {tuple(t.shape)}, but need (count, d)")
        columns = []
        for block in t.split(_POINTS_AT_ONCE):
            table = self.fixed.table(block)
            channels = self.fixed.channels(f0, g, table, parameters).split(_MEMBERS_AT_ONCE, dim=1)
            columns.append(torch.cat([self._run(v, table.convolution, table.frame) for v in channels]))
        return torch.cat(columns, dim=1)

    def prepare(self, f0: Function, g: Function, points: ArrayLike) -> Predict:
        table, nodes = self.fixed.table(self.fixed.operator.to_box(points)), self.fixed.nodes
        channels, every = (
            self.fixed.channels(f0, g, table, None),
            torch.arange(len(table.points)).to(table.points.device),
        )
        by_column = table.convolution.T.contiguous()

        def predict(members: Tensor | slice, outputs: Tensor | slice = ALL) -> Tensor:
            columns = torch.cat([every[:nodes], every[nodes:][outputs]])
            convolution, frame = by_column.index_select(0, columns).T, table.frame[:, columns]
            blocks = channels[:, members].index_select(2, columns).split(_MEMBERS_AT_ONCE, dim=1)
            return torch.cat([self._run(v, convolution, frame) for v in blocks])

        return predict

    def _run(self, v: Tensor, convolution: Tensor, frame: Tensor) -> Tensor:
        integrals, biases = self.layer_arguments(convolution, frame)
        for layer in self._layers:
            v = layer(v, integrals, biases)
        return v[0, :, self.fixed.nodes :] * self.fixed.u_unit

    def layer_arguments(self, convolution: Tensor, frame: Tensor) -> tuple[Integrals, Tensor]:
        """A layer's integrals and bias functions, from a table's columns."""
        nodes = self.fixed.nodes
        biases = torch.cat([torch.ones_like(frame[:1]), self.biases @ frame])
        moments = (self.kernel @ frame[:, :nodes]).T / nodes

        def integrals(functions: Tensor) -> tuple[Tensor, Tensor]:
            """Phi and Psi largely cancel, so the weights of the two are made to move mostly together."""
            sources = functions[..., :nodes]
            convolved = sources @ convolution
            return _APART * convolved, torch.add(sources @ moments @ frame, convolved, alpha=1 - _APART)

        return integrals, biases

    def network(self) -> CNO:
        """The same network as Definition 3's own layers, in the problem's units."""
        return self._in_problem_units()[1]

    def layer_by_layer(
        self, f0: Function, g: Function, points: ArrayLike, *, parameters: Parameters | None = None
    ) -> Tensor:
        """u from `network()`, with no table."""
        operator, network = self._in_problem_units()
        return operator.layer_by_layer(f0, g, points, parameters=parameters, network=network)

    @torch.no_grad()
    def _in_problem_units(self) -> tuple[NeuralOperator, CNO]:
        fixed, count = self.fixed, len(self.biases)
        operator, change = fixed.operator, fixed.orthonormal
        c = kernel_unit(fixed) * change.T @ self.kernel @ change
        green = fixed.green.replace(wavelets=fixed.green.wavelets.replace(coefficients=c))
        network = CNO(green, [])
        layers = copy.deepcopy(self._layers)
        network.layers.extend(layers)
        for layer in layers:
            layer.convolution.copy_(torch.lerp(layer.kernel, layer.convolution, _APART))
            layer.read.div_(fixed.potential_unit)
        for reading in (layers[0].weight, layers[0].read, layers[0].skip):
            if reading is not None:
                reading.div_(reading.new_tensor([fixed.f0_unit, fixed.u_unit]))
        for writing in (layers[-1].weight, layers[-1].convolution, layers[-1].kernel, layers[-1].bias):
            writing.mul_(fixed.u_unit)
        # An operator takes its bias functions from its reaction, where they began as alpha's coefficients.
        reaction = operator.reaction.replace(
            frame=green.wavelets.frame,
            expansion=self.biases @ change,
            terms=list(range(count)),
            constants=[None] * count,
        )
        return operator.replace(green=green, reaction=reaction), network

    @property
    def details(self) -> dict[str, Any]:
        return {
            "build": "trained",
            "depth": len(self.layers),
            "width": max(max(layer.weight.shape) for layer in self._layers),
            "rank": len(self.kernel),
            "lifting": self.fixed.operator.lifting,
            "parameters": sum(weights.numel() for weights in self.parameters()),
        }

    def __repr__(self) -> str:
        return f"TrainedOperator({', '.join(f'{key}={value}' for key, value in self.details.items())})"


def kernel_unit(fixed: FixedParts) -> float:
    """A table's moments are means over the nodes, and the operator's are means over the whole box."""
    return fixed.potential_unit * math.prod(uniform(fixed.green.grid).shape) / fixed.nodes

"""The Definition 3 network with every weight free: the layers, the kernel's c_nm and the biases' expansions."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fbno_operator import CNO, NeuralOperator
from fbno_operator.inputs import Function, Parameters
from fbno_operator.network import Layer
from fbno_operator.requ import Weights, requ
from fbno_problem import InputError, Problem

from .loop import ALL, Predict
from .tables import Scaffold

_POINTS_AT_ONCE, _MEMBERS_AT_ONCE = 4096, 8  # bound the tables' memory, and keep the channels in cache
_APART = 0.1  # about the size of G v over that of Phi * v

Activation = Callable[[Layer, Tensor], Tensor]


class TrainedOperator(nn.Module):
    """From (f0, g) to u. Unlike a constructed operator, it has no estimate of its error.

    Its weights are held in the scaffold's units, and `network()` gives them in the problem's own.
    """

    def __init__(self, scaffold: Scaffold, layers: Sequence[Weights], kernel: Tensor, biases: Tensor) -> None:
        super().__init__()
        self.scaffold = scaffold
        self.layers = nn.ModuleList(map(Layer, layers))
        self.kernel = nn.Parameter(kernel)
        self.biases = nn.Parameter(biases)

    @property
    def problem(self) -> Problem:
        """The one that it was trained for."""
        return self.scaffold.operator.problem

    @property
    def _layers(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def forward(
        self, f0: Function, g: Function, points: ArrayLike, *, parameters: Parameters | None = None
    ) -> Tensor:
        """u at points (count, d), shape (members, count). f0 and g are numbers, expressions or callables."""
        t = torch.atleast_2d(self.scaffold.operator.to_box(points)).detach()
        if t.ndim != 2:
            raise InputError(f"points have the shape {tuple(t.shape)}, but need (count, d)")
        columns = []
        for block in t.split(_POINTS_AT_ONCE):
            table = self.scaffold.table(block)
            channels = self.scaffold.channels(f0, g, table, parameters).split(_MEMBERS_AT_ONCE, dim=1)
            columns.append(torch.cat([self._run(v, table.convolution, table.frame) for v in channels]))
        return torch.cat(columns, dim=1)

    def prepare(self, f0: Function, g: Function, points: ArrayLike) -> Predict:
        table, nodes = self.scaffold.table(self.scaffold.operator.to_box(points)), self.scaffold.nodes
        channels, every = self.scaffold.channels(f0, g, table, None), torch.arange(len(table.points))

        def predict(members: Tensor | slice, outputs: Tensor | slice = ALL) -> Tensor:
            columns = torch.cat([every[:nodes], every[nodes:][outputs]])
            convolution, frame = by_column.index_select(0, columns).T, table.frame[:, columns]
            blocks = channels[:, members].index_select(2, columns).split(_MEMBERS_AT_ONCE, dim=1)
            return torch.cat([self._run(v, convolution, frame) for v in blocks])

        by_column = table.convolution.T.contiguous()
        return predict

    def _run(self, v: Tensor, convolution: Tensor, frame: Tensor) -> Tensor:
        preactivation = self.preactivation(convolution, frame)
        for layer in self._layers:
            v = activate(layer, preactivation(layer, v), v)
        return v[0, :, self.scaffold.nodes :] * self.scaffold.u_unit

    def preactivation(self, convolution: Tensor, frame: Tensor) -> Activation:
        """W v + K_conv v + K_N v + b, for channels of the shape (channels, members, columns)."""
        nodes = self.scaffold.nodes
        biases = torch.cat([torch.ones_like(frame[:1]), self.biases @ frame])
        moments = (self.kernel @ frame[:, :nodes]).T / nodes

        def total(layer: Layer, v: Tensor) -> Tensor:
            weights: Tensor = layer.weight
            if len(layer.read):
                sources = _mix(layer.read, v)[..., :nodes]
                v = torch.cat([v, sources @ convolution, sources @ moments @ frame])
                weights = torch.cat([weights, _convolution(layer), layer.kernel], dim=1)
            return _mix(weights, v) + (layer.bias @ biases)[:, None]

        return total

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
        scaffold, count = self.scaffold, len(self.biases)
        operator, change = scaffold.operator, scaffold.orthonormal
        assert operator.green.wavelets is not None
        c = kernel_unit(scaffold) * change.T @ self.kernel @ change
        green = operator.green.replace(wavelets=operator.green.wavelets.replace(coefficients=c))
        network = CNO(green, [])
        layers = copy.deepcopy(self._layers)
        network.layers.extend(layers)
        for layer in layers:
            layer.convolution.copy_(_convolution(layer))
            layer.read.div_(scaffold.potential_unit)
        for reading in (layers[0].weight, layers[0].read, layers[0].skip):
            if reading is not None:
                reading.div_(reading.new_tensor([scaffold.f0_unit, scaffold.u_unit]))
        for writing in (layers[-1].weight, layers[-1].convolution, layers[-1].kernel, layers[-1].bias):
            writing.mul_(scaffold.u_unit)
        # An operator takes its bias functions from its reaction, where they began as alpha's coefficients.
        reaction = operator.reaction.replace(
            frame=scaffold.frame,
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
            "lifting": self.scaffold.operator.lifting,
            "parameters": sum(weights.numel() for weights in self.parameters()),
        }

    def __repr__(self) -> str:
        return f"TrainedOperator({', '.join(f'{key}={value}' for key, value in self.details.items())})"


def activate(layer: Layer, total: Tensor, v: Tensor) -> Tensor:
    return total if layer.skip is None else requ(total) + _mix(layer.skip, v)


def kernel_unit(scaffold: Scaffold) -> float:
    """A table's moments are means over the nodes, and the operator's are means over the whole box."""
    return scaffold.potential_unit * math.prod(scaffold.operator.green.grid.shape) / scaffold.nodes


def _convolution(layer: Layer) -> Tensor:
    """Phi and Psi largely cancel, so the weights of the two are made to move mostly together."""
    return torch.lerp(layer.kernel, layer.convolution, _APART)


def _mix(weights: Tensor, v: Tensor) -> Tensor:
    return (weights @ v.flatten(1)).view(-1, *v.shape[1:])

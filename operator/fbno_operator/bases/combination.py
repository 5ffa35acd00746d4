"""What a basis offers, and functions as linear combinations of several bases."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor

from ..frozen import Frozen
from .grid import Nodes

Linear = Callable[[Tensor], Tensor]
"""From (batch, inputs) to (batch, outputs)."""
Derivative = tuple[int, ...]
"""The axes to differentiate along: () for values, (0, 2) for a mixed second derivative."""


class Basis(Frozen):
    """Functions on the box. A new one needs only `forward`; the other methods are chances to be faster."""

    def forward(self, coefficients: Tensor, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Sums with coefficients (batch, size) at scattered points, shape (batch, points)."""
        raise NotImplementedError

    def tabulated(self, points: Tensor) -> Linear:
        """From coefficients to values, at points that are used again and again."""
        return partial(self.forward, points=points)

    def on_grid(self, coefficients: Tensor, grid: Nodes, derivative: Derivative = ()) -> Tensor:
        """At a grid's inner nodes."""
        return self.forward(coefficients, grid.nodes[: grid.inner], derivative)

    def on_nodes(self, coefficients: Tensor, grid: Nodes) -> Tensor:
        """At all the nodes."""
        return self.forward(coefficients, grid.nodes)


@dataclass(frozen=True)
class Combination:
    """A batch of functions on the whole closed domain: for each basis, coefficients (batch, size)."""

    terms: Mapping[Basis, Tensor]

    def __add__(self, other: Combination) -> Combination:
        terms = dict(self.terms)
        for basis, coefficients in other.terms.items():
            terms[basis] = terms[basis] + coefficients if basis in terms else coefficients
        return Combination(terms)

    def __getitem__(self, rows: slice) -> Combination:
        return Combination({basis: coefficients[rows] for basis, coefficients in self.terms.items()})

    def at(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Shape (batch, points)."""
        return add_up(basis(part, points, derivative) for basis, part in self.terms.items())

    def on(self, grid: Nodes) -> Tensor:
        """Shape (batch, nodes)."""
        return add_up(basis.on_nodes(part, grid) for basis, part in self.terms.items())

    def gradient(self, grid: Nodes) -> Tensor:
        """In box coordinates, at the inner nodes. Shape (batch, nodes, d)."""

        def along(axis: int) -> Tensor:
            return add_up(basis.on_grid(part, grid, (axis,)) for basis, part in self.terms.items())

        return torch.stack([along(axis) for axis in range(grid.nodes.shape[1])], dim=2)


def add_up(terms: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, terms)

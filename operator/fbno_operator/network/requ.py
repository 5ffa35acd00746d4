"""Proposition 1: ReQU-ResNets compute polynomials exactly.

    t^2 = ReQU(t) + ReQU(-t),        a b = ((a + b)^2 - (a - b)^2) / 4

The paper's three-unit product gives a^2 + a b + b^2; this one has four units.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from fbno_problem import InputError

Kind = Literal["channel", "green", "bias"]
Exponents = tuple[int, ...]


def requ(t: Tensor) -> Tensor:
    return torch.relu(t).square()


@dataclass(frozen=True)
class Form:
    """What a unit can read: a sum of the last layer's channels, their Green potentials, and bias functions."""

    weights: Mapping[tuple[Kind, int], float] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: Kind, index: int) -> Form:
        return cls({(kind, index): 1.0})

    def only(self, kind: Kind) -> Form:
        return Form({key: weight for key, weight in self.weights.items() if key[0] == kind})

    def potential(self) -> Form:
        """G applied to a form that has only channels."""
        return Form({("green", index): weight for (_, index), weight in self.weights.items()})

    def __add__(self, other: Form) -> Form:
        sums = {
            key: self.weights.get(key, 0) + other.weights.get(key, 0)
            for key in {**self.weights, **other.weights}
        }
        return Form({key: weight for key, weight in sums.items() if weight})

    def __mul__(self, factor: float) -> Form:
        return Form({key: weight * factor for key, weight in self.weights.items() if factor})

    def __sub__(self, other: Form) -> Form:
        return self + other * -1


NOTHING = Form()
CONSTANT = Form.of("bias", 0)


class Weights(NamedTuple):
    """One layer: ReQU(channel @ v + green @ G v + bias @ b) + skip @ v. The last has no ReQU and no skip."""

    channel: Tensor
    green: Tensor
    bias: Tensor
    skip: Tensor | None


class Circuit:
    """Lays out layers, unit by unit. Each method takes forms in the last layer and returns one in the next."""

    def __init__(self, inputs: int, biases: int = 1) -> None:
        self.layers: list[Weights] = []
        self._width, self._biases = inputs, biases
        self._units: list[tuple[Form, Form]] = []

    def _unit(self, activated: Form, skipped: Form = NOTHING) -> Form:
        self._units.append((activated, skipped))
        return Form.of("channel", len(self._units) - 1)

    def carry(self, form: Form) -> Form:
        """The same value one layer on. Biases can be read anywhere, so only channels take a unit."""
        channels = form.only("channel")
        return form.only("bias") + (self._unit(NOTHING, channels) if channels.weights else NOTHING)

    def square(self, form: Form, plus: Form = NOTHING) -> Form:
        return self._unit(form, plus.only("channel")) + self._unit(form * -1) + plus.only("bias")

    def product(self, a: Form, b: Form, plus: Form = NOTHING) -> Form:
        return (self.square(a + b, plus * 4) - self.square(a - b)) * 0.25

    def _matrix(self, forms: Sequence[Form], kind: Kind) -> Tensor:
        matrix = torch.zeros(len(forms), self._biases if kind == "bias" else self._width, dtype=torch.float64)
        for row, form in enumerate(forms):
            for (_, column), weight in form.only(kind).weights.items():
                matrix[row, column] = weight
        return matrix

    def _weights(self, forms: Sequence[Form], skip: Tensor | None) -> Weights:
        return Weights(
            self._matrix(forms, "channel"), self._matrix(forms, "green"), self._matrix(forms, "bias"), skip
        )

    def end_layer(self) -> None:
        activated, skipped = zip(*self._units, strict=True)
        self.layers.append(self._weights(activated, self._matrix(skipped, "channel")))
        self._width, self._units = len(activated), []

    def finish(self, output: Form) -> list[Weights]:
        return [*self.layers, self._weights([output], None)]

    def polynomial(
        self, terms: Mapping[Exponents, Form], variables: Sequence[Form], kept: Sequence[Form] = ()
    ) -> tuple[Form, Sequence[Form]]:
        """The sum of coefficient * monomial, and the forms `kept`, after the layers that it takes.

        Estrin's scheme, one variable after another: each layer pairs the coefficients of x^(2k) and
        x^(2k+1) and squares x, so degree H takes ceil(log2(H + 1)) layers.
        """
        variables = list(variables)
        for axis in range(len(variables)):
            while any(exponents[axis] for exponents in terms):
                pairs: dict[Exponents, list[Form]] = {}
                for exponents, coefficient in terms.items():
                    half, odd = divmod(exponents[axis], 2)
                    halved = (*exponents[:axis], half, *exponents[axis + 1 :])
                    pairs.setdefault(halved, [NOTHING, NOTHING])[odd] = coefficient
                x = variables[axis]
                terms = {
                    exponents: self.product(odd, x, plus=even) if odd.weights else self.carry(even)
                    for exponents, (even, odd) in pairs.items()
                }
                if any(exponents[axis] for exponents in terms):
                    variables[axis] = self.square(x)
                variables[axis + 1 :] = map(self.carry, variables[axis + 1 :])
                kept = [self.carry(form) for form in kept]
                self.end_layer()
        return next(iter(terms.values()), NOTHING), kept


class PolynomialNetwork(nn.Module):
    """The ReQU-ResNet of Definition 5 that equals a polynomial on all of R^d.

    >>> PolynomialNetwork({(2, 1): 3.0, (0, 0): 1.0})(torch.tensor([[2.0, 5.0]], dtype=torch.float64)).item()
    61.0
    """

    def __init__(self, coefficients: Mapping[Exponents, float]) -> None:
        super().__init__()
        lengths = {len(exponents) for exponents in coefficients}
        if len(lengths) != 1 or any(power < 0 for exponents in coefficients for power in exponents):
            raise InputError(
                "each monomial needs one exponent of 0 or more for each variable, as in {(2, 1): 3.0}"
            )
        variables = [Form.of("channel", i) for i in range(lengths.pop())]
        circuit = Circuit(len(variables))
        scale = max(map(abs, coefficients.values())) or 1.0
        terms = {exponents: CONSTANT * (c / scale) for exponents, c in coefficients.items() if c}
        layers = circuit.finish(circuit.polynomial(terms, variables)[0] * scale)
        self.weights = nn.ParameterList(layer.channel for layer in layers)
        self.biases = nn.ParameterList(layer.bias[:, 0] for layer in layers)
        self.skips = nn.ParameterList(layer.skip for layer in layers[:-1])

    @property
    def depth(self) -> int:
        return len(self.weights)

    @property
    def width(self) -> int:
        return max(int(max(weight.shape)) for weight in self.weights)

    def forward(self, x: Tensor) -> Tensor:
        """Values at points (..., d)."""
        for weight, bias, skip in zip(self.weights, self.biases, self.skips, strict=False):
            x = requ(x @ weight.T + bias) + x @ skip.T
        values: Tensor = (x @ self.weights[-1].T + self.biases[-1])[..., 0]
        return values

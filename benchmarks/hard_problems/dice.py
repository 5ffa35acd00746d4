"""Random draws for one problem."""

import numpy as np

from fbno_problem import Array

Range = tuple[float, float]
EPS = {2: (1e-3, 1e-4, 1e-5, 1e-6), 3: (1e-2, 1e-3, 1e-4)}
DEGREE = 7  # of the finite elements whose cost the ranges are set for
DIGITS = 3  # so that a printed problem can be read


def short(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


class Dice:
    def __init__(self, seed: int, index: int, dimension: int) -> None:
        self.dimension = dimension
        self._random = np.random.default_rng([seed, index])
        self.eps = self.choice(*EPS[dimension])

    def uniform(self, low: float, high: float) -> float:
        return short(self._random.uniform(low, high))

    def log_uniform(self, plane: Range, space: Range | None = None) -> float:
        """From the second range in three dimensions, if there is one."""
        limits = space if space and self.dimension == 3 else plane
        return short(np.exp(self._random.uniform(*np.log(limits))))

    def thickness(self, plane: Range, space: Range) -> float:
        """Of a layer, front or ring, whose cells are many. It grows as eps falls, so that their number does not."""
        thinnest, thickest = space if self.dimension == 3 else plane
        return self.log_uniform((thinnest * (max(EPS[self.dimension]) / self.eps) ** (1 / DEGREE), thickest))

    def signed(self, low: float, high: float) -> float:
        """Of either sign, and log-uniform in size."""
        return self.choice(-1, 1) * self.log_uniform((low, high))

    def choice[T](self, *options: T) -> T:
        return options[self._random.integers(len(options))]

    def chance(self, probability: float) -> bool:
        return bool(self._random.random() < probability)

    def rotation(self) -> Array:
        return np.linalg.qr(self._random.normal(size=(self.dimension, self.dimension)))[0]

    def direction(self) -> Array:
        vector = self._random.normal(size=self.dimension)
        return vector / np.linalg.norm(vector)

    def vector(self, shortest: float, longest: float) -> Array:
        return np.array([short(entry) for entry in self.uniform(shortest, longest) * self.direction()])

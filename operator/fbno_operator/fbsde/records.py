"""What a simulation returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fbno_problem import Array


def standard_error(samples: Array) -> Array:
    """Of the mean over the last axis. NaN for a single sample."""
    if samples.shape[-1] < 2:
        return np.full(samples.shape[:-1], np.nan)
    return np.asarray(samples.std(axis=-1, ddof=1) / np.sqrt(samples.shape[-1]))


@dataclass(frozen=True)
class Exits:
    """When and where each path stopped: on the boundary if `finished`, or else inside, at the horizon."""

    exit_times: Array
    exit_points: Array
    finished: NDArray[np.bool_]

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, key.name) for part in batches]) for key in fields(cls)))

    def __len__(self) -> int:
        return len(self.exit_times)

    @property
    def unfinished(self) -> int:
        return int((~self.finished).sum())

    @property
    def mean_exit_time(self) -> float:
        """An unfinished path counts with the horizon, so with any of those this is a lower bound."""
        return float(self.exit_times.mean())

    @property
    def mean_exit_time_stderr(self) -> float:
        return float(standard_error(self.exit_times))


@dataclass(frozen=True)
class Paths(Exits):
    """Whole paths, one after another without padding. `rows(i)` picks out path i, from its start to its exit."""

    lengths: NDArray[np.int64]
    """The number of rows of each path."""
    t: Array
    X: Array
    dW: Array
    """W's increment from each row to the next: up to the exit in a path's last step, and zero after it."""

    @property
    def first(self) -> NDArray[np.int64]:
        """The row at which each path starts."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def last(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - 1

    def rows(self, path: int) -> slice:
        return slice(int(self.first[path]), int(self.last[path]) + 1)

    def head(self, count: int) -> Paths:
        """The first `count` paths, or all if there are fewer."""
        rows = self.lengths[:count].sum()
        exits = self.exit_times[:count], self.exit_points[:count], self.finished[:count]
        return Paths(*exits, self.lengths[:count], self.t[:rows], self.X[:rows], self.dW[:rows])

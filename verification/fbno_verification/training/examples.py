"""Reference solutions to learn from, and others to be judged on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

import torch
from torch import Tensor

from fbno_problem import Array, InputError, Problem, Progress

from ..batch import FamilyDataset, FamilyFile, ground_truth
from ..measure import divisors, relative_errors
from ..protocol import Data, inputs
from ..score import SCORED_MEMBERS

MEMBERS = 128
MAX_MEMBERS = 20_000  # all are held in memory, at some 100 kB each
REFERENCE_EPS = 1e-4  # a tenth of what training reaches
_POINTS, _LEAST_POINTS, _MOST_POINTS = 2048, 64, 8192
_HELD_OUT_EVERY = 4  # one point in so many, and at most one of a file's members in so many


@dataclass(frozen=True)
class Examples:
    """Some members' u at evenly spread points."""

    problem: Problem
    members: list[int]
    points: Array
    u: Tensor

    @property
    def inputs(self) -> tuple[Data, Data]:
        return inputs(self.problem, self.members)

    @property
    def size(self) -> float:
        """The root mean square of u."""
        return self.u.square().mean().sqrt().item()

    @property
    def scales(self) -> Tensor:
        """What makes each member's misfit relative, shape (members, 1)."""
        return torch.from_numpy(divisors(self.u.square().mean(dim=1, keepdim=True).sqrt().numpy()))

    def first(self, count: int) -> Examples:
        return Examples(self.problem, self.members[:count], self.points, self.u[:count])

    def error(self, u: Tensor) -> float:
        """The worst member's own relative L2 error, as in the rate study."""
        return float(relative_errors(u.numpy(force=True), self.u.numpy()).max())


def make_examples(
    problem: Problem,
    members: int | None = None,
    held_out: int | None = None,
    data: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> tuple[Examples, Examples]:
    """The training examples and the held-out ones, which share neither a member nor a point.

    The first members are held out, because those are the ones that `fbno verify` scores.
    """
    if problem.family is None:
        raise InputError("training needs many solutions, and the problem has no [family] table; add one")
    if data is None:
        held_out = held_out or SCORED_MEMBERS
        chosen = list(range(held_out + (members or MEMBERS)))
        problem, points = _with_size(problem, len(chosen)), problem.domain.interior(_POINTS)
        try:
            u = torch.tensor(ground_truth(problem, chosen, REFERENCE_EPS, None, progress).evaluate(points))
        except ImportError as error:
            raise InputError(f"the reference needs FEniCSx ({error}); use ./run, or give --data") from None
    else:
        FamilyFile(data).require(problem, solver="reference")
        stored = FamilyDataset(data)
        held_out = held_out or max(min(SCORED_MEMBERS, len(stored) // _HELD_OUT_EVERY), 1)
        count = held_out + (members or min(max(len(stored) - held_out, 1), MAX_MEMBERS))
        if count > len(stored) or len(stored.points) < _LEAST_POINTS:
            raise InputError(
                f"{data}: has {len(stored)} solved members at {len(stored.points)} points, and this training "
                f"needs {count} members and {_LEAST_POINTS} points; store more, or ask for fewer members"
            )
        kept = slice(None, None, math.ceil(len(stored.points) / _MOST_POINTS))
        chosen, points = stored.members[:count].tolist(), stored.points[kept].numpy()
        batches = torch.utils.data.DataLoader(torch.utils.data.Subset(stored, range(count)), MEMBERS)
        u = torch.cat([batch["u"][:, kept] for batch in batches])
    return _split(problem, chosen, points, u, held_out)


def _with_size(problem: Problem, size: int) -> Problem:
    """A member depends on the seed and its index alone, so a family can be continued."""
    assert problem.family is not None
    if size <= problem.size:
        return problem
    if type(problem) is not Problem:
        raise InputError(f"the problem lists {problem.size} members, and this training needs {size}")
    return problem.replace(family=problem.family.model_dump(exclude_none=True) | {"size": size})


def _split(
    problem: Problem, members: Sequence[int], points: Array, u: Tensor, held_out: int
) -> tuple[Examples, Examples]:
    unseen = (torch.arange(len(points)) % _HELD_OUT_EVERY == 0).numpy()
    training = Examples(problem, list(members[held_out:]), points[~unseen], u[held_out:, ~unseen])
    if not training.size:
        raise InputError("every solution is zero, so there is nothing to learn; give f0 or g other values")
    return training, Examples(problem, list(members[:held_out]), points[unseen], u[:held_out, unseen])

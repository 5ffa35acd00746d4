"""Records of how operators did: one score, a training run, the comparison with the FNO, and the benchmark."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .norms import Error


@dataclass(frozen=True)
class Score:
    eps: float
    errors: dict[str, Error]
    judged: list[str]
    """The norms in which eps was asked for."""
    members: list[int]
    reference_error: float
    """The reference's estimate of its own relative L2 error."""
    details: dict[str, Any]
    """The operator's build and sizes, each None unless it tells them."""

    def reached(self, norm: str) -> bool:
        """With the reference's own error counted against the operator."""
        return self.errors[norm].worst + self.reference_error <= self.eps

    @property
    def met(self) -> bool:
        return all(map(self.reached, self.judged))

    def worst_member(self, norm: str) -> int:
        return self.members[int(np.argmax(self.errors[norm].members))]

    @property
    def summary(self) -> str:
        found = ", ".join(
            f"{self.errors[norm].worst:.2e} in {norm} (member {self.worst_member(norm)})"
            for norm in self.judged
        )
        noun = "members" if len(self.members) > 1 else "member"
        return (
            f"the operator {'meets' if self.met else 'misses'} eps = {self.eps:g}: its worst relative error "
            f"over {len(self.members)} {noun} is {found}, against a reference "
            f"with an estimated error of {self.reference_error:.1e}"
        )


@dataclass(frozen=True)
class Reading:
    """The worst relative errors at one step of a training run."""

    step: int
    seconds: float
    training_error: float
    held_out_error: float


@dataclass(frozen=True)
class ModelScore:
    """One model of the comparison with the FNO."""

    name: str
    error: float
    """Relative L2, of the worst held-out member."""
    rough_error: float
    parameters: int
    training_seconds: float
    """Of construction, for a model that is not trained."""
    inference_seconds: float
    """For each member."""
    members: int
    """Those it was trained on."""
    history: list[Reading]


@dataclass(frozen=True)
class Comparison:
    rows: list[ModelScore]
    ratios: dict[str, dict[str, float]]
    """For each of our rows, the FNO's figures divided by its own."""
    fno_by_members: list[ModelScore]
    setup: dict[str, Any]


@dataclass(frozen=True)
class Timing:
    """One method of the benchmark, at one eps."""

    case: str
    eps: float
    method: str
    setting: str
    error: float
    """The largest relative L2 error among the members that are compared with the truth."""
    seconds_per_member: float
    """In a batch of `timed_members`."""
    seconds_alone: float
    setup_seconds: float
    peak_megabytes: float
    timed_members: int
    """1,024, or a whole number of blocks for a slow method that solves a block at a time."""
    refused: int
    """Of those, how many got no answer, as when the method's check asks for a finer setting."""
    contraction: float
    """The case's median factor, by the reference."""
    against: str | None = None
    """The checked reference for a checked method, and for any other the fastest unchecked finite elements."""
    speedup: float | None = None
    """That method's time for a member over this one's."""
    break_even: int | None = None
    """The size of family from which this method's total time is below that one's."""
    over_reference: float | None = None
    """The unchecked reference's time for a member over this method's."""

"""What a study finds, as plain records. rates.json holds them, and the reports only show them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

Verdict = Literal["supported", "contradicted", "undecided"]
Cell = str | int | float | None


def as_json(records: object, indent: int | None = None) -> bytes:
    """Dataclasses as objects, and whatever is not finite as null."""
    return to_json(records, indent=indent, inf_nan_mode="null")


@dataclass(frozen=True)
class ErrorParts:
    """The parts of a row's error. Each is the difference that one approximation makes, in the row's norm."""

    depth: float
    rank: float
    grid: float
    reference: float


@dataclass(frozen=True)
class RateRow:
    """The smallest network found for one eps, and its error on the held-out members."""

    build: str
    norm: str
    eps: float
    reached: bool
    error: float
    median_error: float | None
    absolute_error: float | None
    median_absolute_error: float | None
    picard_steps: int
    depth: int
    width: int
    rank: int
    ranks: dict[str, int]
    lifting: int
    parameters: int
    nodes: int
    s_gamma_rank: int
    seconds_per_member: float
    limit: str = ""
    """Why eps was not reached."""
    on_floor: bool = False
    """Whether the grid's or the reference's error is over a fifth of eps."""
    budget: ErrorParts | None = None
    interval: tuple[float, float] | None = None
    """For an error that is a mean over paths, its 95% confidence interval."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def of[T](cls, title: str, records: Iterable[T], columns: Mapping[str, Callable[[T], Cell]]) -> Table:
        """A row for each record. `columns` gives each heading with how its cell is read."""
        return cls(title, list(columns), [[read(record) for read in columns.values()] for record in records])


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    guide: bool = False
    """A line to compare with, and not a measurement."""


@dataclass(frozen=True)
class Plot:
    """Both axes are logarithmic unless `linear` names them."""

    title: str
    x: str
    y: str
    series: list[Series]
    linear: str = ""


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    where: str
    verdict: Verdict
    paper: str
    """The paper's rate."""
    measured: str
    evidence: str
    """What was measured, and the rule that turned it into the verdict."""
    figures: dict[str, float] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    scope: str = "this family"
    """What the verdict is about. It says nothing beyond that."""


@dataclass(frozen=True)
class Check:
    """A test of the study itself. If one fails, no verdict stands."""

    name: str
    value: float
    bound: float
    passed: bool

    @classmethod
    def of(cls, name: str, value: float, bound: float) -> Check:
        return cls(name, float(value), float(bound), bool(value <= bound))


@dataclass(frozen=True)
class Assumption:
    name: str
    status: Literal["met", "violated", "unchecked"]
    reason: str
    defines_class: bool = True
    """Whether it concerns the problem. A claim is contradicted only by a problem that meets all of these."""


@dataclass(frozen=True)
class WorstMember:
    """The largest L2 error of one network: among the drawn members, and after a search."""

    build: str
    eps: float
    drawn: float
    searched: float
    """Against the converged operator, which guided the search."""
    confirmed: float
    """The same member, against the reference."""
    parameters: dict[str, float]


@dataclass(frozen=True)
class Study:
    problem: dict[str, Any]
    claims: list[Claim]
    checks: list[Check]
    rows: list[RateRow]
    worst_members: list[WorstMember]
    assumptions: list[Assumption]
    reference: dict[str, Any]
    members: dict[str, list[int]]
    run: dict[str, Any]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

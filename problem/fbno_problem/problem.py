"""A validated problem: a domain, an equation on it, and perhaps a family of data."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from .arrays import Array
from .domains import Domain, as_domain
from .equation import Equation
from .errors import InputError
from .expressions import Expression, U, apply, coordinates, derivative, evaluate, parse
from .families import Family, RandomFields, Rows, arranged, names_of
from .screening import require_defined
from .validation import KeyedError, Validated


class Problem(Validated):
    """The three tables of a problem file. `alpha`, `f0` and `g` are their parsed expressions."""

    domain: Annotated[SerializeAsAny[Domain], BeforeValidator(as_domain)]
    equation: Equation
    family: Family | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        gamma, d = self.equation.gamma, self.dimension
        if isinstance(gamma, tuple) and len(gamma) != d:
            raise KeyedError("equation.gamma", f"must be {d} by {d} in {d} dimensions", [*map(list, gamma)])
        _ = self.alpha, self.f0, self.g, self.guess  # parse now, so that a Problem that exists is a valid one
        return self

    @property
    def dimension(self) -> int:
        return self.domain.dimension

    @property
    def size(self) -> int:
        """The number of members. A problem without a family has one."""
        return self.family.size if self.family else 1

    @cached_property
    def gamma(self) -> Array:
        matrix = np.array(self.equation.gamma)
        return np.asarray((matrix + matrix.T) / 2 if matrix.ndim else matrix * np.eye(self.dimension))

    @cached_property
    def alpha(self) -> Expression:
        return self._read("alpha")

    @cached_property
    def exact(self) -> Expression | None:
        return None if self.equation.exact is None else self._read("exact")

    @cached_property
    def guess(self) -> Expression | None:
        return None if self.equation.guess is None else self._read("guess")

    @cached_property
    def f0(self) -> Expression:
        if self.exact is None:
            return self._read("f0") + self._random_part("f0")
        names, exact = coordinates(self.dimension), self.exact
        slopes = [derivative(exact, name) for name in names]
        terms = [
            float(entry) * derivative(slopes[i], names[j]) for (i, j), entry in np.ndenumerate(self.gamma)
        ]
        try:
            reaction = self.alpha.fold(
                lambda node, args: apply(node.op, *args) if args else {U: exact}.get(node, node)
            )
            source = require_defined(apply("add", reaction, *terms), self.domain, self._ranges, False)
        except InputError as error:
            raise KeyedError(
                "equation.exact", f"the f0 derived from it {error}", self.equation.exact
            ) from None
        return source + self._random_part("f0")

    @cached_property
    def g(self) -> Expression:
        return (self.exact or self._read("g")) + self._random_part("g")

    @property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        return self.family.parameters if self.family else {}

    @property
    def parameter_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each named parameter."""
        return self._ranges

    def _read(self, key: str) -> Expression:
        return self.parse(key, getattr(self.equation, key), self._ranges)

    def parse(self, key: str, text: str | None, ranges: Mapping[str, tuple[float, float]]) -> Expression:
        """Text as the value of a key of [equation], checked on this domain for these parameter ranges."""
        try:
            expression = parse("0" if text is None else text, self.dimension, ["u", *ranges])
            if key != "alpha" and "u" in expression.symbols:
                raise InputError("only alpha may depend on u")
            if key == "alpha" and expression.symbols & ranges.keys():
                raise InputError("a family shares one alpha, so its parameters may appear only in f0 and g")
            return require_defined(expression, self.domain, ranges, on_boundary=key == "g")
        except InputError as error:
            raise KeyedError(f"equation.{key}", str(error), text) from None

    @cached_property
    def _fields(self) -> RandomFields | None:
        ball = self.family and self.family.sobolev_ball
        return RandomFields(ball, self.domain) if ball else None

    def _random_part(self, field: str) -> Expression | float:
        return self._fields.expression(field) if self._fields else 0.0

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The symbols of f0 and g that differ between members. Sorted, so their order in a file is free."""
        return self._fields.names if self._fields else tuple(sorted(self._ranges))

    def parameters(self, members: Iterable[int]) -> Rows:
        """A row of parameter values for each member, which depends on the seed and its index alone."""
        indices = list(members)
        for index in indices:
            if not 0 <= index < self.size:
                raise InputError(f"there is no member {index}: the members are 0 to {self.size - 1}")
        values, names = np.array([self._member(index) for index in indices]), self.parameter_names
        return Rows.of(values.reshape(len(indices), len(names)), names)

    def rows(self, given: object) -> Rows:
        """A user's parameter values as a new array (members, P), with the columns `parameter_names`.

        They come as a mapping from names to numbers or sequences, a list of mappings, a table with named
        columns, or rows of `parameters`. Unnamed rows are refused unless they have only one reading.
        """
        names = self.parameter_names
        return Rows.of(arranged(given, names, not self.family or self.family.declared_in_order), names)

    def _columns(self, rows: object) -> Array:
        """As `rows`, but a plain array is the solvers' own, whose columns are `parameter_names`."""
        own = isinstance(rows, np.ndarray) and names_of(rows) is None and not np.iscomplexobj(rows)
        return np.asarray(rows if own else self.rows(rows))

    def named(self, rows: object) -> dict[str, Array]:
        """Rows of parameter values as symbols (members, 1), which broadcast against points."""
        return dict(zip(self.parameter_names, self._columns(rows).T[:, :, None], strict=True))

    def values(self, expression: Expression, points: Array, rows: object) -> Array:
        """An expression at points (count, d), for these rows of parameter values: shape (members, count)."""
        return evaluate(expression, points, self.named(rows)) + np.zeros((len(self._columns(rows)), 1))

    def _member(self, index: int) -> Array:
        random = np.random.default_rng([self.family.seed if self.family else 0, index])
        if self._fields:
            return self._fields.draw(random)
        low, high = self._limits
        return np.asarray(low + (high - low) * random.random(len(low)))

    @cached_property
    def _limits(self) -> Array:
        return np.array([self._ranges[name] for name in self.parameter_names]).reshape(-1, 2).T

    def admissible(self, rows: object) -> Array:
        """Rows of parameter values, moved to where the family's members can be."""
        values, fields = self._columns(rows), self._fields
        moved = np.array([fields.rescale(row) for row in values]) if fields else values.clip(*self._limits)
        return moved if values is rows else Rows.of(moved, self.parameter_names)

    def with_members(self, rows: object) -> Problem:
        """The same problem, whose members have these parameter values and are not drawn. See `rows`."""
        values = self.rows(rows).tolist()
        return _Listed(domain=self.domain, equation=self.equation, family=self.family, listed=values)

    def require_same_equation(self, other: Problem) -> None:
        """Raise InputError unless an operator that was made for this problem serves the other too."""
        for name, same in (
            ("domain", self.domain.same_set(other.domain)),
            ("gamma", self.gamma.tolist() == other.gamma.tolist()),
            ("alpha", self.alpha is other.alpha),
            ("guess", self.guess is other.guess),
        ):
            if not same:
                raise InputError(f"the operator was built for another {name}; build one for this problem")

    def replace(self, **changes: object) -> Problem:
        """The same problem with other tables, or with other keys of [equation]."""
        tables = {key: changes.pop(key, getattr(self, key)) for key in Problem.model_fields}
        tables["equation"] = Equation.model_validate(tables["equation"]).model_dump() | changes
        if isinstance(tables["family"], dict) and self.family and not self.family.declared_in_order:
            return Problem.from_tables(tables)  # the table may be a dump of this family's
        return Problem.model_validate(tables)

    @cached_property
    def text(self) -> str:
        """Canonical JSON: files that differ only in layout, comments or order give the same text."""
        return json.dumps(self.model_dump(mode="json", exclude_none=True, by_alias=True), sort_keys=True)

    def for_report(self) -> dict[str, Any]:
        """The tables as JSON values. A report is shared, so a solid's folder is left out."""
        tables: dict[str, Any] = json.loads(self.text)
        if "path" in tables["domain"]:
            tables["domain"]["path"] = Path(tables["domain"]["path"]).name
        return tables

    @staticmethod
    def from_text(text: str) -> Problem:
        return Problem.from_tables(json.loads(text))

    @staticmethod
    def from_tables(tables: Mapping[str, Any]) -> Problem:
        """A problem from the stored tables of `text`, which no longer show the parameters' declared order."""
        tables = dict(tables)
        if "rows" in tables:
            tables["listed"] = tables.pop("rows")
        problem = (_Listed if "listed" in tables else Problem)(**tables)
        return problem.model_copy(update={"family": problem.family and problem.family.without_order()})


class _Listed(Problem):
    listed: tuple[tuple[float, ...], ...] = Field(serialization_alias="rows")

    @property
    def size(self) -> int:
        return len(self.listed)

    @property
    def parameter_ranges(self) -> dict[str, tuple[float, float]]:
        columns = dict(zip(self.parameter_names, np.array(self.listed).T, strict=True))
        return {name: (columns[name].min(), columns[name].max()) for name in self._ranges}

    def _member(self, index: int) -> Array:
        return np.array(self.listed[index])

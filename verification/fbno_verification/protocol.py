"""What anyone's operator must do to be measured here.

    operator = factory(problem)
    u = operator(f0, g, points)        # shape (members, points)

`f0` and `g` are functions from points (count, d) to values (members, count), so a model samples them
wherever it likes. `points` is a NumPy array, or a tensor if the operator is a torch module.
"""

import inspect
import pkgutil
import sys
import traceback
from annotationlib import Format
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fbno_problem import Array, InputError, Problem, SolveError
from fbno_problem.domains import show_point
from fbno_problem.errors import quote
from fbno_problem.validation import real_array


@dataclass(frozen=True)
class Data:
    """Some members' f0 or g, as a function on all of space. Tensors give tensors, and arrays arrays.

    f0 is zero outside the closed domain, and g has its value at the nearest boundary point. So a model on
    a box can sample both, and cannot read a manufactured solution out of g's formula.
    """

    problem: Problem
    name: Literal["f0", "g"]
    parameters: Array
    """A row for each member. `parameters["k"]` is the column of the parameter k."""

    def __call__(self, points: Any) -> Any:
        problem, domain = self.problem, self.problem.domain
        given = real_array(_plain(points), f"the points of {self.name}")
        if given.shape[-1:] != (domain.dimension,):
            raise InputError(
                f"{self.name} was asked for points of the shape {given.shape}, but needs (..., {domain.dimension})"
            )
        rows = given.reshape(-1, domain.dimension)
        if self.name == "f0":
            values = np.where(domain.contains(rows), problem.values(problem.f0, rows, self.parameters), 0.0)
        else:
            feet = domain.nearest(rows).points
            away = np.linalg.norm(feet - rows, axis=1, keepdims=True) > domain.tolerance * domain.size
            values = problem.values(problem.g, np.where(away, feet, rows), self.parameters)
        values = values.reshape(len(values), *given.shape[:-1])
        if isinstance(points, Tensor):
            return torch.from_numpy(values).to(points if points.is_floating_point() else points.double())
        return values


def inputs(problem: Problem, members: Sequence[int]) -> tuple[Data, Data]:
    """The f0 and g that an operator is given for these members."""
    parameters = problem.parameters(members)
    return Data(problem, "f0", parameters), Data(problem, "g", parameters)


class Operator(Protocol):
    """One that also takes the keyword `order`, 1 or 2, can be measured in the norms with derivatives."""

    def __call__(self, f0: Any, g: Any, points: Any, /) -> Any: ...


def make_operator(spec: str, problem: Problem) -> Operator:
    """Import `module:factory`, from the current folder or the installed packages, and call it."""
    module, _, name = spec.rpartition(":")
    if not module or not name:
        raise InputError(f"operator = {quote(spec)}: must be module:factory, as in my_model:make")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).resolve().parent, Path(module).stem
    if str(folder) not in sys.path:  # and it stays, for what the model imports later
        sys.path.insert(0, str(folder))
    with _blamed(f"operator = {quote(spec)}: cannot be imported from {folder} or the installed packages"):
        factory = pkgutil.resolve_name(f"{module}:{name}")
    with _blamed(f"operator = {quote(spec)}: {name}(problem) failed"):
        operator: Operator = factory(problem)
    if not callable(operator):
        raise InputError(
            f"operator = {quote(spec)}: {name}(problem) returned {quote(operator)}, but must return a "
            "function of (f0, g, points)"
        )
    return operator


def gives_derivatives(operator: Operator) -> bool:
    try:
        function = operator.forward if isinstance(operator, nn.Module) else operator
        return "order" in inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    except ValueError:  # compiled code has no signature
        return False


def require_suited(operator: Operator, problem: Problem) -> None:
    """Refuse an operator whose attribute `problem`, or that of its method's owner, is another equation."""
    made_for = getattr(getattr(operator, "__self__", operator), "problem", None)
    if isinstance(made_for, Problem):
        made_for.require_same_equation(problem)


def apply(operator: Operator, f0: Data, g: Data, points: Array, order: int = 0) -> Array:
    """The operator's u or a derivative of it, checked: shape (members, points), then a d for each order."""
    require_suited(operator, f0.problem)
    if order and not gives_derivatives(operator):
        raise InputError(
            "a norm with derivatives needs an operator with the keyword order, as in operator(f0, g, points, "
            "order=1); add it, or choose another norm"
        )
    shape = (len(f0.parameters), len(points), *[points.shape[1]] * order)
    keywords = {"order": order} if order else {}
    with _blamed("operator(f0, g, points) failed"):
        given = operator(f0, g, _as_wanted(operator, points), **keywords)
        values = np.asarray(_plain(given))
    if values.dtype.kind not in "fiu":
        raise InputError(f"the operator returned {quote(given)}, but must return an array of real numbers")
    if values.shape != shape and (1, *values.shape) != shape:
        raise InputError(
            f"the operator returned the shape {values.shape}, but must return {shape}: "
            f"a row for each of the {shape[0]} members, with an entry for each of the {shape[1]} points"
        )
    values = values.reshape(shape).astype(float)
    if len(bad := np.argwhere(~np.isfinite(values))):
        raise SolveError(
            f"the operator returned {len(bad)} values that are not finite, first {values[tuple(bad[0])]} in row "
            f"{bad[0, 0]} at the point {show_point(points[bad[0, 1]])}; it must answer on the whole closed domain"
        )
    return values


def _as_wanted(operator: Operator, points: Array) -> Array | Tensor:
    """A copy, which the operator may overwrite: for a module, with its weights' precision and device."""
    if not isinstance(operator, nn.Module):
        return points.copy()
    weights = (w for w in chain(operator.parameters(), operator.buffers()) if w.is_floating_point())
    tensor = torch.tensor(points)
    return tensor.to(next(weights, tensor))


def _plain(values: Any) -> Any:
    if not isinstance(values, Tensor):
        return values
    return (values.double() if values.is_floating_point() else values).numpy(force=True)


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    """Turn a failure of the user's code into one line that says where it was."""
    try:
        yield
    except SolveError:
        raise
    except (Exception, SystemExit) as error:  # a model's sys.exit(0) must not pass for a success
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if not f.filename.startswith((__file__, "<", sys.base_prefix))]
        place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{place}") from error

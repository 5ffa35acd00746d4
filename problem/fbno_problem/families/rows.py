"""Members' parameter values as a table that knows its columns' names, so that none is taken for another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError, quote
from ..validation import real_array


class Rows(np.ndarray[Any, np.dtype[np.float64]]):
    """An array (members, P), or one row of it, in which `rows["k"]` is the column of the parameter k.

    Choosing members, copying and pickling keep `names`. Whatever could move a value to another column, or
    writes by position, leaves an array without them.
    """

    names: tuple[str, ...] | None = None

    @staticmethod
    def of(values: Array, names: tuple[str, ...] | None) -> Rows:
        rows = np.asarray(values).view(Rows)
        rows.names = names
        return rows

    def _column(self, name: str) -> Any:
        if name not in (self.names or ()):
            known = f"they are {quote(self.names)}" if self.names else "these rows have no names"
            raise InputError(f"there is no parameter {quote(name)}: {known}")
        return ..., (self.names or ()).index(name)

    def _whole_rows(self, key: Any) -> bool:
        """Whether an index takes every column, in order."""
        parts = key if isinstance(key, tuple) else (key,)
        if not parts or parts[-1] is ... or (isinstance(parts[-1], slice) and parts[-1] == slice(None)):
            return True
        return len(parts) == 1 and (parts[0] is None or (self.ndim == 2 and np.ndim(parts[0]) <= 1))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return np.asarray(self)[self._column(key)]
        values = np.asarray(self)[key]
        return Rows.of(values, self.names) if self.names is not None and self._whole_rows(key) else values

    def __setitem__(self, key: Any, values: Any) -> None:
        np.asarray(self)[self._column(key) if isinstance(key, str) else key] = values
        if not isinstance(key, str) and not (self._whole_rows(key) and names_of(values) == self.names):
            self.names = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def sort(self, *args: Any, **kwargs: Any) -> None:
        super().sort(*args, **kwargs)
        self.names = None

    def copy(self, order: Any = "C") -> Rows:
        return Rows.of(np.array(self, order=order), self.names)

    def __copy__(self) -> Rows:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Rows:
        return self.copy()

    def __reduce__(self) -> Any:
        return Rows.of, (np.asarray(self), self.names)


def names_of(given: Any) -> tuple[str, ...] | None:
    """The names of the columns of `Rows`, a structured array, a mapping or a data frame, or else None."""
    if isinstance(given, Rows):
        return given.names
    if isinstance(given, np.ndarray | np.void):
        return given.dtype.names
    if hasattr(given, "keys"):
        return tuple(given.keys())
    return tuple(given.columns) if hasattr(given, "columns") else None


def arranged(given: Any, names: Sequence[str], by_position: bool) -> Array:
    """Finite values (members, P), with a column for each of `names`. `by_position` admits unnamed rows."""
    if isinstance(given, Rows) and given.names == tuple(names):
        values = np.atleast_2d(np.array(given))
    elif (found := names_of(given)) is not None:
        values = _by_name(given, found, names)
    elif isinstance(given, list | tuple) and any(names_of(row) is not None for row in given):
        values = np.vstack([arranged(row, names, by_position) for row in given])
    elif by_position:
        values = np.atleast_2d(real_array(given, "parameters")).copy()
    else:
        raise InputError(
            f"parameters = {quote(given)}: a row without names could be read in the order in which the "
            f"parameters were declared, or in the alphabet's. Name them, as in {_example(names)}, or pass rows "
            "of problem.parameters(members) as they are"
        )
    if values.shape[1:] != (len(names),):
        raise InputError(
            f"each row needs a number for each of the parameters {', '.join(names)}, but the shape is "
            f"{values.shape}"
        )
    if len(bad := np.argwhere(~np.isfinite(values))):
        row, column = bad[0]
        raise InputError(f"parameter {names[column]} = {values[row, column]} in row {row}: must be finite")
    return values


def _by_name(given: Any, found: Sequence[str], names: Sequence[str]) -> Array:
    if len(found) != len(names) or set(found) != set(names):
        raise InputError(
            f"the parameters {quote(list(found))} were given, but the problem has {quote(list(names))}; give "
            f"each of those once, as in {_example(names)}"
        )
    columns = [np.atleast_1d(real_array(given[name], f"parameter {name}")) for name in names]
    if len({len(column) for column in columns} - {1}) > 1 or any(column.ndim > 1 for column in columns):
        shapes = {name: column.shape for name, column in zip(names, columns, strict=True)}
        raise InputError(
            f"each parameter needs one number, or one for each member, but the shapes are {quote(shapes)}"
        )
    return np.column_stack(np.broadcast_arrays(*columns)) if columns else np.empty((1, 0))


def _example(names: Sequence[str]) -> str:
    return quote({name: [1.0] for name in names})

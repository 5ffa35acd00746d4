"""Which column of a points file is which coordinate. What could be read in two ways is refused."""

import csv
import re
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array
from ..domains import Domain
from ..errors import InputError, quote
from ..expressions import axis_names
from ..validation import real_array

_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")
# What columns are called, whether or not they are Cartesian. A comment that lists some is no mere comment.
_SYMBOL = r"(?:[xyzrtuθφϕρ]|x\d|rho|theta|phi|radius|angle|lat|lon|latitude|longitude)\b"  # noqa: RUF001
_SYMBOLS = re.compile(rf"\b{_SYMBOL}(?:[,;\s]+{_SYMBOL})+")
_WORD = re.compile(r"[^\W\d_]+\d?")
_INDEX_NAMES = ("", "unnamed: 0")  # pandas' index, and the same once it has been read and written again


def points_in_array(array: NDArray[Any], dimension: int) -> Array:
    if names := array.dtype.names:
        array = np.column_stack([array[names[column]].ravel() for column in _require_order(names, dimension)])
    if array.ndim > 2:
        raise InputError(f"has the shape {array.shape}, but needs (count, {dimension}); reshape it")
    return np.atleast_2d(real_array(array, "points"))


def points_in_text(table: str, domain: Domain) -> Array:
    lines = table.replace("\N{MINUS SIGN}", "-").splitlines()
    d, comments = domain.dimension, list[str]()
    order: list[int] | None = None
    rows: list[list[float]] = []
    first, index_columns = "", 0
    for line, cells in _rows(lines):
        text, at_top = lines[line - 1], order is None and not rows
        if _is_comment(cells, at_top):
            if at_top:
                comments.append(text)
        elif at_top and _is_header(cells):
            index_columns = _index_columns(cells)
            order = _require_order(cells[index_columns:], d)
        elif len(numbers := _numbers(cells[index_columns:])) == d:
            first = first or text
            rows.append(numbers)
        else:
            raise InputError(
                f"line {line}, {quote(text)}, is not a point. Each row needs {d} numbers with commas or spaces "
                f"between them and points for decimals, as in {','.join(['0.25'] * d)}. Only the first row may "
                "be a header, with no title above"
            )
    points, order = np.array(rows).reshape(-1, d), order or _order_in(comments, d)
    if order is None:
        return points[1:] if len(points) > 1 and _is_pandas_header(first, domain) else points
    return points[:, order]


def _rows(lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells. In a row without commas, spaces part them, as in numpy.savetxt's."""
    reader = csv.reader(lines, skipinitialspace=True)
    for line, cells in enumerate(reader, 1):
        if reader.line_num > line:
            raise InputError(
                f"line {line}, {quote(lines[line - 1])}, opens a quotation that it does not close"
            )
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells if len(cells) > 1 else re.split(r"\s+(?![\s(\[])", cells[0].strip())


def _is_comment(cells: Sequence[str], at_top: bool) -> bool:
    """With no space after the #, only a header is one: a spreadsheet's #DIV/0! is a point that went wrong."""
    first, *others = cells
    return first.split(" ")[0] == "#" or (at_top and first[:1] == "#" and _is_header([first[1:], *others]))


def _numbers(cells: Sequence[str]) -> list[float]:
    """All of them, or none."""
    try:
        return list(map(float, cells))
    except ValueError:
        return []


def _is_header(cells: Sequence[str]) -> bool:
    """A mistyped number must not pass for a header, and be dropped."""
    labels = cells[_index_columns(cells) :]
    if len(labels) < len(cells) and _counts_from_zero(labels):
        return True
    return all(label.strip()[:1].isalpha() and not _numbers([label]) for label in labels)


def _index_columns(header: Sequence[str]) -> int:
    return int(header[0].strip().lower() in _INDEX_NAMES)


def _counts_from_zero(cells: Sequence[str]) -> bool:
    return list(cells) == [str(column) for column in range(len(cells))]


def _is_pandas_header(line: str, domain: Domain) -> bool:
    """Whether a first row of numbers is 0,1,..., which is what pandas calls columns without names."""
    if ", " in line or not _counts_from_zero(next(_rows([line]))[1]):
        return False
    point = np.arange(domain.dimension, dtype=float)
    if domain.contains(point[None])[0]:
        raise InputError(
            f"the first row, {quote(line)}, may be pandas' header or a point. If it is a header, write "
            f"{','.join(axis_names(domain.dimension))} in its place; if it is a point, write that above it"
        )
    return True


def _order(labels: Sequence[str], dimension: int) -> list[int] | None:
    """Each axis's column, if the labels differ only by x, y, z, by a, b, c or by a count, and share a unit."""
    if len(labels) != dimension or len({unit for label in labels for unit in _UNIT.findall(label)}) > 1:
        return None
    marks = [_UNIT.sub("", label).strip().lower() for label in labels]
    for _ in range(2):  # take away the beginning that they share, and then the ending
        shared = len(commonprefix(marks))  # noqa: RUF071, these are no paths
        marks = [mark[shared:][::-1] for mark in marks]
    for axes in ("xyz", "abcde", "01234", "12345"):
        if sorted(marks) == list(axes[:dimension]):
            return [marks.index(axis) for axis in axes[:dimension]]
    return None


def _require_order(labels: Sequence[str], dimension: int) -> list[int]:
    if (order := _order(labels, dimension)) is None:
        raise _not_coordinates(",".join(labels), dimension)
    return order


def _not_coordinates(header: str, dimension: int) -> InputError:
    return InputError(
        f"the header {quote(header)} does not name the {dimension} coordinates. Give Cartesian coordinates in one "
        f"unit, with commas between them and no other column. The header is {','.join(axis_names(dimension))} "
        "in any order, with no title above"
    )


def _order_in(comments: Sequence[str], dimension: int) -> list[int] | None:
    """From the last comment that names the columns, as numpy.savetxt's header does."""
    for comment in reversed(comments):
        text = comment.strip('#" \t')
        _, labels = next(_rows([text]), (0, [""]))
        if _is_header(labels) and (order := _order(labels, dimension)):
            return order
        words = _WORD.findall(text.lower())
        # A last comment that is a short list of column names, in a form that is not read, is no mere comment.
        if comment is comments[-1] and len(words) <= 2 * dimension + 1:
            symbols = [word for word in words if re.fullmatch(_SYMBOL, word)]
            plain = _order(symbols, dimension) == list(range(dimension)) and "/" not in text
            if len(symbols) >= dimension and not plain:
                raise _not_coordinates(comment, dimension)
        for listed in _SYMBOLS.findall(_UNIT.sub("", text).lower()):
            names = re.split(r"[,;\s]+", listed)
            in_order = _order(names, dimension) == list(range(dimension))
            if len(labels) == dimension or (len(names) >= dimension and not in_order):
                raise _not_coordinates(comment, dimension)
    return None

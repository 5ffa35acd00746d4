"""Reading problem files and points files, and writing results."""

import contextlib
import csv
import os
import tomllib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .arrays import Array
from .domain import Domain
from .errors import InputError, quote
from .expression import coordinates
from .problem import Problem

MAX_PROBLEM_BYTES = 200_000  # ten times the longest expression
MAX_POINTS_BYTES = 500_000_000  # some ten million points


def _read(path: Path, limit: int) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1) if path.stat().st_size <= limit else None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it with the encoding UTF-8") from None
    if text is None or len(text) > limit:
        raise InputError(f"is larger than the limit of {limit:,} bytes")
    if "\0" in text:
        raise InputError("is not UTF-8 text; save it with the encoding UTF-8")
    return text


@contextlib.contextmanager
def replacing(file: str | PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of this one only once it is complete, so that a failure leaves what was there."""
    path = Path(file)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w+b") as opened:
            yield opened
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_whole(file: str | PathLike[str], contents: bytes) -> None:
    with replacing(file) as opened:
        opened.write(contents)


def load(file: str | PathLike[str]) -> Problem:
    """Read and validate a problem file."""
    path = Path(file)
    try:
        tables = tomllib.loads(_read(path, MAX_PROBLEM_BYTES))
        for table in tables.values():
            for key, value in table.items() if isinstance(table, dict) else ():
                if key.lower() == "path" and isinstance(value, str):
                    table[key] = str(path.resolve().parent / value)
        return Problem(**tables)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its brackets nest too deeply") from None
    except ValueError as error:
        raise InputError(
            f"{path}: is not valid TOML: {error}. Expressions and names go in straight quotes, "
            'as in alpha = "u^2", and decimals are written as 0.5'
        ) from None


def read_points(file: str | PathLike[str], domain: Domain) -> Array:
    """Read a comma-separated file with a point of the closed domain in each row, and perhaps a header."""
    path = Path(file)
    try:
        return domain.require_inside(_parse_points(_read(path, MAX_POINTS_BYTES), domain.dimension))
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _parse_points(text: str, dimension: int) -> Array:
    lines = text.replace("\N{MINUS SIGN}", "-").splitlines()
    reader = csv.reader(lines, skipinitialspace=True)
    order = list(range(dimension))
    rows: list[list[float]] = []
    header_allowed = True
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if not cells or cells[0].split(" ")[0] == "#":  # a comment, unlike a spreadsheet's #DIV/0!
            continue
        numbers = _numbers(cells)
        if len(numbers) == dimension:
            rows.append(numbers)
        elif header_allowed and len(cells) == dimension and all(map(_is_label, cells)):
            order = _column_order([cell.strip().lower() for cell in cells])
        else:
            raise InputError(
                f"line {reader.line_num}, {quote(lines[reader.line_num - 1])}, is not a point. Each row "
                f"needs {dimension} numbers with commas between them and points for decimals, as in "
                f"{','.join(['0.25'] * dimension)}. Only the first row may be a header, with no title above"
            )
        header_allowed = False
    if not rows:
        raise InputError("holds no points")
    return np.array(rows)[:, order]


def _numbers(cells: list[str]) -> list[float]:
    """All of them, or none."""
    try:
        return list(map(float, cells))
    except ValueError:
        return []


def _is_label(cell: str) -> bool:
    """A mistyped number must not pass for a header, and be dropped."""
    return cell.strip()[:1].isalpha() and not _numbers([cell])


def _column_order(labels: list[str]) -> list[int]:
    """Columns named x, y, z or x1 .. xd may come in any order. Other names keep the file's."""
    for names in (list("xyz"[: len(labels)]), coordinates(len(labels))):
        if sorted(labels) == names:
            return [labels.index(name) for name in names]
    return list(range(len(labels)))

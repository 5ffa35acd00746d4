"""Reading problem files and points files."""

import csv
import tomllib
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array
from ..domains import Domain
from ..errors import InputError
from ..problem import Problem
from .points import points_in_array, points_in_text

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
    """Read points of the closed domain, shape (count, d), from a .npy file or from text with one in each row."""
    path = Path(file)
    try:
        if path.suffix.lower() == ".npy":
            points = points_in_array(_read_npy(path), domain.dimension)
        else:
            points = points_in_text(_read(path, MAX_POINTS_BYTES), domain)
        if not points.size:
            raise InputError("holds no points")
        return domain.require_inside(points)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # it refuses pickles, and trusts no stated size
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except (ValueError, SyntaxError, TokenError) as error:
        raise InputError(f"is not an array of numbers as numpy.save writes one: {error}") from None
    if array.nbytes > MAX_POINTS_BYTES:
        raise InputError(f"is larger than the limit of {MAX_POINTS_BYTES:,} bytes")
    return np.array(array)

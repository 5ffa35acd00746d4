"""The problem files that ship with the package."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fbno_problem import Problem

EXAMPLES = {path.stem: path for path in sorted((Path(__file__).parent / "examples").glob("*.toml"))}


def example_path(name: str) -> Path:
    if name not in EXAMPLES:
        from fbno_problem import InputError

        raise InputError(f"there is no example {name!r}; the examples are {', '.join(EXAMPLES)}")
    return EXAMPLES[name]


def example(name: str) -> Problem:
    """One of the problems that `fbno examples` lists."""
    from fbno_problem import load

    return load(example_path(name))

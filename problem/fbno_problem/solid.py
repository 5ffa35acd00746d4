"""A user's STEP or BREP solid."""

from typing import Literal

from .domain import Domain


class Solid(Domain):
    """`load` makes `path` absolute, against the problem file's folder."""

    shape: Literal["file"] = "file"
    path: str

"""A user's STEP or BREP solid."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from ..arrays import Array
from ..errors import InputError
from ..validation import KeyedError
from .cad import opened_solid, read_patches
from .domain import Domain, Regularity, Surface
from .patches import Patches
from .sampling import norm, unit

MAX_FILE_BYTES = 200_000_000
_BOX_SAMPLES = 20_000
_BOX_MARGIN = 1.001  # for what lies between the samples


@dataclass(frozen=True)
class _SolidBoundary:
    """The boundary about the middle of its box, which lies at `middle` in the file."""

    patches: Patches
    middle: Array
    half_widths: Array
    tangent: bool

    @classmethod
    def read(cls, path: Path) -> Self:
        coefficients, tangent = read_patches(path)
        patches = Patches(coefficients)
        points = np.vstack([coefficients[:, 0], patches.at(*patches.spread(_BOX_SAMPLES, 0)[:2])[0]])
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        coefficients[:, 0] -= middle
        return cls(Patches(coefficients), middle, _BOX_MARGIN * np.ptp(points, axis=0) / 2, tangent)


# By the file's digest. While one Solid lives, an equal one needs neither the file nor gmsh.
_GEOMETRIES: WeakValueDictionary[str, _SolidBoundary] = WeakValueDictionary()


def _digest(path: str) -> str:
    try:
        file = Path(path)
        if file.exists() and (not file.is_file() or file.stat().st_size > MAX_FILE_BYTES):
            raise KeyedError("path", f"must be a file of at most {MAX_FILE_BYTES:,} bytes", path)
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError as error:
        raise KeyedError("path", f"cannot be read: {error.strerror}", path) from None


class Solid(Domain):
    """`load` makes `path` absolute, against the problem file's folder. `centre` shifts the solid."""

    shape: Literal["file"] = "file"
    path: str
    sha256: str = ""
    """Of the file. It is filled in, so that a problem's text changes when its solid does."""

    tolerance: ClassVar[float] = 1e-5
    """Wider than for the other shapes, because the patches only approximate the faces."""

    @model_validator(mode="before")
    @classmethod
    def _identify(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("path"), str | Path):
            path = str(values["path"])
            return {**values, "path": path, "sha256": values.get("sha256") or _digest(path)}
        return values

    def _check_shape(self) -> None:
        if self.dimension != 3:
            raise KeyedError("dimension", "a solid from a file has three", self.dimension)

    def _unchanged_file(self) -> Path:
        if _digest(self.path) != self.sha256:
            raise KeyedError("path", "has changed since this problem was made; load it again", self.path)
        return Path(self.path)

    @cached_property
    def _geometry(self) -> _SolidBoundary:
        if (geometry := _GEOMETRIES.get(self.sha256)) is None:
            path = self._unchanged_file()
            try:
                geometry = _GEOMETRIES[self.sha256] = _SolidBoundary.read(path)
            except InputError as error:
                raise KeyedError("path", str(error), self.path) from None
        return geometry

    def open(self, options: dict[str, float]) -> AbstractContextManager[Any]:
        """gmsh holding the true solid, in the coordinates (x - origin) / size."""
        return opened_solid(self._unchanged_file(), self._geometry.middle, self.size, options)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All that `from_arrays` needs."""
        geometry = self._geometry
        return {
            "keys": np.frombuffer(self.model_dump_json().encode(), dtype=np.uint8).copy(),
            "patches": geometry.patches.coefficients,
            "box": np.array([geometry.middle, geometry.half_widths]),
            "tangent": np.array([geometry.tangent]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """The same solid, without gmsh or the file. While it lives, `Problem.from_text` finds it too."""
        keys = json.loads(arrays["keys"].tobytes())
        middle, half_widths = arrays["box"]
        geometry = _SolidBoundary(Patches(arrays["patches"]), middle, half_widths, bool(arrays["tangent"][0]))
        _GEOMETRIES.setdefault(keys["sha256"], geometry)
        return cls(**keys)

    @property
    def regularity(self) -> Regularity:
        return "C1" if self._geometry.tangent else "not C1"

    @cached_property
    def origin(self) -> Array:
        """The middle of the solid's box."""
        return np.asarray(self._geometry.middle + np.array(self.centre or 0.0))

    @property
    def _half_widths(self) -> Array:
        return self._geometry.half_widths

    def _inside(self, offsets: Array) -> NDArray[np.bool_]:
        return self._geometry.patches.inside(offsets)

    def _nearest(self, offsets: Array) -> tuple[Array, Array]:
        return self._geometry.patches.nearest(offsets)

    def _boundary(self, count: int, seed: int) -> Surface:
        patches, where, shares = self._geometry.patches.spread(count, seed)
        points, normals = self._geometry.patches.at(patches, where)
        return Surface(points, unit(normals), shares * norm(normals))

"""What a later run may reuse: the finer reference and the chosen meshes, but never a time or an error."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from fbno_problem import Problem, replacing

Arrays = Mapping[str, Any]


@dataclass(frozen=True)
class Cache:
    """Of one problem. A file is named by a digest of the problem, so no other problem finds it."""

    folder: Path | None
    problem: Problem

    def read(self, name: str, eps: float) -> Arrays | None:
        """None if nothing whole is there."""
        if self.folder is None:
            return None
        try:
            with np.load(self.folder / self._file(name, eps)) as arrays:
                return dict(arrays)
        except OSError, ValueError, EOFError, BadZipFile:
            return None

    def write(self, name: str, eps: float, arrays: Arrays) -> None:
        if self.folder is not None:
            with replacing(self.folder / self._file(name, eps)) as file:
                np.savez(file, **arrays)

    def _file(self, name: str, eps: float) -> str:
        return f"{name}-{eps:g}-{hashlib.sha256(self.problem.text.encode()).hexdigest()[:16]}.npz"

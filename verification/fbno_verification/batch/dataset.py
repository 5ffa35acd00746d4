"""A stored family as a torch Dataset. It needs h5py, and neither FEniCSx nor MPI."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from fbno_problem import InputError, Problem

from .file import FamilyFile, Status
from .layout import SHARED

_ITEM = {"f0": "f0", "g": "g", "u": "values", "parameters": "parameters"}


class FamilyDataset(Dataset[dict[str, Tensor]]):
    """The solved members of a file from `fbno batch`, or some of them.

    An item has `f0` and `u` at `points`, `g` at `boundary_points`, its `parameters` and its `member` index.
    Items are read when they are asked for, and checked against their checksums. No file is held open, so
    a DataLoader may have workers.
    """

    points: Tensor
    weights: Tensor
    boundary_points: Tensor
    boundary_normals: Tensor
    boundary_weights: Tensor

    def __init__(
        self,
        path: str | PathLike[str],
        members: Iterable[int] | None = None,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self.file, self.dtype = FamilyFile(path), dtype
        solved = np.flatnonzero(self.file.status() == Status.SOLVED)
        self.members = solved if members is None else np.array(list(members), dtype=np.int64)
        if len(missing := np.setdiff1d(self.members, solved)) or not len(solved):
            what = f"member {missing[0]}" if len(missing) else "any member"
            raise InputError(f"{path}: holds no solution for {what}; let fbno batch finish, or choose others")
        self._stages, self._slots = self.file.places(self.members)
        with self.file.open() as opened:
            for name in SHARED:
                setattr(self, name, torch.tensor(opened[name][:], dtype=dtype))

    @cached_property
    def problem(self) -> Problem:
        return self.file.problem()

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Tensor]]:
        """A DataLoader's whole batch, in one read for each stage."""
        wanted, items = np.arange(len(self))[list(indices)], {}
        for stage in np.unique(self._stages[wanted]):
            here = wanted[self._stages[wanted] == stage]
            rows = self.file.read_intact(int(stage), self._slots[here], self.members[here])
            for row, index in enumerate(here):
                item = {key: torch.tensor(rows[name][row], dtype=self.dtype) for key, name in _ITEM.items()}
                items[index] = item | {"member": torch.tensor(self.members[index])}
        return [items[index] for index in wanted]

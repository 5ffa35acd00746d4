"""A stored family as a torch Dataset. It needs h5py, and neither FEniCSx nor MPI."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from fbno_problem import InputError, Problem

from .batch import FamilyFile, Status
from .batch.file import SHARED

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
        # A member belongs to the last stage that lists it, and has a slot there.
        self._stages, self._slots = np.zeros((2, len(self.members)), dtype=np.int64)
        with self.file.open() as opened:
            for name in SHARED:
                setattr(self, name, torch.tensor(opened[name][:], dtype=dtype))
            for stage in range(len(opened["stages"])):
                listed = opened[f"stages/{stage}/members"][:]
                here = np.isin(self.members, listed)
                self._stages[here], self._slots[here] = stage, np.searchsorted(listed, self.members[here])

    @cached_property
    def problem(self) -> Problem:
        with self.file.open() as opened:
            return Problem.from_text(opened.attrs["problem"])

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Tensor]]:
        """A DataLoader's whole batch, in one read for each stage."""
        wanted, items = np.arange(len(self))[list(indices)], {}
        for stage in np.unique(self._stages[wanted]):
            here = wanted[self._stages[wanted] == stage]
            members, first = np.unique(self.members[here], return_index=True)
            rows, intact = self.file.read(int(stage), self._slots[here[first]], members)
            if not intact.all():
                raise InputError(
                    f"{self.file.path}: member {members[intact.argmin()]} does not match its checksum, so the "
                    "file was altered or damaged; run the same fbno batch again to solve such members anew"
                )
            for row, member in enumerate(members):
                item = {key: torch.tensor(rows[name][row], dtype=self.dtype) for key, name in _ITEM.items()}
                items[member] = item | {"member": torch.tensor(member)}
        return [items[member] for member in self.members[wanted]]

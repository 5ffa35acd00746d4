"""The HDF5 file of a family, described in docs/clusters.md.

HDF5's own bookkeeping does not survive kill -9, so it is never changed in place. Every array is
allocated before any member is solved, and ranks write plain bytes at its offset: a member's rows
first, and its status once those are on disk. A new stage goes into a copy, which then replaces the file.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fbno_problem import Array, InputError, Problem, SolveError

FORMAT, FORMAT_VERSION = "fbno family", 1
Arrays = Mapping[str, NDArray[Any]]
Members = NDArray[np.int64]
# The arrays with a row for each member, in the order in which the checksum reads them.
ROWS = {
    "status": "u1",
    "parameters": "<f8",
    "f0": "<f8",
    "g": "<f8",
    "values": "<f8",
    "error_estimate": "<f8",
    "contraction": "<f8",
    "picard_steps": "<i8",
    "picard_history": "<f8",
    "newton_steps": "<i8",
    "reached": "<f8",
}
SHARED = ("points", "weights", "boundary_points", "boundary_normals", "boundary_weights")
CHECKSUM_BYTES = 32


class Status(IntEnum):
    PENDING = 0
    SOLVED = 1
    NO_SOLUTION = 2
    UNDEFINED_DATA = 3
    INACCURATE = 4
    DEFERRED = 5
    """Waits for the finer mesh of the next stage."""


_FAILURES = {
    Status.NO_SOLUTION: "no solution was found",
    Status.UNDEFINED_DATA: "f0 or g is not finite",
    Status.INACCURATE: "eps is out of reach, as /error_estimate shows,",
}
LISTED = 5


def _identity(text: str) -> str:
    """A problem's text without the place of its solid's file, which the file's digest stands for."""
    tables = json.loads(text)
    tables["domain"].pop("path", None)
    return json.dumps(tables, sort_keys=True)


class FamilyFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._seeds: dict[int, bytes] = {}

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file in h5py, for reading, even while a job writes to it."""
        if not self.path.is_file():
            raise InputError(f"{self.path}: there is no such file; make it with fbno batch")
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                found = file.attrs.get("format"), file.attrs.get("format_version")
                if found != (FORMAT, FORMAT_VERSION):
                    raise InputError(
                        f"{self.path}: is not a family of format version {FORMAT_VERSION}, and is left as it "
                        "is; name another file"
                    )
                yield file
        except (OSError, KeyError) as error:
            raise InputError(
                f"{self.path}: is damaged or not a family file ({error}), and is left as it is; name another file"
            ) from None

    def require(self, problem: Problem, **settings: object) -> None:
        """Raise InputError unless the file was made for this problem with these settings."""
        with self.open() as file:
            stored = dict(file.attrs)
        theirs, ours = (json.loads(_identity(text)) for text in (stored["problem"], problem.text))
        tables = [f"another [{key}]" for key in sorted({*theirs, *ours}) if theirs.get(key) != ours.get(key)]
        others = [
            f"{key} = {stored[key]}, not {value}" for key, value in settings.items() if stored[key] != value
        ]
        if differences := tables + others:
            raise InputError(
                f"{self.path}: was made with {' and '.join(differences)}, and is left as it is; "
                "name another file"
            )

    def create(
        self, problem: Problem, attributes: Mapping[str, object], shared: Arrays, stage: Arrays
    ) -> None:
        widths = {
            "parameters": len(problem.parameter_names),
            "f0": len(shared["points"]),
            "values": len(shared["points"]),
            "g": len(shared["boundary_points"]),
            "picard_history": attributes["history_length"],
        }
        with self._replacement(copy=False) as file:
            file.attrs.update(attributes, format=FORMAT, format_version=FORMAT_VERSION, problem=problem.text)
            file["parameter_names"] = np.array(problem.parameter_names, dtype=bytes)
            file.update(shared)
            for name, dtype in ROWS.items():
                _allocate(
                    file, name, (problem.size, widths[name]) if name in widths else (problem.size,), dtype
                )
            _allocate(file, "checksum", (problem.size, CHECKSUM_BYTES), "u1")
            file["status"][:] = np.zeros(problem.size, dtype="u1")
            _add_stage(file.create_group("stages"), stage)

    def add_stage(self, stage: Arrays) -> None:
        with self._replacement(copy=True) as file:
            status = file["status"][:]
            status[stage["members"]] = Status.PENDING
            file["status"][:] = status
            _add_stage(file["stages"], stage)

    @contextmanager
    def _replacement(self, copy: bool) -> Iterator[Any]:
        partial = self.path.with_name(self.path.name + ".partial")
        try:
            with self._writing():
                if copy:
                    shutil.copyfile(self.path, partial)
                # Python's own file, because HDF5's can crash the process when it closes on a full disk.
                with partial.open("r+b" if copy else "w+b") as raw:
                    with h5py.File(raw, "r+" if copy else "w") as file:
                        yield file
                    raw.flush()
                    os.fsync(raw.fileno())
                partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SolveError(
                f"{self.path}: cannot be written: {error.strerror or error}. Finished members are safe; "
                "make room, and run the same command again"
            ) from None

    def status(self) -> NDArray[np.uint8]:
        with self.open() as file:
            return np.asarray(file["status"][:])

    def estimates(self) -> Array:
        with self.open() as file:
            return np.asarray(file["error_estimate"][:])

    def failures(self) -> str:
        """Which members failed, and why, in words."""
        status = self.status()
        groups = {reason: np.flatnonzero(status == kind) for kind, reason in _FAILURES.items()}
        return "; ".join(
            f"{reason} for {len(members):,} of {len(status):,} members "
            f"({', '.join(map(str, members[:LISTED]))}{', ...' * (len(members) > LISTED)})"
            for reason, members in groups.items()
            if len(members)
        )

    def stage_count(self) -> int:
        with self.open() as file:
            return len(file["stages"])

    def stage(self, index: int) -> dict[str, NDArray[Any]]:
        """A stage's members and meshes."""
        with self.open() as file:
            return {
                name: data[()] for name, data in file[f"stages/{index}"].items() if name != "coefficients"
            }

    def read(self, stage: int, slots: Members, members: Members) -> tuple[Arrays, NDArray[np.bool_]]:
        """The rows of rising members, which have these slots in the stage, and whether each is intact."""
        with self.open() as file:
            rows = {name: _rows(file[name], members) for name in (*ROWS, "checksum")}
            rows["coefficients"] = _rows(file[f"stages/{stage}/coefficients"], slots)
        return rows, (self._checksums(stage, members, rows) == rows["checksum"]).all(axis=1)

    def places(self, members: Members) -> tuple[Members, Members]:
        """Each member's stage, which is the last that lists it, and its slot there."""
        stages, slots = np.zeros((2, len(members)), dtype=np.int64)
        with self.open() as file:
            for stage in range(len(file["stages"])):
                listed = file[f"stages/{stage}/members"][:]
                here = np.isin(members, listed)
                stages[here], slots[here] = stage, np.searchsorted(listed, members[here])
        return stages, slots

    def read_intact(self, stage: int, slots: Members, members: Members) -> Arrays:
        """The rows of a stage's members, in any order. Raises InputError if one fails its checksum."""
        distinct, first, order = np.unique(members, return_index=True, return_inverse=True)
        rows, intact = self.read(stage, slots[first], distinct)
        if not intact.all():
            raise InputError(
                f"{self.path}: member {distinct[intact.argmin()]} does not match its checksum, so the file was "
                "altered or damaged; run the same fbno batch again to solve such members anew"
            )
        return {name: data[order] for name, data in rows.items()}

    def write(self, stage: int, slots: Members, members: Members, rows: Arrays) -> None:
        rows = {name: np.ascontiguousarray(data, ROWS.get(name, "<f8")) for name, data in rows.items()}
        rows = {**rows, "checksum": self._checksums(stage, members, rows)}
        with self.open() as file:
            datasets = {
                name: file[f"stages/{stage}/{name}" if name == "coefficients" else name] for name in rows
            }
            offsets = {name: data.id.get_offset() for name, data in datasets.items() if data.size}
        if None in offsets.values():
            raise InputError(
                f"{self.path}: was repacked, so it can be read but not resumed; name another file"
            )
        with self._writing(), self.path.open("r+b") as raw:
            for names in ([name for name in offsets if name != "status"], ["status"]):
                for name in names:
                    for index, row in zip(
                        slots if name == "coefficients" else members, rows[name], strict=True
                    ):
                        raw.seek(offsets[name] + int(index) * row.nbytes)
                        raw.write(row.tobytes())
                raw.flush()
                os.fsync(raw.fileno())

    def _checksums(self, stage: int, members: Members, rows: Arrays) -> NDArray[np.uint8]:
        if stage not in self._seeds:
            with self.open() as file:
                seed = hashlib.sha256(file.attrs["problem"].encode())
                for data in (*(file[name][:] for name in SHARED), *self.stage(stage).values()):
                    seed.update(data.tobytes())
            self._seeds[stage] = seed.digest()
        digests = b""
        for row, member in enumerate(members):
            digest = hashlib.sha256(self._seeds[stage] + int(member).to_bytes(8, "little"))
            for name in (*ROWS, "coefficients"):
                digest.update(rows[name][row].tobytes())
            digests += digest.digest()
        return np.frombuffer(digests, dtype=np.uint8).reshape(-1, CHECKSUM_BYTES)


def _rows(dataset: Any, indices: Members) -> NDArray[Any]:
    return np.asarray(dataset[indices] if dataset.size else np.zeros((len(indices), 0)))


def _add_stage(stages: Any, stage: Arrays) -> None:
    group = stages.create_group(str(len(stages)))
    group.update(stage)
    _allocate(group, "coefficients", (len(stage["members"]), len(stage.get("nodes", ()))), "<f8")


def _allocate(group: Any, name: str, shape: tuple[Any, ...], dtype: str) -> None:
    """A contiguous array with a fixed place in the file. It takes no disk space until it is written."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    settings.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    h5py.h5d.create(
        group.id, name.encode(), h5py.h5t.py_create(np.dtype(dtype)), h5py.h5s.create_simple(shape), settings
    )

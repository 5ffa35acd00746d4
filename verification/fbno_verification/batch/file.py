"""The HDF5 file of a family, described in docs/clusters.md.

HDF5's own bookkeeping does not survive kill -9, so it is never changed in place. Every array is
allocated before any member is solved, and ranks write plain bytes at its offset: a member's rows
first, and its status once those are on disk. A new stage goes into a copy, which then replaces the file.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fbno_problem import Array, InputError, Problem, SolveError

from .layout import (
    CHECKSUM_BYTES,
    FORMAT,
    FORMAT_VERSION,
    ROWS,
    SHARED,
    DamageError,
    check_layout,
    row_layout,
)

Arrays = Mapping[str, NDArray[Any]]
Members = NDArray[np.int64]
# What h5py and NumPy raise on a file whose parts are missing, cut short or of another kind.
_UNREADABLE = (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, OverflowError)
# If none of this many finished members matches its checksum, it is their stage that is damaged.
WITNESSES = 64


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
# In `stable`, for a member whose branch and narrow features no job has checked, as none did in release 0.1.0.
UNCHECKED = -1


def _identity(text: str) -> str:
    """A problem's text without the place of its solid's file, which the file's digest stands for."""
    tables = json.loads(text)
    tables["domain"].pop("path", None)
    return json.dumps(tables, sort_keys=True)


class FamilyFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._checked: tuple[int, int] | None = None
        self._seeds: list[bytes] = []

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file in h5py, for reading, even while a job writes to it. Raises InputError if it is damaged."""
        if not self.path.is_file():
            raise InputError(f"{self.path}: there is no such file; make it with fbno batch")
        try:
            # Through Python's own file, HDF5 neither locks it nor shares state with a handle that the user holds.
            with self.path.open("rb") as raw, h5py.File(raw, "r") as file:
                stat = os.fstat(raw.fileno())
                if self._checked != (stat.st_ino, stat.st_size):
                    self._check(file)
                    self._checked = stat.st_ino, stat.st_size
                yield file
        except InputError:
            raise
        except PermissionError as error:
            raise InputError(f"{self.path}: cannot be read: {error.strerror}") from None
        except _UNREADABLE as error:
            raise InputError(
                f"{self.path}: is damaged or not a family file ({error}), and is left as it is; name another file"
            ) from None

    def _check(self, file: Any) -> None:
        if (file.attrs.get("format"), file.attrs.get("format_version")) != (FORMAT, FORMAT_VERSION):
            raise InputError(
                f"{self.path}: is not a family of format version {FORMAT_VERSION}, and is left as it is; "
                "name another file"
            )
        check_layout(file)
        self._seeds = [_seed(file, stage) for stage in range(len(file["stages"]))]
        for stage, seed in enumerate(self._seeds):
            if file[f"stages/{stage}"].attrs.get("seed", seed.hex()) != seed.hex():
                raise DamageError(f"the problem, the points or stages/{stage} were altered")

    def problem(self) -> Problem:
        with self.open() as file:
            try:
                return Problem.from_text(file.attrs["problem"])
            except InputError as error:
                raise InputError(f"{self.path}: its problem cannot be used: {error}") from None

    def require(self, problem: Problem, **settings: object) -> None:
        """Raise InputError unless the file was made for this problem with these settings."""
        with self.open() as file:
            stored = {key: file.attrs[key] for key in ("problem", *settings)}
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

    def require_sound_stages(self) -> None:
        """Nobody may be solved on a damaged mesh. Where a stage records no seed, its members vouch for it."""
        status = self.status()
        stages, slots = self.places(np.arange(len(status)))
        for stage in range(self.stage_count()):
            witnesses = np.flatnonzero((stages == stage) & (status != Status.PENDING))[:WITNESSES]
            with self.open() as file:
                if "seed" in file[f"stages/{stage}"].attrs or len(witnesses) < 2:
                    continue
                if not self.read(stage, slots[witnesses], witnesses)[1].any():
                    raise DamageError(f"no member of stages/{stage} matches its checksum")

    def create(
        self, problem: Problem, attributes: Mapping[str, object], shared: Arrays, stage: Arrays
    ) -> None:
        with self._replacement(copy=False) as file:
            file.attrs.update(attributes, format=FORMAT, format_version=FORMAT_VERSION, problem=problem.text)
            file["parameter_names"] = np.array(problem.parameter_names, dtype=bytes)
            file.update(shared)
            for name, (dtype, shape) in row_layout(file, problem.size).items():
                _allocate(file, name, shape, dtype)
            file["status"][:] = np.zeros(problem.size, dtype="u1")
            _add_stable(file)
            _add_stage(file, stage)

    def add_stages(self, stages: Sequence[Arrays]) -> None:
        with self._replacement(copy=True) as file:
            status = file["status"][:]
            for stage in stages:
                status[stage["members"]] = Status.PENDING
                _add_stage(file, stage)
            file["status"][:] = status

    def make_room_for_stable(self) -> None:
        with self.open() as file:
            if "stable" in file:
                return
        with self._replacement(copy=True) as file:
            _add_stable(file)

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

    def stable(self) -> NDArray[np.int8]:
        """1, 0 or UNCHECKED for each member."""
        with self.open() as file:
            if "stable" in file:
                return np.asarray(file["stable"][:])
            return np.full(len(file["status"]), UNCHECKED)

    def attempts(self, member: int) -> int:
        """How many stages list this member."""
        with self.open() as file:
            return sum(member in stage["members"][:] for stage in file["stages"].values())

    def estimates(self) -> Array:
        with self.open() as file:
            return np.asarray(file["error_estimate"][:])

    def failures(self) -> str:
        """Which members failed, and why, in words."""
        status = self.status()
        groups = {reason: np.flatnonzero(status == kind) for kind, reason in _FAILURES.items()}
        return "; ".join(
            f"{reason} for {len(members):,} of {len(status):,} members "
            f"({', '.join(map(str, members[:LISTED]))}{', ...' if len(members) > LISTED else ''})"
            for reason, members in groups.items()
            if len(members)
        )

    def stage_count(self) -> int:
        with self.open() as file:
            return len(file["stages"])

    def stage(self, index: int) -> dict[str, NDArray[Any]]:
        """A stage's members and meshes."""
        with self.open() as file:
            return _stage(file, index)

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
        """Whole rows, or `stable` alone, which no checksum covers."""
        types = {**ROWS, "stable": "i1"}
        rows = {name: np.ascontiguousarray(data, types.get(name, "<f8")) for name, data in rows.items()}
        with self.open() as file:
            if "status" in rows:
                rows = {**rows, "checksum": self._checksums(stage, members, rows)}
            datasets = {
                name: file[f"stages/{stage}/{name}" if name == "coefficients" else name] for name in rows
            }
            offsets = {name: data.id.get_offset() for name, data in datasets.items() if data.size}
        if None in offsets.values():
            raise InputError(
                f"{self.path}: was repacked, so it can be read but not resumed; name another file"
            )
        with self._writing(), self.path.open("r+b") as raw:
            for names in ([name for name in offsets if name != "status"], offsets.keys() & {"status"}):
                for name in names:
                    for index, row in zip(
                        slots if name == "coefficients" else members, rows[name], strict=True
                    ):
                        raw.seek(offsets[name] + int(index) * row.nbytes)
                        raw.write(row.tobytes())
                raw.flush()
                os.fsync(raw.fileno())

    def _checksums(self, stage: int, members: Members, rows: Arrays) -> NDArray[np.uint8]:
        digests = b""
        for row, member in enumerate(members):
            digest = hashlib.sha256(self._seeds[stage] + int(member).to_bytes(8, "little"))
            for name in (*ROWS, "coefficients"):
                digest.update(rows[name][row].tobytes())
            digests += digest.digest()
        return np.frombuffer(digests, dtype=np.uint8).reshape(-1, CHECKSUM_BYTES)


def _rows(dataset: Any, indices: Members) -> NDArray[Any]:
    return np.asarray(dataset[indices] if dataset.size else np.zeros((len(indices), 0)))


def _stage(file: Any, index: int) -> dict[str, NDArray[Any]]:
    return {name: data[()] for name, data in file[f"stages/{index}"].items() if name != "coefficients"}


def _seed(file: Any, stage: int) -> bytes:
    """The digest of all that a stage's members share."""
    seed = hashlib.sha256(file.attrs["problem"].encode())
    for data in (*(file[name][:] for name in SHARED), *_stage(file, stage).values()):
        seed.update(data.tobytes())
    return seed.digest()


def _add_stable(file: Any) -> None:
    _allocate(file, "stable", file["status"].shape, "i1")
    file["stable"][:] = np.full(file["status"].shape, UNCHECKED, dtype="i1")


def _add_stage(file: Any, stage: Arrays) -> None:
    index = len(file.require_group("stages"))
    group = file.create_group(f"stages/{index}")
    group.update(stage)
    group.attrs["seed"] = _seed(file, index).hex()
    _allocate(group, "coefficients", (len(stage["members"]), len(stage.get("nodes", ()))), "<f8")


def _allocate(group: Any, name: str, shape: tuple[Any, ...], dtype: str) -> None:
    """A contiguous array with a fixed place in the file. It takes no disk space until it is written."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    settings.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    h5py.h5d.create(
        group.id, name.encode(), h5py.h5t.py_create(np.dtype(dtype)), h5py.h5s.create_simple(shape), settings
    )

"""Every report, with an index. Finished studies and claims are kept, so a stopped run goes on where it was."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from fbno_problem import Problem, Progress, write_whole

from .records import Claim, Study
from .report import INDEX, STUDY, require_ours, write_index
from .verify import verify

T = TypeVar("T")

_DIGITS = 16  # of the hash that names a study's folder of finished parts


def _remember(folder: Path, kind: type[T], name: str, compute: Callable[[], T]) -> T:
    file, adapter = folder / f"{name}.json", TypeAdapter(kind)
    if not file.exists():
        write_whole(file, adapter.dump_json(compute()))
    return adapter.validate_json(file.read_bytes())


def verify_everything(
    problems: Mapping[str, Problem],
    out: Path,
    progress: Progress,
    extras: Mapping[str, Callable[[Path], object]],
) -> dict[str, Study]:
    """Each problem's report in its own folder; the first problem's is thorough. Each extra fills a folder too."""
    require_ours(out, INDEX)
    for name in problems:
        require_ours(out / name, STUDY)
    unfinished, studies = out / ".unfinished", {}
    for index, (name, problem) in enumerate(problems.items()):
        folder = (
            unfinished
            / hashlib.sha256(f"{version('fbno')} {name} {problem.text}".encode()).hexdigest()[:_DIGITS]
        )

        def study(
            name: str = name, problem: Problem = problem, folder: Path = folder, first: bool = index == 0
        ) -> Study:
            found = verify(
                problem,
                out / name,
                thorough=first,
                progress=lambda line: progress(f"{name}: {line}"),
                remember=partial(_remember, folder, Claim),
            )
            assert found is not None
            return found

        studies[name] = _remember(folder, Study, "study", study)
    for name, make in extras.items():
        make(out / name)
    write_index(studies, out)
    for folder in unfinished.glob("[0-9a-f]" * _DIGITS):
        shutil.rmtree(folder)
    with suppress(OSError):  # it holds something that is not ours
        unfinished.rmdir()
    return studies

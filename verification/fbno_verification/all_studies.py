"""Every report, with an index. Finished studies and claims are kept, so a stopped run goes on where it was."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import to_json

from fbno_problem import Problem, Progress, write_whole

from .measure import Claim, Study
from .report import COMPARISON, INDEX, require_ours, write_comparison, write_index
from .training import compare
from .verify import REPORT_FILES, verify

_DIGITS = 16  # of the hash that names a study's folder of finished parts


def _remember[T](folder: Path, kind: type[T], name: str, compute: Callable[[], T]) -> T:
    """From the folder, if a stopped run left it there. Infinities are kept, since only this reads the file."""
    if not (file := folder / f"{name}.json").exists():
        write_whole(file, to_json(compute(), inf_nan_mode="constants"))
    return TypeAdapter(kind).validate_json(file.read_bytes())


def verify_all(
    problems: Mapping[str, Problem], out: Path, progress: Progress, with_fno: bool
) -> dict[str, Study]:
    """Each problem's report in its own folder. The first is thorough, and is compared with the FNO if asked."""
    require_ours(out, INDEX)
    for name in problems:
        require_ours(out / name, REPORT_FILES)
    if with_fno:
        require_ours(out / "comparison", COMPARISON)
    unfinished, first = out / ".unfinished", next(iter(problems))

    def study(name: str, problem: Problem) -> Study:
        digest = hashlib.sha256(f"{version('fbno')} {name} {problem.text}".encode()).hexdigest()
        folder = unfinished / digest[:_DIGITS]

        def run() -> Study:
            remember, say = partial(_remember, folder, Claim), lambda line: progress(f"{name}: {line}")
            found = verify(problem, out / name, thorough=name == first, progress=say, remember=remember)
            assert found is not None
            return found

        return _remember(folder, Study, "study", run)

    studies = {name: study(name, problem) for name, problem in problems.items()}
    if with_fno:
        write_comparison(compare(problems[first], progress=progress), out / "comparison")
    write_index(studies, out)
    for folder in unfinished.glob("[0-9a-f]" * _DIGITS):
        shutil.rmtree(folder)
    with suppress(OSError):  # it holds something that is not ours
        unfinished.rmdir()
    return studies

"""`fbno verify --operator`: the score of anyone's operator, as rates.json and report.md."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fbno_problem import Problem

from ..measure import RELATIVE, Cell, Score, Table
from .files import Section, write_json, write_page


def write_score(score: Score, name: str, problem: Problem, out: Path) -> None:
    """`name` is the operator's."""
    verdict = "supported" if score.met else "contradicted"
    rows: list[list[Cell]] = [
        [norm, error.worst, error.median, error.worst_absolute, "yes" if score.reached(norm) else "no"]
        for norm, error in score.errors.items()
    ]
    notes = [
        f"{verdict.capitalize()}: {score.summary}.",
        f"{RELATIVE} The verdict holds for "
        "these members, which bound the supremum over the family only from below.",
    ]
    columns = ["norm", "worst member", "median", "worst, absolute", "within eps"]
    sections = [
        Section("Errors", notes, [Table("Errors", columns, rows), _members(score, problem)]),
        Section("The problem", code=json.dumps(problem.for_report(), indent=1)),
    ]
    write_json(out / "rates.json", _record(score, name, problem, verdict))
    write_page(out / "report.md", f"The operator {name}", sections)


def _members(score: Score, problem: Problem) -> Table:
    """The worst first, with the parameters that the user named. Random fields have too many to show."""
    names = list(problem.family.parameters) if problem.family else []
    values, errors = problem.parameters(score.members), [score.errors[norm].members for norm in score.judged]
    rows: list[list[Cell]] = [
        [str(score.members[i]), *(own[i] for own in errors), *(f"{values[name][i]:.6g}" for name in names)]
        for i in np.argsort(np.max(errors, axis=0))[::-1]
    ]
    return Table("Each member", ["member", *(f"error in {norm}" for norm in score.judged), *names], rows)


def _record(score: Score, name: str, problem: Problem, verdict: str) -> dict[str, Any]:
    rows = [
        {"norm": norm, "eps": score.eps, "reached": score.reached(norm), "error": error.worst}
        | score.details
        | asdict(error)
        for norm, error in score.errors.items()
    ]
    return {
        "operator": name,
        "problem": problem.for_report(),
        "members": score.members,
        "reference_error": score.reference_error,
        "rows": rows,
        "claims": [
            {"name": "accuracy", "verdict": verdict, "evidence": score.summary, "norms": score.judged}
        ],
    }

"""Problems as TOML, and records as lines and as a Markdown table."""

import json
from collections import Counter
from collections.abc import Sequence

from .catalogue import KINDS, Case, kind_of
from .judge import FAILURES, Record

OUTCOMES = ("right", "refused", *FAILURES)
# Below these, a true error is the truth's own or rounding, and its ratio to the estimate means nothing.
ERROR_FLOOR, GRADIENT_FLOOR = 1e-9, 1e-6
NOTE_LENGTH = 200


def as_toml(case: Case) -> str:
    model = case.model
    truth = "none" if model.solution is None else "stable" if model.stable else "unstable"
    lines = [
        f"# Problem {case.index} of seed {case.seed}, of the kind {kind_of(case.index)}. Solution: {truth}.",
        f"# Solve it with --eps {case.eps:g}" + (f" --member {model.member}" if model.family else ""),
    ]
    for name, table in case.problem.for_report().items():
        lines += ["", f"[{name}]", *(f"{key} = {_toml_value(value)}" for key, value in table.items())]
    return "\n".join(lines)


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml_value(entry)}' for key, entry in value.items())} }}"
    return json.dumps(value)


def as_line(record: Record) -> str:
    numbers = {
        "error": record.error,
        "estimate/error": record.estimate_ratio,
        "gradient's": record.grad_estimate_ratio,
    }
    return (
        f"{record.index:4} {record.kind:9} {record.dimension}D eps {record.eps:.0e} {record.solver:9} "
        f"{record.outcome:7} {record.seconds:5.1f} s  "
        + "".join(f"{name} {value:.2g}  " for name, value in numbers.items() if value is not None)
        + ("" if record.solvable else "(unsolvable) ")
        + " ".join(record.note.split())[:NOTE_LENGTH]
    )


def summary(records: Sequence[Record]) -> str:
    solvers = sorted({record.solver for record in records}, reverse=True)
    header = [
        "Kind",
        "Solver",
        "Problems",
        "Unsolvable",
        *OUTCOMES,
        "Estimate / error",
        "The gradient's",
        "Seconds",
    ]
    rows = [header, ["---"] * len(header)]
    for kind in (*KINDS, "all"):
        for solver in solvers:
            if chosen := [
                record for record in records if record.solver == solver and kind in (record.kind, "all")
            ]:
                rows.append([kind, solver, *_cells(chosen)])
    lines = [f"| {' | '.join(row)} |" for row in rows] + [""]
    for solver in solvers:
        if refused := [r.outcome == "refused" for r in records if r.solver == solver and r.solvable]:
            share = f"{sum(refused)} of the {len(refused)} problems that have a solution"
            lines.append(f"The {solver} refused {share} ({sum(refused) / len(refused):.1%}).")
    return "\n".join(lines + [f"\n    {as_line(record)}" for record in records if record.outcome in FAILURES])


def _cells(records: Sequence[Record]) -> list[str]:
    counts = Counter(record.outcome for record in records)
    return [
        str(len(records)),
        str(sum(not record.solvable for record in records)),
        *(str(counts[outcome]) for outcome in OUTCOMES),
        _span([r.estimate_ratio for r in records if (r.error or 0) > ERROR_FLOOR]),
        _span([r.grad_estimate_ratio for r in records if (r.grad_error or 0) > GRADIENT_FLOOR]),
        f"{sum(record.seconds for record in records):.0f}",
    ]


def _span(ratios: Sequence[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio is not None]
    return f"{min(known):.3g} to {max(known):.3g}" if known else ""

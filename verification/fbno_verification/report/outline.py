"""What a report says, and in which order. Each format shows this one outline."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..fbsde import draw_paths
from ..norms import NORMS, RELATIVE
from ..pictures import Pictures
from ..records import Cell, Row, Study, Table
from .figures import Image, draw_plot, draw_slices, render

PAPER = "Furuya and Kratsios, version 2 (https://arxiv.org/abs/2410.14788v2)"
"""Later versions have other claims and other numbers."""


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    code: str = ""
    level: int = 2


def title(study: Study) -> str:
    domain = study.problem["domain"]
    return f"Rates of the neural operator: {domain['shape']}, d = {domain['dimension']}"


def outline(study: Study, pictures: Pictures) -> list[Section]:
    return [
        _verdicts(study),
        Section("Rates", [_how_to_read(study)], _rate_tables(study, ["L2"])),
        Section("The claims, one by one"),
        *(
            Section(
                f"{claim.statement}: {claim.verdict}",
                [
                    f"{claim.where}. Scope: {claim.scope}. The paper: {claim.paper}. Measured: {claim.measured}.",
                    claim.evidence,
                ],
                claim.tables,
                [draw_plot(plot) for plot in claim.plots],
                level=3,
            )
            for claim in study.claims
        ),
        _paths(study, pictures),
        _errors(study, pictures),
        Section("Rates in other norms", tables=_rate_tables(study, [norm for norm in NORMS if norm != "L2"])),
        Section(
            "Assumptions and checks",
            [
                "A problem can contradict a theorem only if it is shown to meet every assumption on the domain, "
                "alpha and the data. The checks test the study itself; if one fails, no verdict stands."
            ],
            [
                Table(
                    "The paper's assumptions",
                    ["assumption", "status", "because"],
                    [[a.name, a.status, a.reason] for a in study.assumptions],
                ),
                Table(
                    "Checks",
                    ["check", "result", "measured", "bound"],
                    [[c.name, "passed" if c.passed else "failed", c.value, c.bound] for c in study.checks],
                ),
            ],
        ),
        _reproduction(study),
    ]


def _verdicts(study: Study) -> Section:
    def named(status: str) -> str:
        found = (a for a in study.assumptions if a.defines_class and a.status == status)
        return ", ".join(a.name.partition(":")[0] for a in found) or "none"

    notes = [
        f"The claims are those of {PAPER}: that a small neural operator solves whole families of semilinear "
        "Dirichlet problems and their FBSDEs. Here it is constructed, with no training, and measured against FEniCSx. "
        "Ranges in brackets are 95% intervals of a fit to these members; other members may give other values.",
        f"The paper's assumptions on the problem that are violated: {named('violated')}. Those that are unchecked: "
        f"{named('unchecked')}. A family neither proves a theorem nor, unless it meets them all, contradicts one. "
        "So each verdict is for its scope alone.",
    ]
    if not study.passed:
        notes.insert(0, "A CHECK OF THIS STUDY FAILED, so no verdict stands. See the checks below.")
    rows: list[list[Cell]] = [[c.statement, c.verdict, c.scope, c.paper, c.measured] for c in study.claims]
    return Section(
        "Verdicts", notes, [Table("Verdicts", ["claim", "verdict", "scope", "the paper", "measured"], rows)]
    )


def _how_to_read(study: Study) -> str:
    choice, held_out = study.members["choice"], study.members["held out"]
    split = (
        f"chosen on {len(choice)} members and judged on {len(held_out)} others"
        if choice != held_out
        else "chosen and judged on the problem's one member"
    )
    return (
        "Each row is the network with the fewest Picard steps that reach eps/2, and then the least rank (in steps of "
        f"12%) that reaches eps, {split}. The error is the largest among them. {RELATIVE} "
        "Depth counts the layers, with the last affine one. The paper build expands Psi and alpha's coefficients in "
        "wavelets; the adapted build has the same layers with harmonic functions, and a polynomial block for sources "
        "that do not vanish at the boundary. S_gamma is converged first, and is not counted in the rank. A row is on "
        "a floor if the grid's or the reference's error is over a fifth of eps; fits leave it out."
    )


def _rows(study: Study, build: str, norm: str) -> list[Row]:
    return [row for row in study.rows if (row.build, row.norm) == (build, norm)]


def _builds(study: Study) -> list[str]:
    return list(dict.fromkeys(row.build for row in study.rows))


def _note(row: Row) -> str:
    return f"out of reach: limited by {row.limit}" if row.limit else "on a floor" * row.on_floor


def _until_out_of_reach(rows: list[Row]) -> list[Row]:
    """Rows after the last that was reached all say the same, so one stands for them."""
    return rows[: max((i for i, row in enumerate(rows) if row.reached), default=-1) + 2]


def _rate_tables(study: Study, norms: list[str]) -> list[Table]:
    columns = [
        "eps",
        "error",
        "median",
        "absolute",
        "Picard steps",
        "depth",
        "width",
        "rank",
        "parameters",
        "ms a member",
        "note",
    ]
    return [
        Table(
            f"The {build} build in {norm}: {NORMS[norm].meaning}",
            columns,
            [
                [
                    f"{r.eps:.0e}",
                    r.error,
                    r.median_error,
                    r.absolute_error,
                    r.picard_steps,
                    r.depth,
                    r.width,
                    r.rank,
                    r.parameters,
                    f"{1e3 * r.seconds_per_member:.1f}",
                    _note(r),
                ]
                for r in _until_out_of_reach(rows)
            ],
        )
        for norm in norms
        for build in _builds(study)
        if (rows := _rows(study, build, norm))
    ]


def _paths(study: Study, pictures: Pictures) -> Section:
    def interval(row: Row) -> str:
        assert row.interval
        return f"{row.error:.1e} ({row.interval[0]:.1e} to {row.interval[1]:.1e})"

    tables = [
        Table(
            f"Y and Z, the {build} build: relative E sup_t |error|",
            ["eps", "Y", "Z", "depth", "width", "rank", "note"],
            [
                [f"{z.eps:.0e}", interval(y), interval(z), z.depth, z.width, z.rank, _note(z) or _note(y)]
                for y, z in zip(
                    _rows(study, build, "Y"), _until_out_of_reach(_rows(study, build, "Z")), strict=False
                )
            ],
        )
        for build in _builds(study)
    ]
    text = (
        "X = x + sqrt(2 gamma) W until it leaves the domain, Y = u(X) and Z = sqrt(2 gamma) grad u(X). Each row has "
        "the first network of the W1p table whose intervals are both below eps, on the held-out members. The "
        "paper build's last resort is all of its wavelets."
    )
    return Section(
        "The FBSDE", [text], tables, [render("Sample paths of one member", draw_paths(pictures.paths))]
    )


def _errors(study: Study, pictures: Pictures) -> Section:
    tables = [
        Table(
            f"Error budget of the {build} build in L2, and the parts of its rank",
            [
                "eps",
                "error",
                "depth",
                "rank",
                "grid",
                "reference",
                "Psi",
                "polynomial",
                "bias",
                "nodes",
                "S_gamma",
            ],
            [
                [
                    f"{r.eps:.0e}",
                    r.error,
                    *vars(r.budget).values(),
                    *r.ranks.values(),
                    r.nodes,
                    r.s_gamma_rank,
                ]
                for r in _rows(study, build, "L2")
                if r.reached
            ],
        )
        for build in _builds(study)
    ]
    notes = [
        "The budget gives the difference that each approximation makes with the others held fixed. "
        "In the paper build, Psi and the biases share one set of wavelets."
    ]
    if study.worst_members:
        notes.append(
            "Drawn members only bound the theorem's supremum from below. So the worst of them are moved by gradient "
            "ascent through the operator, within the family's set, and the reference solves the member that results."
        )
        rows: list[list[Cell]] = [
            [w.build, f"{w.eps:.0e}", w.drawn, w.searched, w.confirmed] for w in study.worst_members
        ]
        tables.append(
            Table(
                "The worst member in L2",
                ["build", "eps", "drawn", "after the search", "by the reference"],
                rows,
            )
        )
    return Section(
        "Where the error comes from", notes, tables, [draw_slices(pictures)] if pictures.errors else []
    )


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value)


def _reproduction(study: Study) -> Section:
    reference, run = study.reference, study.run
    tables = [
        "\n".join(
            [
                f"[{name}]",
                *(f"{key} = {_toml(value)}" for key, value in table.items() if value not in ([], {})),
            ]
        )
        for name, table in study.problem.items()
        if isinstance(table, Mapping)
    ]
    errors = ", ".join(f"{error:.1e} in {norm}" for norm, error in reference["errors"].items())
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
    return Section(
        "To reproduce",
        [
            f"The reference has {reference['cells']:,} curved cells of degree {reference['degree']} and "
            f"{reference['unknowns']:,} unknowns. Its own error is about {errors}.",
            f"The study took {run['seconds']} s ({run['machine']}), with {versions}. Save the problem below as "
            "problem.toml, and run the command in its first line.",
        ],
        code="\n\n".join([f"# {run['command']}", *tables]),
    )

"""What the rate study's report says, and in which order. Each format shows this one outline."""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

import tomli_w

from ..measure import NORMS, RELATIVE, Cell, Claim, Pictures, RateRow, Study, Table
from .figures import draw_plot, draw_slices, render
from .files import PAPER, Section, fill, write_files, write_json, write_page
from .ownership import PATHS
from .paths import draw_paths


def write_study(study: Study, pictures: Pictures, out: Path) -> None:
    write_json(out / "rates.json", study)
    write_files(out, {"rates.csv": _csv(study.rows)})
    domain, sections = study.problem["domain"], _outline(study, pictures)
    title = f"Rates of the neural operator: {domain['shape']}, d = {domain['dimension']}"
    write_page(out / "report.md", title, sections)
    for name in ("report.html", "tables.tex"):
        write_files(out, {name: fill(name, title=title, sections=sections)})


def write_index(studies: Mapping[str, Study], out: Path) -> None:
    """For studies whose reports are in the folders of their names. Other reports in `out` are linked too."""
    claims = {claim.name: claim.statement for study in studies.values() for claim in study.claims}
    others = [
        path.relative_to(out).as_posix()
        for path in sorted(out.glob("*/*.md"))
        if path.parent.name not in studies
    ]
    write_files(out, {"index.md": fill("index.md", studies=studies, claims=claims, others=others)})


def _csv(rows: list[RateRow]) -> bytes:
    """A nested record takes a column for each of its fields."""
    flat = []
    for row in rows:
        record = asdict(row)
        record["interval"] = dict(zip(("low", "high"), row.interval or (), strict=False))
        for name in ("ranks", "budget", "interval"):
            record |= {f"{name}_{key}": value for key, value in (record.pop(name) or {}).items()}
        flat.append(record)
    text, columns = io.StringIO(), list(dict.fromkeys(key for record in flat for key in record))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue().encode()


def _outline(study: Study, pictures: Pictures) -> list[Section]:
    return [
        _verdicts(study),
        Section("Rates", [_how_to_read(study)], _rate_tables(study, ["L2"])),
        Section("The claims, one by one"),
        *map(_claim, study.claims),
        _paths(study, pictures),
        _errors(study, pictures),
        Section("Rates in other norms", tables=_rate_tables(study, [norm for norm in NORMS if norm != "L2"])),
        _assumptions(study),
        _reproduction(study),
    ]


def _claim(claim: Claim) -> Section:
    summary = f"{claim.where}. Scope: {claim.scope}. The paper: {claim.paper}. Measured: {claim.measured}."
    heading, images = f"{claim.statement}: {claim.verdict}", [draw_plot(plot) for plot in claim.plots]
    return Section(heading, [summary, claim.evidence], claim.tables, images, level=3)


def _assumptions(study: Study) -> Section:
    text = (
        "A problem can contradict a theorem only if it is shown to meet every assumption on the domain, "
        "alpha and the data. The checks test the study itself; if one fails, no verdict stands."
    )
    assumptions = [(a.name, a.status, a.reason) for a in study.assumptions]
    checks = [(c.name, "passed" if c.passed else "failed", c.value, c.bound) for c in study.checks]
    tables = [
        Table("The paper's assumptions", ["assumption", "status", "because"], assumptions),
        Table("Checks", ["check", "result", "measured", "bound"], checks),
    ]
    return Section("Assumptions and checks", [text], tables)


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


def _rows(study: Study, build: str, norm: str) -> list[RateRow]:
    return [row for row in study.rows if (row.build, row.norm) == (build, norm)]


def _builds(study: Study) -> list[str]:
    return list(dict.fromkeys(row.build for row in study.rows))


def _note(row: RateRow) -> str:
    if row.limit:
        return f"out of reach: limited by {row.limit}"
    return "on a floor" if row.on_floor else ""


def _until_out_of_reach(rows: list[RateRow]) -> list[RateRow]:
    """Rows after the last that was reached all say the same, so one stands for them."""
    last_reached = max((i for i, row in enumerate(rows) if row.reached), default=-1)
    return rows[: last_reached + 2]


def _rate_tables(study: Study, norms: list[str]) -> list[Table]:
    columns: dict[str, Callable[[RateRow], Cell]] = {
        "eps": lambda row: f"{row.eps:.0e}",
        "error": lambda row: row.error,
        "median": lambda row: row.median_error,
        "absolute": lambda row: row.absolute_error,
        "Picard steps": lambda row: row.picard_steps,
        "depth": lambda row: row.depth,
        "width": lambda row: row.width,
        "rank": lambda row: row.rank,
        "parameters": lambda row: row.parameters,
        "ms a member": lambda row: f"{1e3 * row.seconds_per_member:.1f}",
        "note": _note,
    }
    return [
        Table.of(f"The {build} build in {norm}: {NORMS[norm].meaning}", _until_out_of_reach(rows), columns)
        for norm in norms
        for build in _builds(study)
        if (rows := _rows(study, build, norm))
    ]


def _paths(study: Study, pictures: Pictures) -> Section:
    def interval(row: RateRow) -> str:
        assert row.interval
        return f"{row.error:.1e} ({row.interval[0]:.1e} to {row.interval[1]:.1e})"

    tables, columns = [], ["eps", "Y", "Z", "depth", "width", "rank", "note"]
    for build in _builds(study):
        pairs = zip(_rows(study, build, "Y"), _until_out_of_reach(_rows(study, build, "Z")), strict=False)
        rows: list[list[Cell]] = [
            [f"{z.eps:.0e}", interval(y), interval(z), z.depth, z.width, z.rank, _note(z) or _note(y)]
            for y, z in pairs
        ]
        tables.append(Table(f"Y and Z, the {build} build: relative E sup_t |error|", columns, rows))
    text = (
        "X = x + sqrt(2 gamma) W until it leaves the domain, Y = u(X) and Z = sqrt(2 gamma) grad u(X). Each row has "
        "the first network of the W1p table whose intervals are both below eps, on the held-out members. The "
        "paper build's last resort is all of its wavelets."
    )
    return Section("The FBSDE", [text], tables, [render(PATHS, draw_paths(pictures.paths))])


def _errors(study: Study, pictures: Pictures) -> Section:
    def parts(row: RateRow) -> list[Cell]:
        errors, ranks = vars(row.budget).values(), row.ranks.values()
        return [f"{row.eps:.0e}", row.error, *errors, *ranks, row.nodes, row.s_gamma_rank]

    errors, ranks = ["depth", "rank", "grid", "reference"], ["Psi", "polynomial", "bias"]
    tables = [
        Table(
            f"Error budget of the {build} build in L2, and the parts of its rank",
            ["eps", "error", *errors, *ranks, "nodes", "S_gamma"],
            [parts(row) for row in _rows(study, build, "L2") if row.reached],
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
        columns = ["build", "eps", "drawn", "after the search", "by the reference"]
        rows = [(w.build, f"{w.eps:.0e}", w.drawn, w.searched, w.confirmed) for w in study.worst_members]
        tables.append(Table("The worst member in L2", columns, rows))
    slices = [draw_slices(pictures)] if pictures.errors else []
    return Section("Where the error comes from", notes, tables, slices)


def _reproduction(study: Study) -> Section:
    reference, run = study.reference, study.run
    tables = {
        name: {key: value for key, value in table.items() if value not in ([], {})}
        for name, table in study.problem.items()
        if isinstance(table, Mapping)
    }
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
        code=f"# {run['command']}\n\n{tomli_w.dumps(tables).rstrip()}",
    )

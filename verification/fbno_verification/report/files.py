"""The outline in each format. Whatever is not ours to mark up is escaped, so that it stays text."""

import base64
import csv
import io
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import jinja2
from pydantic_core import to_json

from fbno_problem import write_whole

from ..pictures import Pictures
from ..records import Cell, Row, Study, Table
from .figures import Image
from .outline import PAPER, Section, outline, title
from .ownership import require_ours

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}
_LONG = 28  # characters, beyond which a LaTeX column wraps


def cell(value: Cell) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if 1 <= abs(value) < 1000 or value == 0 else f"{value:.1e}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value


def markdown(text: str) -> str:
    return re.sub(r"([\\`*|\[\]~$&]|<(?=[A-Za-z/!?])|(?<![A-Za-z0-9])_)", r"\\\1", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    """With its columns aligned, so that it reads as plain text too."""
    rows: list[list[Cell]] = [[*table.columns], *table.rows]
    lines = [[markdown(cell(value)) for value in row] for row in rows]
    widths = [min(max(3, *map(len, column)), _LONG) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))  # type: ignore[arg-type]


def _data_uri(image: Image) -> str:
    kind = "svg+xml" if image.suffix == "svg" else image.suffix
    return f"data:image/{kind};base64,{base64.b64encode(image.contents).decode()}"


def _latex_columns(rows: list[list[Cell]]) -> str:
    return "".join(
        "X" if max(len(cell(v)) for v in column) > _LONG else "l" for column in zip(*rows, strict=True)
    )


def _render(template: str, **values: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["paper"] = PAPER
    environment.filters.update(
        cell=cell,
        markdown=markdown,
        markdown_table=markdown_table,
        latex=latex,
        data_uri=_data_uri,
        latex_columns=_latex_columns,
    )
    return environment.get_template(template).render(**values).encode()


def _csv(rows: list[Row]) -> bytes:
    """A nested record takes a column for each of its fields."""
    flat = []
    for row in rows:
        record = asdict(row)
        record["interval"] = dict(zip(("low", "high"), row.interval or (), strict=False))
        for name in ("ranks", "budget", "interval"):
            record |= {f"{name}_{key}": value for key, value in (record.pop(name) or {}).items()}
        flat.append(record)
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(key for record in flat for key in record)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue().encode()


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """A file may have appeared during the work, so the folder is checked again."""
    require_ours(folder, files)
    for name, contents in files.items():
        write_whole(folder / name, contents)


def write_json(file: Path, records: object) -> None:
    """Dataclasses as objects, and whatever is not finite as null."""
    _write(file.parent, {file.name: to_json(records, indent=1, inf_nan_mode="null")})


def write_page(file: Path, heading: str, sections: list[Section]) -> None:
    """In Markdown, with its figures beside it."""
    figures = {image.file: image.contents for section in sections for image in section.images}
    _write(file.parent, figures | {file.name: _render("report.md", title=heading, sections=sections)})


def write_report(study: Study, pictures: Pictures, out: Path) -> None:
    write_json(out / "rates.json", study)
    _write(out, {"rates.csv": _csv(study.rows)})
    sections = outline(study, pictures)
    write_page(out / "report.md", title(study), sections)
    for name in ("report.html", "tables.tex"):
        _write(out, {name: _render(name, title=title(study), sections=sections)})


def write_index(studies: Mapping[str, Study], out: Path) -> None:
    """For studies whose reports are in the folders of their names. Other reports in `out` are linked too."""
    claims = {claim.name: claim.statement for study in studies.values() for claim in study.claims}
    others = [
        path.relative_to(out).as_posix()
        for path in sorted(out.glob("*/*.md"))
        if path.parent.name not in studies
    ]
    _write(out, {"index.md": _render("index.md", studies=studies, claims=claims, others=others)})

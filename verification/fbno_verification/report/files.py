"""An outline of sections, in each format. Whatever is not ours to mark up is escaped, so that it stays text."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from fbno_problem import write_whole

from ..measure import Cell, Table, as_json
from .figures import Image
from .ownership import require_ours

PAPER = "Furuya and Kratsios, version 2 (https://arxiv.org/abs/2410.14788v2)"
"""Later versions have other claims and other numbers."""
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


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    code: str = ""
    level: int = 2


def cell(value: Cell) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if 1 <= abs(value) < 1000 or value == 0 else f"{value:.1e}"
    return f"{value:,}" if isinstance(value, int) else value or ""


def markdown(text: str) -> str:
    return re.sub(r"([\\`*|\[\]~$&]|<(?=[A-Za-z/!?])|(?<![A-Za-z0-9])_)", r"\\\1", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    """With its columns aligned, so that it reads as plain text too."""
    rows: list[Sequence[Cell]] = [table.columns, *table.rows]
    lines = [[markdown(cell(value)) for value in row] for row in rows]
    widths = [min(max(3, *map(len, column)), _LONG) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)


def latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _data_uri(image: Image) -> str:
    kind = "svg+xml" if image.suffix == "svg" else image.suffix
    return f"data:image/{kind};base64,{base64.b64encode(image.contents).decode()}"


def _latex_columns(rows: Sequence[Sequence[Cell]]) -> str:
    return "".join(
        "X" if max(len(cell(v)) for v in column) > _LONG else "l" for column in zip(*rows, strict=True)
    )


def fill(template: str, **values: object) -> bytes:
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


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """A file may have appeared during the work, so the folder is checked again."""
    require_ours(folder, files)
    for name, contents in files.items():
        write_whole(folder / name, contents)


def write_json(file: Path, records: object) -> None:
    write_files(file.parent, {file.name: as_json(records, indent=1)})


def write_page(file: Path, heading: str, sections: list[Section]) -> None:
    """In Markdown, with its figures beside it."""
    figures = {image.file: image.contents for section in sections for image in section.images}
    write_files(file.parent, figures | {file.name: fill("report.md", title=heading, sections=sections)})

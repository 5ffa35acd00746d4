"""Records as files: JSON, CSV, Markdown, one HTML page and LaTeX tables. Nothing is computed here."""

from .figures import Image, draw_plot
from .files import markdown_table, write_index, write_json, write_page, write_report
from .outline import Section
from .ownership import COMPARISON, INDEX, SCORE, STUDY, bench_files, require_ours

__all__ = [
    "COMPARISON",
    "INDEX",
    "SCORE",
    "STUDY",
    "Image",
    "Section",
    "bench_files",
    "draw_plot",
    "markdown_table",
    "require_ours",
    "write_index",
    "write_json",
    "write_page",
    "write_report",
]

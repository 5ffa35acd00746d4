"""Records as files: JSON, CSV, Markdown, one HTML page and LaTeX tables. Nothing is computed here."""

from .figures import Image, draw_plot
from .files import markdown_table, write_index, write_json, write_page, write_report
from .outline import Section

__all__ = [
    "Image",
    "Section",
    "draw_plot",
    "markdown_table",
    "write_index",
    "write_json",
    "write_page",
    "write_report",
]

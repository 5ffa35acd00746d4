"""Records as files: JSON, CSV, Markdown, one HTML page and LaTeX tables. Nothing is computed here."""

from .files import markdown_table, write_index, write_page, write_report

__all__ = ["markdown_table", "write_index", "write_page", "write_report"]

"""A study's records as files: JSON, CSV, Markdown, one HTML page and LaTeX tables. Nothing is computed here."""

from .files import write_index, write_report

__all__ = ["write_index", "write_report"]

"""Every outline, picture and export: JSON, CSV, Markdown, HTML, LaTeX, figures and files for ParaView.

It shows the records of `measure`, and imports none of the code that makes them.
"""

from typing import TYPE_CHECKING

from ..lazy import lazy_exports

if TYPE_CHECKING:
    from .comparison import write_comparison as write_comparison
    from .export import draw_slice as draw_slice, write_vtkhdf as write_vtkhdf
    from .files import markdown_table as markdown_table
    from .ownership import (
        COMPARISON as COMPARISON,
        INDEX as INDEX,
        SCORE as SCORE,
        bench_files as bench_files,
        require_ours as require_ours,
        study_files as study_files,
    )
    from .paths import draw_paths as draw_paths
    from .score import write_score as write_score
    from .study import write_index as write_index, write_study as write_study
    from .timings import timings_table as timings_table, write_timings as write_timings
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, __file__)

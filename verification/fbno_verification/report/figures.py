"""Plots and slices as images whose bytes depend on their records alone."""

import io
import math
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from fbno_problem.expressions import axis_names

from ..measure import Pictures, Plot
from .ownership import SLICES, figure_file

# Colour-blind safe.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c564b")
_MARKERS = "osD^v<>P"
_SHORT_LABEL = 16  # characters, of which four fit side by side


@dataclass(frozen=True)
class Image:
    caption: str
    suffix: str
    contents: bytes
    wide: bool

    @property
    def file(self) -> str:
        return figure_file(self.caption, self.suffix)


def render(caption: str, figure: Figure, suffix: str = "png") -> Image:
    """The same figure gives the same bytes."""
    buffer = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "fbno", "svg.fonttype": "none"}):
        metadata = {"Date": None, "Creator": None} if suffix == "svg" else None
        figure.savefig(buffer, format=suffix, dpi=90, metadata=metadata)
    return Image(caption, suffix, buffer.getvalue(), wide=suffix == "png")


def draw_plot(plot: Plot) -> Image:
    columns = 2 if any(len(series.label) > _SHORT_LABEL for series in plot.series) else 4
    figure = Figure(figsize=(5.2, 3.7 + 0.2 * math.ceil(len(plot.series) / columns)), layout="constrained")
    axes = figure.subplots()
    for i, series in enumerate(plot.series):
        style: dict[str, Any] = {"color": _COLOURS[i % len(_COLOURS)], "markersize": 4}
        style["marker"] = _MARKERS[i % len(_MARKERS)]
        if i % 2:  # so that a series is still seen where the next one covers it
            style |= {"markersize": 7, "markerfacecolor": "none", "linewidth": 1}
        if series.guide:
            style = {"color": "0.45", "linestyle": "--"}
        axes.plot(series.x, series.y, label=series.label, **style)
    axes.set(title=plot.title, xlabel=plot.x, ylabel=plot.y)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        values = [value for series in plot.series for value in getattr(series, name) if value > 0]
        if name in plot.linear or not values:
            axis.set_major_locator(MaxNLocator(integer=True))
            continue
        axes.set(**{f"{name}scale": "log"})
        axis.set_minor_formatter(NullFormatter())
        if max(values) < 50 * min(values):  # too short a range for powers of ten alone
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}" if min(values) > 1e-3 else "{x:.0e}"))
        if max(values) < 5 * min(values):  # or for those three, and other ticks would need more digits
            middle = math.sqrt(min(values) * max(values))
            axes.set(**{f"{name}lim": (middle / 2.5, middle * 2.5)})
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if plot.series:
        figure.legend(loc="outside lower center", ncols=columns, fontsize=8, frameon=False)
    return render(plot.title, figure, "svg")


def draw_slices(pictures: Pictures) -> Image:
    panels: list[tuple[str, Any, Any]] = [("u, by the reference", pictures.solution, {"cmap": "viridis"})]
    for caption, error in pictures.errors.items():
        reach = np.abs(np.nan_to_num(error)).max()
        panels.append(
            (f"error / max |u|: {caption}", error, {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach})
        )
    across, up = pictures.plane[..., 0], pictures.plane[..., -1]
    height = 0.9 + 2.4 * np.clip(np.ptp(up) / np.ptp(across), 0.4, 1.4)
    names = axis_names(pictures.plane.shape[2])
    figure = Figure(figsize=(11, height), layout="constrained")
    for number, (title, image, style) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number)
        mesh = axes.pcolormesh(across, up, image, **style)
        figure.colorbar(mesh, cax=axes.inset_axes((1.04, 0, 0.05, 1)), format="%.1e", ticks=MaxNLocator(4))
        axes.set(aspect="equal", xlabel=names[0], ylabel=names[-1])
        axes.set_title(title, fontsize=10)
    return render(SLICES, figure)

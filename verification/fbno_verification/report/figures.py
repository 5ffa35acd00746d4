"""Plots and slices as images whose bytes depend on their records alone."""

import io
import math
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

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
        figure.savefig(
            buffer,
            format=suffix,
            dpi=90,
            metadata={"Date": None, "Creator": None} if suffix == "svg" else None,
        )
    return Image(caption, suffix, buffer.getvalue(), wide=suffix == "png")


def draw_plot(plot: Plot) -> Image:
    columns = 2 if any(len(series.label) > _SHORT_LABEL for series in plot.series) else 4
    figure = Figure(figsize=(5.2, 3.7 + 0.2 * math.ceil(len(plot.series) / columns)), layout="constrained")
    axes = figure.subplots()
    for i, series in enumerate(plot.series):
        style = {"color": _COLOURS[i % len(_COLOURS)], "marker": _MARKERS[i % len(_MARKERS)], "markersize": 4}
        if i % 2:  # so that a series is still seen where the next one covers it
            style |= {"markersize": 7, "markerfacecolor": "none", "linewidth": 1}
        axes.plot(
            series.x,
            series.y,
            label=series.label,
            **({"color": "0.45", "linestyle": "--"} if series.guide else style),
        )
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
    images = {"u, by the reference": pictures.solution} | {
        f"error / max |u|: {k}": v for k, v in pictures.errors.items()
    }
    across, up = pictures.plane[..., 0], pictures.plane[..., -1]
    figure = Figure(
        figsize=(11, 0.9 + 2.4 * np.clip(np.ptp(up) / np.ptp(across), 0.4, 1.4)), layout="constrained"
    )
    d = pictures.plane.shape[2]
    for axes, (title, image) in zip(
        figure.subplots(1, len(images), squeeze=False)[0], images.items(), strict=True
    ):
        reach = np.abs(np.nan_to_num(image)).max()
        style = (
            {"cmap": "viridis"}
            if image is pictures.solution
            else {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        )
        bar = figure.colorbar(
            axes.pcolormesh(across, up, image, **style),
            cax=axes.inset_axes((1.04, 0, 0.05, 1)),
            format="%.1e",
        )
        bar.locator = MaxNLocator(4)
        axes.set(aspect="equal", xlabel="x" if d <= 3 else "x1", ylabel="xyz"[d - 1] if d <= 3 else f"x{d}")
        axes.set_title(title, fontsize=10)
    return render(SLICES, figure)

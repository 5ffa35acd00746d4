"""The comparison as JSON, Markdown and a figure."""

import io
import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from fbno_problem import write_whole

from .comparison import Comparison
from .loop import BATCH, POINTS

# Okabe and Ito's colours, which stay apart for colour-blind readers, in the order of the rows.
_COLOURS = ("#000000", "#999999", "#0072B2", "#009E73", "#D55E00", "#E69F00")


def write_comparison(comparison: Comparison, out: str | PathLike[str]) -> None:
    """Write comparison.json, comparison.md and learning.png into a folder."""
    write_whole(Path(out) / "comparison.json", json.dumps(asdict(comparison), indent=1).encode())
    write_whole(Path(out) / "learning.png", _figure(comparison))
    write_whole(Path(out) / "comparison.md", _markdown(comparison).encode())


def _markdown(comparison: Comparison) -> str:
    setup, fno = comparison.setup, comparison.setup["fno"]
    rows = "\n".join(
        f"| {row.name} | {row.error:.1e} | {row.rough_error:.1e} | {row.parameters:,} | "
        f"{row.training_seconds:.1f} | {f'{row.history[-1].step:,}' if row.history else 'none'} | "
        f"{1000 * row.inference_seconds:.2f} |"
        for row in comparison.rows
    )
    ratios = "\n".join(
        f"| {name} | {' | '.join(f'{ratio:,.0f}' if ratio >= 100 else f'{ratio:.3g}' for ratio in figures.values())} |"
        for name, figures in comparison.ratios.items()
    )
    return f"""# Constructed, trained and FNO

Errors are relative L2, for the worst of {setup["held_out_members"]} held-out members. Times are CPU time \
on one thread.

| Model | Error | On rougher inputs | Parameters | Training or construction, s | Steps | Inference, ms a member |
|---|--:|--:|--:|--:|--:|--:|
{rows}

The FNO's figures divided by each of ours. Above 1, ours is the smaller.

| Model | Error | On rougher inputs | Parameters | Training or construction | Inference |
|---|--:|--:|--:|--:|--:|
{ratios}

![Held-out error against training time, and the FNO's error against the number of training members](learning.png)

## How it was measured

- **Budget.** Each trained model had {setup["budget_seconds"]:g} s, the same {setup["training_members"]} \
members and the same loop: Adam with a cosine schedule, on {BATCH} members and {POINTS} points a step. Getting \
those members' solutions took {setup["data_seconds"]:.1f} s more, which the constructed operators do not need. \
This is one seed ({setup["seed"]}) and a small budget; the figure shows what more time and data buy the FNO.
- **Ours.** *Constructed* is the `adapted` build for eps = {setup["constructed_eps"]:g}. *Low rank* is the \
`paper` build with {setup["rank"]} wavelets on a coarse grid, and *fine-tuned* starts from it. *From random* \
shares only its grid, Phi and S_gamma. All of them have the equation's fundamental solution built in, and the \
FNO does not.
- **The FNO** is that of neuraloperator {setup["versions"]["neuraloperator"]}, with {fno["layers"]} layers of \
{fno["channels"]} channels and {fno["modes"]} modes an axis, on {fno["ticks"]} grid points an axis, in single \
precision. It is given f0, S_gamma(g) and the distance to the boundary, normalised, and learns only how \
u - S_gamma(g) differs from its training mean.
- **Parameters** count a complex weight as two. They leave out Phi and S_gamma, which are fixed.
- **Rougher inputs** are {setup["rougher"]}.
- **Inference** is from sampled f0 and g to u at {setup["points"]:,} points, for the held-out members as one \
batch. It is timed after a first call, in which the trained models and the FNO tabulate those points; the \
constructed operators keep no such table.
- **The reference** estimates its own error as at most {setup["reference_error"]:.1e}, so an error near that, \
and its ratio, is only known roughly. The problem and every reading are in [comparison.json](comparison.json).
"""


def _figure(comparison: Comparison) -> bytes:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    by_time, by_members = figure.subplots(1, 2, sharey=True)
    for row, colour in zip(comparison.rows, _COLOURS, strict=True):
        if readings := row.history[1:]:
            times, errors = zip(*((r.seconds, r.held_out_error) for r in readings), strict=True)
            by_time.loglog(times, errors, color=colour, label=row.name)
        else:
            by_time.loglog(row.training_seconds, row.error, "o", color=colour, label=row.name)
            by_time.axhline(row.error, color=colour, linestyle=":", linewidth=1)
    by_time.set(title="Held-out error during training", xlabel="CPU seconds", ylabel="relative L2 error")
    counts = [row.members for row in comparison.fno_by_members]
    for key, style, label in (
        ("error", "s-", "FNO, held out"),
        ("rough_error", "^--", "FNO, rougher inputs"),
    ):
        values = [getattr(row, key) for row in comparison.fno_by_members]
        by_members.loglog(counts, values, style, color=_COLOURS[-2], label=label)
    by_members.set_xticks(counts, map(str, counts))
    by_members.set_xticks([], minor=True)
    by_members.set(title="The FNO with fewer members, at the same budget", xlabel="training members")
    for axes in (by_time, by_members):
        axes.grid(alpha=0.25)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()

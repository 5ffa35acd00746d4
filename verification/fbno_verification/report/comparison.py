"""The comparison as JSON, and as a page with its figures."""

from os import PathLike
from pathlib import Path
from typing import Any

from ..measure import RELATIVE, Cell, Comparison, Plot, Series, Table
from .figures import draw_plot
from .files import Section, write_json, write_page


def write_comparison(comparison: Comparison, out: str | PathLike[str]) -> None:
    """Write comparison.json, comparison.md and its figures into a folder."""
    setup = comparison.setup
    note = (
        f"Errors are relative L2, for the worst of {setup['held_out_members']} held-out members. "
        f"{RELATIVE} Times are CPU time on one thread."
    )
    sections = [
        Section("Results", [note], _tables(comparison), [*map(draw_plot, _plots(comparison))]),
        Section("How it was measured", _method(setup)),
    ]
    write_json(Path(out) / "comparison.json", comparison)
    write_page(Path(out) / "comparison.md", "Constructed, trained and FNO", sections)


def _tables(comparison: Comparison) -> list[Table]:
    columns = ["model", "error", "on rougher inputs", "parameters", "training or construction"]
    rows: list[list[Cell]] = []
    for row in comparison.rows:
        times = f"{row.training_seconds:.1f} s", f"{1000 * row.inference_seconds:.2f} ms"
        steps = row.history[-1].step if row.history else None
        rows.append([row.name, row.error, row.rough_error, row.parameters, *times, steps])
    ratios: list[list[Cell]] = [
        [name, *(round(ratio) if ratio >= 100 else f"{ratio:.3g}" for ratio in figures.values())]
        for name, figures in comparison.ratios.items()
    ]
    return [
        Table("Results", [*columns, "inference, a member", "steps"], rows),
        Table(
            "The FNO's figures divided by ours: above 1, ours is the smaller", [*columns, "inference"], ratios
        ),
    ]


def _plots(comparison: Comparison) -> list[Plot]:
    by_time = [
        Series(row.name, [r.seconds for r in row.history[1:]], [r.held_out_error for r in row.history[1:]])
        if row.history
        else Series(row.name, [row.training_seconds], [row.error])
        for row in comparison.rows
    ]
    fewer = comparison.fno_by_members
    by_members = [
        Series(label, [float(row.members) for row in fewer], [getattr(row, key) for row in fewer])
        for key, label in (("error", "held out"), ("rough_error", "rougher inputs"))
    ]
    return [
        Plot("Held-out error during training", "CPU seconds", "relative L2 error", by_time),
        Plot("The FNO with fewer members", "training members", "relative L2 error", by_members),
    ]


def _method(setup: dict[str, Any]) -> list[str]:
    fno, batch = setup["fno"], setup["batch"]
    return [
        f"Each trained model had {setup['budget_seconds']:g} s, the same {setup['training_members']} members and "
        f"the same loop: Adam with a cosine schedule, on {batch['members']} members and {batch['points']} points a "
        f"step. Getting those members' solutions took {setup['data_seconds']:.1f} s more, which the constructed "
        "operators do not need. "
        f"This is one seed ({setup['seed']}) and a small budget; the figures show what more time and data buy the FNO.",
        f"The constructed operator is the adapted build for eps = {setup['constructed_eps']:g}. The one of low rank "
        f"is the paper build with {setup['rank']} wavelets on a coarse grid, and fine-tuning starts from it. The one "
        "trained from random shares only its grid, Phi and S_gamma. All of them have the equation's fundamental "
        "solution built in, and the FNO does not.",
        f"The FNO is that of neuraloperator {setup['versions']['neuraloperator']}, with {fno['layers']} layers of "
        f"{fno['channels']} channels and {fno['modes']} modes an axis, on {fno['ticks']} grid points an axis, in "
        "single precision. It is given f0, S_gamma(g) and the distance to the boundary, normalised, and learns only "
        "how u - S_gamma(g) differs from its training mean.",
        "Parameters count a complex weight as two, and leave out Phi and S_gamma, which are fixed. "
        f"Rougher inputs are {setup['rougher']}.",
        f"Inference is from sampled f0 and g to u at {setup['points']:,} points, for the held-out members as one "
        "batch. It is timed after a first call, in which each model tabulates those points.",
        f"The reference estimates its own error as at most {setup['reference_error']:.1e}, so an error near that, "
        "and its ratio, is only known roughly. The problem and every reading are in comparison.json.",
    ]

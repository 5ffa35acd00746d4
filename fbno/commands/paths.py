"""`fbno paths`: one member's FBSDE, from a start up to the exit time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fbno

from .options import EPS, PICTURES, Device, File, Json, Member, progress, report, require_output, warn

if TYPE_CHECKING:
    from fbno_problem import Array, Domain

# By dimension: Y and Z are evaluated on about this many points of the first paths, which takes seconds.
_CHECKED_ROWS = {2: 200_000, 3: 200_000, 4: 30_000, 5: 10_000}
_FEWEST_CHECKED = 8


def paths(
    file: File,
    start: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Where the paths start. [default: the middle]")
    ] = None,
    count: Annotated[int, typer.Option(help="The number of paths.")] = 10_000,
    dt: Annotated[
        float | None, typer.Option(help="The time step. [default: from the domain and gamma]")
    ] = None,
    horizon: Annotated[
        float | None, typer.Option(help="Stop paths at this time. [default: never reached]")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same paths.")] = 0,
    member: Member = 0,
    eps: Annotated[
        float | None,
        typer.Option(
            help=f"The relative L2 error that Y and Z must reach. [default: {EPS:g}, with a warning if only Y can]",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATHS.npz", help="Save t, X, dW, Y and Z of every path.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PATHS.png", help="Draw the first few paths.")] = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Simulate the FBSDE up to the exit time, and give Y0, Z0 and exit statistics.

    X = start + sqrt(2 gamma) W, Y = u(X), Z = sqrt(2 gamma) grad u(X), and the driver is alpha - f0.
    """
    import numpy as np

    from fbno_operator.fbsde import Simulator, solve_with_gradient, standard_error
    from fbno_problem import replacing
    from fbno_verification.fbsde import backward_sums, diffusion, one_member, sample_paths

    require_output(out, ".npz")
    require_output(plot, *PICTURES)
    problem, target = fbno.load(file), EPS if eps is None else eps
    point = _read_start(start, problem.domain)
    simulator = Simulator(problem, dt=dt, horizon=horizon)
    simulator.require_affordable(count, seed, kept=out is not None)

    show = progress()
    solution, z_error = solve_with_gradient(problem, member, point, target, show, eps is not None, device)
    if z_error > target:
        shortfall = f"Y meets eps = {target:g}, but Z's estimated error is {z_error:.1e}"
        if eps is not None:
            raise fbno.AccuracyError(f"{shortfall}; ask for a larger eps")
        warn(f"{shortfall}; give --eps to insist on more")

    show(f"simulating {count:,} paths, with the time step dt = {simulator.dt:g}")
    if out:
        kept = simulator.paths(point, count, seed)
    else:
        checked = max(_CHECKED_ROWS[problem.dimension] // simulator.typical_steps, _FEWEST_CHECKED)
        kept = next(simulator.batches(point, count, seed)).head(checked)
    exits = kept if len(kept) == count else simulator.exits(point, count, seed)
    if exits.unfinished:
        warn(
            f"{exits.unfinished:,} of {count:,} paths had not left by t = {simulator.horizon:g}, so the mean "
            "exit time is a lower bound; raise --horizon"
        )
    y, z = one_member(problem, solution, kept.X)
    sums = backward_sums(problem, member, kept, y, z)
    payoffs, gradient = sums.terminal + sums.alpha - sums.f0, solution.evaluate(point, 1)[0, 0]

    if out:
        with replacing(out) as opened:
            np.savez(opened, **vars(kept), Y=y, Z=z)
    if plot:
        from fbno_verification.report import draw_paths

        with replacing(plot) as opened:
            draw_paths(sample_paths(problem, solution, kept)).savefig(opened, format=plot.suffix[1:], dpi=150)
    result = {
        "y0": float(solution.evaluate(point)[0, 0]),
        "z0": (diffusion(problem) @ gradient).tolist(),
        "grad": gradient.tolist(),
        "error_estimate": float(solution.error_estimate[0]),
        "z_error_estimate": z_error,
        "y0_from_paths": float(payoffs.mean()),
        "y0_from_paths_stderr": float(standard_error(payoffs)),
        "mean_exit_time": exits.mean_exit_time,
        "mean_exit_time_stderr": exits.mean_exit_time_stderr,
        "unfinished": exits.unfinished,
        "start": point.tolist(),
        "count": count,
        "dt": simulator.dt,
        "horizon": simulator.horizon,
        "seed": seed,
    }
    report(result, as_json)


def _read_start(text: str | None, domain: Domain) -> Array:
    if text is None:
        return domain.middle
    example = ",".join(f"{x:.12g}" for x in domain.middle)
    try:
        numbers = [float(part) for part in text.strip("()[] ").split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != domain.dimension:
        raise fbno.InputError(
            f"--start {text!r}: needs {domain.dimension} numbers and commas, such as {example}"
        )
    try:
        return domain.require_inside(numbers)
    except fbno.InputError:
        raise fbno.InputError(
            f"--start {text} is outside the {domain.shape}; give a point of the closed domain, such as {example}"
        ) from None

"""The picture of a few sample paths."""

from matplotlib.figure import Figure

from fbno_problem.domains import norm

from ..measure import SamplePaths


def draw_paths(sample: SamplePaths) -> Figure:
    """X seen along all but its first two axes, then Y and |Z| against time. A dot marks each exit."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    plane, values, slopes = figure.subplots(1, 3)
    paths = sample.paths
    plane.scatter(*sample.boundary[:, :2].T, s=2, color="0.8", linewidths=0, rasterized=True)
    curves = ((plane, *paths.X[:, :2].T), (values, paths.t, sample.Y), (slopes, paths.t, norm(sample.Z)))
    for axes, across, up in curves:
        for path, finished in enumerate(paths.finished):
            rows, marker = paths.rows(path), "o" if finished else "x"
            axes.plot(across[rows], up[rows], linewidth=0.9, marker=marker, markersize=5, markevery=[-1])
    plane.plot(*paths.X[paths.first, :2].T, "k+")
    plane.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal", title="$X$, over the boundary")
    plane.locator_params(nbins=4)
    values.set(xlabel="$t$", title="$Y = u(X)$")
    slopes.set(xlabel="$t$", title=r"$|Z| = |\sqrt{2\gamma}\,\nabla u(X)|$")
    for axes in (values, slopes):
        axes.locator_params(nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    return figure

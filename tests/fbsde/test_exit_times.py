"""Exit times and exit points, against closed forms and Ito's formula."""

import tracemalloc

import gmsh
import numpy as np
import pytest
from scipy import integrate, stats

from fbno_operator.fbsde import Simulator, standard_error
from fbno_operator.fbsde.bridge import hitting_shares
from fbno_operator.fbsde.clearance import _by_voxels, clearance
from fbno_problem import (
    Ball,
    Capsule,
    Ellipsoid,
    Equation,
    InputError,
    Problem,
    Shell,
    Solid,
    Star,
    Superellipsoid,
    Torus,
)

SHAPES = [
    Ball(radius=1e-3, centre=[500, -300, 40]),
    Ball(radius=1, dimension=5),
    Ellipsoid(semi_axes=[1, 0.6, 0.8, 0.7]),
    Shell(inner_radius=0.4, outer_radius=1, dimension=2),
    Torus(major_radius=1, minor_radius=0.4),
    Capsule(radius=0.5, length=1),
    Superellipsoid(semi_axes=[1, 0.8, 0.7], exponent=1.5),
    Star(radius="0.6 + 0.4*z^2"),
]
each_shape = pytest.mark.parametrize("domain", SHAPES, ids=lambda shape: f"{shape.shape}{shape.dimension}")


def simulator(domain=None, gamma=0.5, **options):
    return Simulator(Problem(domain=domain or Ball(radius=1), equation=Equation(gamma=gamma)), **options)


def assert_mean(samples, expected):
    assert abs(samples.mean() - expected) < 3.5 * standard_error(samples)


@pytest.mark.parametrize("dt", [None, 0.02])
def test_the_ball_has_its_mean_exit_time_and_laplace_transform_even_with_long_steps(dt):
    times = simulator(dt=dt).exits([0, 0, 0], 20_000).exit_times
    assert_mean(times, 1 / 3)
    assert_mean(np.exp(-times / 2), 1 / np.sinh(1))


def test_a_start_within_one_step_of_the_boundary_is_unbiased():
    assert_mean(simulator().exits([0, 0.99, 0], 40_000).exit_times, (1 - 0.99**2) / 3)


def test_an_anisotropic_ellipse_has_its_closed_form():
    exits = simulator(Ellipsoid(semi_axes=[1, 0.5]), [[1, 0.6], [0.6, 0.5]]).exits([0.5, 0], 10_000)
    assert_mean(exits.exit_times, 0.75 / (2 * (1 + 0.5 / 0.25)))


def test_a_ball_from_a_cad_file_has_the_balls_exit_time(tmp_path):
    gmsh.initialize(interruptible=False)
    try:
        gmsh.model.occ.addSphere(5, 0, 0, 1)
        gmsh.model.occ.synchronize()
        gmsh.write(file := str(tmp_path / "ball.brep"))
    finally:
        gmsh.finalize()
    exits = simulator(Solid(path=file)).exits([5.5, 0, 0], 1000)
    assert_mean(exits.exit_times, 0.75 / 3)
    np.testing.assert_allclose(np.linalg.norm(exits.exit_points - [5, 0, 0], axis=1), 1, atol=1e-4)


def test_paths_do_not_jump_over_a_small_hole():
    exits = simulator(Shell(inner_radius=0.04, outer_radius=1)).exits([0.1, 0, 0], 2000)
    assert_mean(np.linalg.norm(exits.exit_points, axis=1) < 0.5, (1 / 0.1 - 1) / (1 / 0.04 - 1))


@each_shape
def test_exits_lie_on_the_boundary_and_satisfy_itos_formula(domain):
    factor = np.random.default_rng(1).normal(size=(domain.dimension,) * 2)
    gamma, start = factor @ factor.T + 2 * np.eye(domain.dimension), domain.middle
    paths = simulator(domain, gamma).paths(start, 1500)
    assert paths.unfinished == 0
    assert np.abs(domain.distance(paths.exit_points)).max() < 1e-9 * domain.size
    assert domain.inside(np.delete(paths.X, paths.last, axis=0)).all()
    moves = paths.exit_points - start
    assert_mean(moves.sum(axis=1), 0)
    assert_mean((moves**2).sum(axis=1) - 2 * np.trace(gamma) * paths.exit_times, 0)


@each_shape
def test_the_cheap_bound_has_the_distances_sign_and_never_exceeds_it(domain):
    points = domain.origin + domain.size * np.random.default_rng(0).uniform(-1, 1, (2000, domain.dimension))
    distances = domain.distance(points)
    for bound in [clearance(domain), *([_by_voxels(domain)] if domain.shape == "torus" else [])]:
        shares = bound(points) / distances
        assert shares.min() >= 0 and shares.max() <= 1 + 1e-9 and np.median(shares[distances > 0]) > 0.3


@pytest.mark.parametrize(("a", "b"), [(0.5, 1.0), (1.0, 1e-9), (2.0, 0.3)])
def test_the_hitting_time_within_a_step_has_the_bridges_distribution(a, b):
    shares = hitting_shares(np.full(20_000, a), np.full(20_000, b), np.random.default_rng(0))

    def density(t):
        return stats.levy.pdf(t, scale=a**2) * stats.norm.pdf(b, scale=(1 - t) ** 0.5) / stats.norm.pdf(a + b)

    assert_mean(shares < 0.6, integrate.quad(density, 0, 0.6)[0])


def test_a_seed_gives_the_same_paths_by_every_method_and_another_seed_does_not():
    model, start = simulator(), [0.1, 0.2, 0.3]
    times = model.exits(start, 50, seed=4).exit_times
    np.testing.assert_array_equal(model.paths(start, 50, seed=4).exit_times, times)
    np.testing.assert_array_equal(next(model.batches(start, 50, seed=4)).exit_times, times)
    assert not np.isin(model.exits(start, 50, seed=5).exit_times, times).any()


def test_units_and_position_do_not_change_the_paths():
    unit = simulator().exits([0, 0, 0], 100)
    small = simulator(Ball(radius=1e-3, centre=[100, 0, 0])).exits([100, 0, 0], 100)
    np.testing.assert_allclose(small.exit_times, 1e-6 * unit.exit_times, rtol=1e-6)


def test_own_increments_drive_the_paths_and_those_that_run_out_are_counted():
    dw = np.random.default_rng(0).normal(0, 0.05, (60, 100, 3))
    paths = simulator(dt=0.0025).paths([0, 0, 0], increments=dw)
    assert 0 < paths.unfinished < len(paths) == 60
    for i in range(60):
        x = paths.X[paths.rows(i)]
        np.testing.assert_allclose(x[1:-1], dw[i].cumsum(axis=0)[: len(x) - 2], atol=1e-13)
        np.testing.assert_allclose(np.diff(x, axis=0), paths.dW[paths.rows(i)][:-1], atol=1e-13)
    np.testing.assert_allclose(paths.exit_points[~paths.finished], dw.sum(axis=1)[~paths.finished])


def test_the_share_unfinished_at_a_horizon_between_steps_is_the_survival_probability():
    exits = simulator(dt=0.03, horizon=0.2).exits([0, 0, 0], 20_000)
    assert exits.exit_times.max() == 0.2
    assert_mean(
        ~exits.finished, 2 * sum((-1) ** (n + 1) * np.exp(-0.1 * (n * np.pi) ** 2) for n in (1, 2, 3))
    )


def test_a_start_on_the_boundary_exits_at_once():
    paths = simulator().paths([0, 0, 1], 3)
    assert paths.finished.all() and paths.lengths.tolist() == [1, 1, 1] and paths.mean_exit_time == 0


def test_memory_does_not_grow_with_the_number_of_steps():
    tracemalloc.start()
    simulator(dt=1e-4).exits([0, 0, 0], 1000)  # whole paths would take 190 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulator(dt=0), "dt = 0"),
        (lambda: simulator(dt=np.nan), "dt = nan"),
        (lambda: simulator(dt=5), "typical exit time"),
        (lambda: simulator(horizon=-1), "horizon = -1"),
        (lambda: simulator().exits([0, 0, 2]), "outside"),
        (lambda: simulator().exits([0, 0, 0], 0), "count = 0"),
        (lambda: simulator().exits([0, 0, 0], 10**12), "count = 1000000000000"),
        (lambda: simulator().exits([0, 0, 0], 5, -1), "seed = -1"),
        (lambda: simulator().paths([0, 0, 0], 10**6), "paths that are kept"),
        (lambda: simulator().exits(np.zeros((2, 3)), 5), "give one point"),
        (lambda: simulator().exits([0, 0, 0], increments=np.zeros((2, 5, 2))), "shape"),
        (lambda: simulator().exits([0, 0, 0], increments=np.full((2, 5, 3), np.inf)), "finite"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()

"""Interval enclosures against samples, and narrow features against their closed-form places and masses."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fbno_problem import Ball, Capsule, Shell, Torus, parse
from fbno_problem.expressions import Interval, enclose, enclose_on_boxes, evaluate
from fbno_problem.screening import narrow_features

DISC, BALL = Ball(radius=1, dimension=2), Ball(radius=1)
UNARY = ["sin({})", "cos({})", "tan({})", "exp({})", "tanh({})", "cosh({})", "sinh({})", "abs({})"]
UNARY += ["({})^2", "({})^3", "({})^-1", "({})^-2", "abs({})^1.5", "sqrt(abs({}))", "log(abs({}))"]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})", "abs({})^({})"]
TEXTS = st.recursive(
    st.sampled_from(["x", "y", "(x - 0.3)", "(2.5*y)"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(UNARY), inner)
        | st.builds(str.format, st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=6,
)


def features(text, domain=DISC, on_boundary=False, **values):
    return narrow_features(parse(text, domain.dimension, values), domain, values, on_boundary)


@given(TEXTS, st.sampled_from([1e-3, 0.1, 3.0]))
def test_enclosures_hold_every_sample(text, side):
    expression, random = parse(text, 2), np.random.default_rng(0)
    centres = random.uniform(-2, 2, (50, 2))
    values = evaluate(expression, centres + side * random.uniform(-0.5, 0.5, (40, 50, 2)))
    box = {
        name: Interval(x - side / 2, x + side / 2) for name, x in zip(("x1", "x2"), centres.T, strict=True)
    }
    for low, high in (enclose(expression, box), enclose_on_boxes(expression, centres, side, {})):
        slack = 1e-9 * (1 + np.abs(values))
        assert ((low - slack <= values) & (values <= high + slack))[np.isfinite(values)].all()


@given(st.floats(-5, -2), st.floats(-0.6, 0.6), st.sampled_from([DISC, BALL]), st.sampled_from([1e-6, 1e6]))
def test_a_peak_is_found_whatever_its_height_and_background(exponent, a, domain, height):
    width, d = 10**exponent, domain.dimension
    squared = f"(x - {a})^2 + y^2" + " + (z - 0.25)^2" * (d == 3)
    found = features(f"5*cos(3*x) + {height}*exp(-({squared})/{width}^2)", domain)
    assert np.linalg.norm(found.centres - [a, 0, 0.25][:d], axis=1).max() < 2 * width
    assert 1 / 3 < found.widths.min() / (2 * np.log(2) ** 0.5 * width) < 2
    assert found.masses.sum() > 0.5 * height * (np.pi**0.5 * width) ** d


@pytest.mark.parametrize(
    "text",
    [
        "exp(-(x^2 - 0.6*x + 0.09 + y^2)/1e-6)",
        "max(0, 1e-6 - (x - 0.3)^2 - y^2)",
        "1/(1e-6 + (x - 0.3)^2 + y^2)",
        "1/cosh(1000*sqrt((x - 0.3)^2 + y^2))",
        "1 - tanh(((x - 0.3)^2 + y^2 - 1e-6)/1e-7)",
        "100*x + tanh((x - 0.2995)/1e-4) - tanh((x - 0.3005)/1e-4)",
        "(1 + tanh((x - 0.2995)/1e-4))*(1 - tanh((x - 0.3005)/1e-4))",
        "max(0, x - 0.299)*max(0, 0.301 - x)",
        "abs(x - 0.299) - 2*abs(x - 0.3) + abs(x - 0.301)",
        "cos(x - 0.3)^2000000",
        "1e-6 - (x - 0.3)^2 - y^2 + abs(1e-6 - (x - 0.3)^2 - y^2)",
        "1e-6 - (x - 0.3)^2 - y^2 + sqrt((1e-6 - (x - 0.3)^2 - y^2)^2 + 1e-18)",
        "max((x - 0.3)^2 + y^2, 1e-6) - (x - 0.3)^2 - y^2",
    ],
)
def test_every_way_of_writing_a_narrow_thing_is_seen(text):
    found = features(text)
    assert len(found)
    assert np.abs(found.centres[:, 0] - 0.3).max() < 0.005
    assert found.widths.max() < 0.01


def test_layers_at_the_boundary_are_seen_in_f0_and_in_g():
    layer = features("exp(-(1 - x^2 - y^2)^2/1e-3^2)")
    assert np.ptp(np.arctan2(*layer.centres.T)) > 6
    assert np.abs(np.linalg.norm(layer.centres, axis=1) - 1).max() < 0.005
    peak = features("exp((x - 1)/1e-6)", on_boundary=True)
    assert np.abs(peak.centres[peak.widths.argmin()] - [1, 0]).max() < 0.005
    assert peak.widths.min() < 0.002


@given(st.floats(-5, -2.3), st.floats(0, 6.28), st.sampled_from([DISC, BALL]))
def test_a_peak_of_g_is_found_with_its_width(exponent, angle, domain):
    width, squared = 10**exponent, f"(x - {np.cos(angle)})^2 + (y - {np.sin(angle)})^2"
    found = features(f"exp(-({squared}{' + z^2' * (domain is BALL)})/{width}^2)", domain, on_boundary=True)
    assert 1 / 5 < found.widths.min() / (2 * np.log(2) ** 0.5 * width) < 3


def test_each_member_has_its_own_feature():
    a, w = np.linspace(-0.8, 0.8, 70), np.where(np.arange(70) % 2, 1e-3, 0.5)
    found = features("exp(-((x - a)^2 + y^2)/w^2)", a=a, w=w)
    assert set(found.members) == set(range(1, 70, 2))
    assert np.abs(found.centres[:, 0] - a[found.members]).max() < 2e-3


@pytest.mark.parametrize(
    ("text", "domain", "on_boundary"),
    [
        ("cos(40*x + y)*exp(y)", BALL, False),
        ("abs(x - 0.3) + max(0, 1 - 3*(x^2 + y^2))^4", DISC, False),
        ("tanh((x^2 + y^2 - 0.25)/1e-5)", DISC, False),
        ("sqrt(1 - x^2 - y^2 - z^2) + max(0, x^2 + y^2 + z^2 - 1)", BALL, False),
        ("log(x^2 + y^2)", DISC, True),
        ("exp(-(x^2 + y^2)/1e-6)", Shell(inner_radius=0.5, outer_radius=1, dimension=2), True),
        ("exp(-(x^2 + y^2 + z^2)/1e-6)", Torus(major_radius=1, minor_radius=0.3), False),
    ],
)
def test_waves_kinks_steps_and_peaks_outside_are_not_features(text, domain, on_boundary):
    assert features(text, domain, on_boundary).widths.min(initial=1) > 0.03


def test_the_sliver_outside_a_cutoff_is_no_feature_unless_its_terms_cancel():
    capsule, inside = Capsule(radius=0.6, length=1), "(1 - (x^2 + y^2)/0.36 - z^2/1.21)"

    def count(text):
        return len(narrow_features(parse(text, 3), capsule, {}))

    assert not count(f"max(0, {inside})^4")
    assert count(f"max(0, {inside})^4 - {inside}^4")
    assert count("exp(-max(0, ((x - 0.1)^2 + y^2 + z^2)/0.01^2 - 1)^2)")

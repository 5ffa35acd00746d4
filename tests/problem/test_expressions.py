import math
import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given, strategies as st

from fbno_problem import InputError, derivative, parse, polynomial_in, separate
from fbno_problem.expressions import evaluate

POINT = np.array([[0.3, -0.7, 0.2]])
X, Y, Z = POINT[0]


def value(text, **others):
    return evaluate(parse(text, 3, others), POINT, others)[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -(X**2)),
        ("2^3^2", 512),
        ("2**-x", 2**-X),
        ("-2^2", -4),
        ("2^-1^2", 0.5),
        ("1/2/4", 0.125),
        ("1/2*4", 2),
        ("x/y*z/x", Z / Y),
        ("1 - x - y", 1 - X - Y),
        ("1 - -x", 1 + X),
        ("x*-y^2", -X * Y**2),
        ("1e-1 + .5 + 2. + 1E1 + 007", 19.6),
        ("min(x, y, z) + max(x, 1)", Y + 1),
        ("sin(pi/2) + x1 + x3", 1 + X + Z),
        ("2 \N{MULTIPLICATION SIGN} x \N{MINUS SIGN} \N{GREEK SMALL LETTER PI}", 2 * X - math.pi),
        ("x\n  + y", X + Y),
        ("+".join(["x"] * 5000), 5000 * X),
    ],
    ids=lambda item: str(item)[:20],
)
def test_precedence_and_spelling(text, expected):
    assert value(text) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('true')", "unexpected '_'"),
        ("x.real", "unexpected '.'"),
        ("lambda: 1", "unknown name 'lambda'"),
        ("[x for x in y]", "unexpected '\\['"),
        ("w + 1", "unknown name 'w'"),
        ("2x", "write products with \\*"),
        ("x(y)", "write products with \\*"),
        ("x\N{SUPERSCRIPT TWO}", "write powers with \\^"),
        ("0,5*x", "decimals take a point"),
        ("9^9^9^9", "too large"),
        ("1e999", "too large"),
        ("1/0", "not defined"),
        ("log(-1)", "not defined"),
        ("(-8)^(1/3)", "not defined"),
        ("(" * 5000 + "x" + ")" * 5000, "nest"),
        ("x^" * 5000 + "x", "nest"),
        ("x+" * 20_000 + "x", "characters"),
        ("(x", "ends too early"),
        ("sin x", "needs brackets"),
        ("max(x)", "two or more"),
        (" ", "empty"),
    ],
    ids=lambda item: item[:20],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_z_is_refused_where_it_could_mean_two_axes():
    with pytest.raises(InputError, match="x1, x2, x3, x4"):
        parse("z", 4)


TEXTS = st.recursive(
    st.sampled_from(["x", "y", "z", "2", "0.5", "pi"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("{}/(2 + ({})^2)".format, inner, inner),
        st.builds("{}({})".format, st.sampled_from(["sin", "cos", "tanh", "-", ""]), inner),
        st.builds("{}(sin({}))".format, st.sampled_from(["exp", "tan", "sinh", "cosh"]), inner),
        st.builds("{}(2 + cos({}))".format, st.sampled_from(["log", "sqrt"]), inner),
        st.builds("(2 + sin({}))^cos({})".format, inner, inner),
    ),
    max_leaves=6,
)


@given(TEXTS)
def test_values_and_derivatives_agree_with_sympy(text):
    theirs, at = sympy.sympify(text), dict(zip("xyz", POINT[0], strict=True))
    assert value(text) == pytest.approx(float(theirs.subs(at)), rel=1e-9, abs=1e-12)
    slope = evaluate(derivative(parse(text), "x1"), POINT)[0]
    assert slope == pytest.approx(float(theirs.diff("x").subs(at)), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("text", ["abs(y)*x", "max(x, y^2, z)", "min(x*y, z)^2", "max(0, 1 - y^2)^4"])
def test_derivatives_of_kinks_agree_with_differences(text):
    step = np.array([0, 1e-6, 0])
    quotient = (evaluate(parse(text), POINT + step) - evaluate(parse(text), POINT - step)) / 2e-6
    assert evaluate(derivative(parse(text), "x2"), POINT) == pytest.approx(quotient, rel=1e-7)


@given(
    st.one_of(
        st.text(max_size=30),
        st.lists(st.sampled_from([*"xy()+-*/^,.019e ", "**", "max", "log"])).map("".join),
    )
)
def test_any_text_parses_or_is_refused_cleanly(text):
    try:
        expression = parse(text)
    except InputError as error:
        assert len(str(error)) > 10
    else:
        assert evaluate(expression, POINT).shape == (1,)


def test_polynomial_coefficients():
    found = polynomial_in(parse("(1 + x*u)^3/2 - u*(u + y)", 3, ["u"]), "u")
    assert [evaluate(c, POINT)[0] for c in found] == pytest.approx(
        [0.5, 1.5 * X - Y, 1.5 * X**2 - 1, X**3 / 2]
    )


@pytest.mark.parametrize(
    "text", ["exp(u)", "1/u", "u^2.5", "u^-1", "2^u", "abs(u)*u", "u^1000000", "(u^20)^20"]
)
def test_what_is_not_a_modest_polynomial(text):
    assert polynomial_in(parse(text, 3, ["u"]), "u") is None


def test_separation_keeps_the_value():
    names = {"a": 1.3, "b": -0.4}
    text = "2*a*sin(x)*b - y + exp(b) + a*cos(b*z)"
    pairs, rest = separate(parse(text, 3, names), names)
    assert len(pairs) == 3
    total = sum(evaluate(w * s, POINT, names) for w, s in pairs) + evaluate(rest, POINT, names)
    assert total[0] == pytest.approx(value(text, **names))


def test_equal_trees_are_one_object_even_after_pickling():
    assert pickle.loads(pickle.dumps(parse("sin(x)*y"))) is parse("sin( x ) * y")

"""What Theorem 1 implies for one family's (Y, Z), and Lemma 2."""

from fbno_problem import InputError, SolveError

from ..fbsde import branching_estimate, forward_error, residual_study
from ..measure import Cell, Claim, Plot, Series, Table
from .rule import CONSTRUCTION, FOR_THIS_FAMILY, Evidence, guide, reached, verdict

_ENOUGH = 1e-2
_EXACT = 1e-12


def theorem_1(evidence: Evidence) -> Claim:
    setup = evidence.setup
    member = setup.members[0]
    solution = evidence.finest("adapted").operator().solve_members(setup.problem, [member], check=False)
    study = residual_study(setup.problem, solution, member, count=256 if evidence.thorough else 64)
    forms = {
        "corrected": study.corrected,
        "printed sign of f0": study.printed_sign,
        "printed Z = grad u": study.printed_z,
    }
    residuals = [Series(name, study.dts, decay.residuals) for name, decay in forms.items()]
    residuals.append(guide("sqrt(dt)", residuals[0], 0.5))
    lines: list[list[Cell]] = [
        [name, *d.residuals, f"{d.slope:.2f} +- {d.slope_margin:.2f}"] for name, d in forms.items()
    ]
    columns = ["form", *(f"dt = {dt:.1e}" for dt in study.dts), "power of dt"]
    tables = [Table("The backward equation's residual, path by path", columns, lines)]
    if evidence.thorough:
        try:
            trees = branching_estimate(setup.problem, member)
            y0 = [
                ["branching diffusion", f"{trees.y0:.6g} +- {trees.stderr:.1g}"],
                ["reference", f"{setup.truth.evaluate([trees.start])[0, 0]:.6g}"],
                ["FBNO", f"{solution.evaluate([trees.start])[0, 0]:.6g}"],
            ]
        except (InputError, SolveError) as error:
            y0 = [["branching diffusion", f"does not apply: {error}"]]
        tables.append(Table(f"Y0 of member {member}, three ways", ["method", "Y0"], y0))
    paper = [evidence.least_eps("paper", name) for name in "YZ"]
    curves = evidence.against_parameters(["Y", "Z"])
    return Claim(
        name="fbsde",
        statement="With two formulas corrected, E sup |error| of Y and Z falls to 1e-2 or less",
        where="A consequence of Theorem 1",
        verdict=evidence.verdict(holds=all(eps is not None and eps <= _ENOUGH for eps in paper), fails=False),
        paper="to any eps",
        measured="; ".join(
            f"{build}: " + ", ".join(reached(name, evidence.least_eps(build, name)) for name in "YZ")
            for build in setup.levels
        ),
        evidence="The error is the largest, over the held-out members, of E sup_t |error| against the reference on "
        "the same paths, relative to the member's own Y or Z. The claim holds if the paper build brings both "
        "confidence intervals below 1e-2 or better. It is for the corrected BSDE, whose driver is alpha - f0 and "
        "whose Z is sqrt(2 gamma) grad u: the residual, which uses no PDE solver, falls as sqrt(dt) only for a "
        "form that is right. Theorem 1 itself is not tested: it needs s >= 6 and a lifting of k >= 9, and also "
        f"bounds the rank. {FOR_THIS_FAMILY}",
        figures={"residual_slope": study.corrected.slope} if study.corrected.residuals[-1] else {},
        tables=tables,
        plots=[
            Plot("Error along paths", "parameters", "relative E sup |error|", curves),
            Plot("The backward equation", "dt", "residual / largest |Y|", residuals),
        ],
    )


def neural_sde(evidence: Evidence) -> Claim:
    found = forward_error(evidence.setup.problem)
    return Claim(
        name="neural_sde",
        statement="A neural SDE implements the forward process exactly",
        where="Lemma 2",
        verdict=verdict(holds=found.error <= _EXACT, fails=found.error > 1e3 * _EXACT),
        paper="exact",
        measured=f"within {found.error:.0e}",
        evidence=f"The constructed SDE is stepped through its own networks along {found.paths} paths of "
        f"{found.steps} steps, and compared with x + sqrt(2 gamma) W. The claim holds if they agree to rounding. "
        "The square root is exp(log(A)/2), where the paper prints log(exp(A)/2).",
        figures={"error": found.error},
        scope=CONSTRUCTION,
    )

"""The choice between the two solvers. It loads neither."""

from fbno_problem import InputError


def require_solver(solver: str, device: object) -> None:
    if solver not in ("reference", "operator"):
        raise InputError(f"solver = {solver!r}: must be reference or operator")
    if solver == "reference" and str(device) != "cpu":
        raise InputError(f"device = {str(device)!r} is for the operator; the reference runs on the CPU alone")

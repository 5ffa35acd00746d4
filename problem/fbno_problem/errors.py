"""The two ways to fail: the input is wrong, or a solver could not do what was asked."""


class InputError(ValueError):
    """Bad input. The command exits with 2."""


class SolveError(RuntimeError):
    """A solver ran and has no answer to give. The command exits with 1."""


class AccuracyError(SolveError):
    """A solver has an answer, but not to the accuracy that was asked for."""


def quote(value: object, limit: int = 70) -> str:
    """A value as an error message shows it, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."

"""One module for each command.

`fbno --help` must be quick, so none imports NumPy or a solver until it runs. The names of `fbno` load on first use.
"""

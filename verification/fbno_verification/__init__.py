"""Measurements of the operator against the reference, and the reports that show them.

Each folder's `__init__` says what it is for, and exports all that other folders may use. `verify.py` runs a
rate study from start to end, and is the place to begin reading.
"""

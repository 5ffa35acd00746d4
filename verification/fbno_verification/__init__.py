"""Measurements of the operator against the reference, and the reports that show them."""

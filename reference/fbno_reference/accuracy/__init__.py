"""Estimating the error, and choosing a mesh and degree that meet eps."""

"""The equation on one mesh: forms, linear solves, Picard and Newton."""

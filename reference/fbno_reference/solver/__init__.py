"""The equation on one mesh: forms, linear solves, Picard's and Newton's methods, and the heat flow."""

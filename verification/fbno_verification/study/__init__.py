"""The rate study: the smallest network for each eps, measured against the reference."""

"""Curved simplicial meshes: making them, and finding points in them."""

"""Constraints, and PyMC models taken apart and compiled for batches of particles."""

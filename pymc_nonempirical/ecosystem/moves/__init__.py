"""Metropolis moves that keep the equilibrium of a food web feasible."""

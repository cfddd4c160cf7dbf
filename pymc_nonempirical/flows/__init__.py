"""Gradient flows of particles, and adaptive Markov chains. Arrays only."""

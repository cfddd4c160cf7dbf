"""Sequential Monte Carlo on plain arrays. Nothing here knows about PyMC."""

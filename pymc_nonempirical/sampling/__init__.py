"""The entry points, and what surrounds a run: workers, budgets, checkpoints, progress, results."""

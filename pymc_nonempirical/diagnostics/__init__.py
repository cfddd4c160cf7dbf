"""Reading a result: its evidence, and whether to trust it."""

"""The numba kernels that solve any system and differentiate its solution. They know no graph."""

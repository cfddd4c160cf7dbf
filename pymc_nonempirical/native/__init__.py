"""Compiled code and its caches. All that leans on the insides of numba and PyTensor is here."""

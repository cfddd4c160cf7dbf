"""Estimation problems in the PEtab format."""

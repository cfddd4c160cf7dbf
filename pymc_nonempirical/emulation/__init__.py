"""Sampling an expensive model with few calls, by way of an emulator of its simulators."""

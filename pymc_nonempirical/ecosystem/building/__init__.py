"""The parts that `build_model` assembles: equations, priors, parameters and constraints."""

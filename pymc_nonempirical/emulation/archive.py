"""The archive: every call of a model's simulators, with what the model made of it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from pymc_nonempirical.emulation.fitting import constant_emulator, fit_emulator

# Where a call was made: in an earlier run, at a draw from the prior, or where an emulator said.
INHERITED, FROM_PRIOR, PROPOSED = range(3)


@dataclass(frozen=True)
class Archive:
    """The layout of a model's calls, with the widths of each of its emulators."""

    particle: np.dtype
    input_widths: tuple[int, ...]
    output_widths: tuple[int, ...]

    @cached_property
    def returned(self) -> np.dtype:
        """What a ``"call"`` job returns. A call that raises leaves ``works`` at 0."""
        outputs = ("outputs", float, (sum(self.output_widths),))
        return np.dtype([("particle", self.particle), ("works", float), outputs])

    @cached_property
    def call(self) -> np.dtype:
        inputs = ("inputs", float, (sum(self.input_widths),))
        # Each round's calls are a sample of the prior with these weights.
        drawn = [(name, float) for name in ("origin", "round", "log_weight")]
        return np.dtype([*self.returned.descr, inputs, *drawn])

    def calls(self, returned: np.ndarray, inputs: np.ndarray, origin: int) -> np.ndarray:
        """Return the calls of a job."""
        calls, particles = np.zeros(len(returned), self.call), returned["particle"]
        calls[list(self.returned.names or ())] = returned
        calls["inputs"], calls["origin"] = inputs, origin
        is_sound = np.isfinite(returned["outputs"]).all(axis=1)
        is_sound |= np.isfinite(
            particles["log_likelihood"] - particles["discrepancies"].sum(axis=1)
        )
        calls["works"] *= is_sound
        return calls

    def inherited(self, inputs: np.ndarray, outputs: np.ndarray, works: np.ndarray) -> np.ndarray:
        """Return the calls of an earlier run, or none if they are of another shape."""
        calls = np.zeros(len(works), self.call)
        if (inputs.shape, outputs.shape) != (calls["inputs"].shape, calls["outputs"].shape):
            return calls[:0]
        calls["inputs"], calls["outputs"], calls["works"] = inputs, outputs, works
        calls["origin"] = INHERITED
        return calls

    def emulators(self, calls: np.ndarray) -> list[np.ndarray]:
        """Fit the table of each emulator."""
        calls = calls[np.argsort(_distances(calls), kind="stable")]
        inputs, outputs = (
            _split(calls["inputs"], self.input_widths),
            _split(calls["outputs"], self.output_widths),
        )
        return [
            fit_emulator(*pair, calls["works"] == 0) for pair in zip(inputs, outputs, strict=True)
        ]

    def replaying(self, outputs: np.ndarray) -> list[np.ndarray]:
        """Return the tables of emulators that repeat one call's outputs."""
        return list(
            map(
                constant_emulator,
                self.input_widths,
                _split(outputs, self.output_widths),
                strict=False,
            )
        )


def _split(values: np.ndarray, widths: tuple[int, ...]) -> list[np.ndarray]:
    return [values[..., start:stop] for start, stop in pairwise(np.cumsum([0, *widths]))]


def _distances(calls: np.ndarray) -> np.ndarray:
    """Rank calls, from 0 to 1, by the worst of their likelihood and their discrepancies.

    Where those say nothing, later calls count as nearer to the posterior.
    """
    ages, is_judged = (
        np.linspace(1, 0, len(calls)),
        (calls["origin"] != INHERITED) & (calls["works"] > 0),
    )
    particles = calls["particle"][is_judged]
    if len(particles):
        misfits = np.column_stack([-particles["log_likelihood"], particles["discrepancies"]])
        # SciPy's `rankdata` would double the time that this package takes to import.
        ranks = lambda values: 1 + np.searchsorted(np.sort(values), values)
        worst = np.max(list(map(ranks, misfits.T)), axis=0) + ages[is_judged] / 2
        ages[is_judged] = ranks(worst) / len(worst)
    return ages

"""Check a cost against the chi-squared law that the likelihood assumes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.tensor.variable import TensorVariable
from scipy.stats import chi2

from pymc_nonempirical.cil.inputs import checked_count
from pymc_nonempirical.cil.likelihoods import NoisyLikelihood
from pymc_nonempirical.cil.terms import likelihood_of
from pymc_nonempirical.errors import CalibrationError, import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Calibration:
    """Costs of fresh simulations, to set beside chi-squared.

    Attributes
    ----------
    costs : ndarray
        The cost f of each simulation that was neither flat nor failed.
    sizes : ndarray
        The degrees of freedom M of each. Under SCIL they vary with the pool.
    failures : int
        How many simulations were flat or failed.
    """

    costs: np.ndarray = field(repr=False)
    sizes: np.ndarray = field(repr=False)
    failures: int

    @property
    def ratio(self) -> float:
        """The mean of f/M, ideally 1. In mixed mode, divide ``cost_scale`` by it."""
        return float(np.mean(self.costs / self.sizes))

    @property
    def tail(self) -> float:
        """The share of costs above the 95% point of chi-squared, ideally 0.05."""
        return float(np.mean(self.costs > chi2.ppf(0.95, self.sizes)))

    def __repr__(self) -> str:
        return (
            f"mean f/M = {self.ratio:.2f} (ideal 1), {self.tail:.1%} above the 95% point "
            f"(ideal 5%); M = {self.sizes.mean():.3g}, {len(self.costs)} draws, "
            f"{self.failures} failed"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a histogram of the costs under the chi-squared density.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if ax is None:
            _, ax = import_extra("matplotlib.pyplot", "plots").subplots(layout="constrained")
        end = max(self.costs.max(), chi2.ppf(0.999, self.sizes.max()))
        grid = np.linspace(0, end, 400)[1:]
        sizes, counts = np.unique(self.sizes, return_counts=True)
        density = chi2.pdf(grid[:, None], sizes) @ counts / counts.sum()
        ax.hist(self.costs, 30, range=(0, end), density=True, alpha=0.6, label="fresh simulations")
        ax.plot(grid, density, color="black", label=f"chi-squared, M = {self.sizes.mean():.3g}")
        ax.set(xlabel="cost f", ylabel="density", title=f"mean f/M = {self.ratio:.2f}")
        ax.set_ylim(top=1.3 * ax.get_ylim()[1])  # room for the legend
        ax.legend(frameon=False, loc="upper right")
        return ax


def check_calibration(
    term: TensorVariable | NoisyLikelihood,
    *params: Any,
    draws: int = 200,
    random_seed: int | np.random.Generator | None = None,
) -> Calibration:
    """Compare the costs of fresh simulations with chi-squared.

    For CIL the simulations are scored against the data, so a high ratio means too few blocks or
    parameters that do not fit. For SCIL they stand in for the data, which are not used.

    Parameters
    ----------
    term : TensorVariable or likelihood
        A `CIL` or `SCIL` term, or the likelihood behind one.
    *params
        Values for the simulator's parameters: the true ones, or the best fit.
    draws : int, default 200
        How many costs to draw.
    random_seed : int or Generator, optional

    Returns
    -------
    Calibration
    """
    draws = checked_count("draws", draws, 1)
    scores = likelihood_of(term).null_scores(np.random.default_rng(random_seed), params, draws)
    usable = [score for score in scores if np.isfinite(score.cost)]
    if not usable:
        raise CalibrationError(
            f"All {draws} simulations at {params} were flat or failed. Check other parameters."
        )
    costs, sizes, _ = np.array(usable).T
    return Calibration(costs, sizes.astype(int), draws - len(usable))

"""Correlation-integral likelihoods, for models whose every run looks different."""

from pymc_nonempirical.cil.calibration import Calibration, check_calibration
from pymc_nonempirical.cil.distances import Euclidean, Feature, Pooled, time_derivative
from pymc_nonempirical.cil.likelihoods import CorrelationLikelihood
from pymc_nonempirical.cil.optimization import Fit, optimize
from pymc_nonempirical.cil.patterns import PatternNorms
from pymc_nonempirical.cil.scanning import scan
from pymc_nonempirical.cil.statistic import Statistic
from pymc_nonempirical.cil.synthetic import MixedModeLikelihood, SyntheticLikelihood
from pymc_nonempirical.cil.terms import CIL, SCIL, likelihood_of

__all__ = [
    "CIL",
    "SCIL",
    "Calibration",
    "CorrelationLikelihood",
    "Euclidean",
    "Feature",
    "Fit",
    "MixedModeLikelihood",
    "PatternNorms",
    "Pooled",
    "Statistic",
    "SyntheticLikelihood",
    "check_calibration",
    "likelihood_of",
    "optimize",
    "scan",
    "time_derivative",
]

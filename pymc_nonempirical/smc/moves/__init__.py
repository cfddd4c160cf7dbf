"""The interface for moves. A move supplies a proposal and its log ratio, and nothing else."""

from pymc_nonempirical.smc.evaluation import log_density
from pymc_nonempirical.smc.moves.interface import Move, TrainingSet

__all__ = ["Move", "TrainingSet", "log_density"]

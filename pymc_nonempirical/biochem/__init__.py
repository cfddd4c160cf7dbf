"""Biochemical and drug models, from SBML, Antimony and PEtab files."""

from pymc_nonempirical.biochem.model import ReactionModel, Trajectories, read_model
from pymc_nonempirical.biochem.petab.model import PetabModel, read_petab

__all__ = ["PetabModel", "ReactionModel", "Trajectories", "read_model", "read_petab"]

"""All that a result needs from its model, besides the draws."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from pymc_nonempirical.model.constraint import fixed_value, select_constraints
from pymc_nonempirical.model.identity import environment, part_digests


@dataclass(frozen=True)
class Labels:
    """A model's coordinates, data and bounds, and what identifies it."""

    coords: dict[str, Any]
    dims: dict[Any, Any]
    observed: dict[str, np.ndarray]
    constants: dict[str, np.ndarray]
    #: The lower and upper bound of each constrained value, or None where it is random.
    bounds: dict[str, list[np.ndarray | None]]
    #: A digest of each prior, likelihood term and constraint that was sampled.
    parts: dict[str, str]

    @classmethod
    def read(
        cls,
        model: pm.Model,
        constraints: Collection[str] | None,
        likelihood: bool,
        idata_kwargs: Mapping[str, Any],
    ) -> Labels:
        chosen = select_constraints(model, constraints)
        coords, dims = coords_and_dims_for_inferencedata(model)
        dims |= {name: list(node.op.dims) for name, node in chosen.items() if node.op.dims}
        return cls(
            coords | idata_kwargs.get("coords", {}),
            dims | idata_kwargs.get("dims", {}),
            find_observations(model),
            find_constants(model),
            {name: list(map(fixed_value, node.inputs[3:5])) for name, node in chosen.items()},
            part_digests(model, chosen, likelihood),
        )

    @property
    def fingerprint(self) -> str:
        """The digests as JSON, with the releases that made them."""
        return json.dumps({"environment": environment(), "parts": self.parts})

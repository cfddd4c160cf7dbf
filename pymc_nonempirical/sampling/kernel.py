"""`SMCFeatures`: the same engine as a kernel for ``pm.sample_smc``."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.model.core import modelcontext
from pymc.smc.kernels import SMC_KERNEL
from threadpoolctl import threadpool_limits

from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Budget, Dispatcher
from pymc_nonempirical.sampling.result import (
    CHAIN_STATISTICS,
    chain_statistics,
    record_draws,
    run_attributes,
)
from pymc_nonempirical.sampling.workers import open_workers
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import State


class SMCFeatures(SMC_KERNEL):
    """Anneals the likelihood and the constraints together, under ``pm.sample_smc``.

    Use it as ``pm.sample_smc(kernel=SMCFeatures, **settings)``, with the settings of
    `pymc_nonempirical.sample`. That function is faster, and its result holds more.
    """

    stats_dtypes_shapes: ClassVar[dict[str, tuple[type, list]]] = {
        name: (float, []) for name in ("beta", *CHAIN_STATISTICS)
    }

    def __init__(
        self,
        draws: int = 2000,
        start: None = None,
        model: pm.Model | None = None,
        random_seed: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        *,
        likelihood: bool = True,
        constraints: list[str] | None = None,
        **settings: Any,
    ) -> None:
        if random_seed is None or not isinstance(draws, int | np.integer):
            raise TypeError(
                "SMCFeatures moves a whole population, so it cannot be a step of `pm.sample`. Use\n"
                "    pne.sample()\nor\n    pm.sample_smc(kernel=pne.SMCFeatures)"
            )
        # The parent's set-up is left out: it starts every particle at `initval`.
        model = modelcontext(model)
        self.draws, self.variables = draws, model.value_vars
        self.settings = Settings.from_keywords(draws, settings)
        self.compiled = CompiledModel(
            model,
            lambda graphs: {
                ("", v.name): graphs.pymc_value(model.values_to_rvs[v]) for v in self.variables
            },
            likelihood=likelihood,
            constraint_names=constraints,
            record_constraints=False,
            pooled=bool(self.settings.preset),
        )
        self.settings.check_against(self.compiled.target, 1)
        self.compiled.load()

    def initialize(self, start: dict | None, rng: np.random.Generator) -> None:
        """Begin a chain."""
        if start is not None:
            raise ValueError("SMCFeatures always starts from the prior. Leave out `start`.")
        self.chain = Chain(
            rng.integers(2**63, size=2).tolist(), State.initial(self.compiled.target)
        )
        self.beta = 0.0

    def update_beta_and_weights(self) -> None:
        """Run a whole stage. PyMC stops on ``beta`` alone, so it stays below 1 until the last."""
        with threadpool_limits(1, "blas"), open_workers(self.compiled, 1, None) as workers:
            dispatcher = Dispatcher(workers, Budget())
            self.chain.advance(self.settings, dispatcher)
            last = self.chain.state.last
            self.beta = 1.0 if self.chain.done else 0.99 * last.temperature * last.constraints_met
            if self.chain.done:
                arrays = record_draws([self.chain], self.draws, dispatcher)
                self.var_info = {
                    name: (a.shape[2:], a[0, 0].size) for (_, name), a in arrays.items()
                }
                columns = [array.reshape(self.draws, -1) for array in arrays.values()]
                self.tempered_posterior = np.hstack(columns, dtype=float)

    def step(self) -> dict[str, float]:
        """Report on the last stage only: PyMC cannot save chains with unequal numbers of rows."""
        return self.sample_stats() if self.chain.done else {}

    def mutate(self) -> None:
        """Do nothing more, as the moves are part of the stage."""

    def sample_stats(self) -> dict[str, float]:
        """Return the statistics of the finished chain."""
        return {"beta": self.beta, **chain_statistics(self.chain.state)}

    def sample_settings(self) -> dict[str, Any]:
        """Return the attributes of ``sample_stats``."""
        return {
            "_n_draws": self.draws,
            "_n_tune": 0,
            **run_attributes(self.compiled, self.settings),
        }

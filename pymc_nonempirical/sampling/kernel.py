"""`SMCFeatures`: the same engine as a kernel for ``pm.sample_smc``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count
from pymc.model.core import modelcontext
from pymc.smc import sampling as pymc_driver
from pymc.smc.kernels import SMC_KERNEL
from threadpoolctl import threadpool_limits

from pymc_nonempirical.diagnostics.report import warn_of_problems
from pymc_nonempirical.model.values import Key
from pymc_nonempirical.sampling.chains import Chain, run_chains
from pymc_nonempirical.sampling.dispatch import Budget, Dispatcher
from pymc_nonempirical.sampling.reading import Reading
from pymc_nonempirical.sampling.recording import record_draws
from pymc_nonempirical.sampling.result import CHAIN_STATISTICS, chain_statistics, run_attributes
from pymc_nonempirical.sampling.workers import open_workers
from pymc_nonempirical.smc.preparation import prepare
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import State

# The key under which a finished chain travels back to the process that made its kernel.
FINISHED = "_pymc_nonempirical"
_kernels: WeakValueDictionary[str, SMCFeatures] = WeakValueDictionary()


class SMCFeatures(SMC_KERNEL):
    """Anneals the likelihood and the constraints together, under ``pm.sample_smc``.

    Use it as ``pm.sample_smc(kernel=SMCFeatures, **settings)``, with the settings of
    `pymc_nonempirical.sample`. That function is faster, and has checkpoints and budgets.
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
        options, in_tiers = {"include_transformed": True}, not self.settings.preset
        self.reading = Reading(model, likelihood, constraints, None, options, in_tiers)
        self.compiled, self.token = self.reading.compiled, uuid4().hex
        self.settings.check_against(self.compiled.target, 1)
        self.compiled.load()
        self.first = State.initial(self.compiled.target)
        if self.compiled.target.has_gradient or self.compiled.target.residuals:
            chain = Chain(
                np.random.default_rng(random_seed).integers(2**63, size=2).tolist(), self.first
            )
            with self._dispatcher(cpu_count()) as dispatcher:
                context, hints = (
                    chain.context(self.settings, dispatcher),
                    np.empty((0, self.compiled.target.dimension)),
                )
                self.first = prepare(context, [self.first] * 2, hints)[1]
        _kernels[self.token] = self
        pymc_driver._save_sample_stats = _save_sample_stats

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "reading"}

    @contextmanager
    def _dispatcher(self, cores: int) -> Iterator[Dispatcher]:
        with threadpool_limits(1, "blas"), open_workers(self.compiled, cores, None) as workers:
            yield Dispatcher(workers, Budget())

    def initialize(self, start: dict | None, rng: np.random.Generator) -> None:
        """Begin a chain."""
        if start is not None:
            raise ValueError("SMCFeatures always starts from the prior. Leave out `start`.")
        seed = rng.integers(2**63, size=2).tolist()
        self.chain, self.beta = Chain(seed, self.first), 0.0

    def update_beta_and_weights(self) -> None:
        """Run a whole stage. PyMC stops on ``beta`` alone, so it stays below 1 until the last."""
        with self._dispatcher(1) as dispatcher:
            self.chain.advance(self.settings, dispatcher)
            last = self.chain.state.history.last
            self.beta = 1.0 if self.chain.done else 0.99 * last.temperature * last.constraints_met
            if self.chain.done:
                # PyMC wants draws now. They are replaced once all chains have been reviewed.
                arrays = record_draws([self.chain], self.draws, dispatcher)
                values = {v.name: arrays["posterior", v.name][0] for v in self.variables}
                self.var_info = {name: (a.shape[1:], a[0].size) for name, a in values.items()}
                columns = [array.reshape(self.draws, -1) for array in values.values()]
                self.tempered_posterior = np.hstack(columns, dtype=float)

    def reviewed(self, chains: Sequence[Chain]) -> dict[Key, np.ndarray]:
        """Review finished chains together, go on if need be, and return their draws' values."""
        with self._dispatcher(cpu_count()) as dispatcher:
            run_chains(chains, self.settings, dispatcher, lambda: None)
            return record_draws(chains, self.draws, dispatcher)

    def step(self) -> dict[str, float]:
        """Report on the last stage only: PyMC cannot save chains with unequal numbers of rows."""
        return self.sample_stats() if self.chain.done else {}

    def mutate(self) -> None:
        """Do nothing more, as the moves are part of the stage."""

    def sample_stats(self) -> dict[str, float]:
        """Return the statistics of the finished chain."""
        return {"beta": self.beta, **chain_statistics(self.chain.state)}

    def sample_settings(self) -> dict[str, Any]:
        """Return the attributes of ``sample_stats``, and the finished chain."""
        finished = {FINISHED: (self.token, self.chain)}
        attrs = run_attributes(self.compiled, self.settings)
        return {"_n_draws": self.draws, "_n_tune": 0, **attrs, **finished}


_pymc_save_sample_stats = pymc_driver._save_sample_stats


def _save_sample_stats(settings: list[dict], stats: Any, count: int, trace: Any, *rest: Any) -> Any:
    """Complete a result of ``pm.sample_smc``, which gives a kernel no other say in it.

    PyMC rebuilds the draws through the model's transforms, which a circular one does not survive.
    """
    if FINISHED not in settings[0]:
        return _pymc_save_sample_stats(settings, stats, count, trace, *rest)
    (token, *_), chains = zip(*(each.pop(FINISHED) for each in settings), strict=True)
    kernel = _kernels[token]
    arrays = kernel.reviewed(chains)
    for chain in trace.chains:
        samples = trace._straces[chain].samples
        samples |= {name: arrays["posterior", name][chain] for name in samples}
    attrs = run_attributes(kernel.compiled, kernel.settings)
    ours = kernel.reading.result(chains, arrays, kernel.draws, attrs)
    for chain, own in enumerate(stats):
        own.update({name: [ours["sample_stats"][name].item(chain)] for name in CHAIN_STATISTICS})
    stats, idata = _pymc_save_sample_stats(settings, stats, count, trace, *rest)
    transformed = {v.name for v in kernel.variables} - set(kernel.compiled.prior.names)
    ours["posterior"] = ours["posterior"].to_dataset().drop_vars(transformed)
    if idata is not None:
        _add_groups(idata, ours)
    warn_of_problems(ours, stacklevel=4)
    return stats, idata


def _add_groups(idata: xr.DataTree, ours: xr.DataTree) -> None:
    for name in ours.children.keys() - idata.children.keys() - {"observed_data", "constant_data"}:
        idata[name] = ours[name].to_dataset()
    extra = ours["sample_stats"].to_dataset().drop_vars(CHAIN_STATISTICS)
    idata["sample_stats"] = idata["sample_stats"].to_dataset().merge(extra)
    for name in ("posterior", "sample_stats"):
        idata[name].attrs["fingerprint"] = ours[name].attrs["fingerprint"]

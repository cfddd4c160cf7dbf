"""`diagnose`: whether to trust a run, and what to do if not."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nonempirical.diagnostics.constraints import (
    conflicting_constraints,
    constraint_table,
    statement_shares,
)
from pymc_nonempirical.diagnostics.evidence import Evidence, evidence
from pymc_nonempirical.diagnostics.groups import group_of, per_chain
from pymc_nonempirical.diagnostics.precision import Precision, evidence_is_spread, precision_of
from pymc_nonempirical.errors import CalibrationWarning

ROWS_SHOWN = 12
# Draws are too correlated above these. A repeated attempt starts from a fit to the one before, so
# only its moves can find a tail that the fit lacks.
CORRELATED, CORRELATED_AFTER_TROUBLE = 0.7, 0.5


class Problem(NamedTuple):
    """Something wrong with a run."""

    #: "under-mixed", "lost mode", "chains disagree", "failures" or "conflict".
    kind: str
    finding: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A report on a run, to read or to use as data.

    Attributes
    ----------
    distinct_draws : int or None
        For an expensive model, whose draws are resampled from its calls, how many differ.
    variables : DataFrame
        ``effective_draws``, and ``chain_spread``: the standard deviation of the chains' means in
        posterior standard deviations.
    constraints : DataFrame
        ``prior_removed``: the share of prior draws that break it; with ``after_cheaper``, of
        those that meet the cheaper constraints. ``near_limit``: the share of posterior draws
        within a tenth of a standard deviation of its limit. ``binds``: whether that is more than
        a few. ``pull``: near 1 if the data press the draws against it.
    statements : Series
        The share of the draws in which each doubted or blurred statement holds.
    chains : DataFrame
        ``log_z``, its ``se``, ``evaluations``, ``failures``, and ``ancestors``: the prior draws
        that still have descendants.
    evidence : Evidence
    problems : list of Problem
        Each has a ``kind``, a ``finding`` and a ``remedy``.
    """

    draws: int
    distinct_draws: int | None
    variables: pd.DataFrame
    constraints: pd.DataFrame
    statements: pd.Series
    chains: pd.DataFrame
    evidence: Evidence
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        verdict = [fill(f"! {problem}", 88, subsequent_indent="  ") for problem in self.problems]
        tables = [table.to_string() for table in self._tables()]
        return "\n\n".join([self._headline(), *tables, "\n".join(verdict) or "No problems found."])

    def _repr_html_(self) -> str:
        items = [f"<li><b>{escape(p.finding)}</b> {escape(p.remedy)}</li>" for p in self.problems]
        headline = escape(self._headline()).replace("\n", "<br>")
        tables = "".join(table.to_html(border=0) for table in self._tables())
        verdict = f"<ul>{''.join(items)}</ul>" if items else "<p>No problems found.</p>"
        # MathJax would typeset a name with dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{headline}</p>{tables}{verdict}</div>'
        )

    def _headline(self) -> str:
        totals = self.chains.sum()
        distinct = f" ({self.distinct_draws:,} distinct)" if self.distinct_draws else ""
        return (
            f"{self.draws:,} draws{distinct} in {len(self.chains)} chains; {self.evidence}\n"
            f"{totals['evaluations']:,.0f} evaluations, of which {totals['failures']:,.0f} failed; "
            f"{totals['ancestors']:,.0f} surviving ancestors"
        )

    def _tables(self) -> Iterator[pd.DataFrame]:
        shown = self.variables.dropna(how="all")
        heading = "effective draws"
        if len(shown) > ROWS_SHOWN:
            heading += f" (lowest {ROWS_SHOWN} of {len(shown)})"
            shown = shown.nsmallest(ROWS_SHOWN, "effective_draws")
        spread = lambda value: "" if np.isnan(value) else f"{value:.2f} sd"
        if len(shown):
            yield pd.DataFrame(
                {
                    heading: shown["effective_draws"].map("{:,.0f}".format),
                    "chains differ by": shown["chain_spread"].map(spread),
                }
            )
        if len(doubted := self.statements):
            lowest = f" (lowest {ROWS_SHOWN} of {len(doubted)})" * (len(doubted) > ROWS_SHOWN)
            doubted = doubted.nsmallest(ROWS_SHOWN) if lowest else doubted
            yield doubted.map("{:.1%}".format).to_frame(f"holds in{lowest}")
        if len(table := self.constraints):
            removed = lambda share: (
                "" if np.isnan(share) else ">99.9%" if share > 0.999 else f"{share:.1%}"
            )
            rest = table["after_cheaper"].map({True: " of the rest", False: ""})
            yield pd.DataFrame(
                {
                    "removes from the prior": table["prior_removed"].map(removed) + rest,
                    "binds": table["binds"].map({True: "yes", False: "no"}),
                }
            )


def diagnose(idata: xr.DataTree) -> Diagnosis:
    """Check a result of `sample` or of ``pm.sample_smc(kernel=SMCFeatures)``.

    ArviZ's R-hat and effective sample size assume Markov chains, and can pass a population of
    particles that is plainly wrong. This compares independent groups of particles instead.
    """
    posterior = group_of(idata, "posterior")
    names = {"log_z": "log_marginal_likelihood", "se": "log_marginal_likelihood_se"}
    names |= {name: name for name in ("evaluations", "failures", "ancestors")}
    columns = {column: per_chain(idata, name) for column, name in names.items()}
    if np.isnan(columns["evaluations"]).any():
        raise ValueError(
            "`diagnose` needs the statistics of this package's sampler. Run `pne.sample` or "
            "`pm.sample_smc(kernel=pne.SMCFeatures)`."
        )
    chains = pd.DataFrame(columns).rename_axis("chain")
    measurable = posterior.data_vars if posterior.sizes.get("draw", 0) >= 4 else {}
    with np.errstate(all="ignore"):
        rows = {name: precision_of(v.values) for name, v in measurable.items() if v.size}
        variables = pd.DataFrame.from_dict(rows, orient="index", columns=Precision._fields)
        constraints = constraint_table(idata)
    draws = posterior.sizes.get("chain", 0) * posterior.sizes.get("draw", 0)
    distinct = int(group_of(idata, "sample_stats").get("distinct_draws", 0)) or None
    problems = [
        *_mixing_problems(idata, variables, draws),
        # The chains of an emulated run are parts of one sample, and have nothing to disagree on.
        *(() if distinct else _disagreements(variables, chains)),
        *_findings_of_the_review(idata),
        *_failures(idata, chains),
        *_conflicts(conflicting_constraints(idata, constraints)),
    ]
    public = variables[["effective_draws", "chain_spread"]]
    return Diagnosis(
        draws,
        distinct,
        public,
        constraints,
        statement_shares(idata),
        chains,
        evidence(idata),
        problems,
    )


def warn_of_problems(idata: xr.DataTree, stacklevel: int = 3) -> None:
    """Raise a warning for each problem that `diagnose` finds."""
    for problem in diagnose(idata).problems:
        warnings.warn(str(problem), CalibrationWarning, stacklevel=stacklevel)


def _listed(names: pd.Index | list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(f"'{name}'" for name in names[:3]) + more


def _mixing_problems(idata: xr.DataTree, variables: pd.DataFrame, draws: int) -> Iterator[Problem]:
    correlation = np.nan_to_num(per_chain(idata, "draw_correlation")).mean()
    capped = np.sum(per_chain(idata, "capped_stages"))
    effective = variables["effective_draws"]
    findings = []
    is_repeated = (per_chain(idata, "attempts") > 1).any()
    if correlation > (CORRELATED_AFTER_TROUBLE if is_repeated else CORRELATED):
        findings.append(f"the last moves left a correlation of {correlation:.2f}")
    if effective.min() < 0.1 * draws:
        findings.append(
            f"'{effective.idxmin()}' has {effective.min():,.0f} effective draws of {draws:,}"
        )
    if capped:
        findings.append(f"`max_steps` cut the moves short in {capped:.0f} stages")
    if findings:
        remedy = "Raise `max_steps`" if capped else "Raise `effort`"
        if group_of(idata, "sample_stats").attrs.get("preset", "default") != "default":
            remedy = "Leave out `preset`"
        yield Problem(
            "under-mixed",
            f"The particles are under-mixed: {'; '.join(findings)}.",
            f"{remedy}, or reparameterise the model, for example without centring.",
        )


def _disagreements(variables: pd.DataFrame, chains: pd.DataFrame) -> Iterator[Problem]:
    lost = variables.index[(variables["island_spread"] > 0.4) | (variables["width_ratio"] > 3)]
    apart = variables.index[variables["island_spread"] > 0.15]
    if len(lost):
        yield Problem(
            "lost mode",
            f"Independent groups of particles cover different regions of {_listed(lost)}: some "
            "may have lost a mode, so the modes' weights are not reliable.",
            "Raise `particles`, or sample each mode under a constraint and weigh them by evidence.",
        )
    elif len(apart):
        finding = f"The chains disagree about {_listed(apart)}."
        yield Problem("chains disagree", finding, "Raise `particles` and `effort`.")
    if evidence_is_spread(chains["log_z"].to_numpy(), chains["se"].to_numpy()):
        finding = (
            f"The chains disagree about the evidence: log Z spans {np.ptp(chains['log_z']):.1f}."
        )
        yield Problem("chains disagree", finding, "Raise `particles` and `effort`.")


def _findings_of_the_review(idata: xr.DataTree) -> Iterator[Problem]:
    lost, error = (np.mean(per_chain(idata, name)) for name in ("lost_share", "shared_error"))
    if lost > 0:
        yield Problem(
            "lost mode",
            f"A search found regions that the draws lack, with about {lost:.1%} of the mass.",
            "Raise `particles`, or sample each mode under a constraint and weigh them by evidence.",
        )
    elif error > 0:
        yield Problem(
            "under-mixed",
            f"Two estimates of log Z differ by {error:.2g}, so the particles had not settled.",
            "Raise `particles` and `effort`.",
        )


def _failures(idata: xr.DataTree, chains: pd.DataFrame) -> Iterator[Problem]:
    share = chains["failures"].sum() / max(chains["evaluations"].sum(), 1)
    final = np.mean(per_chain(idata, "final_failure_share"))
    if share > 0.05 or final > 0.01:
        yield Problem(
            "failures",
            f"{share:.1%} of the model's evaluations failed, and {final:.1%} of those near the "
            "posterior (NaN, a singular matrix or a solver failure). They were given zero weight.",
            "If they are plausible, mend the model or give its solver a larger budget.",
        )


def _conflicts(names: list[str]) -> Iterator[Problem]:
    if names:
        yield Problem(
            "conflict",
            "The data conflict with the constraints: they are fitted far better beyond "
            f"{_listed(names)}.",
            "Check the statement, the data and the model; `pne.sensitivity` shows what moving or "
            "dropping a bound changes.",
        )

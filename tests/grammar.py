"""Random small models, each with an answer by importance sampling from its prior.

Every rule is written twice: as PyMC source, and as NumPy that shares nothing with the package.
In NumPy the last axis counts draws, and NaN is a failure. Truth is 0, 1 or NaN, in Kleene's logic.

A *structure* is compiled once. Its numbers are ``pm.Data``, and each *setting* chooses them anew.
To see one as a script, print ``Structure(number).setting(index).source``.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_nonempirical as pne

LENGTH = 3
PILOT_DRAWS, DRAWS = 10_000, 100_000
# A setting is passed over if the pilot has fewer effective draws: brute force could not judge it.
FEWEST_EFFECTIVE, TRIES = 30, 30


def numbers_for_slow_tests(default):
    """Return the structures that the environment asks for, as in ``PNE_GRAMMAR=200:300``."""
    return range(*map(int, os.environ.get("PNE_GRAMMAR", default).split(":")))


def unless_failed(value, *operands):
    for operand in operands:
        value = np.where(np.isnan(operand), np.nan, value)
    return value


def compare(order):
    return lambda a, b: unless_failed(order(a, b), a, b)


def either(a, b):
    return np.where((a == 1) | (b == 1), 1.0, a + b)


def both(a, b):
    return 1 - either(1 - a, 1 - b)


def some(truths):
    return np.where((truths == 1).any(axis=0), 1.0, truths.sum(axis=0))


def switch(condition, then, otherwise):
    return unless_failed(np.where(condition == 1, then, otherwise), condition)


def pick(vector, index):
    chosen = np.take_along_axis(vector, np.nan_to_num(index).astype(int)[None], axis=0)[0]
    return unless_failed(chosen, index)


def gather(vector, first, last):
    return stack(pick(vector, first), vector[0], pick(vector, last))


def assign(vector, index, value):
    return unless_failed(np.where(np.arange(LENGTH)[:, None] == index, value, vector), index)


def position_of(extreme):
    return lambda vector: unless_failed(extreme(vector, axis=0), *vector)


def stack(*parts):
    return np.stack(parts)


def truncated_normal(rng, size, mu, sigma, width):
    return mu + sigma * special.ndtri(rng.uniform(*special.ndtr([0.5, 0.5 + width]), size))


def censored_normal_logp(mu, sigma):
    return stats.norm.logpdf(0.25, mu, sigma) + stats.norm.logsf(1, mu, sigma)


# Each rule is its source, the kinds of its operands, and its value. A "limit" is a quantile of the
# operand before it, so that a comparison can go either way.
ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
ELEMENTWISE = [
    ("pt.sqrt({} - {})", "same limit", lambda x, k: np.sqrt(x - k)),
    ("pt.log({} - {})", "same limit", lambda x, k: np.log(x - k)),
    ("pt.sqrt({})", "same", np.sqrt),
    ("pt.arcsin({} / 2)", "same", lambda x: np.arcsin(x / 2)),
    ("pt.exp({})", "same", np.exp),
    ("pt.tanh({})", "same", np.tanh),
    ("pt.sin({})", "same", np.sin),
    ("pt.floor({})", "same", np.floor),
    ("pt.sign({})", "same", np.sign),
    ("({} % 2)", "same", lambda x: x % 2),
    ("({} // 2)", "same", lambda x: np.floor(x / 2)),
    ("pt.clip({}, -9, 9).astype(int)", "same", lambda x: np.trunc(np.clip(x, -9, 9))),
    ("abs({})", "same", np.abs),
    ("({} ** 2)", "same", np.square),
    ("({} * {})", "same number", np.multiply),
    ("({} + {})", "same real", np.add),
    ("({} - {})", "same real", np.subtract),
    ("({} * {})", "same real", np.multiply),
    ("({} / (1 + abs({})))", "same real", lambda a, b: a / (1 + abs(b))),
    ("pt.maximum({}, {})", "same real", np.maximum),
    ("pt.minimum({}, {})", "same limit", np.minimum),
    ("pt.clip({}, -1, {})", "same positive", lambda x, k: np.clip(x, -1, k)),
]
LOGIC = [
    *[("({} & {})", "same same", both), ("({} | {})", "same same", either)] * 2,
    ("({} ^ {})", "same same", lambda a, b: abs(a - b)),
    *[("(~{})", "same", lambda a: 1 - a)] * 2,
    ("pt.switch({}, {}, {})", "truth same same", switch),
]
RULES = {
    "real": [
        *ELEMENTWISE,
        ("pt.switch({}, {}, {})", "truth real real", switch),
        ("pt.switch({}, 0.0, {})", "truth real", lambda c, x: switch(c, 0.0, x)),
        ("({} * {})", "truth real", np.multiply),
        ("or_else({}, {})", "real number", lambda x, k: np.where(np.isnan(x), k, x)),
        ("{}.sum()", "truths", lambda v: v.sum(axis=0)),
        ("{}.mean()", "vector", lambda v: v.mean(axis=0)),
        ("{}[{}].sum()", "vector truths", lambda v, mask: switch(mask, v, 0).sum(axis=0)),
        ("pt.dot({}, {})", "truths vector", lambda a, b: (a * b).sum(axis=0)),
        ("{}.max()", "vector", lambda v: v.max(axis=0)),
        ("pt.sort({})[1]", "vector", lambda v: unless_failed(np.sort(v, axis=0)[1], *v)),
        ("{}[1]", "vector", lambda v: v[1]),
        *[("{}[{}]", "vector index", pick)] * 2,
    ],
    "vector": [
        *ELEMENTWISE[:6],
        *[("pt.stack([{}, {}, {}])", "real real real", stack)] * 3,
        ("({} + {})", "vector real", np.add),
        ("pt.cumsum({})", "vector", lambda v: v.cumsum(axis=0)),
        ("{}[pt.stack([{}, 0, {}])]", "vector index index", gather),
        ("({} * 1.0)[{}].set({})", "vector index real", assign),
        ("{}[::-1]", "vector", lambda v: v[::-1]),
        ("pt.switch({}, {}, {})", "truths vector real", switch),
    ],
    "index": [
        ("pt.argmax({})", "vector", position_of(np.argmax)),
        ("pt.argmin({})", "vector", position_of(np.argmin)),
        ("{}[1:].sum()", "truths", lambda v: v[1:].sum(axis=0)),
        ("pt.switch({}, 2, 0)", "truth", lambda c: 2 * c),
    ],
    "truth": [
        *LOGIC,
        *[(f"({{}} {sign} {{}})", "real limit", compare(f)) for sign, f in ORDERS.items()],
        ("({} < {})", "real real", compare(np.less)),
        ("{}.any()", "truths", some),
        ("{}.all()", "truths", lambda v: 1 - some(1 - v)),
        ("({}.sum() >= 2)", "truths", lambda v: compare(np.greater_equal)(v.sum(axis=0), 2)),
        ("pt.eq({}, 1)", "index", lambda i: compare(np.equal)(i, 1)),
        ("pt.neq({}, {})", "index index", compare(np.not_equal)),
        ("{}[{}]", "truths index", pick),
    ],
    "truths": [
        *LOGIC,
        *[(f"({{}} {sign} {{}})", "vector limit", compare(f)) for sign, f in ORDERS.items()] * 2,
        ("pt.stack([{}, {}, {}])", "truth truth truth", stack),
    ],
    "location": [("{}", "parameter", lambda x: x), ("pt.tanh({})", "parameter", np.tanh)],
    "scale": [("pt.exp(pt.tanh({}))", "parameter", lambda x: np.exp(np.tanh(x)))],
}
# What each kind comes down to at the bottom of a tree.
SIMPLEST = {
    "vector": [("({} * {} + {})", "parameter numbers parameter", lambda a, k, b: a * k + b)],
    "index": RULES["index"][:2],
    "truth": [(f"({{}} {sign} {{}})", "real limit", compare(f)) for sign, f in ORDERS.items()],
    "truths": [(f"({{}} {sign} {{}})", "vector limit", compare(f)) for sign, f in ORDERS.items()],
}
NUMBERS = {
    "number": lambda rng: rng.normal(),
    "numbers": lambda rng: rng.normal(size=(LENGTH, 1)),
    "positive": lambda rng: rng.uniform(0.5, 3),
    "small": lambda rng: rng.uniform(0.1, 0.45),
}
# The last of each is a draw, from a generator, a size and the operands.
PRIORS = [
    ("Normal({}, {}", "location scale", lambda r, n, m, s: r.normal(m, s, n)),
    ("Laplace({}, {}", "location scale", lambda r, n, m, s: r.laplace(m, s, n)),
    ("Cauchy({}, {}", "location scale", lambda r, n, m, s: m + s * r.standard_cauchy(n)),
    (
        "StudentT(2, mu={}, sigma={}",
        "location scale",
        lambda r, n, m, s: m + s * r.standard_t(2, n),
    ),
    ("HalfCauchy({}", "scale", lambda r, n, s: s * abs(r.standard_cauchy(n))),
    ("Pareto({}, {}", "positive scale", lambda r, n, a, m: m * (1 + r.pareto(a, n))),
    ("LogNormal({}, {}", "number scale", lambda r, n, m, s: r.lognormal(m, s, n)),
    ("Exponential({}", "scale", lambda r, n, rate: r.exponential(1 / rate, n)),
    ("Gamma({}, {}", "scale scale", lambda r, n, a, rate: r.gamma(a, 1 / rate, n)),
    ("Gamma({}, {}", "small small", lambda r, n, a, rate: r.gamma(a, 1 / rate, n)),
    ("Beta({}, {}", "small scale", lambda r, n, a, b: r.beta(a, b, n)),
    ("Uniform({0}, {0} + {1}", "location scale", lambda r, n, a, w: r.uniform(a, a + w, n)),
    (
        "TruncatedNormal({0}, {1}, lower={0} + {1} / 2, upper={0} + {1} * (0.5 + {2})",
        "location scale positive",
        truncated_normal,
    ),
    (
        "Censored(pm.Normal.dist({}, {}), -1, {}",
        "location scale positive",
        lambda r, n, m, s, top: np.clip(r.normal(m, s, n), -1, top),
    ),
    (
        "HurdleGamma(1 - {}, alpha=2, beta={}",
        "small scale",
        lambda r, n, p, rate: (r.random(n) > p) * r.gamma(2, 1 / rate, n),
    ),
    (
        "NormalMixture([0.25, 0.75], pt.stack([{} - 3, 2]), {}",
        "location small",
        lambda r, n, m, s: r.normal(np.where(r.random(n) < 0.25, m - 3, 2), s),
    ),
    ("Bernoulli(logit_p={}", "location", lambda r, n, x: r.random(n) < special.expit(x)),
    ("Binomial(6, {}", "small", lambda r, n, p: r.binomial(6, p, n)),
    ("Poisson({}", "scale", lambda r, n, mu: r.poisson(mu, n)),
    ("Geometric({}", "small", lambda r, n, p: r.geometric(p, n)),
    ("DiscreteUniform(-2, 3", "", lambda r, n: r.integers(-2, 4, n)),
    ("Categorical([0.5, 0.125, 0.375]", "", lambda r, n: r.choice(3, n, p=[0.5, 0.125, 0.375])),
]
holds = lambda truth: np.where(truth == 1, 0.0, -np.inf)
doubted = lambda truth: np.log(switch(truth, 0.9, 0.1))
# The values of these are log weights.
STATEMENTS = [
    *[("pne.Constraint({})", "truth", holds)] * 5,
    ("pne.Constraint({})", "truths", lambda v: holds(v).sum(axis=0)),
    ("pne.Constraint({}, upper={})", "real limit", lambda x, k: holds(x <= k)),
    (
        "pne.Constraint({0}, lower={1}, upper={1} + {2})",
        "real limit small",
        lambda x, k, width: holds((k <= x) & (x <= k + width)),
    ),
    ("pne.Constraint({}, confidence=0.9)", "truth", doubted),
    ("pne.Constraint({}, confidence=0.9)", "truths", lambda v: doubted(1 - some(1 - v))),
]
LIKELIHOODS = [
    (
        "pm.Normal({}, {}, observed={})",
        "real small data",
        lambda mu, sigma, y: stats.norm.logpdf(y, mu, sigma).sum(axis=0),
    ),
    (
        "pm.Cauchy({}, {}, observed={})",
        "vector scale data",
        lambda mu, scale, y: stats.cauchy.logpdf(y, mu, scale).sum(axis=0),
    ),
    ("pm.Normal(0, {}, observed=1.0)", "real", lambda sigma: stats.norm.logpdf(1, 0, sigma)),
    ("pm.Bernoulli(logit_p={}, observed=1)", "real", special.log_expit),
    ("pm.Poisson({}, observed=2)", "real", lambda mu: stats.poisson.logpmf(2, mu)),
    (
        "pm.Censored(pm.Normal.dist({}, {}), None, 1, observed=[0.25, 1])",
        "real positive",
        censored_normal_logp,
    ),
    ("pm.Potential(-abs({} - {}))", "real limit", lambda x, k: -abs(x - k)),
    ("pm.Potential(pt.switch({}, 0, -{}))", "truth positive", lambda c, k: switch(c, 0, -k)),
    ("pm.Potential(pt.switch({}, -np.inf, 0))", "truth", lambda c: switch(c, -np.inf, 0)),
]
PREAMBLE = "or_else = lambda x, other: pt.switch(pt.isnan(x), other, x)"


class Term(NamedTuple):
    source: str
    #: From a `World`, and the value of the operand before this one.
    value: Callable


class World(dict):
    """Numbers and draws by name. A number that is missing is chosen when it is first needed."""

    def __init__(self, rng, size, values=()):
        super().__init__(values)
        self.rng, self.size = rng, size


def few_bits(number):
    """Round to 8 bits, so that a tie with an atom is exact however the arithmetic is ordered."""
    fraction, exponent = np.frexp(number)
    return np.ldexp(np.round(fraction * 256) / 256, exponent)


def limit_for(rng, values):
    finite = values[np.isfinite(values) & (abs(values) < 1e6)]
    return np.quantile(finite, rng.beta(0.6, 0.6), method="nearest") if finite.size else 0.0


def data_for(rng, means):
    return rng.normal(limit_for(rng, means), 0.5, (LENGTH, 1))


class Structure:
    """The model of this number, with its own numbers left open."""

    def __init__(self, number):
        self.number, self._rng = number, np.random.default_rng(number)
        self.numbers, self.priors = [], {}
        self._made = {"parameter": [], "real": [], "vector": [], "index": []}
        for index in range(self._rng.integers(1, 4)):
            self._add_prior(f"x{index}")
        factors = [self._choose(STATEMENTS) for _ in range(self._rng.integers(1, 3))]
        factors += [self._choose(LIKELIHOODS) for _ in range(self._rng.choice([0, 0, 1, 1, 2]))]
        self.factors = [self._apply(rule, None, self._rng.integers(1, 4)) for rule in factors]

    def setting(self, index):
        """Return the model at some numbers, or None if none were found that brute force can do."""
        rng = np.random.default_rng([self.number, index])
        for _ in range(TRIES):
            world = World(rng, PILOT_DRAWS)
            weights = np.exp(self.log_weights(world))
            if weights.sum() ** 2 > FEWEST_EFFECTIVE * (weights @ weights) > 0:
                return Setting(self, {name: world[name] for name in self.numbers})
        return None

    def log_weights(self, world):
        """Weigh a world's draws, after drawing from the prior any that it lacks."""
        with np.errstate(all="ignore"):
            for name, prior in self.priors.items():
                if name not in world:
                    world[name] = prior.value(world, None).astype(float)
            total = sum(factor.value(world, None) for factor in self.factors)
        return np.where(np.isnan(total), -np.inf, total)

    def _choose(self, options):
        return options[self._rng.integers(len(options))]

    def _add_prior(self, name):
        source, kinds, draw = self._choose(PRIORS)
        shape = (LENGTH,) if self._rng.random() < 0.2 else ()
        operands = self._apply((source, kinds, lambda *values: values), None, 1)
        self.priors[name] = Term(
            f"pm.{operands.source}, shape={shape})",
            lambda world, _: draw(world.rng, (*shape, world.size), *operands.value(world, None)),
        )
        whole = Term(name, lambda world, _: world[name])
        element = Term(f"{name}[0]", lambda world, _: world[name][0])
        self._made["parameter"].append(element if shape else whole)
        if shape:
            self._made["vector"].append(whole)
        elif source.startswith("Categorical"):
            self._made["index"].append(whole)

    def _term(self, kind, depth):
        if kind in ("location", "scale") and (not self.priors or self._rng.random() < 0.6):
            kind = {"location": "number", "scale": "positive"}[kind]
        if kind in NUMBERS or kind in ("limit", "data"):
            return self._number(kind)
        if kind == "parameter" or (kind == "real" and depth <= 0):
            return self._choose(self._made["parameter"])
        if self._made.get(kind) and self._rng.random() < 0.25:
            return self._choose(self._made[kind])
        rules = RULES[kind] if depth > 0 else SIMPLEST.get(kind, RULES[kind])
        # Failures are what is most likely to be mishandled, so they are made common.
        may_fail = kind in ("real", "vector") and depth > 0 and self._rng.random() < 0.25
        term = self._apply(self._choose(ELEMENTWISE[:2] if may_fail else rules), kind, depth - 1)
        self._made.get(kind, []).append(term)
        return term

    def _apply(self, rule, own_kind, depth):
        source, kinds, function = rule
        # Arithmetic under logic has a depth of its own, or else most comparisons would be bare.
        is_logic = own_kind in ("truth", "truths", "index")
        depth_of = lambda kind: max(depth, 1) if is_logic and kind in ("real", "vector") else depth
        kinds = [own_kind if kind == "same" else kind for kind in kinds.split()]
        operands = [self._term(kind, depth_of(kind) if depth >= -1 else 0) for kind in kinds]

        def value(world, _):
            values = []
            for operand in operands:
                values.append(operand.value(world, values[0] if values else None))
            return function(*values)

        return Term(source.format(*(operand.source for operand in operands)), value)

    def _number(self, kind):
        self.numbers.append(name := f"k{len(self.numbers)}")
        fitted = {"limit": limit_for, "data": data_for}.get(kind)

        def value(world, subject):
            if name not in world:
                chosen = fitted(world.rng, subject) if fitted else NUMBERS[kind](world.rng)
                world[name] = few_bits(chosen)
            return world[name]

        return Term(name, value)


class Setting(NamedTuple):
    """A structure with all its numbers."""

    structure: Structure
    numbers: dict

    @property
    def source(self):
        named = lambda name, call: call.replace("(", f'("{name}", ', 1)
        lines = [f'{k} = pm.Data("{k}", {v.squeeze().tolist()})' for k, v in self.numbers.items()]
        lines += [f"{x} = {named(x, prior.source)}" for x, prior in self.structure.priors.items()]
        lines += [named(f"f{i}", factor.source) for i, factor in enumerate(self.structure.factors)]
        return "\n".join([PREAMBLE, *lines])

    def model(self):
        with pm.Model() as model:
            exec(self.source, {"np": np, "pm": pm, "pt": pt, "pne": pne})
        return model

    def weighted_draws(self, rng):
        """Return draws from the prior by name, and their weights, whose mean is the evidence."""
        world = World(rng, DRAWS, self.numbers)
        weights = np.exp(self.structure.log_weights(world))
        return {name: world[name] for name in self.structure.priors}, weights

    def log_weights(self, draws):
        """Weigh draws that were made another way."""
        return self.structure.log_weights(World(None, None, self.numbers | draws))

"""A user's own family, from the formula of its cumulant."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy import pytensor.tensor as pt

from expfam_bregman._types import Array
from expfam_bregman.convex.formula import Formula, Symbolic, evaluate, functions, on_array
from expfam_bregman.convex.interval import Interval
from expfam_bregman.families.natural import NaturalFamily
from expfam_bregman.families.special import on_counts
lazy from expfam_bregman.convex import symbolic

Sampler = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True, repr=False)
class CustomFamily(NaturalFamily):
    """What ``Family.from_cumulant`` returns. ``carrier`` is log h."""

    title: str
    function: Symbolic
    carrier: Formula | None
    interval: Interval
    whole: bool
    sampler: Sampler | None

    def __repr__(self) -> str:
        return f"Family.from_cumulant({self.function.formula('θ')}, name={self.title!r})"

    @property
    def name(self) -> str:
        return self.title

    @property
    def cumulant_function(self) -> Symbolic:
        return self.function

    @property
    def support(self) -> Interval:
        return self.interval

    @property
    def discrete(self) -> bool:
        return self.whole

    @property
    def normalized(self) -> bool:
        return self.carrier is not None

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        carrier = partial(on_array, 0.0 if self.carrier is None else self.carrier)
        return on_counts(carrier, x) if self.whole and self.interval.low >= 0 else carrier(x)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        natural, cumulant = given["natural"], self.function.derivatives[0]
        meanings = functions(pt, pt)
        carrier = evaluate(self.carrier or 0.0, x.astype("float64"), meanings)
        return natural * x - evaluate(cumulant, natural, meanings) + carrier

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        if self.sampler is None:
            raise ValueError(
                f"Drawing from the {self.name} family needs a sampler. Pass sampler= to "
                "Family.from_cumulant."
            )
        return self.sampler(mean, rng)


def from_cumulant(
    cumulant: Any,
    symbol: Any,
    domain: Any,
    name: str,
    log_base: Any,
    sampler: Sampler | None,
    support: Any,
    discrete: bool,
) -> CustomFamily:
    expression = symbolic.in_x(cumulant, "The cumulant")
    variables: set[Any] = getattr(cumulant, "free_symbols", set())
    if not variables or (symbol is not None and variables != {symbol}):
        raise ValueError(f"The cumulant must be a function of {symbol or 'one symbol'}.")
    if domain is None:
        (theta,) = variables
        domain = 0 if theta.is_positive else None, 0 if theta.is_negative else None
    function = symbolic.legendre_function(expression, _interval(domain, "domain").interior)
    carrier = None if log_base is None else symbolic.to_formula(symbolic.in_x(log_base, "log_base"))
    means = function.conjugate.domain
    interval = means.closure if support is None else _interval(support, "support")
    if interval.low < means.low or interval.high > means.high:
        raise ValueError(f"The support {interval} reaches beyond the cumulant's means, {means}.")
    if support is None and carrier is not None:
        closed = np.isfinite(on_array(carrier, np.array([means.low, means.high])))
        interval = Interval(
            means.low, means.high, *(closed & np.isfinite([means.low, means.high])).tolist()
        )
    return CustomFamily(str(name), function, carrier, interval, bool(discrete), sampler)


def _interval(given: Any, what: str) -> Interval:
    """From an Interval of ours or SymPy's, or a pair of included ends in which None is no end."""
    if isinstance(given, Interval):
        return given
    if hasattr(given, "left_open"):
        ends = float(given.inf), float(given.sup)
        return Interval(*ends, not given.left_open, not given.right_open)
    try:
        low, high = given
        interval = Interval(
            float(-np.inf if low is None else low), float(np.inf if high is None else high)
        )
    except TypeError, ValueError:
        raise ValueError(f"{what} must be a pair (low, high), got {given!r}.") from None
    if not interval.low < interval.high:
        raise ValueError(f"{what} must have low < high, got {given!r}.")
    return interval.closure

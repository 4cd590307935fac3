"""Legendre functions given by formulas, which are kept as plain data so that they can be saved."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import special
lazy import mpmath

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import REALS, Interval
from expfam_bregman.convex.legendre import NumericalConjugate, Separable

# A number, the variable "x", or a function's name followed by its arguments.
type Formula = float | str | tuple[Any, ...]

_SAME_NAME = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign")
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")


def functions(arrays: Any, specials: Any) -> dict[str, Callable[..., Any]]:
    """What each name in a formula means, for NumPy and SciPy or for libraries that mirror them."""
    return {
        "Add": lambda *terms: reduce(operator.add, terms),
        "Mul": lambda *factors: reduce(operator.mul, factors),
        "Pow": operator.pow,
        "Abs": arrays.abs,
        "softplus": lambda x: arrays.logaddexp(0.0, x),
        "loggamma": specials.gammaln,
        "gamma": specials.gamma,
        "erf": specials.erf,
        "erfc": specials.erfc,
        "polygamma": lambda order, x: specials.polygamma(int(order), x),
        "besseli": specials.iv,
        **{name: getattr(arrays, name) for name in _SAME_NAME},
        **{f"a{name}": getattr(arrays, f"arc{name}") for name in _INVERSES},
    }


NUMPY = functions(np, special)


def evaluate(formula: Formula, x: Any, meanings: Mapping[str, Callable[..., Any]] = NUMPY) -> Any:
    """The formula's value at ``x``.

    >>> float(evaluate(("Add", 1.0, ("exp", "x")), 0.0))
    2.0
    """
    if isinstance(formula, tuple):
        return meanings[formula[0]](*[evaluate(part, x, meanings) for part in formula[1:]])
    return x if formula == "x" else formula


@np.errstate(all="ignore")
def on_array(formula: Formula, x: Array) -> Array:
    """``evaluate`` as a new array with the shape of ``x``, even for a constant."""
    values = evaluate(formula, x := np.asarray(x, dtype=float))
    return values if isinstance(formula, tuple) else values + np.zeros(x.shape)


def precisely(formula: Formula, x: float) -> float:
    """The value from 100 digits and unlimited exponents, or its limit at zero. This is slow."""

    def bounded(function: Callable[..., Any]) -> Callable[..., Any]:
        # Such arguments would take mpmath for ever.
        return lambda *z: function(*z) if abs(z[-1]) < 1e30 else mpmath.nan

    meanings = {name: getattr(mpmath, name, meaning) for name, meaning in NUMPY.items()}
    meanings["softplus"] = lambda z: mpmath.log1p(mpmath.exp(z))
    for name in "exp", "expm1", "sinh", "cosh", "softplus", "gamma", "besseli":
        meanings[name] = bounded(meanings[name])
    with mpmath.workdps(100):
        try:
            return float(evaluate(formula, mpmath.mpf(x if abs(x) > 1e-25 else 1e-25), meanings))
        except ArithmeticError, TypeError, ValueError:
            return np.nan


@dataclass(frozen=True)
class Symbolic(Separable):
    """A function with its first two derivatives, and the inverse of the first if that is known.

    ``texts`` shows the function and, with an inverse, its conjugate and the conjugate's gradient.
    They call their variable "{x}".
    """

    derivatives: tuple[Formula, Formula, Formula]
    inverse: Formula | None
    texts: tuple[str, ...]
    interval: Interval = REALS

    @property
    def domain(self) -> Interval:
        return self.interval

    @cached_property
    def _numerical_conjugate(self) -> Separable:
        return NumericalConjugate(self) if self.inverse is None else SolvedConjugate(self)

    @cached_property
    def _frailties(self) -> tuple[bool, bool]:
        """Whether floats overflow on the way to a finite value, and whether they meet 0/0 at 0."""

        def fails(x: float) -> bool:
            return bool(self.interval.contains(x)) and any(
                not np.isfinite(on_array(formula, np.array(x)))
                and np.isfinite(precisely(formula, x))
                for formula in self.derivatives
            )

        return fails(-800.0) or fails(800.0), fails(0.0)

    def _derivative(self, order: int, x: Array) -> Array:
        formula, (overflows, singular) = self.derivatives[order], self._frailties
        values = np.asarray(on_array(formula, x))
        if overflows or singular:
            doubtful = (~np.isfinite(values) & np.isfinite(x)) | (singular & (np.abs(x) < 0.01))
            values[doubtful] = [precisely(formula, z) for z in np.asarray(x)[doubtful]]
        return values

    def value(self, x: Array) -> Array:
        return self._derivative(0, x)

    def gradient(self, x: Array) -> Array:
        return self._derivative(1, x)

    def curvature(self, x: Array) -> Array:
        return self._derivative(2, x)

    def formula(self, x: str) -> str:
        return self.texts[0].replace("{x}", x)


@dataclass(frozen=True)
class SolvedConjugate(NumericalConjugate):
    """The conjugate of a function whose gradient has an inverse in closed form."""

    primal: Symbolic

    def gradient(self, x: Array) -> Array:
        assert self.primal.inverse is not None
        natural, means, ends = on_array(self.primal.inverse, x), self.domain, self.primal.domain
        return np.where(x <= means.low, ends.low, np.where(x >= means.high, ends.high, natural))

    def formula(self, x: str) -> str:
        return self.primal.texts[1].replace("{x}", x)

    def bregman_formula(self, u: str, v: str) -> str:
        slope = self.primal.texts[2].replace("{x}", v)
        return f"[{self.formula(u)}] − [{self.formula(v)}] − [{slope}]·({u} − {v})"

"""Scalar Legendre functions in closed form, each beside its conjugate."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
lazy from scipy.special import logit

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import NEGATIVE, NON_NEGATIVE, POSITIVE, REALS, UNIT, Interval
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.stable import entropy_gap, ratio_gap

# Gradients and curvatures are infinite on the boundary by design.
_boundary = np.errstate(divide="ignore", over="ignore")


@dataclass(frozen=True)
class Square(Separable):
    """scale·x², which generates scale·(u − v)²."""

    scale: float = 1.0
    name = "squared"
    shift_invariant = True

    @property
    def conjugate(self) -> Separable:
        return Square(0.25 / self.scale)

    def value(self, x: Array) -> Array:
        return self.scale * x * x

    def gradient(self, x: Array) -> Array:
        return 2 * self.scale * x

    def curvature(self, x: Array) -> Array:
        return np.full(np.shape(x), 2 * self.scale)

    def bregman(self, u: Array, v: Array) -> Array:
        return self.value(u - v)

    def bregman_in_units(self, u: Array, v: Array, unit: float | Array) -> Array:
        return self.value((u - v) / unit)

    def row_values(self, X: Array) -> tuple[Array, Array]:
        values = self.scale * np.einsum("...j,...j->...", X, X)
        return values, values

    def row_gaps(self, u: Array, v: Array) -> Array:
        return self.row_values(u - v)[0]

    def formula(self, x: str) -> str:
        if self.scale == 1:
            return f"{x}²"
        return f"{x}²/{1 / self.scale:g}" if self.scale < 1 else f"{self.scale:g}·{x}²"

    def bregman_formula(self, u: str, v: str) -> str:
        return self.formula(f"({u} − {v})")

    def formula_in_units(self, u: str, v: str, unit: float) -> tuple[float, str]:
        return unit**-2, self.bregman_formula(u, v)


@dataclass(frozen=True)
class Entropy(Separable):
    """x·log x − x, which generates the generalised Kullback-Leibler divergence."""

    name = "kl"
    domain = NON_NEGATIVE

    @property
    def conjugate(self) -> Separable:
        return Exp()

    def value(self, x: Array) -> Array:
        return x * (np.log(x + (x == 0)) - 1)

    @_boundary
    def gradient(self, x: Array) -> Array:
        return np.log(x)

    @_boundary
    def curvature(self, x: Array) -> Array:
        return np.divide(1.0, x)

    def bregman(self, u: Array, v: Array) -> Array:
        return entropy_gap(u, v, u - v)

    def bregman_in_units(self, u: Array, v: Array, unit: float | Array) -> Array:
        return self.bregman(u, v) / unit

    def formula(self, x: str) -> str:
        return f"{x}·log {x} − {x}"

    def bregman_formula(self, u: str, v: str) -> str:
        return f"{u}·log({u}/{v}) − {u} + {v}"

    def formula_in_units(self, u: str, v: str, unit: float) -> tuple[float, str]:
        return 1 / unit, self.bregman_formula(u, v)


@dataclass(frozen=True)
class Exp(Separable):
    """exp θ."""

    name = "exponential_loss"

    @property
    def conjugate(self) -> Separable:
        return Entropy()

    @_boundary
    def value(self, x: Array) -> Array:
        return np.exp(x)

    gradient = curvature = value

    def formula(self, x: str) -> str:
        return f"exp({x})"


@dataclass(frozen=True)
class Burg(Separable):
    """−log x, which generates the Itakura-Saito divergence."""

    name = "itakura_saito"
    domain = POSITIVE

    @property
    def conjugate(self) -> Separable:
        return BurgConjugate()

    @_boundary
    def value(self, x: Array) -> Array:
        return -np.log(x)

    @_boundary
    def gradient(self, x: Array) -> Array:
        return np.divide(-1.0, x)

    @_boundary
    def curvature(self, x: Array) -> Array:
        return np.divide(1.0, x * x)

    def bregman(self, u: Array, v: Array) -> Array:
        return ratio_gap(u, v, u - v)

    def bregman_in_units(self, u: Array, v: Array, unit: float | Array) -> Array:
        return self.bregman(u, v)

    def formula(self, x: str) -> str:
        return f"−log {x}"

    def bregman_formula(self, u: str, v: str) -> str:
        return f"{u}/{v} − log({u}/{v}) − 1"

    def formula_in_units(self, u: str, v: str, unit: float) -> tuple[float, str]:
        return 1.0, self.bregman_formula(u, v)


@dataclass(frozen=True)
class BurgConjugate(Burg):
    """−1 − log(−θ): Burg's entropy mirrored, with the same derivatives and divergence."""

    domain = NEGATIVE

    @property
    def conjugate(self) -> Separable:
        return Burg()

    def value(self, x: Array) -> Array:
        return super().value(-x) - 1

    def bregman(self, u: Array, v: Array) -> Array:
        return super().bregman(-u, -v)

    def formula(self, x: str) -> str:
        return f"−log(−{x}) − 1"


@dataclass(frozen=True)
class BinaryEntropy(Separable):
    """x·log x + (1 − x)·log(1 − x), which generates the Bernoulli divergence."""

    name = "bernoulli"
    domain = UNIT

    @property
    def conjugate(self) -> Separable:
        return Softplus()

    def value(self, x: Array) -> Array:
        return x * np.log(x + (x == 0)) + (1 - x) * np.log1p((x == 1) - x)

    def gradient(self, x: Array) -> Array:
        return logit(x)

    @_boundary
    def curvature(self, x: Array) -> Array:
        return np.divide(1.0, x * (1 - x))

    def bregman(self, u: Array, v: Array) -> Array:
        return self.bregman_in_units(u, v, 1.0)

    def bregman_in_units(self, u: Array, v: Array, unit: float | Array) -> Array:
        return (entropy_gap(u, v, u - v) + entropy_gap(unit - u, unit - v, v - u)) / unit

    def formula(self, x: str) -> str:
        return f"{x}·log {x} + (1 − {x})·log(1 − {x})"

    def bregman_formula(self, u: str, v: str) -> str:
        return f"{u}·log({u}/{v}) + (1 − {u})·log((1 − {u})/(1 − {v}))"

    def formula_in_units(self, u: str, v: str, unit: float) -> tuple[float, str]:
        return 1 / unit, self.bregman_formula(u, v).replace("(1 −", f"({unit:g} −")


@dataclass(frozen=True)
class Softplus(Separable):
    """log(1 + exp θ)."""

    name = "logistic_loss"

    @property
    def conjugate(self) -> Separable:
        return BinaryEntropy()

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))

    @np.errstate(over="ignore")
    def gradient(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))  # NumPy's exp is vectorised, and SciPy's expit is not.

    def curvature(self, x: Array) -> Array:
        odds = np.exp(-np.abs(x))
        return odds / (1 + odds) ** 2

    def bregman(self, u: Array, v: Array) -> Array:
        # The divergence is even, and on the negative side no linear part has to cancel.
        side = np.where(v > 0, -1.0, 1.0)
        return super().bregman(side * u, side * v)

    def formula(self, x: str) -> str:
        return f"log(1 + exp({x}))"


@dataclass(frozen=True)
class BoseEntropy(Separable):
    """x·log x − (1 + x)·log(1 + x), which generates the Bose-Einstein divergence."""

    name = "bose_einstein"
    domain = NON_NEGATIVE

    @property
    def conjugate(self) -> Separable:
        return BoseConjugate()

    def value(self, x: Array) -> Array:
        return x * self.gradient(x + (x == 0)) - np.log1p(x)

    @_boundary
    def gradient(self, x: Array) -> Array:
        return -np.log1p(np.divide(1.0, x))

    @_boundary
    def curvature(self, x: Array) -> Array:
        return np.divide(1.0, x * (1 + x))

    def bregman(self, u: Array, v: Array) -> Array:
        return self.bregman_in_units(u, v, 1.0)

    def bregman_in_units(self, u: Array, v: Array, unit: float | Array) -> Array:
        # A sum of two non-negative gaps; the textbook difference cancels at large arguments.
        growth, step = (unit + u) / (unit + v), (u - v) / (unit + v)
        return entropy_gap(u, v * growth, unit * step) / unit + ratio_gap(growth, np.ones(()), step)

    def formula(self, x: str) -> str:
        return f"{x}·log {x} − (1 + {x})·log(1 + {x})"

    def bregman_formula(self, u: str, v: str) -> str:
        return f"{u}·log({u}/{v}) − (1 + {u})·log((1 + {u})/(1 + {v}))"

    def formula_in_units(self, u: str, v: str, unit: float) -> tuple[float, str]:
        return 1 / unit, self.bregman_formula(u, v).replace("(1 +", f"({unit:g} +")


@dataclass(frozen=True)
class BoseConjugate(Separable):
    """−log(1 − exp θ)."""

    name = "bose_einstein_dual"
    domain = NEGATIVE

    @property
    def conjugate(self) -> Separable:
        return BoseEntropy()

    def value(self, x: Array) -> Array:
        return np.log1p(self.gradient(x))

    @_boundary
    def gradient(self, x: Array) -> Array:
        return 1 / np.expm1(-x)

    def curvature(self, x: Array) -> Array:
        mean = self.gradient(x)
        return mean * (1 + mean)

    def formula(self, x: str) -> str:
        return f"−log(1 − exp({x}))"


@dataclass(frozen=True)
class Power(Separable):
    """x^β / (β(β − 1)) on the half line, which generates the β-divergence for β ≠ 0, 1."""

    beta: float
    name = "beta"

    @property
    def domain(self) -> Interval:
        return NON_NEGATIVE if self.beta > 0 else POSITIVE

    @property
    def conjugate(self) -> Separable:
        return PowerConjugate(self.beta)

    @_boundary
    def value(self, x: Array) -> Array:
        return np.power(x, self.beta) / (self.beta * (self.beta - 1))

    @_boundary
    def gradient(self, x: Array) -> Array:
        return np.power(x, self.beta - 1) / (self.beta - 1)

    @_boundary
    def curvature(self, x: Array) -> Array:
        return np.power(x, self.beta - 2)

    def bregman(self, u: Array, v: Array) -> Array:
        if self.beta == -1:  # The inverse Gaussian's, in which nothing cancels.
            with np.errstate(all="ignore"):
                gap = np.square((u - v) / v) / (2 * u)
            if np.isfinite(gap).all():
                return gap
        gap, beta = super().bregman(u, v), self.beta
        if abs(beta * (beta - 1)) > 0.01:
            return gap
        # Near β = 0 and 1, φ is mostly a huge affine part. These forms leave it out.
        with np.errstate(all="ignore"):
            ratio = u / v
            log = np.log(ratio)
            if beta < 0.5:
                shape = (np.expm1(beta * log) / beta - (ratio - 1)) / (beta - 1)
            else:
                shape = (ratio * np.expm1((beta - 1) * log) / (beta - 1) - (ratio - 1)) / beta
            return np.where(np.isfinite(shape) & (np.abs(log) > 0.01), v**beta * shape, gap)

    def formula(self, x: str) -> str:
        return f"{x}^{self.beta:g}/({self.beta * (self.beta - 1):g})"

    def bregman_formula(self, u: str, v: str) -> str:
        return f"({u}^β + (β − 1)·{v}^β − β·{u}·{v}^(β − 1))/(β(β − 1)), β = {self.beta:g}"


@dataclass(frozen=True)
class PowerConjugate(Separable):
    """((β − 1)·θ)^(β/(β − 1)) / β. For β > 1 it is flat below zero, where x sits on its bound."""

    beta: float
    name = "beta_dual"

    @property
    def domain(self) -> Interval:
        return REALS if self.beta > 1 else Interval(high=0.0, closed_high=self.beta < 0)

    @property
    def conjugate(self) -> Separable:
        return Power(self.beta)

    @_boundary
    def _power(self, x: Array, numerator: float) -> Array:
        return np.maximum((self.beta - 1) * x, 0.0) ** (numerator / (self.beta - 1))

    def value(self, x: Array) -> Array:
        return self._power(x, self.beta) / self.beta

    def gradient(self, x: Array) -> Array:
        return self._power(x, 1.0)

    def curvature(self, x: Array) -> Array:
        return np.where((self.beta - 1) * x < 0, 0.0, self._power(x, 2 - self.beta))

    def formula(self, x: str) -> str:
        return f"({self.beta - 1:g}·{x})^{self.beta / (self.beta - 1):g}/({self.beta:g})"


def beta_generator(beta: float) -> Separable:
    """The generator with curvature x^(β − 2): Itakura-Saito at 0, KL at 1, half squared at 2."""
    if not (isinstance(beta, Real) and np.isfinite(beta)):
        raise ValueError(f"beta must be a finite number, got {beta!r}.")
    special: dict[float, Separable] = {0: Burg(), 1: Entropy(), 2: Square(0.5)}
    return special.get(beta, Power(float(beta)))

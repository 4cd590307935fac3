"""Legendre functions: strictly convex, so that gradient and conjugate gradient are inverses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import REALS, Interval
from expfam_bregman.convex.roots import solve_increasing

# A result this far below the terms that formed it has lost five digits and is recomputed.
CANCELLATION = 1e-5
_EPS = np.finfo(float).eps
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


def _row_sums(terms: Array) -> Array:
    return np.einsum("...j->...", terms)  # Several times faster than sum on narrow rows.


class Legendre(ABC):
    """A Legendre function φ of the last axis of an array.

    Methods take float arrays inside the domain and do not validate. ``value`` and ``bregman``
    return *terms*, which add up over the last axis: one for each coordinate where φ is separable.
    """

    @property
    def name(self) -> str:
        """The name of the divergence that φ generates."""
        return "custom"

    @property
    def domain(self) -> Interval:
        """Where each coordinate may lie. An end is closed when φ is finite there."""
        return REALS

    @property
    def shift_invariant(self) -> bool:
        """Whether the divergence depends on the difference of its arguments alone."""
        return False

    @property
    @abstractmethod
    def conjugate(self) -> Legendre:
        """φ*(θ) = sup over x of x·θ − φ(x)."""

    @property
    def extension(self) -> Legendre:
        """A generator of the same divergence whose domain is not confined to a hyperplane."""
        return self

    @abstractmethod
    def value(self, x: Array) -> Array:
        """The terms of φ(x)."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """∇φ(x), which may be infinite on the boundary."""

    def bregman(self, u: Array, v: Array) -> Array:
        """The terms of φ(u) − φ(v) − ∇φ(v)·(u − v)."""
        tangent = (self.gradient(v) * (u - v)).sum(axis=-1, keepdims=True)
        gap = (self.value(u) - self.value(v)).sum(axis=-1, keepdims=True) - tangent
        return np.maximum(gap, 0.0)

    def row_values(self, X: Array) -> tuple[Array, Array]:
        """φ of each row, and the sum of the magnitudes of its terms."""
        terms = self.value(X)
        return _row_sums(terms), _row_sums(np.abs(terms))

    def row_gaps(self, u: Array, v: Array) -> Array:
        """``bregman``, added up."""
        return _row_sums(self.bregman(u, v))

    def formula(self, x: str) -> str:
        """φ as text, in the variable ``x``."""
        return f"φ({x})"

    def bregman_formula(self, u: str, v: str) -> str:
        """The divergence as text."""
        return f"φ({u}) − φ({v}) − φ′({v})·({u} − {v})"


class Separable(Legendre):
    """A Legendre function of one variable, applied to every entry.

    A subclass owes ``value``, ``gradient``, ``curvature`` and its ``domain``. It inherits a
    numerical conjugate and a divergence that keeps its digits; closed forms may override both.
    """

    @abstractmethod
    def curvature(self, x: Array) -> Array:
        """φ″(x)."""

    @property
    def conjugate(self) -> Separable:
        return self._numerical_conjugate

    @cached_property
    def _numerical_conjugate(self) -> Separable:
        return NumericalConjugate(self)

    def bregman(self, u: Array, v: Array) -> Array:
        with np.errstate(all="ignore"):
            at_u, at_v, slope = self.value(u), self.value(v), self.gradient(v)
            gap = at_u - at_v - slope * (u - v)
            gap = np.where(u == v, 0.0, np.where(np.isinf(at_v), np.inf, gap))
            # A numerical conjugate gets its value as a difference of terms the size of v·slope.
            size = np.abs(at_u) + (np.abs(at_v) + np.abs(v * slope))
            suspect = (gap < CANCELLATION * size) & (u != v)
            if suspect.any():
                u, v = (np.broadcast_to(a, gap.shape)[suspect] for a in (u, v))
                integral = self._taylor_remainder(u, v)
                # Quadrature is poor across a singularity; trust it only within the rounding error.
                rounding = 1e-13 * size[suspect]
                agrees = np.abs(integral - gap[suspect]) <= rounding + 1e-13 * np.abs(u - v)
                gap[suspect] = np.where(agrees, integral, gap[suspect])
        return np.maximum(gap, 0.0)

    def formula_in_units(self, u: str, v: str, unit: float) -> tuple[float, str]:
        """The divergence of u/unit from v/unit, as a factor and a text."""
        return 1.0, self.bregman_formula(f"({u}/{unit:g})", f"({v}/{unit:g})")

    def bregman_in_units(self, u: Array, v: Array, unit: float | Array) -> Array:
        """The divergence of u/unit from v/unit. Overrides subtract first, which keeps digits."""
        return self.bregman(u / unit, v / unit)

    def _taylor_remainder(self, u: Array, v: Array) -> Array:
        """The divergence as the integral of (u − t)·φ″(t) from v to u, where nothing cancels."""
        total = sum(
            weight * (1 - node) * self.curvature(v + (u - v) * (1 + node) / 2)
            for node, weight in zip(_NODES, _WEIGHTS, strict=True)
        )
        return total * (u - v) ** 2 / 4


@dataclass(frozen=True)
class NumericalConjugate(Separable):
    """The conjugate of ``primal``, found by solving primal′(θ) = x for each entry."""

    primal: Separable

    @property
    def conjugate(self) -> Separable:
        return self.primal

    @cached_property
    def _ends(self) -> tuple[tuple[float, float], tuple[float, float]]:
        domain = self.primal.domain
        return _limit(self.primal, domain.low), _limit(self.primal, domain.high)

    @cached_property
    def domain(self) -> Interval:
        (low, at_low), (high, at_high) = self._ends
        return Interval(low, high, bool(at_low < np.inf), bool(at_high < np.inf))

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Rising slopes of the primal and where it has them, from which Newton needs few steps."""
        domain, steps = self.primal.domain, np.linspace(-40, 40, 4001)
        middle = domain.inner_point
        with np.errstate(all="ignore"):
            if np.isfinite(domain.high - domain.low):
                grid = domain.low + (domain.high - domain.low) / (1 + np.exp(-steps))
            elif np.isfinite(end := domain.low if np.isfinite(domain.low) else domain.high):
                grid = np.sort(end + (middle - end) * np.exp(steps / 2))
            else:
                grid = np.sinh(steps / 6)
            slopes = self.primal.gradient(grid := grid[domain.interior.contains(grid)])
            rises = np.isfinite(slopes) & (np.diff(slopes, prepend=-np.inf) > 0)
        # Far out a formula may overflow or flatten, so only the rise around the middle is kept.
        breaks, at = np.flatnonzero(~rises), np.searchsorted(grid, middle)
        kept = slice(
            breaks[breaks < at].max(initial=-1) + 1, breaks[breaks > at].min(initial=len(grid))
        )
        return slopes[kept], grid[kept]

    def gradient(self, x: Array) -> Array:
        # Many counts take few values, and each of those is solved for once.
        if np.size(x) > 512 and np.max(x) < np.min(x) + np.size(x) / 4 and (x == np.floor(x)).all():
            values = np.min(x) + np.arange(np.ptp(x) + 1)
            return self._solve(values).take((x - values[0]).astype(np.intp))
        return self._solve(x)

    @np.errstate(all="ignore")
    def _solve(self, x: Array) -> Array:
        """Bare Newton steps from the table nearly always do, and guarding them costs far more."""
        primal, (slopes, grid), last = self.primal, self._table, 0.0
        theta = np.interp(x, slopes, grid)
        for turn in range(4):
            curvature = primal.curvature(theta)
            step = (primal.gradient(theta) - x) / curvature
            theta, size = theta - step, np.abs(step)
            if turn:
                # Each error is a fixed multiple of the square of the one before.
                left = size * np.fmin((size / last) ** 2, 0.25)
                found = left < _EPS * (np.abs(theta) + np.abs(x / curvature))
                if (found := found & (theta > grid[0]) & (theta < grid[-1])).all():
                    return theta
            last = size
        theta = np.asarray(theta)
        theta[~found] = self._solve_guarded(np.asarray(x)[~found])
        return theta

    def _solve_guarded(self, x: Array) -> Array:
        primal, (low, _), (high, _), (slopes, grid) = self.primal, *self._ends, self._table
        inside = (x > low) & (x < high)
        target = np.where(inside, x, slopes[len(slopes) // 2])
        rounding = _EPS * np.abs(target)

        def residual(theta: Array) -> tuple[Array, Array]:
            excess = primal.gradient(theta) - target
            return np.where(np.abs(excess) <= rounding, 0.0, excess), primal.curvature(theta)

        start = np.interp(target, slopes, grid)
        root = solve_increasing(residual, start, primal.domain.low, primal.domain.high)
        if inside.all():
            return root
        ends = [primal.domain.low, primal.domain.high]
        return np.select([inside, x <= low, x >= high], [root, *ends], np.nan)

    def value(self, x: Array) -> Array:
        (low, at_low), (high, at_high) = self._ends
        theta = self.gradient(x)
        with np.errstate(all="ignore"):
            inside = x * theta - self.primal.value(theta)
        return np.where(x == low, at_low, np.where(x == high, at_high, inside))

    def curvature(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return 1 / self.primal.curvature(self.gradient(x))

    def formula(self, x: str) -> str:
        return f"sup over θ of {x}·θ − ({self.primal.formula('θ')})"


def _limit(primal: Separable, end: float) -> tuple[float, float]:
    """The limit of the gradient at one end of the domain, and the conjugate's value there."""
    start = primal.domain.inner_point
    direction = np.sign(end - start)
    with np.errstate(all="ignore"):
        if np.isfinite(end):
            path = end + (start - end) * 2.0 ** -np.arange(1.0, 200.0)
            path = path[path != end]
        else:
            path = start + direction * 2.0 ** np.arange(0.0, 200.0, 0.5)
        slopes = primal.gradient(path)
        usable = np.cumprod(np.isfinite(slopes) & np.isfinite(primal.value(path))).astype(bool)
        path, slopes = path[usable], slopes[usable]
        if len(path) < 2 or abs(slopes[-1] - slopes[-2]) > 1e-7 * abs(slopes[-1] - slopes[0]):
            return float(direction * np.inf), np.inf
        span = abs(slopes[-1] - slopes[0])
        slope = 0.0 if abs(slopes[-1]) < 1e-12 * span else float(f"{slopes[-1]:.12g}")
        # Read the value where the gradient first settles: further out, the difference is noise.
        settled = min(int(np.argmax(np.abs(slopes - slopes[-1]) <= 1e-15 * span)), len(path) - 2)
        if slope == 0:
            settled = len(path) - 2
        near, nearer = slope * path[settled:][:2] - primal.value(path[settled:][:2])
    return slope, float(nearer) if abs(nearer - near) < 1e-7 * (1 + abs(near)) else np.inf


@dataclass(frozen=True)
class Scaled(Separable):
    """outer·base(x / inner) + offset, with positive factors. Conjugation keeps this form."""

    base: Separable
    outer: float = 1.0
    inner: float = 1.0
    offset: float = 0.0

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def domain(self) -> Interval:
        return self.base.domain.scaled(self.inner)

    @property
    def shift_invariant(self) -> bool:
        return self.base.shift_invariant

    @property
    def conjugate(self) -> Separable:
        return Scaled(self.base.conjugate, self.outer, self.outer / self.inner, -self.offset)

    def value(self, x: Array) -> Array:
        return self.outer * self.base.value(x / self.inner) + self.offset

    def gradient(self, x: Array) -> Array:
        return self.outer / self.inner * self.base.gradient(x / self.inner)

    def curvature(self, x: Array) -> Array:
        return self.outer / self.inner**2 * self.base.curvature(x / self.inner)

    def bregman(self, u: Array, v: Array) -> Array:
        return self.outer * self.base.bregman_in_units(u, v, self.inner)

    def formula(self, x: str) -> str:
        offset = f" {'+' if self.offset > 0 else '−'} {abs(self.offset):g}" if self.offset else ""
        argument = x if self.inner == 1 else f"({x}/{self.inner:g})"
        return _times(self.outer, self.base.formula(argument)) + offset

    def bregman_formula(self, u: str, v: str) -> str:
        if self.inner == 1:
            return _times(self.outer, self.base.bregman_formula(u, v))
        factor, text = self.base.formula_in_units(u, v, self.inner)
        return _times(self.outer * factor, text)


def _times(factor: float, text: str) -> str:
    return text if f"{factor:g}" == "1" else f"{factor:g}·[{text}]"

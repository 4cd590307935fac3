"""Domains of scalar functions."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array


@dataclass(frozen=True)
class Interval:
    """An interval of the real line, open unless an end is marked closed.

    >>> print(Interval(0, closed_low=True))
    [0, ∞)
    """

    low: float = -np.inf
    high: float = np.inf
    closed_low: bool = False
    closed_high: bool = False

    def contains(self, x: ArrayLike) -> Array:
        """Elementwise membership; NaN belongs to no interval."""
        x = np.asarray(x)
        above = x >= self.low if self.closed_low else x > self.low
        below = x <= self.high if self.closed_high else x < self.high
        return above & below

    @property
    def interior(self) -> Interval:
        return Interval(self.low, self.high)

    @property
    def closure(self) -> Interval:
        return Interval(self.low, self.high, self.low > -np.inf, self.high < np.inf)

    @property
    def inner_point(self) -> float:
        """Some point well inside, to start a search from."""
        if self.low > -np.inf and self.high < np.inf:
            return (self.low + self.high) / 2
        if self.low > -np.inf:
            return self.low + max(1.0, abs(self.low))
        return self.high - max(1.0, abs(self.high)) if self.high < np.inf else 0.0

    def scaled(self, factor: float) -> Interval:
        """The image under multiplication by a positive factor."""
        return replace(self, low=self.low * factor, high=self.high * factor)

    def __str__(self) -> str:
        ends = f"{self.low:g}, {self.high:g}".replace("inf", "∞")
        return f"{'[' if self.closed_low else '('}{ends}{']' if self.closed_high else ')'}"


REALS = Interval()
POSITIVE = Interval(0.0)
NEGATIVE = Interval(high=0.0)
NON_NEGATIVE = POSITIVE.closure
UNIT = Interval(0.0, 1.0).closure

"""The public face of a noise model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.cells import first_offender, require_within
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.interval import REALS, Interval
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import Columns, numbered
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.emission import Emission
lazy from expfam_bregman.families.custom import from_cumulant


class Family(ABC):
    """An exponential family, log p(x) = θ·T(x) − ψ(θ) + log h(x) = −D(T(x), μ) + log b(x).

    A family is an immutable value, and parameters are arrays passed to it. Methods sum over the
    last axis and broadcast the others; a scalar counts as one coordinate. A family whose dispersion
    is still to be fitted answers at unit dispersion.

    >>> import expfam_bregman as eb
    >>> eb.Poisson().divergence.formula
    'x·log(x/μ) − x + μ'
    >>> round(float(eb.Poisson().log_prob(3, 2.0)), 4)
    -1.7123
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """Its name in the registry."""

    @property
    @abstractmethod
    def cumulant_function(self) -> Legendre:
        """ψ, from which the mean map and the divergence follow."""

    @property
    def support(self) -> Interval:
        """Where observations may lie."""
        return REALS

    @property
    def discrete(self) -> bool:
        """Whether observations are whole numbers, so that likelihoods are masses."""
        return False

    @property
    def takes_labels(self) -> bool:
        """Whether cells name categories, and are no amounts."""
        return False

    @property
    def given_total(self) -> bool:
        """Whether its likelihood is that of a row of counts given their total."""
        return False

    @property
    def extras(self) -> tuple[str, ...]:
        """Which of "exposure", "trials" and "censored" it understands."""
        return ()

    @property
    def normalized(self) -> bool:
        """Whether the base measure is known, without which there is no likelihood to report."""
        return True

    @property
    def divergence(self) -> Divergence:
        """The Bregman divergence of the cumulant's Legendre conjugate."""
        return Divergence(self.cumulant_function.conjugate)

    def cumulant(self, natural: ArrayLike) -> Array:
        """ψ(θ)."""
        return self.cumulant_function.value(np.atleast_1d(self._natural(natural))).sum(axis=-1)

    def to_mean(self, natural: ArrayLike) -> Array:
        """μ = ∇ψ(θ)."""
        return self.cumulant_function.gradient(self._natural(natural))

    def to_natural(self, mean: ArrayLike) -> Array:
        """θ = ∇φ(μ), which is infinite on the boundary."""
        return self.divergence.generator.gradient(self._mean(mean))

    def log_prob(self, x: ArrayLike, mean: ArrayLike) -> Array:
        """log p(x) for the member with this mean, with every constant."""
        self.require_normalized("log_prob")
        x = np.asarray(x, dtype=float)
        self.check_cells(x)
        return self.log_terms(np.atleast_1d(x), np.atleast_1d(self._mean(mean))).sum(axis=-1)

    @abstractmethod
    def log_terms(self, x: Array, mean: Array) -> Array:
        """The terms of ``log_prob``, unchecked."""

    @staticmethod
    def from_cumulant(
        cumulant: Any,
        symbol: Any = None,
        domain: Any = None,
        *,
        name: str = "custom",
        log_base: Any = None,
        sampler: Callable[[Array, np.random.Generator], Array] | None = None,
        support: Any = None,
        discrete: bool = False,
    ) -> Family:
        """Your own family, log p(x) = θ·x − ψ(θ) + log h(x), from a SymPy expression for ψ.

        ``domain`` is the (low, high) range of θ, by default all that its ``symbol`` allows. The
        divergence is in closed form where ψ′ is easy to invert, and is solved for otherwise.
        ``log_base`` is log h as an expression in one symbol; likelihoods need it, but fits do not.
        ``sampler(mean, rng)`` draws one value for each mean. Observations must lie in ``support``,
        by default the range of the means, and be whole numbers if the family is ``discrete``.

        >>> import sympy
        >>> theta = sympy.Symbol("theta")
        >>> geometric = Family.from_cumulant(-sympy.log(1 - sympy.exp(theta)), domain=(None, 0))
        >>> round(float(geometric.divergence(0, 1)), 4)
        0.6931
        """
        if domain is None and symbol is not None and not getattr(symbol, "is_Symbol", False):
            symbol, domain = None, symbol
        return from_cumulant(cumulant, symbol, domain, name, log_base, sampler, support, discrete)

    @abstractmethod
    def emission(self, survey: Survey, columns: Columns) -> Emission:
        """The family as a mixture fits it to these columns."""

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        """The log-density from the distributions of ``pm``, which is PyMC, for ``bayes``.

        ``x`` is a tensor (rows, 1, columns). ``given`` holds the reported parameters, with
        components first, the extras as (rows, 1, 1), and a mask "seen" if there are gaps. Return
        (rows, components, columns), or deal with the gaps and return (rows, components).
        """
        raise ValueError(f"The {self.name} family has no PyMC form: it lacks pymc_log_terms.")

    def variants(self, survey: Survey) -> list[Family]:
        """The forms of the family that ``select`` tries on these columns."""
        return [self]

    def guesses(self, survey: Survey) -> list[Family]:
        """If it needs a setting that EM cannot fit: itself with values worth trying, best first."""
        return []

    def choose(self, labels: tuple[Any, ...], free: Sequence[int]) -> dict[int, bool]:
        """Which of a table's ``free`` columns to model, and whether each is categorical."""
        return dict.fromkeys(free, self.takes_labels)

    def split(self, columns: Columns) -> list[tuple[Family, tuple[int, ...]]]:
        """The independent parts: each a family, with the indices of its columns."""
        return [(self, numbered(len(columns)))]

    def check(self, block: Block, survey: Survey, names: Sequence[Any]) -> None:
        """Refuse a block that the family cannot have produced. Its survey spares the search.

        The survey may be an outline, whose range and fractions are only bounds.
        """
        low, high = np.fmin.reduce(survey.low), np.fmax.reduce(survey.high)
        inside = not low <= high or self.support.contains([low, high]).all()
        if not inside or (self.discrete and survey.fractional.any()):
            self.check_cells(block.X, names=names, first_row=block.first_row, allow_nan=True)

    def check_cells(
        self,
        X: Matrix,
        *,
        names: Sequence[Any] | None = None,
        first_row: int = 0,
        allow_nan: bool = False,
    ) -> None:
        """Refuse an array with an entry outside the support, naming it."""
        subject = f"The {self.name} family"
        require_within(
            X, self.support, subject, names=names, first_row=first_row, allow_nan=allow_nan
        )
        if self.discrete and (cell := first_offender(X, _fractional, names, first_row)):
            raise ValueError(f"{subject} needs whole numbers: {cell}.")

    def require_normalized(self, user: str) -> None:
        if not self.normalized:
            raise ValueError(
                f"{user} needs the base measure of the {self.name} family. "
                "Pass log_base= to Family.from_cumulant."
            )

    def _natural(self, natural: ArrayLike) -> Array:
        natural, domain = np.asarray(natural, dtype=float), self.cumulant_function.domain
        with_limits = Interval(domain.low, domain.high, True, True)
        require_within(natural, with_limits, f"The {self.name} family's natural parameter")
        return natural

    def _mean(self, mean: ArrayLike) -> Array:
        mean = np.asarray(mean, dtype=float)
        require_within(mean, self.divergence.domain, f"The {self.name} family's mean")
        return mean


def _fractional(x: Array) -> Array:
    return x > np.floor(x)


def require_rows(block: Block, is_bad: Array, name: str, rule: str) -> None:
    """Refuse the first row at which an extra, such as the exposure, breaks a rule."""
    if is_bad.any():
        row = int(np.argmax(is_bad))
        value = block.extras[name][row]
        raise ValueError(f"{name} must be {rule}: in row {block.first_row + row} it is {value:g}.")

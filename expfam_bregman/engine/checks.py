"""Checks of the arguments that many estimators share."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import NON_NEGATIVE, Interval


def check_count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_number(value: Any, name: str, domain: Interval = NON_NEGATIVE) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not domain.contains(float(value)):
        raise ValueError(f"{name} must be a number in {domain}, got {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: Any) -> None:
    if not isinstance(value, str | Integral) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_weights(
    weights: ArrayLike | None, n_rows: int, name: str = "sample_weight"
) -> Array | None:
    """One finite, non-negative float for each row, not all zero. None stays None."""
    if weights is None:
        return None
    weights = np.asarray(weights, dtype=float)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), got {weights.shape}.")
    require_within(weights, NON_NEGATIVE, name)
    if not weights.any():
        raise ValueError(f"{name} is zero for every row; at least one weight must be positive.")
    return np.ascontiguousarray(weights)


def require_usual_size(sizes: ArrayLike, name: Callable[[int], str]) -> None:
    """Refuse sizes whose squares, or those of their inverses, would leave the floats."""
    sizes = np.atleast_1d(sizes)
    if (extreme := (sizes > 1e100) | ((sizes > 0) & (sizes < 1e-100))).any():
        first = int(extreme.argmax())
        raise ValueError(
            f"{name(first)} reaches {sizes[first]:.0e} in size, "
            "outside the limits of 1e-100 and 1e100. Rescale it."
        )


def as_generator(random_state: Seed) -> np.random.Generator:
    """A generator that can ``spawn``, from anything scikit-learn or NumPy takes as a seed."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)


def is_lazy(X: Any) -> bool:
    """Whether ``X`` is a Dask collection. Asking does not import Dask."""
    return hasattr(X, "__dask_graph__") and X.__dask_graph__() is not None


def refuse_lazy(X: Any, user: str) -> None:
    """scikit-learn's validation would load a Dask collection whole, without a word."""
    if is_lazy(X):
        raise ValueError(
            f"{user} cannot work on Dask input. If the data fit in memory, pass X.compute()."
        )

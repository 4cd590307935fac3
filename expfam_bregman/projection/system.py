"""Linear constraints: reading them, and measuring how well a point meets them."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.canonical import canonical
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.design import TINY, Design
from expfam_bregman.convex.forward import relative_residual
from expfam_bregman.convex.interval import REALS
from expfam_bregman.engine.checks import refuse_lazy
from expfam_bregman.engine.design import TiledDesign


@dataclass(frozen=True)
class System:
    """A·x = b, but A·x ≤ b in the rows marked ``at_most``. A is dense or CSR."""

    A: Matrix
    b: Array
    at_most: Array

    @classmethod
    def read(cls, shape: tuple[int, ...], A_eq: Any, b_eq: Any, A_ub: Any, b_ub: Any) -> System:
        """Validate the user's constraints on a point of this shape. Equalities come first."""
        equal, upper = _read_rows(A_eq, b_eq, "eq", shape), _read_rows(A_ub, b_ub, "ub", shape)
        at_most = np.repeat([False, True], [len(equal[1]), len(upper[1])])
        A = stack(equal[0], upper[0])
        if sparse.issparse(A) and prod(A.shape) <= TINY:
            A = A.toarray()
        return cls(A, np.concatenate([equal[1], upper[1]]), at_most)

    @cached_property
    def design(self) -> Design:
        return TiledDesign(self.A.T)

    def residual(self, point: Array, multipliers: Array, sizes: Array) -> float:
        """The largest violation, or slack under a non-zero multiplier, relative to its terms.

        ``sizes`` holds the magnitude that each coordinate counts for.
        """
        gap = self.design.moments(point) - self.b
        gap[self.at_most & (multipliers == 0) & (gap < 0)] = 0.0
        return relative_residual(self.design, gap, self.b, sizes)

    def name(self, row: int) -> str:
        n_equal = np.count_nonzero(~self.at_most)
        return f"A_ub[{row - n_equal}]" if self.at_most[row] else f"A_eq[{row}]"


def stack(upper: Matrix, lower: Matrix) -> Matrix:
    """One matrix on another; sparse if either is."""
    if not upper.shape[0] or not lower.shape[0]:
        return upper if upper.shape[0] else lower
    if sparse.issparse(upper) or sparse.issparse(lower):
        return sparse.vstack([sparse.csr_array(upper), sparse.csr_array(lower)], format="csr")
    return np.vstack([upper, lower])


def real_array(values: Any, name: str) -> Matrix:
    """Floats, dense or CSR, that are safe to read."""
    refuse_lazy(values, "project")
    if np.iscomplexobj(values):
        raise ValueError(f"{name} must be real.")
    if not sparse.issparse(values):
        return np.asarray(values, dtype=float)
    values = canonical(sparse.csr_array(values.reshape(-1, values.shape[-1]), dtype=float))
    if not values.data.all():
        values = values.copy()
        values.eliminate_zeros()
    return values


def _read_rows(A: Any, b: Any, kind: str, shape: tuple[int, ...]) -> tuple[Matrix, Array]:
    n = prod(shape)
    if (A is None) != (b is None):
        raise ValueError(f"A_{kind} and b_{kind} must be given together.")
    if A is None:
        return np.empty((0, n)), np.empty(0)
    A, b = real_array(A, f"A_{kind}"), real_array(b, f"b_{kind}")
    if A.shape[1:] not in ((n,), shape) and A.shape not in ((n,), shape, (0,)):
        raise ValueError(
            f"Each row of A_{kind} needs {n} entries, one for each of x0; got shape {A.shape}."
        )
    A = A.reshape(-1, n)
    if b.ndim and b.size != A.shape[0]:
        raise ValueError(f"A_{kind} has {A.shape[0]} rows, and b_{kind} has {b.size} entries.")
    b = np.broadcast_to(b.ravel(), A.shape[0])
    require_within(A, REALS, f"A_{kind}")
    require_within(b, REALS, f"b_{kind}")
    return A, b

"""The Bregman divergence of a Legendre function, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.canonical import canonical
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import Interval
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.pairwise import Points, all_pairs, broadcast_gaps


@dataclass(frozen=True)
class Divergence:
    """D(u, v) = φ(u) − φ(v) − ∇φ(v)·(u − v). Data come first, and the centre or model second.

    >>> import expfam_bregman as eb
    >>> kl = eb.divergence("kl")
    >>> float(kl(0, 2)), float(kl(2, 0))
    (2.0, inf)
    >>> kl.pairwise([[1, 2], [3, 0]], [[1, 2]]).round(3)
    array([[0.   ],
           [3.296]])
    """

    generator: Legendre

    @property
    def name(self) -> str:
        return self.generator.name

    @property
    def formula(self) -> str:
        return self.generator.bregman_formula("x", "μ")

    @property
    def domain(self) -> Interval:
        return self.generator.domain

    @property
    def dual(self) -> Divergence:
        """The conjugate's divergence: dual(∇φ(v), ∇φ(u)) = D(u, v)."""
        return Divergence(self.generator.conjugate)

    def separable(self, user: str) -> Separable:
        """The generator, for a ``user`` that works entry by entry and must refuse any other."""
        if not isinstance(self.generator, Separable):
            raise ValueError(f"{user} needs a separable divergence, and {self.name!r} is not one.")
        return self.generator

    def check(
        self,
        X: Matrix,
        names: Sequence[Any] | None = None,
        *,
        first_row: int = 0,
        allow_nan: bool = False,
    ) -> None:
        """Refuse data at which the divergence is not finite, naming the entry."""
        subject = f"The {self.name!r} divergence"
        require_within(
            X, self.domain, subject, names=names, first_row=first_row, allow_nan=allow_nan
        )

    def __call__(self, u: ArrayLike, v: ArrayLike) -> Array:
        """Sum over the last axis and broadcast the others. Scalars count as one coordinate."""
        u, v = (np.atleast_1d(self._argument(a)) for a in (u, v))
        return broadcast_gaps(self.generator, u, v)

    def pairwise(self, X: Matrix, centers: Matrix) -> Array:
        """The (n, k) divergences of the n rows of ``X``, dense or sparse, from k centres."""
        X, centers = self._rows(X), self._rows(centers)
        if X.shape[1] != centers.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, the centres {centers.shape[1]}.")
        centers = centers.toarray() if sparse.issparse(centers) else centers
        return all_pairs(self.generator, X, centers)

    def centroid(self, X: Matrix, weights: ArrayLike | None = None, *, dual: bool = False) -> Array:
        """The c that minimises Σ w·D(x, c) over the rows, which is always their mean.

        With ``dual``, the c that minimises Σ w·D(c, x): the mean taken in gradient coordinates.
        """
        X, shares = self._weighted(X, weights)
        if not dual:
            return shares @ X
        slopes = self.generator.gradient(X.toarray() if sparse.issparse(X) else X)
        return self.generator.conjugate.gradient(shares @ slopes)

    def information(self, X: Matrix, weights: ArrayLike | None = None) -> float:
        """Bregman information: the mean divergence of the rows from their centroid."""
        X, shares = self._weighted(X, weights)
        return float(shares @ Points(self.generator, X).divergences((shares @ X)[None])[:, 0])

    def _argument(self, x: Any) -> Matrix:
        x = canonical(x, float) if sparse.issparse(x) else np.asarray(x, dtype=float)
        require_within(x, self.domain.closure, f"The {self.name!r} divergence")
        return x

    def _rows(self, X: Matrix) -> Matrix:
        X = self._argument(X)
        if X.ndim not in (1, 2):
            raise ValueError(f"Expected rows of shape (n, d), got shape {X.shape}.")
        return X.reshape(-1, 1) if X.ndim == 1 else X

    def _weighted(self, X: Matrix, weights: ArrayLike | None) -> tuple[Matrix, Array]:
        X = self._rows(X)
        w = np.ones(X.shape[0]) if weights is None else np.asarray(weights, dtype=float)
        if w.shape != X.shape[:1] or not ((w >= 0).all() and 0 < w.sum() < np.inf):
            raise ValueError(f"Expected {X.shape[0]} non-negative weights with a positive sum.")
        return (X, w / w.sum()) if w.all() else (X[w > 0], w[w > 0] / w.sum())

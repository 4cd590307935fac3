"""Divergences between symmetric or Hermitian matrices: a scalar generator on the eigenvalues."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex import stacks, tangents
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.generators import Burg, Entropy, Square
from expfam_bregman.convex.interval import REALS
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.stacks import adjoint, unflatten

_NAMED: dict[Separable, tuple[str, str]] = {
    Square(): ("frobenius", "‖{u} − {v}‖²"),
    Entropy(): ("von_neumann", "tr({u}·log {u} − {u}·log {v} − {u} + {v})"),
    Burg(): ("logdet", "tr({u}·{v}⁻¹) − log det({u}·{v}⁻¹) − rank {v}"),
}


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    blur: Array  # How far rounding may have turned the eigenvectors that lie on an edge.


@dataclass(frozen=True)
class Spectral(Legendre):
    """Σ φ(λ) over the eigenvalues λ of a matrix.

    As a Legendre function of the last axis it takes real matrices flattened to d² coordinates, so
    whatever clusters or projects vectors does the same for matrices.
    """

    scalar: Separable

    @property
    def name(self) -> str:
        return _NAMED[self.scalar][0] if self._is_named else f"spectral_{self.scalar.name}"

    @property
    def _is_named(self) -> bool:
        return any(self.scalar == known for known in _NAMED)

    @property
    def shift_invariant(self) -> bool:
        return self.scalar.shift_invariant

    @property
    def conjugate(self) -> Spectral:
        return Spectral(self.scalar.conjugate)

    def value(self, x: Array) -> Array:
        return self.scalar.value(self.spectrum(unflatten(x)).values).sum(axis=-1, keepdims=True)

    def gradient(self, x: Array) -> Array:
        return self.matrix_gradient(unflatten(x)).reshape(x.shape)

    def bregman(self, u: Array, v: Array) -> Array:
        return self.between(unflatten(u), unflatten(v))[..., None]

    def formula(self, x: str) -> str:
        return f"Σ {self.scalar.formula('λ')} over the eigenvalues λ of {x}"

    def bregman_formula(self, u: str, v: str) -> str:
        if self._is_named:
            return _NAMED[self.scalar][1].format(u=u, v=v)
        return f"tr[φ({u}) − φ({v}) − φ′({v})·({u} − {v})], φ(λ) = {self.scalar.formula('λ')}"

    def matrix_gradient(self, X: Array) -> Array:
        """φ′(X) for a stack of matrices; NaN where an eigenvalue has no finite slope."""
        values, vectors, _ = self.spectrum(X)
        with np.errstate(all="ignore"):
            slopes = self.scalar.gradient(values)
        usable = np.isfinite(slopes) & self.scalar.domain.closure.contains(values)
        return (vectors * np.where(usable, slopes, np.nan)[..., None, :]) @ adjoint(vectors)

    def between(self, X: Array, Y: Array) -> Array:
        """Σᵢⱼ |vᵢ*uⱼ|²·D(λᵢ, θⱼ), for X = VΛV* and Y = UΘU*. Stacks broadcast."""
        if self.shift_invariant:  # A quadratic, for which the entries serve as well.
            return self.scalar.bregman(np.abs(X - Y), np.zeros(())).sum(axis=(-2, -1))
        if self.scalar == Burg():  # LogDet ignores a change of units, which can hide the rank.
            units = stacks.units(X + Y)
            X, Y = X / units, Y / units
        x, y = self.spectrum(X), self.spectrum(Y)
        overlaps = np.abs(adjoint(x.vectors) @ y.vectors) ** 2
        terms = self.scalar.bregman(
            *np.broadcast_arrays(x.values[..., None], y.values[..., None, :])
        )
        noise = np.minimum((x.blur + y.blur) ** 2, 0.1 / X.shape[-1])[..., None, None]
        terms = np.where(np.isinf(terms) & (overlaps <= noise), 0.0, terms)
        return np.where((X == Y).all(axis=(-2, -1)), 0.0, (overlaps * terms).sum(axis=(-2, -1)))

    def spectrum(self, X: Array) -> _Spectrum:
        """Eigenvalues within rounding of an end of the domain are put exactly there."""
        rounding = stacks.rounding(X)
        X = X.astype(np.result_type(X, float), copy=False)
        X = (X + adjoint(X)) / 2
        values, vectors = np.linalg.eigh(X)
        noise = rounding * np.abs(values).max(axis=-1, keepdims=True)
        blur = np.zeros(values.shape[:-1])
        for edge in filter(np.isfinite, (self.scalar.domain.low, self.scalar.domain.high)):
            gaps = np.abs(values - edge)
            on_edge = gaps <= noise
            if not on_edge.any():
                continue
            if edge == 0:  # A small eigenvalue may come from small units alone.
                nullity = (np.abs(np.linalg.eigvalsh(X / stacks.units(X))) <= rounding).sum(axis=-1)
                spared = on_edge & (gaps.argsort().argsort() >= nullity[..., None])
                inward = np.sign(self.scalar.domain.inner_point)
                values = np.where(spared, inward * gaps, values)
                on_edge &= ~spared
            values = np.where(on_edge, edge, values)
            nearest = np.where(gaps <= noise, np.inf, gaps).min(axis=-1)
            blur = np.maximum(blur, 1e3 * rounding + noise[..., 0] / nearest)
        return _Spectrum(values, vectors, blur)


@dataclass(frozen=True)
class MatrixDivergence(Divergence):
    """D(X, Y) = tr[φ(X) − φ(Y) − φ′(Y)·(X − Y)] for real symmetric or Hermitian X and Y.

    The last two axes hold a matrix. Von Neumann is finite when the range of X lies in that of Y.
    LogDet is finite when the ranges are equal, and is then taken within that range.

    >>> import expfam_bregman as eb
    >>> low, full = [[1, 0], [0, 0]], [[1, 0], [0, 2]]
    >>> float(eb.divergence("von_neumann")(low, full)), float(eb.divergence("logdet")(low, full))
    (2.0, inf)
    """

    generator: Spectral

    @property
    def dual(self) -> MatrixDivergence:
        return MatrixDivergence(self.generator.conjugate)

    def __call__(self, u: ArrayLike, v: ArrayLike) -> Array:
        """Take matrices of shape (..., d, d) and broadcast the leading axes."""
        X, Y = self._matrices(u), self._matrices(v)
        shape = np.broadcast_shapes(X.shape[:-2], Y.shape[:-2])
        paired = Y.size != Y.shape[-1] ** 2
        return self._gaps(X, Y, shape if paired else None).reshape(shape)[()]

    def check(
        self,
        X: Matrix,
        names: Sequence[Any] | None = None,
        *,
        first_row: int = 0,
        allow_nan: bool = False,
    ) -> None:
        """Refuse rows that are not flattened matrices at which the generator is finite."""
        self._validate(X := self._stack(X))
        values = self.generator.spectrum(X).values
        self._require(self.generator.scalar.domain.contains(values), values, first_row)

    def pairwise(self, X: Matrix, centers: Matrix) -> Array:
        """The (n, k) divergences between two stacks, each of shape (n, d, d) or (n, d²)."""
        return self._gaps(self._stack(X), self._stack(centers))

    def centroid(self, X: Matrix, weights: ArrayLike | None = None, *, dual: bool = False) -> Array:
        """The (d, d) mean of a stack; with ``dual``, the mean taken in gradient coordinates."""
        X, shares = self._weighted(X, weights)
        scalar = self.generator.scalar
        if not dual:
            self._validate(X, ~tangents.are_inside(scalar, X))
            return unflatten(shares @ stacks.flatten(X))
        if np.isnan(slope := tangents.mean_gradient(scalar, X, shares)).any():
            self._validate(X)
            slope = np.tensordot(shares, self.generator.matrix_gradient(X), 1)
        if np.isnan(slope).any():
            raise ValueError(f"The dual {self.name!r} centroid needs matrices of full rank.")
        return self.generator.conjugate.matrix_gradient(slope)

    def information(self, X: Matrix, weights: ArrayLike | None = None) -> float:
        X, shares = self._weighted(X, weights)
        with np.errstate(invalid="ignore"):
            mean = unflatten(shares @ stacks.flatten(X)).astype(X.dtype)
        return float(shares @ self._gaps(X, mean)[:, 0])

    def _gaps(self, X: Array, Y: Array, paired: tuple[int, ...] | None = None) -> Array:
        """Each matrix of X from each of Y, (n, k); or from its own, if ``paired`` in that shape.

        Only the matrices that the quick formula leaves in doubt need to be validated.
        """
        if X.shape[-1] != Y.shape[-1]:
            raise ValueError(f"The matrices differ in size: {X.shape[-2:]} and {Y.shape[-2:]}.")
        size = X.shape[-2:]
        left, right = (
            (A if paired is None else np.broadcast_to(A, paired + size)).reshape(-1, *size)
            for A in (X, Y)
        )
        out = tangents.gaps(self.generator.scalar, left, right, paired is not None)
        if paired is None:
            _zero_at_copies(out, left, right)
        columns, rows = np.divmod(np.flatnonzero(~np.isfinite(out.T)), len(out) or 1)
        if out.size and not rows.size:
            return out
        self._validate(X, np.unique(rows) if out.size > 0 and X.size == left.size else None)
        self._validate(Y, rows if paired is not None and Y.size == right.size else None)
        for j in np.unique(columns):
            i = rows[columns == j]
            out[i, j] = self.generator.between(left[i], right[j if paired is None else i])
        return out

    def _stack(self, X: Matrix) -> Array:
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        if X.ndim not in (2, 3):
            raise ValueError(f"Expected a stack of shape (n, d, d) or (n, d²), got {X.shape}.")
        return self._matrices(unflatten(X) if X.ndim == 2 else X)

    _rows = _stack

    def _weighted(self, X: Matrix, weights: ArrayLike | None) -> tuple[Matrix, Array]:
        X = self._stack(X)
        kept, shares = super()._weighted(X, weights)
        if len(kept) < len(X):
            self._validate(X, ~tangents.are_inside(self.generator.scalar, X))
        return kept, shares

    def _matrices(self, X: Any) -> Array:
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        # Single precision blurs the rank more.
        X = X if X.dtype.char in "fdFD" else X.astype(float)
        X = X.reshape(1, 1) if X.ndim == 0 else X
        if X.ndim < 2 or X.shape[-1] != X.shape[-2] or not X.shape[-1]:
            raise ValueError(
                f"The {self.name!r} divergence needs square matrices, got shape {X.shape}."
            )
        return X

    def _validate(self, X: Array, suspects: Array | None = None) -> None:
        """Refuse a matrix outside the closure of the domain, looking first at the ``suspects``."""
        if suspects is not None:
            with suppress(ValueError):  # The error must give the place in the whole stack.
                return self._validate(X.reshape(-1, *X.shape[-2:])[suspects])
        subject = f"The {self.name!r} divergence"
        require_within(np.abs(X), REALS, subject)
        largest = np.abs(X).max(axis=(-2, -1), keepdims=True)
        allowed = np.sqrt(stacks.rounding(X)) * stacks.units(X, 0.0) + stacks.rounding(X) * largest
        if (skewed := np.argwhere(np.abs(X - adjoint(X)) > allowed)).size:
            raise ValueError(
                f"{subject} needs symmetric or Hermitian matrices: "
                f"entry {tuple(skewed[0].tolist())} does not match its mirror image."
            )
        if self.generator.scalar.domain != REALS:
            values = self.generator.spectrum(X).values
            self._require(self.generator.scalar.domain.closure.contains(values), values)
        return None

    def _require(self, allowed: Array, values: Array, first: int = 0) -> None:
        if not allowed.all():
            index = np.argmin(allowed)
            which = f"matrix {first + index // values.shape[-1]}" if values.ndim > 1 else "one"
            raise ValueError(
                f"The {self.name!r} divergence needs matrices with eigenvalues in "
                f"{self.generator.scalar.domain}: {which} has {values.flat[index]:.6g}."
            )


def _zero_at_copies(gaps: Array, X: Array, Y: Array) -> None:
    """The quick formula cancels at a copy of a centre. Any finite gap shows the centre is valid."""
    known = np.isfinite(gaps.T)
    for j in np.flatnonzero(known.any(axis=1) & ~known.all(axis=1)):
        rows = np.flatnonzero(~known[j])
        gaps[rows[(X[rows] == Y[j]).all(axis=(1, 2))], j] = 0.0

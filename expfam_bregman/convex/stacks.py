"""Stacks (n, d, d) of matrices, with quick tests that clear the ordinary ones.

A test that fails proves nothing: the caller then takes the careful route through the spectrum.
"""

from functools import cache
from itertools import combinations
from math import isqrt

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.threads import spans

_CELLS = 1 << 17
# Up to this size, a step of NumPy over all matrices at once beats a call of LAPACK for each.
_SMALL, _SMALL_FOR_JACOBI = 12, 5
_SWEEPS = 12
# Σ (b·v)² over this many Gaussian vectors b is less than the overlap with probability 1e-11.
_PROBES, _OVERLAP = 4, 1e-5


def unflatten(x: Array) -> Array:
    """The matrices whose d² entries lie along the last axis."""
    d = isqrt(x.shape[-1])
    if d * d != x.shape[-1]:
        raise ValueError(
            f"A matrix divergence needs each row to hold a d × d matrix, got {x.shape[-1]} entries."
        )
    return x.reshape(*x.shape[:-1], d, d)


def flatten(X: Array) -> Array:
    return X.reshape(*X.shape[:-2], X.shape[-1] ** 2)


def adjoint(X: Array) -> Array:
    return X.conj().swapaxes(-2, -1)


def rounding(X: Array) -> float:
    """The relative error that forming a matrix like this leaves in its eigenvalues."""
    return 8 * X.shape[-1] * float(np.finfo(X.dtype).eps)


def units(X: Array, at_zero: float = 1.0) -> Array:
    """√|XᵢᵢXⱼⱼ|, division by which gives X a unit diagonal."""
    roots = np.sqrt(np.abs(np.diagonal(X, axis1=-2, axis2=-1)))
    roots = np.where(roots > 0, roots, at_zero)
    return roots[..., :, None] * roots[..., None, :]


def parts(X: Array) -> list[slice]:
    """Parts of a stack whose temporaries stay in the cache."""
    return spans(len(X), _CELLS // X.shape[-1] ** 2) if len(X) else []


class Batch:
    """Matrices in double precision. ``plain`` marks those that are finite and Hermitian."""

    def __init__(self, X: Array) -> None:
        self.rounding, d = rounding(X), X.shape[-1]
        self.matrices = X = X.astype(np.result_type(X, float), copy=False)
        self.entries = X.transpose(1, 2, 0)  # (d, d, n)
        self._across = d <= _SMALL
        if self._across:
            self.entries = self.entries.copy()
        self.diagonal = np.einsum("iin->in", self.entries).real
        self.plain = self._is_hermitian()

    def _is_hermitian(self) -> Array:
        entries, finite = self.entries, np.isfinite(self.diagonal).all(axis=0)
        if not self._across and (entries == entries.swapaxes(0, 1).conj()).all():
            return finite & np.isfinite(entries).all(axis=(0, 1))
        i, j = np.nonzero(np.tri(len(entries), k=np.iscomplexobj(entries) - 1))
        skews = entries[i, j] - entries[j, i].conj()
        if not (skews != 0).any():
            return finite
        roots = np.sqrt(self.rounding * np.abs(self.diagonal))
        return finite & (np.abs(skews) <= roots[i] * roots[j]).all(axis=0)

    def pivots(self, shrink: float = 0.0) -> Array:
        """The (d, n) pivots of Cholesky's method, with the diagonal less this share of itself.

        They are all positive if the matrix is positive definite, and multiply to its determinant.
        """
        d = len(self.entries)
        if not self._across:
            X = self.matrices * (1 - shrink * np.eye(d)) if shrink else self.matrices
            try:
                return np.einsum("nii->in", np.linalg.cholesky(X)).real ** 2
            except np.linalg.LinAlgError:
                return np.zeros(self.diagonal.shape)
        pivots = (1 - shrink) * self.diagonal
        columns: list[tuple[Array, Array]] = []
        for j in range(d - 1):
            column = self.entries[j + 1 :, j]
            for earlier, scaled in columns:
                column = column - earlier[j + 1 - d :] * scaled[j - d]
            columns.append((column, column.conj() / pivots[j]))
            pivots[j + 1 :] -= (column * columns[-1][1]).real
        return pivots

    def log_determinants(self) -> Array:
        """NaN unless the matrix has full rank beyond doubt, whatever its units."""
        pivots, floors = self._pivots_and_floors()
        positive, least = self.plain & (pivots.min(axis=0) > 0), 10 * self.rounding
        full = positive & (floors > least)
        if (full != positive).any():
            full |= positive & (self.pivots(least).min(axis=0) > 0)
        return np.where(full, np.log(pivots).sum(axis=0), np.nan)

    def _pivots_and_floors(self) -> tuple[Array, Array]:
        """The pivots, and a bound below the least eigenvalue of each matrix at unit diagonal."""
        d, _, n = self.entries.shape
        if self._across:
            pivots = self.pivots()
            return pivots, (pivots / self.diagonal).prod(axis=0) / np.e
        # A large matrix's determinant is too small a bound. But a border b comes out of Cholesky's
        # method as L⁻¹b, whose squared length is at least (b·v)²/λ for each eigenvector v.
        X = np.zeros((n, d + _PROBES, d + _PROBES), self.matrices.dtype)
        X[:, :d, :d], X[:, d:, d:] = self.matrices, 1e300 * np.eye(_PROBES)
        X[:, d:, :d] = _probes(d) * np.sqrt(self.diagonal.T[:, None])
        try:
            L = np.linalg.cholesky(X)
        except np.linalg.LinAlgError:
            return np.zeros((d, n)), np.zeros(n)
        lengths = (np.abs(L[:, d:, :d]) ** 2).sum(axis=(1, 2))
        return np.einsum("nii->in", L)[:d].real ** 2, _OVERLAP / lengths

    def eigenvalues(self) -> Array:
        """(d, n), in no order. They mean nothing for a matrix that is not ``plain``."""
        d, _, n = self.entries.shape
        if d <= _SMALL_FOR_JACOBI and n >= 40 * d * d and np.isrealobj(self.entries):
            values = _jacobi(self.entries)
            if np.isfinite(values).all():
                return values
        return np.linalg.eigvalsh(self.only(self.plain)).T.copy()

    def only(self, chosen: Array) -> Array:
        """The matrices, with the identity in place of those not chosen, to keep LAPACK going."""
        if chosen.all():
            return self.matrices
        return np.where(chosen[:, None, None], self.matrices, np.eye(len(self.entries)))


@cache
def _probes(d: int) -> Array:
    return np.random.default_rng(0).standard_normal((_PROBES, d))


def _jacobi(entries: Array) -> Array:
    """The eigenvalues of real matrices (d, d, n) by Jacobi's rotations, or NaN if those fail."""
    d, scales = len(entries), np.abs(entries).max(axis=(0, 1)) + np.finfo(float).tiny
    values = np.einsum("iin->in", entries) / scales
    off = {frozenset(pair): entries[pair] / scales for pair in combinations(range(d), 2)}
    for _ in range(_SWEEPS):
        if not any(np.abs(entry).max() > 1e-15 for entry in off.values()):
            return values * scales + 0 * sum(off.values())
        for p, q in combinations(range(d), 2):
            entry, half = off[frozenset((p, q))], (values[q] - values[p]) * 0.5
            tangent = entry / (half + np.copysign(np.sqrt(half**2 + entry**2 + 1e-300), half))
            entry *= tangent
            values[p] -= entry
            values[q] += entry
            entry[:], cosine = 0.0, (1 + tangent**2) ** -0.5
            sine = tangent * cosine
            for r in set(range(d)) - {p, q}:
                a, b = frozenset((r, p)), frozenset((r, q))
                off[a], off[b] = cosine * off[a] - sine * off[b], sine * off[a] + cosine * off[b]
    return values * np.nan

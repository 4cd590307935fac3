"""Stacks (n, d, d) of matrices, with quick tests that clear the ordinary ones.

A test that fails proves nothing: the caller then takes the careful route through the spectrum.
"""

from itertools import combinations
from math import isqrt

import numpy as np

from expfam_bregman._types import Array

_CELLS = 1 << 17
# Up to this size, a step of NumPy over all matrices at once beats a call of LAPACK for each.
_SMALL, _SMALL_FOR_JACOBI = 12, 5
_SWEEPS = 12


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


def spans(X: Array) -> list[slice]:
    """Parts of a stack whose temporaries stay in the cache."""
    step = max(1, _CELLS // X.shape[-1] ** 2)
    return [slice(first, first + step) for first in range(0, len(X), step)]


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
        pivots, least = self.pivots(), 10 * self.rounding
        positive = self.plain & (pivots.min(axis=0) > 0)
        # At unit diagonal, the least eigenvalue is at least the determinant over e.
        full = positive & ((pivots / self.diagonal).prod(axis=0) > np.e * least)
        if (full != positive).any():
            full |= positive & (self.pivots(least).min(axis=0) > 0)
        return np.where(full, np.log(pivots).sum(axis=0), np.nan)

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

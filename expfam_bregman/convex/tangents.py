"""A spectral function and its tangents at ordinary matrices, without eigenvectors if possible.

D(X, Y) = φ(X) − ⟨X, ∇φ(Y)⟩ + intercept(Y) is then a matrix product. NaN marks a matrix that is
invalid or near the edge of the domain, and a divergence that has cancelled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Burg, Entropy, Square
from expfam_bregman.convex.legendre import CANCELLATION, Separable
from expfam_bregman.convex.stacks import Batch, adjoint, flatten, parts, units
from expfam_bregman.threads import ordered_map, serial_blas


class Tangents(NamedTuple):
    """Flattened conjugates of the gradients, intercepts, and the size of what formed those."""

    slopes: Array
    intercepts: Array
    sizes: Array


def are_inside(scalar: Separable, X: Array) -> Array:
    """Which matrices of a stack are Hermitian and inside the domain, as far as is quickly seen."""
    inside, domain = np.empty(len(X), bool), scalar.domain

    def fill(span: slice) -> None:
        batch = Batch(X[span])
        if domain.low == 0 and domain.high == np.inf:
            inside[span] = batch.plain & (batch.pivots().min(axis=0) > 0)
        elif domain.low == -np.inf and domain.high == np.inf:
            inside[span] = batch.plain
        else:
            inside[span] = ~np.isnan(_values(scalar, batch)[0])

    _on_parts(fill, X)
    return inside


@np.errstate(all="ignore")
def tangents(scalar: Separable, Y: Array) -> Tangents:
    """At each matrix of a stack."""
    batch = Batch(Y)
    if scalar == Burg() or type(scalar) is Square:
        values, sizes = _values(scalar, batch)
        usable = batch.only(~np.isnan(values))
        if scalar == Burg():
            gradients = -np.linalg.inv(usable / (scales := units(usable))) / scales
        else:
            gradients = scalar.gradient(usable)
    else:
        spectra, vectors = _eigen(scalar, batch)
        values, sizes = _sums(scalar, spectra)
        gradients = (vectors * scalar.gradient(spectra).T[:, None]) @ adjoint(vectors)
    slopes = flatten(gradients).conj()
    terms, ones = (flatten(batch.matrices) * slopes).real, np.ones(slopes.shape[1])
    return Tangents(slopes, terms @ ones - values, np.abs(terms) @ ones + sizes)


@np.errstate(all="ignore")
def mean_gradient(scalar: Separable, X: Array, shares: Array) -> Array:
    """Σ share·∇φ(X) over a stack."""

    def total(span: slice) -> Array:
        if scalar == Burg() or type(scalar) is Square:
            slopes, intercepts, _ = tangents(scalar, X[span])
            return ((shares[span] + 0 * intercepts) @ slopes).conj().reshape(X.shape[1:])
        spectra, vectors = _eigen(scalar, Batch(X[span]))
        axes = vectors.transpose(1, 0, 2).reshape(X.shape[1], -1)
        return axes * (scalar.gradient(spectra) * shares[span]).T.ravel() @ adjoint(axes)

    return _on_parts(total, X)


@serial_blas()  # Idle BLAS threads spin for a while, which would slow the parts.
def gaps(scalar: Separable, X: Array, Y: Array, paired: bool) -> Array:
    """The (n, k) divergences between two stacks, or if they are ``paired``, the (n, 1)."""
    out = np.empty((1 if paired else len(Y), len(X)))
    shared = None if paired else tangents(scalar, Y)

    def fill(span: slice) -> None:
        batch, planes = Batch(X[span]), shared or tangents(scalar, Y[span])
        (values, sizes), entries = _values(scalar, batch), flatten(batch.matrices)
        shape = (1, -1) if paired else (-1, 1)  # The matrices of X lie along the last axis.
        linear = np.vecdot(planes.slopes.conj(), entries) if paired else planes.slopes @ entries.T
        found = values - linear.real + planes.intercepts.reshape(shape)
        trusted = found - CANCELLATION * sizes >= CANCELLATION * planes.sizes.reshape(shape)
        out[:, span] = found if trusted.all() else np.where(trusted, found, np.nan)

    _on_parts(fill, X)
    return out.T


def _on_parts(job: Callable[[slice], Any], X: Array) -> Any:
    """Run a job on each part of a stack, on threads, and add up whatever it returns."""
    results = ordered_map(np.errstate(all="ignore")(job), parts(X))
    return sum(result for result in results if result is not None)


def _values(scalar: Separable, batch: Batch) -> tuple[Array, Array]:
    """φ of each matrix, and the size of its terms."""
    if scalar == Burg():
        values = -batch.log_determinants()
    elif type(scalar) is Square:
        squares = np.einsum("ijn,ijn->n", batch.entries, batch.entries.conj()).real
        values = np.where(batch.plain, scalar.scale * squares, np.nan)
    else:
        spectra = batch.eigenvalues()
        # λ·log λ is so flat at zero that the rank of X does not matter.
        return _sums(scalar, _screened(scalar, batch, spectra, to_zero=scalar == Entropy()))
    return values, np.abs(values)


def _eigen(scalar: Separable, batch: Batch) -> tuple[Array, Array]:
    spectra, vectors = np.linalg.eigh(batch.only(batch.plain))
    return _screened(scalar, batch, spectra.T.copy(), to_zero=False), vectors


def _screened(scalar: Separable, batch: Batch, spectra: Array, to_zero: bool) -> Array:
    """Put NaN for the spectra (d, n) that come within rounding of an end of the domain."""
    least, most = spectra.min(axis=0), spectra.max(axis=0)
    noise = batch.rounding * np.maximum(most, -least)
    low = scalar.domain.low + (-noise if to_zero else noise)
    spectra[:, ~(batch.plain & (least > low) & (most < scalar.domain.high - noise))] = np.nan
    return np.maximum(spectra, 0.0) if to_zero else spectra


def _sums(scalar: Separable, spectra: Array) -> tuple[Array, Array]:
    terms = scalar.value(spectra)
    return terms.sum(axis=0) + 0 * spectra[0], np.abs(terms).sum(axis=0)

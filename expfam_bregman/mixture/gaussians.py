"""Clustering of Gaussians by differential entropy (Davis and Dhillon, 2006).

The KL divergence between Gaussians is the Bregman divergence of the negative entropy, as a function
of the first two moments. So this is k-means on those moments.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.interval import REALS
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.engine.arrays import read_matrix
from expfam_bregman.engine.checks import check_weights, refuse_lazy
from expfam_bregman.mixture.kmeans import BregmanKMeans

_NAME = "GaussianKMeans"
_EPS = np.finfo(float).eps


@dataclass(frozen=True)
class NegativeEntropy(Legendre):
    """−½·log det(M − μμᵀ), of the mean μ followed by the upper triangle of the second moment M."""

    name = "gaussian_kl"

    @property
    def conjugate(self) -> Legendre:
        return GaussianCumulant()

    def value(self, x: Array) -> Array:
        return -_log_det(_gaussian(x)[1])[..., None] / 2

    def gradient(self, x: Array) -> Array:
        mean, covariance = _gaussian(x)
        precision = np.linalg.inv(covariance)
        twice_off_diagonal = 2 - np.eye(mean.shape[-1])
        return _pack(_times(precision, mean), -precision * twice_off_diagonal / 2)

    def bregman(self, u: Array, v: Array) -> Array:
        return _kl(*_gaussian(u), *_gaussian(v))[..., None]


@dataclass(frozen=True)
class GaussianCumulant(Legendre):
    """½·(hᵀP⁻¹h − log det P − d), of the natural parameters that ``NegativeEntropy`` gives."""

    @property
    def conjugate(self) -> Legendre:
        return NegativeEntropy()

    def value(self, x: Array) -> Array:
        h, mean, covariance = self._solved(x)
        return (np.sum(h * mean, axis=-1) + _log_det(covariance) - h.shape[-1])[..., None] / 2

    def gradient(self, x: Array) -> Array:
        return _moments(*self._solved(x)[1:])

    def _solved(self, x: Array) -> tuple[Array, Array, Array]:
        h, matrix = _unpack(x)
        covariance = np.linalg.inv(-matrix * (1 + np.eye(h.shape[-1])))
        return h, _times(covariance, h), covariance


class GaussianKMeans(BaseEstimator):
    """Group Gaussians N(mᵢ, Sᵢ) so as to minimise Σ wᵢ·KL(N(mᵢ, Sᵢ) ‖ N(μ, Σ)) to their centres.

    The divergence is ½·LogDet(S, Σ) + ½·(m − μ)ᵀΣ⁻¹(m − μ). A centre has the mean of its members'
    means, and the mean of their covariances plus the scatter of their means.

    Parameters
    ----------
    n_clusters, n_init, max_iter, tol, random_state, n_jobs, verbose
        As for ``BregmanKMeans``.

    Attributes
    ----------
    means_, covariances_ : arrays of shape (n_clusters, d) and (n_clusters, d, d)
    labels_ : array of shape (n,)
    inertia_, objective_ : float
    n_iter_, converged_ : int, bool

    Examples
    --------
    >>> model = GaussianKMeans(2, random_state=0).fit([0, 1, 0, 1, 0], [1, 1, 90, 110, 1])
    >>> model.labels_
    array([0, 0, 1, 1, 0])
    >>> model.covariances_.ravel().round(2)
    array([  1.22, 100.25])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, means: ArrayLike, covariances: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take ``means`` of shape (n, d), and ``covariances`` (n, d, d) or variances (n, d)."""
        m, S = self._validate(means, covariances, reset=True)
        weights = check_weights(sample_weight, len(m))
        w = np.ones(len(m)) if weights is None else weights
        # The divergence is the same in all affine coordinates. These lose the fewest digits.
        origin = np.median(m[w > 0], axis=0)
        root = np.linalg.cholesky(np.tensordot(w / w.sum(), S, 1))
        whiten = np.linalg.inv(root)
        z = (m - origin) @ whiten.T
        # Rounding in M − μμᵀ must not turn a far or thin covariance indefinite.
        blurred = whiten @ S @ whiten.T
        blur = 16 * m.shape[1] * _EPS * (z**2 + np.einsum("nii->ni", blurred))
        np.einsum("nii->ni", blurred)[:] += blur
        clustering = BregmanKMeans(divergence=Divergence(NegativeEntropy()), **self.get_params())
        clustering.fit(_moments(z, blurred), sample_weight=weights)

        # Centres are formed again about their own means, which keeps their digits.
        centers, spreads = _gaussian(clustering.cluster_centers_)
        self.means_, self.covariances_ = origin + centers @ root.T, root @ spreads @ root.T
        for j in np.flatnonzero(clustering.cluster_weights_):
            members = np.flatnonzero((clustering.labels_ == j) & (w > 0))
            shares, first = w[members] / w[members].sum(), m[members[0]]
            self.means_[j] = first + shares @ (m[members] - first)
            offsets = m[members] - self.means_[j]
            scatter = offsets.T * shares @ offsets
            self.covariances_[j] = np.tensordot(shares, S[members], 1) + (scatter + scatter.T) / 2
        table = self._divergences(m, S)
        self.labels_ = table.argmin(axis=1)
        self.inertia_ = self.objective_ = float(w @ table.min(axis=1))
        self.n_iter_, self.converged_ = clustering.n_iter_, clustering.converged_
        return self

    def fit_predict(
        self, means: ArrayLike, covariances: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return ``labels_``."""
        return self.fit(means, covariances, sample_weight).labels_

    def predict(self, means: ArrayLike, covariances: ArrayLike) -> Array:
        """The nearest centre of each Gaussian, shape (n,)."""
        return self.divergences(means, covariances).argmin(axis=1)

    def divergences(self, means: ArrayLike, covariances: ArrayLike) -> Array:
        """KL(Gaussian ‖ centre), shape (n, n_clusters)."""
        check_is_fitted(self, "means_")
        return self._divergences(*self._validate(means, covariances, reset=False))

    def _divergences(self, m: Array, S: Array) -> Array:
        log_dets, centers = _log_det(S), zip(self.means_, self.covariances_, strict=True)
        return np.column_stack([_kl(m, S, *center, log_dets) for center in centers])

    def _validate(self, means: Any, covariances: Any, reset: bool) -> tuple[Array, Array]:
        refuse_lazy(means, _NAME)
        refuse_lazy(covariances, _NAME)
        means = np.asarray(means)[:, None] if np.ndim(means) == 1 else means
        m = read_matrix(self, means, reset=reset, subject="means")
        (n, d), S = m.shape, np.asarray(covariances, dtype=float)
        if S.shape not in ((n, d, d), (n, d), (n,)):
            raise ValueError(f"covariances must have shape {(n, d, d)} or {(n, d)}, got {S.shape}.")
        require_within(S, REALS, "covariances")
        S = S if S.ndim == 3 else S.reshape(n, -1, 1) * np.eye(d)
        variances = np.einsum("nii->ni", S)
        units = np.sqrt(np.where(variances > 0, variances, 1.0))
        scaled = S / units[:, None] / units[..., None]
        if (skewed := np.abs(scaled - scaled.swapaxes(1, 2)).max(axis=(1, 2)) > 1e-5).any():
            raise ValueError(f"Covariance {np.argmax(skewed)} is not symmetric.")
        if (flat := np.linalg.eigvalsh(scaled)[:, 0] <= 8 * d * _EPS).any():
            raise ValueError(
                f"Covariance {np.argmax(flat)} is not positive definite, so its divergence from "
                "any centre is infinite. Add a little to its diagonal, or shrink it."
            )
        return m, (S + S.swapaxes(1, 2)) / 2


def _kl(m: Array, S: Array, mean: Array, covariance: Array, log_det: Array | None = None) -> Array:
    """KL(N(m, S) ‖ N(mean, covariance)), given ``log_det`` of S if it is known."""
    precision, offset = np.linalg.inv(covariance), m - mean
    volume = _log_det(covariance) - (_log_det(S) if log_det is None else log_det)
    shape = np.einsum("...ij,...ij->...", precision, S - covariance) + volume
    return (np.maximum(shape, 0.0) + np.sum(offset * _times(precision, offset), axis=-1)) / 2


def _log_det(matrices: Array) -> Array:
    sign, logarithm = np.linalg.slogdet(matrices)
    return np.where(sign > 0, logarithm, -np.inf)


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def _moments(mean: Array, covariance: Array) -> Array:
    return _pack(mean, covariance + mean[..., None] * mean[..., None, :])


def _gaussian(moments: Array) -> tuple[Array, Array]:
    mean, second = _unpack(moments)
    return mean, second - mean[..., None] * mean[..., None, :]


def _pack(vector: Array, matrix: Array) -> Array:
    return np.concatenate([vector, matrix[..., *np.triu_indices(vector.shape[-1])]], axis=-1)


def _unpack(x: Array) -> tuple[Array, Array]:
    d = (isqrt(9 + 8 * x.shape[-1]) - 3) // 2
    i, j = np.minimum.outer(*[np.arange(d)] * 2), np.maximum.outer(*[np.arange(d)] * 2)
    return x[..., :d], x[..., d + i * (2 * d - i - 1) // 2 + j]

"""Classify frames by all-pole spectra."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.engine import checks
from expfam_bregman.engine.arrays import read_matrix
from expfam_bregman.engine.driver import Run, iterate, restart, settled, warn_unconverged
from expfam_bregman.engine.fused import winners
from expfam_bregman.engine.labels import Labels
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent import scores, starts
from expfam_bregman.latent.speech.filters import check_order, levinson, trapezoid

_RACE_FRAMES = 2_000


@dataclass(frozen=True)
class _Classes:
    """Class weights and filters, and what the backward step made of them."""

    weights: Array
    filters: Array
    objective: float
    next_weights: Array
    mean_spectra: Array


class AllPoleMixture(ClusterMixin, BaseEstimator):
    """Classify frames of speech by the shape of their spectra, whatever their loudness.

    Each class is an all-pole spectrum 1/|A(ω)|² of the given ``order``. A frame's memberships are
    proportional to πₖ·exp(−Σ D(spectrum, gain·model)), with D the Itakura-Saito divergence and the
    best gain for that frame and class. Rows of ``X`` come from :func:`power_spectra`.

    Attributes
    ----------
    weights_ : (n_components,), decreasing
    filters_ : (n_components, order + 1)
    spectra_ : (n_components, n_bins), with a geometric mean of one
    labels_, objective_, history_, n_iter_, converged_

    Examples
    --------
    >>> slope = np.linspace(1, 9, 33)
    >>> frames = [slope, 1000 * slope, 5 * slope, slope[::-1], 1000 * slope[::-1]]
    >>> AllPoleMixture(2, order=2, random_state=0).fit_predict(frames)
    array([0, 0, 0, 1, 1])
    """

    labels_: Any = Labels()

    def __init__(
        self,
        n_components: int = 2,
        order: int = 12,
        *,
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-6,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.order = order
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit to positive spectra of shape (n_frames, n_bins)."""
        X = self._read(X, reset=True)
        shapes = scores.by_blocks(lambda rows: _unit_level(X[rows]), X.shape, self.n_jobs)
        n_classes = checks.check_count(self.n_components, "n_components")
        order = check_order(self.order, shapes.shape[1])
        n_init = checks.check_count(self.n_init, "n_init")
        max_iter = checks.check_count(self.max_iter, "max_iter")
        stop = settled(checks.check_number(self.tol, "tol"))
        rng = checks.as_generator(self.random_state)
        racers = shapes[starts.subsample(np.ones(len(shapes)), _RACE_FRAMES, rng)[0]]
        cepstra = np.fft.irfft(np.log(racers))[:, 1 : order + 1].copy()
        n_distinct = len(starts.collapse(cepstra.round(9), np.ones(len(cepstra)))[0])
        starts.require_distinct(n_distinct, n_classes, len(shapes))
        even = racers / racers.mean(axis=1, keepdims=True)

        def run_on(frames: Array, weights: Array, mean_spectra: Array) -> Run[_Classes]:
            def step(state: _Classes) -> _Classes:
                return _fit_classes(frames, state.next_weights, state.mean_spectra, order)

            first = _fit_classes(frames, weights, mean_spectra, order)
            return iterate(step, first, stop=stop, max_iter=max_iter, progress=progress)

        def solve(child: np.random.Generator) -> Run[_Classes]:
            shares = starts.seeded_shares(cepstra, np.ones(len(cepstra)), n_classes, child, 0)
            return run_on(racers, shares.mean(axis=0), shares.T @ even)

        with Progress("AllPoleMixture", self.verbose) as progress:
            run, _ = restart(
                solve, rng.spawn(n_init), n_jobs=starts.threads(racers.size, self.n_jobs)
            )
            if len(racers) < len(shapes):
                run = run_on(shapes, run.state.next_weights, run.state.mean_spectra)
        ranking = np.argsort(-run.state.weights, kind="stable")
        self.weights_, self.filters_ = run.state.weights[ranking], run.state.filters[ranking]
        self.spectra_ = _responses(self.filters_, shapes.shape[1])
        self.labels_ = self._from_scores(winners, X)
        self.objective_, self.history_ = run.state.objective, run.history
        self.n_iter_, self.converged_ = run.n_iter, run.converged
        if not run.converged:
            warn_unconverged("AllPoleMixture", max_iter)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each frame."""
        return self._from_scores(winners, self._read(X))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Memberships, of shape (n_frames, n_components)."""
        return self._from_scores(scores.memberships, self._read(X))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean over frames of log Σ πₖ·exp(−Σ D), or −``objective_`` on those fitted."""
        return float(self._from_scores(scores.log_totals, self._read(X), level=True).mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _read(self, X: Any, reset: bool = False) -> Array:
        subject = "A spectrum under Itakura-Saito"
        return read_matrix(self, X, reset=reset, domain=POSITIVE, subject=subject)

    def _from_scores(self, read: Callable[[Array], Array], X: Array, level: bool = False) -> Array:
        """Only a density needs the frames at unit ``level``, which takes the log of each bin."""

        def block(rows: slice) -> Array:
            frames = _unit_level(X[rows]) if level else X[rows]
            return read(_scores(frames, self.weights_, self.spectra_)[0])

        return scores.by_blocks(block, X.shape, self.n_jobs)


def _fit_classes(shapes: Array, weights: Array, mean_spectra: Array, order: int) -> _Classes:
    filters = levinson(np.fft.irfft(mean_spectra)[:, : order + 1])[0]
    shares, gains = _scores(shapes, weights, _responses(filters, shapes.shape[1]))
    objective = -float(scores.log_totals(shares).mean())
    shares += 1e-100  # The floor keeps a class that has lost every frame defined.
    return _Classes(weights, filters, objective, shares.mean(axis=1), (shares / gains) @ shapes)


def _scores(frames: Array, weights: Array, spectra: Array) -> tuple[Array, Array]:
    """log πₖ − Σ D and the best gains, by class. At unit levels, the mean of D is a gain's log.

    Another level adds the same to every class.
    """
    n_bins = frames.shape[1]
    gains = np.ascontiguousarray((frames @ (trapezoid(n_bins) / spectra).T).T)
    return np.log(weights)[:, None] - (n_bins - 1) * np.log(gains), gains


def _responses(filters: Array, n_bins: int) -> Array:
    return _unit_level(np.abs(np.fft.rfft(filters, 2 * (n_bins - 1))) ** -2.0)


def _unit_level(spectra: Array) -> Array:
    """Each row divided by its geometric mean."""
    return spectra / np.exp(np.log(spectra) @ trapezoid(spectra.shape[1]))[:, None]

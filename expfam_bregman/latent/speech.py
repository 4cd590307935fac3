"""Speech spectra under Itakura-Saito, where an additive model of cosines is an all-pole filter."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.io import wavfile
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClusterMixin

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import POSITIVE, REALS, UNIT
from expfam_bregman.engine import checks
from expfam_bregman.engine.arrays import read_matrix
from expfam_bregman.engine.driver import Run, iterate, restart, settled, warn_unconverged
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent import scores, starts
from expfam_bregman.latent.alternate import Settings, alternate, finish, with_moments
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.model import AdditiveModel
from expfam_bregman.latent.problem import Problem, State

_RACE_FRAMES = 2_000


def read_wav(path: str | os.PathLike[str]) -> tuple[Array, int]:
    """The samples of a WAV file, averaged over its channels, and their rate in hertz."""
    rate, samples = wavfile.read(path)
    return (samples.mean(axis=1) if samples.ndim == 2 else samples.astype(float)), rate


def power_spectra(
    signal: ArrayLike,
    rate: float,
    *,
    frame: float = 0.032,
    hop: float = 0.01,
    preemphasis: float = 0.97,
    floor: float = 1e-6,
) -> tuple[Array, Array]:
    """Frequencies in hertz, and the power spectra of Hann-windowed frames, (n_frames, n_bins).

    ``frame`` and ``hop`` are in seconds. The signal passes through 1 − ``preemphasis``·z⁻¹ first.
    ``floor`` times the mean power is added, since Itakura-Saito is infinite for digital silence.

    >>> hertz, spectra = power_spectra(np.sin(np.arange(8000) * np.pi / 4), 8000)
    >>> float(hertz[spectra[0].argmax()]), spectra.shape
    (1000.0, (97, 129))
    """
    samples, rate = np.asarray(signal, dtype=float), checks.check_number(rate, "rate", POSITIVE)
    width = 2 * max(2, round(rate * checks.check_number(frame, "frame", POSITIVE) / 2))
    step = max(1, round(rate * checks.check_number(hop, "hop", POSITIVE)))
    if samples.ndim != 1 or len(samples) <= width:
        raise ValueError(
            f"signal must be one channel of over {width} samples, got shape {samples.shape}."
        )
    require_within(samples, REALS, "signal")
    if np.ptp(samples) == 0:
        raise ValueError("The signal is silent throughout.")
    samples = samples - samples.mean()
    samples = samples[1:] - checks.check_number(preemphasis, "preemphasis", UNIT) * samples[:-1]
    frames, window = sliding_window_view(samples, width)[::step], np.hanning(width + 1)[:-1]
    spectra = np.empty((len(frames), width // 2 + 1))
    for first in range(0, len(frames), 1024):
        block = slice(first, first + 1024)
        spectra[block] = np.abs(np.fft.rfft(frames[block] * window)) ** 2 / (window @ window)
    spectra += checks.check_number(floor, "floor") * spectra.mean()
    return np.fft.rfftfreq(width, 1 / rate), spectra


@dataclass(frozen=True)
class Sources:
    """All-pole sources, by increasing peak: ``spectra[k]`` is ``gains[k]``/|A(ω)|².

    A has the coefficients ``filters[k]``. ``parts`` is the backward projection: its rows add up to
    the spectrum. ``objective`` is their Itakura-Saito divergence from ``spectra``, as a mean over
    frequency and a sum over sources.
    """

    filters: Array
    gains: Array
    spectra: Array
    parts: Array
    objective: float
    history: Array
    converged: bool
    n_iter: int


class _AllPoleModel(AdditiveModel):
    """The model of features 1[z = k]·cos jω, held as b = A/σ for each source, so that θ = −|b|².

    Its integrals run over all frequencies, which makes Levinson-Durbin the exact forward step.
    Sums over the bins alone would let it hide poles between them.
    """

    def __init__(self, n_bins: int, n_sources: int, order: int) -> None:
        lags = np.arange(order + 1)
        # A bin counts as two points a little to either side of it. Were it one, a source could
        # lower the objective without bound by shrinking to a line there.
        offsets = lags * 0.01 * np.pi / (n_bins - 1)
        self._waves = np.exp(1j * np.outer(lags, np.linspace(0, np.pi, n_bins)))
        self._sides = np.exp(1j * np.array([offsets, -offsets]))[:, None]
        cosines = self._waves.real.T * np.cos(offsets)
        features = ClassFeatures(cosines, n_sources)
        super().__init__(features, "itakura_saito", None, _trapezoid(n_bins), add_constant=False)
        self._at_lag = np.eye(order + 1)[np.abs(lags - lags[:, None])]

    def natural(self, multipliers: ArrayLike) -> Array:
        rows = np.reshape(multipliers, (self.shape[1], -1))
        return -np.mean(np.abs(rows * self._sides @ self._waves) ** 2, axis=0).T

    def summary(self, multipliers: Array) -> tuple[float, Array]:
        rows = multipliers.reshape(self.shape[1], -1)
        if not (rows[:, 0] > 0).all():
            return np.inf, multipliers
        # The Yule-Walker equations, solved for the autocorrelations.
        equations = np.einsum("kj,ijl->kil", rows, self._at_lag)
        lags = np.linalg.inv(equations)[:, :, 0] / rows[:, :1]
        return float(np.sum(-1 - 2 * np.log(rows[:, 0]))), lags.ravel()

    def match(
        self, moments: Array, start: Array, method: str, tol: float, max_iter: int
    ) -> tuple[Array, float]:
        filters, gains = _levinson(moments.reshape(self.shape[1], -1))
        return (filters / np.sqrt(gains)[:, None]).ravel(), 0.0


class _Split(Problem):
    def evaluate(self, multipliers: Array) -> State:
        """The residual is the next step's change of the filters: moments overlook quiet sources."""
        state, shape = super().evaluate(multipliers), (self.rows.shape[1], -1)
        if state.objective == np.inf:
            return state
        rows = multipliers.reshape(shape)
        following = self.model.match(state.target, multipliers, "newton", 0.0, 1)[0].reshape(shape)
        return replace(state, residual=float(np.abs((following - rows) / rows[:, :1]).max()))


def split_spectrum(
    spectrum: ArrayLike,
    n_sources: int = 2,
    order: int = 2,
    *,
    n_init: int = 6,
    max_iter: int = 5000,
    tol: float = 1e-6,
    random_state: Seed = None,
) -> Sources:
    """Split one power spectrum into a sum of all-pole sources, by AM-IS under Itakura-Saito.

    ``spectrum`` is positive, at even steps from 0 to the Nyquist frequency, both included. A source
    of ``order`` 2 is one resonance.

    >>> delay = np.exp(-1j * np.linspace(0, np.pi, 129))
    >>> low, high = (1 / abs(1 + a * delay + 0.81 * delay**2) ** 2 for a in (-1.5, 0.5))
    >>> split_spectrum(low + high, random_state=0).filters.round(3)
    array([[ 1.  , -1.5 ,  0.81],
           [ 1.  ,  0.5 ,  0.81]])
    """
    power = np.asarray(spectrum, dtype=float)
    if power.ndim != 1:
        raise ValueError(f"spectrum must have shape (n_bins,), got {power.shape}.")
    require_within(power, POSITIVE, "A spectrum under Itakura-Saito")
    order, n_bins = _check_order(order, len(power)), len(power)
    unit = power.max()
    model = _AllPoleModel(n_bins, checks.check_count(n_sources, "n_sources"), order)
    problem, rng = _Split(model, model, power / unit), checks.as_generator(random_state)
    settings = Settings(tol, max_iter)

    def solve(attempt: int) -> Run[State]:
        """Each source starts with a band: even ones at first, then random ones."""
        centers = (np.arange(n_sources) + (rng.random(n_sources) if attempt else 0.5)) / n_sources
        places = np.linspace(0, 1, n_bins)[:, None] ** (1 / (1 + attempt % 2))
        bands = softmax(-8 * (n_sources * (places - centers)) ** 2, axis=1)
        first = with_moments(problem, problem.moments_of(0.99 * bands + 0.01 / n_sources))
        return alternate(problem, first, replace(settings, max_iter=min(max_iter, 20)))

    race, _ = restart(solve, range(checks.check_count(n_init, "n_init")), n_jobs=1)
    run = finish(problem, race, settings)
    if not run.converged:
        warn_unconverged("split_spectrum", max_iter)
    natural, parts = problem.backward(run.state.multipliers)
    by_peak = np.argsort(natural.argmax(axis=0), kind="stable")
    rows = run.state.multipliers.reshape(n_sources, -1)[by_peak]
    return Sources(
        filters=rows / rows[:, :1],
        gains=unit / rows[:, 0] ** 2,
        spectra=unit / np.abs(np.fft.rfft(rows, 2 * (n_bins - 1))) ** 2,
        parts=unit * parts.T[by_peak],
        objective=run.state.objective,
        history=run.history,
        converged=run.converged,
        n_iter=run.n_iter,
    )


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
        order = _check_order(self.order, shapes.shape[1])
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
        self.labels_ = self._from_scores(scores.labels, X)
        self.objective_, self.history_ = run.state.objective, run.history
        self.n_iter_, self.converged_ = run.n_iter, run.converged
        if not run.converged:
            warn_unconverged("AllPoleMixture", max_iter)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each frame."""
        return self._from_scores(scores.labels, self._read(X))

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
    filters = _levinson(np.fft.irfft(mean_spectra)[:, : order + 1])[0]
    shares, gains = _scores(shapes, weights, _responses(filters, shapes.shape[1]))
    objective = -float(scores.log_totals(shares).mean())
    shares += 1e-100  # The floor keeps a class that has lost every frame defined.
    return _Classes(weights, filters, objective, shares.mean(axis=1), (shares / gains) @ shapes)


def _scores(frames: Array, weights: Array, spectra: Array) -> tuple[Array, Array]:
    """log πₖ − Σ D and the best gains, by class. At unit levels, the mean of D is a gain's log.

    Another level adds the same to every class.
    """
    n_bins = frames.shape[1]
    gains = np.ascontiguousarray((frames @ (_trapezoid(n_bins) / spectra).T).T)
    return np.log(weights)[:, None] - (n_bins - 1) * np.log(gains), gains


def _levinson(lags: Array) -> tuple[Array, Array]:
    """For each row of autocorrelations, the stable filter (1, a₁, ..., aₚ) and its gain σ²."""
    # A trace of white noise keeps the equations solvable for a pure tone.
    lags, steps = lags.copy(), np.arange(lags.shape[1] - 1)
    lags[:, 0] *= 1 + 1e-13
    toeplitz, filters = lags[:, np.abs(steps - steps[:, None])], np.ones(lags.shape)
    filters[:, 1:] = -np.linalg.solve(toeplitz, lags[:, 1:, None])[..., 0]
    return filters, np.vecdot(filters, lags)


def _responses(filters: Array, n_bins: int) -> Array:
    return _unit_level(np.abs(np.fft.rfft(filters, 2 * (n_bins - 1))) ** -2.0)


def _unit_level(spectra: Array) -> Array:
    """Each row divided by its geometric mean."""
    return spectra / np.exp(np.log(spectra) @ _trapezoid(spectra.shape[1]))[:, None]


@lru_cache(maxsize=8)
def _trapezoid(n_bins: int) -> Array:
    return frozen(np.r_[0.5, np.ones(n_bins - 2), 0.5] / (n_bins - 1))


def _check_order(order: int, n_bins: int) -> int:
    if checks.check_count(order, "order") >= n_bins - 1:
        raise ValueError(f"order={order} needs at least {order + 2} frequency bins, got {n_bins}.")
    return int(order)

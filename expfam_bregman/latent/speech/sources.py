"""Split one spectrum into all-pole sources."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.engine import checks
from expfam_bregman.engine.driver import Run, restart, warn_unconverged
from expfam_bregman.latent.alternate import Settings, alternate, finish, with_moments
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.model import AdditiveModel
from expfam_bregman.latent.problem import Problem, State
from expfam_bregman.latent.speech.filters import check_order, levinson, trapezoid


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
        super().__init__(features, "itakura_saito", None, trapezoid(n_bins), add_constant=False)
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
        filters, gains = levinson(moments.reshape(self.shape[1], -1))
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
    order, n_bins = check_order(order, len(power)), len(power)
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

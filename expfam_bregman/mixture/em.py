"""EM for many starts at once, with an acceleration that never lowers the likelihood.

The last few iterates give a linear model of the EM map, and Anderson's method jumps to its fixed
point. Two things are added. A jump against the EM step would lead to a saddle, so it is reversed.
And a jump that lowers the likelihood is dropped for a plain step, with the next one kept shorter.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import iterate, remaining_gain
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.threads import serial_blas
from expfam_bregman.mixture.sweep import Sweep

MEMORY = 6
_NOISE = 1e-14  # Of a log-likelihood, relative to its size.
_HALVINGS = 4


@dataclass(frozen=True)
class _ByStart:
    """Arrays whose first axis runs over starts."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, starts: Any) -> Self:
        return type(self)(**{name: values[starts] for name, values in vars(self).items()})

    def __add__(self, other: Self) -> Self:
        theirs = vars(other)
        return type(self)(**{n: np.concatenate([a, theirs[n]]) for n, a in vars(self).items()})


@dataclass(frozen=True)
class Fits(_ByStart):
    """Where some starts stand. Log-likelihoods are per unit of weight."""

    theta: Array
    log_likelihood: Array
    n_iter: Array
    converged: Array


@dataclass(frozen=True)
class Climbers(_ByStart):
    """The starts that are still on their way."""

    number: Array
    theta: Array
    log_likelihood: Array
    image: Array  # The plain EM step from theta.
    images: Array  # Recent changes of the image, and of image − theta.
    residuals: Array
    reach: Array  # The longest jump allowed, in EM steps.
    failures: Array  # Rejected proposals in a row.
    gain: Array
    remaining: Array


@dataclass(frozen=True)
class State:
    climbers: Climbers
    fits: Fits
    n_iter: int = 0

    @property
    def objective(self) -> float:
        return -float(self.fits.log_likelihood.max())


def climb(
    sweep: Sweep,
    theta: Array,
    *,
    tol: float,
    max_iter: int,
    accelerate: bool = True,
    progress: Progress | None = None,
) -> tuple[Fits, Array]:
    """Run EM from each start until at most ``tol`` is left to gain for each unit of weight.

    Returns the fits and the best log-likelihood after each pass.
    """
    with serial_blas():
        run = iterate(
            partial(step, sweep, tol),
            begin(sweep, theta, MEMORY if accelerate else 0),
            stop=lambda state, history: not len(state.climbers),
            max_iter=max_iter,
            progress=progress,
        )
    return run.state.fits, -run.history


def begin(sweep: Sweep, theta: Array, memory: int) -> State:
    log_likelihood, image = sweep(theta)
    log_likelihood, n = np.nan_to_num(log_likelihood, nan=-np.inf), len(theta)
    past, unknown = np.zeros((n, memory, theta[0].size)), np.full(n, np.inf)
    climbers = Climbers(
        *(np.arange(n), theta, log_likelihood, image, past, past),
        *(np.full(n, 2.0), np.zeros(n, int), unknown, unknown),
    )
    return State(climbers, Fits(theta, log_likelihood, np.zeros(n, int), np.zeros(n, bool)))


def step(sweep: Sweep, tol: float, state: State) -> State:
    """One pass for every start that is still climbing."""
    old, accelerate = state.climbers, state.climbers.images.shape[1] > 0
    with np.errstate(all="ignore"):
        proposal, ahead, length = _propose(sweep, old) if accelerate else (old.image, 0.0, 0.0)
        # A Newton M-step can overshoot, so even a plain step may need shortening.
        halvings = np.maximum(old.failures - accelerate, 0)[:, None, None]
        if halvings.any():
            shorter = old.theta + 0.5**halvings * (old.image - old.theta)
            proposal = np.where(halvings > 0, shorter, proposal)
        log_likelihood, image = sweep(proposal)
        gain = log_likelihood - old.log_likelihood
        taken = gain >= -_NOISE * (1 + np.abs(log_likelihood))
        remaining = np.maximum(ahead, gain) if accelerate else remaining_gain(old.gain, gain)
        if not accelerate and not state.n_iter:
            remaining = np.where(gain > 0, np.inf, 0.0)

        def newer(new: Array, kept: Array) -> Array:
            return np.where(taken.reshape(-1, *(1,) * (kept.ndim - 1)), new, kept)

        change = (image - old.image).reshape(len(old), 1, -1)
        move = (proposal - old.theta).reshape(change.shape)
        reach = np.where(taken, np.maximum(old.reach, 3 * length), np.maximum(length / 3, 1.0))
        new = Climbers(
            number=old.number,
            theta=newer(proposal, old.theta),
            log_likelihood=newer(log_likelihood, old.log_likelihood),
            image=newer(image, old.image),
            images=_remember(old.images, change, taken),
            residuals=_remember(old.residuals, change - move, taken),
            reach=np.where(old.failures > 0, old.reach, reach),
            failures=np.where(taken, 0, old.failures + 1),
            gain=newer(gain, old.gain),
            remaining=newer(remaining, old.remaining),
        )
    # Two estimates in a row must agree. If no step however short gains, rounding is all there is.
    settled = taken & (np.maximum(new.remaining, old.remaining / 30 * accelerate) < tol)
    done = settled | (new.failures > _HALVINGS)
    fits = replace(state.fits, **{name: a.copy() for name, a in vars(state.fits).items()})
    fits.theta[new.number], fits.log_likelihood[new.number] = new.theta, new.log_likelihood
    fits.n_iter[new.number], fits.converged[new.number] = state.n_iter + 1, done
    return State(new[~done] if done.any() else new, fits, state.n_iter + 1)


def _remember(past: Array, latest: Array, taken: Array) -> Array:
    newer = np.concatenate([latest, past[:, :-1]], axis=1)[:, : past.shape[1]]
    return newer if taken.all() else np.where(taken[:, None, None], newer, past)


def _propose(sweep: Sweep, old: Climbers) -> tuple[Array, Array, Array]:
    """The next point, the estimated gain up to the optimum, and the jump's length in EM steps."""
    scales = sweep.model.scales(old.theta).reshape(len(old), -1)
    residual = (old.image - old.theta).reshape(scales.shape) * scales
    basis = old.residuals * scales[:, None]
    gram = basis @ basis.transpose(0, 2, 1)
    diagonal = np.einsum("sii->si", gram)
    diagonal += 1e-9 * diagonal + 1e-200
    mix = np.linalg.solve(gram, basis @ residual[..., None])
    jump = np.nan_to_num(-(mix.transpose(0, 2, 1) @ old.images)[:, 0], copy=False)
    scaled = jump * scales
    along, size = np.vecdot(scaled, residual), np.vecdot(residual, residual)
    wanted = np.sqrt(np.vecdot(scaled, scaled) / size)
    length = np.where((old.failures > 0) | ~(wanted > 0), 0.0, np.minimum(wanted, old.reach))
    factor = np.where(length > 0, np.copysign(length / wanted, along), 0.0)
    jump = (factor[:, None] * jump).reshape(old.image.shape)
    # Stop a tenth short of any boundary: EM takes very long to come back from one.
    edge = sweep.model.constrain(old.image + jump / 0.9)
    return old.image + 0.9 * (edge - old.image), (size + np.abs(along)) / 2, length

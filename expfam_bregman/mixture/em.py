"""EM for many starts at once, with an acceleration that never lowers the likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.checkpoint import Checkpoint, fingerprint
from expfam_bregman.engine.driver import iterate, remaining_gain
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.climbers import Climbers, jump, latest, propose, review
from expfam_bregman.mixture.sweep import Sweep
from expfam_bregman.threads import serial_blas

_REVIEW = 4


@dataclass(frozen=True)
class Fits:
    """Where some starts stand. Log-likelihoods are per unit of weight."""

    theta: Array
    log_likelihood: Array
    n_iter: Array
    converged: Array

    def __getitem__(self, starts: Any) -> Self:
        return type(self)(*(values[starts] for values in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


class _State(NamedTuple):
    going: Array  # The numbers of the starts that are still on their way.
    n_iter: int
    objective: float


def climb(
    sweep: Sweep,
    theta: Array,
    *,
    tol: float,
    max_iter: int,
    accelerate: bool = True,
    error: float = 0.0,
    progress: Progress | None = None,
    hopeless: Callable[[Fits, Array], Array] | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Fits, Array]:
    """Run EM from each start until at most ``tol`` is left to gain for each unit of weight.

    Passes may save time by erring up to ``error``. Every few passes, the starts that ``hopeless``
    marks, given their gain for each pass, are left where they are. Returns the fits and the best
    log-likelihood after each pass. A ``checkpoint`` records how far the climb from these starts has
    come, and is where it begins.
    """

    def advance(state: _State) -> _State:
        going = _step(sweep, climbers, fits, state.going, float(tol), error)
        n_iter, half_done = state.n_iter + 1, len(going) < len(theta) / 2 <= len(state.going)
        if hopeless and len(going) and (half_done or not n_iter % _REVIEW):
            going = going[~hopeless(fits, climbers.pace(n_iter))[going]]
        return _State(going, n_iter, -fits.log_likelihood.max())

    def stop(state: _State, history: Sequence[float]) -> bool:
        if checkpoint:
            arrays = {key: values.copy() for key, values in climbers._asdict().items()}
            checkpoint.put(name, arrays | {"going": state.going, "history": [*earlier, *history]})
        return not len(state.going)

    name = fingerprint(sweep.model.family, sweep.source.n_rows, theta, tol) if checkpoint else ""
    with serial_blas(), np.errstate(all="ignore"):
        if checkpoint and (saved := checkpoint.get(name)):
            climbers = Climbers(*(saved[key].copy() for key in Climbers._fields))
            going, earlier = saved["going"], saved["history"][:-1].tolist()
        else:
            memory = min(max(2**18 // theta.size, 2), 16) if accelerate else 0
            # In a rough climb on few rows, decorrelating takes longer than the passes it saves.
            coupled = sweep.model.is_coupled and (not error or sweep.source.n_rows >= 1000)
            climbers = Climbers.at(theta, *sweep(theta, error), (memory, 2 + 2 * coupled), error)
            going, earlier = np.arange(len(theta)), []
        standing = (climbers.notes[key] for key in ("log_likelihood", "n_iter", "converged"))
        fits = Fits(climbers.theta.reshape(theta.shape), *standing)
        first = _State(going, len(earlier), -fits.log_likelihood.max())
        run = iterate(
            advance, first, stop=stop, max_iter=max_iter - len(earlier), progress=progress
        )
    return fits, -np.concatenate([earlier, run.history])


def _step(
    sweep: Sweep, climbers: Climbers, fits: Fits, going: Array, tol: float, error: float
) -> Array:
    """One pass for the starts that are ``going``. Returns those that go on."""
    model, notes, accelerate = sweep.model, climbers.notes, climbers.past.shape[1] > 0
    stacked, flat = (-1, *fits.theta.shape[1:]), (-1, climbers.theta.shape[1])
    if accelerate:
        theta, changes = fits.theta.take(going, axis=0), latest(climbers, going)
        if climbers.past.shape[2] > 2:
            changes = model.decorrelate(theta, changes.reshape(3, *theta.shape)).reshape(3, *flat)
        going, beyond = jump(climbers, going, model.scales(theta).reshape(flat), changes, tol)
        if not len(going):
            return going
        edges = model.constrain(beyond.reshape(stacked)).reshape(flat)
    else:
        edges = climbers.image[going]
    proposals = propose(climbers, going, edges)
    if accelerate and model.is_coupled:
        proposals = model.constrain(proposals.reshape(stacked)).reshape(flat)
    reached, following = sweep(proposals.reshape(stacked), error)
    if not accelerate:
        gains = reached - fits.log_likelihood[going]
        notes["ahead"][going] = remaining_gain(notes["gain"][going], gains)
    return going[~review(climbers, going, proposals, reached, following.reshape(flat), tol)]

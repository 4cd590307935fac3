"""EM for many starts at once, with an acceleration that never lowers the likelihood.

The EM step is the gradient in the metric of the complete data, so limited-memory BFGS can take it
as its first guess and learn from recent steps how much further to go. A jump that would lower the
likelihood is dropped for the plain step, and the next one is kept shorter.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.checkpoint import Checkpoint, fingerprint
from expfam_bregman.engine.driver import iterate, remaining_gain
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.threads import serial_blas
from expfam_bregman.mixture.sweep import Sweep

_REVIEW = 4
_NOISE = 1e-14  # Of a log-likelihood, relative to its size.
_PATIENCE = 12  # Passes without any gain, after which only rounding is left.


@dataclass(frozen=True)
class _ByStart:
    """Arrays whose first axis runs over starts."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, starts: Any) -> Self:
        return type(self)(**{name: values[starts] for name, values in vars(self).items()})

    def copy(self) -> Self:
        return type(self)(*(values.copy() for values in vars(self).values()))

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
    moves: Array  # Recent changes of theta, the latest first,
    bends: Array  # and by how much each shortened the EM step.
    reach: Array  # The longest jump allowed, in EM steps.
    failures: Array  # Rejected proposals in a row.
    idle: Array  # Passes since the last real gain.
    noise: Array  # The rounding error of the log-likelihood.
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

    def arrays(self) -> dict[str, Array]:
        return vars(self.climbers) | {f"fit_{name}": a for name, a in vars(self.fits).items()}

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> Self:
        """The inverse of ``arrays``, given also the history."""
        climbers = Climbers(*(arrays[field.name] for field in fields(Climbers)))
        fits = Fits(*(arrays[f"fit_{field.name}"] for field in fields(Fits)))
        return cls(climbers, fits, len(arrays["history"]) - 1)


def climb(
    sweep: Sweep,
    theta: Array,
    *,
    tol: float,
    max_iter: int,
    accelerate: bool = True,
    progress: Progress | None = None,
    hopeless: Callable[[Fits], Array] | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Fits, Array]:
    """Run EM from each start until at most ``tol`` is left to gain for each unit of weight.

    Every few passes, the starts that ``hopeless`` marks are left where they are. Returns the fits
    and the best log-likelihood after each pass. A ``checkpoint`` records how far the climb from
    these starts has come, and is where it begins.
    """

    def advance(state: State) -> State:
        state = step(sweep, tol, state)
        if hopeless is None or state.n_iter % _REVIEW or not len(state.climbers):
            return state
        return replace(state, climbers=state.climbers[~hopeless(state.fits)[state.climbers.number]])

    def stop(state: State, history: Sequence[float]) -> bool:
        done = not len(state.climbers)
        if checkpoint and (done or hopeless is None or not state.n_iter % _REVIEW):
            checkpoint.put(name, {**state.arrays(), "history": [*earlier, *history]})
        return done

    name = fingerprint(sweep.model.family, sweep.source.n_rows, theta, tol) if checkpoint else ""
    with serial_blas():
        if checkpoint and (saved := checkpoint.get(name)):
            first, earlier = State.of(saved), saved["history"][:-1].tolist()
            if hopeless is not None and first.n_iter:
                hopeless(first.fits)  # It measures the pace since its last review, which was here.
        else:
            memory = int(np.clip(2**18 / theta.size, 2, 16)) if accelerate else 0
            first, earlier = begin(sweep, theta, memory), []
        left = max_iter - first.n_iter
        run = iterate(advance, first, stop=stop, max_iter=left, progress=progress)
    return run.state.fits, -np.concatenate([earlier, run.history])


def begin(sweep: Sweep, theta: Array, memory: int) -> State:
    log_likelihood, image = sweep(theta)
    log_likelihood, n = np.nan_to_num(log_likelihood, nan=-np.inf), len(theta)
    past = np.zeros((n, memory, theta[0].size))
    climbers = Climbers(
        number=np.arange(n),
        theta=theta,
        log_likelihood=log_likelihood,
        image=image,
        moves=past,
        bends=past,
        reach=np.full(n, 3.0),
        failures=np.zeros(n, int),
        idle=np.zeros(n, int),
        noise=_NOISE * (1 + np.minimum(np.abs(log_likelihood), 1e4)),
        gain=np.zeros(n),
        remaining=np.full(n, np.inf),
    )
    return State(climbers, Fits(theta, log_likelihood, np.zeros(n, int), np.zeros(n, bool)))


def step(sweep: Sweep, tol: float, state: State) -> State:
    """One pass for every start that is still climbing."""
    old, accelerate = state.climbers, state.climbers.moves.shape[1] > 0
    with np.errstate(all="ignore"):
        plain = old.image, old.remaining, old.reach
        proposal, ahead, length = _propose(sweep, old) if accelerate else plain
        if accelerate and np.all(ahead < 1e-8 * tol):
            # Separate components reach their fixed point exactly, and need no pass to confirm it.
            return _advance(state, old, np.ones(len(old), bool))
        # A Newton M-step can overshoot, so even a plain step may need shortening.
        if old.failures.max() > accelerate:
            halvings = np.maximum(old.failures - accelerate, 0)[:, None, None]
            shorter = old.theta + 0.5**halvings * (old.image - old.theta)
            proposal = np.where(halvings > 0, shorter, proposal)
        log_likelihood, image = sweep(proposal)
        if accelerate:
            # A slow direction only shows after several steps, so early estimates are too low.
            ahead *= 1 + 1000 / (1 + state.n_iter) ** 2
        else:
            ahead = remaining_gain(old.gain, log_likelihood - old.log_likelihood)
    new = old.copy()
    done = _review(
        proposal, log_likelihood, image, ahead, length, float(tol), tuple(vars(new).values())
    )
    return _advance(state, new, done)


@kernel
def _review(
    proposal: Array,
    reached: Array,
    following: Array,
    ahead: Array,
    length: Array,
    tol: float,
    climbers: tuple[Array, ...],
) -> Array:
    """Take or drop each proposal, given its log-likelihood and EM step. Says who is done."""
    _, theta, value, image, moves, bends, reach, failures, idle, noise, gain, remaining = climbers
    memory, width, done = moves.shape[1], theta.shape[2], np.zeros(len(theta), np.bool_)
    for s in range(len(theta)):
        rise = reached[s] - value[s]
        if failures[s] > 1 + (memory > 0) and -1e-5 < rise < 0:
            # A small loss on a quarter of a plain step is rounding, as with collinear columns.
            noise[s] = -10 * rise
        taken = np.isfinite(reached[s]) and rise >= -noise[s]
        if not failures[s]:
            reach[s] = max(reach[s], 3 * length[s]) if taken else max(length[s] / 3, 1.0)
        failures[s] = 0 if taken else failures[s] + 1
        idle[s] = 0 if taken and rise > noise[s] else idle[s] + 1
        done[s] = idle[s] >= _PATIENCE
        if not taken:
            continue
        for i in range(memory - 1, 0, -1):
            for j in range(moves.shape[2]):
                moves[s, i, j], bends[s, i, j] = moves[s, i - 1, j], bends[s, i - 1, j]
        for c in range(theta.shape[1]):
            for j in range(width):
                if memory:
                    move = moves[s, 0, c * width + j] = proposal[s, c, j] - theta[s, c, j]
                    bends[s, 0, c * width + j] = move - (following[s, c, j] - image[s, c, j])
                theta[s, c, j], image[s, c, j] = proposal[s, c, j], following[s, c, j]
        # With acceleration, two estimates in a row must agree.
        before, remaining[s] = remaining[s], max(ahead[s], rise - noise[s])
        done[s] |= remaining[s] < tol and (not memory or before < 30 * tol)
        value[s], gain[s] = reached[s], rise
    return done


def _advance(state: State, new: Climbers, done: Array) -> State:
    fits = state.fits.copy()
    fits.theta[new.number], fits.log_likelihood[new.number] = new.theta, new.log_likelihood
    fits.n_iter[new.number], fits.converged[new.number] = state.n_iter + 1, done
    return State(new[~done] if done.any() else new, fits, state.n_iter + 1)


def _propose(sweep: Sweep, old: Climbers) -> tuple[Array, Array, Array]:
    """The next point, the estimated gain up to the optimum, and the jump's length in EM steps."""
    scales = sweep.model.scales(old.theta).reshape(len(old), -1)
    em_step = (old.image - old.theta).reshape(scales.shape)
    reach = np.where(old.failures > 0, 0.0, old.reach)
    jump, ahead, length = _quasi_newton(em_step, old.moves, old.bends, scales, reach)
    # Stop a tenth short of any boundary: EM takes very long to come back from one.
    edge = sweep.model.constrain(old.image + jump.reshape(old.image.shape) / 0.9)
    return sweep.model.constrain(old.image + 0.9 * (edge - old.image)), ahead, length


@kernel
def _quasi_newton(
    em_steps: Array, moves: Array, bends: Array, scales: Array, reach: Array
) -> tuple[Array, Array, Array]:
    """What to add to each EM step, by the two-loop recursion in the metric of ``scales``."""
    n_starts, memory, size = moves.shape
    jumps, ahead, lengths = np.zeros((n_starts, size)), np.zeros(n_starts), np.zeros(n_starts)
    metric, q, terms = np.empty(size), np.empty(size), np.zeros((3, memory))
    alpha, rho, lift = terms[0], terms[1], terms[2]

    def dot(a: Array, b: Array) -> float:
        total = 0.0
        for j in range(size):
            total += a[j] * metric[j] * b[j]
        return total

    for start in range(n_starts):
        em_step, s, y = em_steps[start], moves[start], bends[start]
        for j in range(size):
            metric[j], q[j] = scales[start, j] ** 2, em_step[j]
        for i in range(memory):
            # Where the likelihood curves upwards, BFGS would turn back. Lifting y sends it onwards.
            squares, curvature = dot(s[i], s[i]), dot(s[i], y[i])
            wanted = max(abs(curvature), 1e-7 * squares)
            rho[i], lift[i] = (1 / wanted, (wanted - curvature) / squares) if wanted else (0.0, 0.0)
            alpha[i] = rho[i] * dot(s[i], q)
            for j in range(size):
                q[j] -= alpha[i] * (y[i, j] + lift[i] * s[i, j])
        for i in range(memory - 1, -1, -1):
            factor = alpha[i] - rho[i] * (dot(y[i], q) + lift[i] * dot(s[i], q))
            for j in range(size):
                q[j] += factor * s[i, j]
        ahead[start] = abs(dot(q, em_step)) / 2
        for j in range(size):
            q[j] -= em_step[j]
        length = np.sqrt(dot(q, q) / dot(em_step, em_step))
        if 0 < length < np.inf:
            lengths[start] = min(length, reach[start])
            for j in range(size):
                jumps[start, j] = q[j] * (lengths[start] / length)
    return jumps, ahead, lengths

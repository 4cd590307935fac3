"""AM-IS on a finite table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.interval import Interval
from expfam_bregman.engine.checks import as_generator, check_count, check_number
from expfam_bregman.engine.driver import Run, warn_unconverged
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent.alternate import Restarts, Settings, alternate, finish, score, search
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.model import AdditiveModel
from expfam_bregman.latent.problem import Problem, State

SHARE = Interval(0.0, 1.0, closed_low=True)


@dataclass(frozen=True)
class AMISResult:
    """A fitted additive model ``q`` and its backward projection ``p``, each of shape (n_y, n_z).

    ``objective`` is B(p; q), and ``history`` holds it at the start and after each iteration.
    ``divergence_to_q0`` is B(q; q₀). ``residual`` is the largest |Σ w·(q − p)·fᵢ|, in units of that
    feature's typical moment. The rows of ``memberships``, w·p(y, z)/p̃(y), sum to one.
    """

    multipliers: Array
    q: Array
    p: Array
    memberships: Array
    objective: float
    divergence_to_q0: float
    residual: float
    history: Array
    converged: bool
    n_iter: int
    restarts: Restarts


def amis(
    features: ArrayLike | ClassFeatures,
    empirical: ArrayLike,
    divergence: Any = "kl",
    q0: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
    weights_z: ArrayLike | None = None,
    start: ArrayLike | None = None,
    forward: str = "newton",
    tol: float = 1e-11,
    max_iter: int = 10_000,
    *,
    forward_steps: int | None = None,
    accelerate: bool | None = None,
    smoothing: float = 0.0,
    add_constant: bool = True,
    n_init: int | str = "auto",
    select: str = "fit",
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> AMISResult:
    """Fit q(y, z) = g(φ′(q₀) + Σ λᵢ·fᵢ) when only the marginal of y is observed.

    Minimises B(p; q) = Σ w·D(p, q) in turn over the tables p with that marginal and over the
    model (Wang and Schuurmans, *Learning Continuous Latent Variable Models with Bregman
    Divergences*). Under KL this is EM. The limit is a stationary point.

    Parameters
    ----------
    features : array of shape (n_y, n_z, n_features), or ClassFeatures
    empirical : array of shape (n_y,)
        The observed density of y, for every y, seen or not.
    divergence : any separable divergence, or "squared_nonneg"
    q0, weights_y, weights_z, add_constant
        See :class:`AdditiveModel`.
    start : array of shape (n_features,)
        First multipliers. Without them there are ``n_init`` random starts: by default eight on a
        small problem, and one on a large one or with iterative scaling.
    forward : "newton" or "scaling"
        Newton's method solves each forward projection in full. Scaling solves the first in full,
        and later ones to a tenth of the residual unless ``tol`` is 0. ``forward_steps`` caps both.
    tol, max_iter
        Stop when the result's ``residual`` is at most ``tol``.
    accelerate : bool
        Extrapolate, without ever raising the objective. On by default unless ``start`` is given.
    smoothing : float
        The share of the empirical mass to spread evenly over y.
    select : "fit" or "lmb"
        Keep the start with least B(p; q), or the converged one with distinct classes that has least
        B(q; q₀), which is the paper's rule.

    Examples
    --------
    >>> y = np.indices((2, 2, 2)).reshape(3, -1).T
    >>> counts = np.array([260, 40, 40, 40, 40, 40, 40, 260]) / 760
    >>> fit = amis(ClassFeatures(np.c_[np.ones(8), y], 2), counts, random_state=0)
    >>> fit.converged, round(fit.objective, 9), fit.q.sum(axis=0).round(3)
    (True, 0.0, array([0.5, 0.5]))
    """
    accelerate = start is None if accelerate is None else accelerate
    settings = Settings(tol, max_iter, accelerate, forward, forward_steps, select, n_jobs)
    model = AdditiveModel(features, divergence, q0, weights_y, weights_z, add_constant=add_constant)
    smoothing = check_number(smoothing, "smoothing", SHARE)
    problem = Problem.on_table(model, model.marginal(empirical), smoothing)
    if q0 is None:
        model.set_uniform_prior(float(model.weights_y @ problem.empirical))
    with Progress("AM-IS", verbose) as progress:
        rng = as_generator(random_state)
        # A poor start can creep on for ever, so only the winner may use all the iterations.
        patience = max_iter if start is not None else min(max_iter, 60 if accelerate else 1000)
        race = replace(settings, max_iter=patience)
        run, restarts = solve(problem, model, start, n_init, rng, race, progress)
        run = finish(problem, run, settings, progress)
    if not run.converged:
        warn_unconverged("AM-IS", max_iter)
    return report(problem, model, run, restarts)


def solve(
    problem: Problem,
    model: AdditiveModel,
    start: ArrayLike | None,
    n_init: int | str,
    rng: np.random.Generator,
    settings: Settings,
    progress: Progress,
) -> tuple[Run[State], Restarts]:
    """Run from the multipliers ``start`` if there are any, and else from random memberships."""
    if n_init == "auto":
        size = (len(model.weights) + len(problem.rows.weights)) * model.n_features
        affordable = int(np.clip(2e6 // size, 1, 8))
        n_init = affordable if settings.forward == "newton" and model.shape[1] > 1 else 1
    n_init = check_count(n_init, "n_init")
    if start is None:
        return search(problem, map(problem.random_shares, rng.spawn(n_init)), settings, progress)
    run = alternate(problem, model.check_start(start), settings, progress)
    return run, score(problem, [run])


def report(
    problem: Problem, model: AdditiveModel, run: Run[State], restarts: Restarts
) -> AMISResult:
    state, weights_z = run.state, model.weights_z
    natural, p = problem.backward(state.multipliers)
    # A y that was never seen is divided as the model divides it.
    shares = p * weights_z
    unseen = problem.empirical == 0
    shares[unseen] = np.abs(model.generator.conjugate.gradient(natural[unseen])) * weights_z
    shares[~shares.any(axis=1)] = weights_z
    floor = 0.0 if problem.rows is model else -np.inf
    return AMISResult(
        multipliers=state.multipliers,
        q=model.density(state.multipliers),
        p=p,
        memberships=shares / shares.sum(axis=1, keepdims=True),
        objective=max(state.objective, floor),
        divergence_to_q0=problem.divergence_to_q0(state),
        residual=state.residual,
        history=np.maximum(run.history, floor),
        converged=run.converged,
        n_iter=run.n_iter,
        restarts=restarts,
    )

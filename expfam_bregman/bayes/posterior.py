"""From a fitted mixture to a checked posterior."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman._types import Array, Seed
from expfam_bregman.bayes import gibbs
from expfam_bregman.bayes.diagnostics import Diagnosis, autocorrelation_time, diagnose
from expfam_bregman.bayes.labels import Aligner, reordered
from expfam_bregman.bayes.naming import Named, coordinates, from_named, to_named
from expfam_bregman.bayes.observations import Observations, observe
from expfam_bregman.bayes.pointwise import log_densities
from expfam_bregman.bayes.priors import Choice, Variable, listed, variables
from expfam_bregman.convex.interval import UNIT
from expfam_bregman.engine.checks import as_generator, check_choice, check_count, check_number
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.model import Model
from expfam_bregman.threads import serial_blas
lazy from expfam_bregman.bayes import nuts

MAX_NUMBERS = 250_000_000  # In the draws, or in a pointwise log-likelihood: 2 GB.
_PILOT = 200
_LESSONS = 3
_BUDGET = 1e10  # Estimated nanoseconds up to which Gibbs thins further by itself.
_ALWAYS_AFFORDABLE = 8


@dataclass(frozen=True)
class Run:
    """Aligned draws of θ, (chains, draws, components, width), and what came with them."""

    theta: Array
    diagnosis: Diagnosis
    thin: int = 1
    others: Mapping[str, Named] = field(default_factory=dict)
    statistics: Mapping[str, Array] = field(default_factory=dict)


def sample(
    mixture: Mixture,
    X: Any,
    sampler: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    random_state: Seed = None,
    *,
    priors: Mapping[str, Choice] | None = None,
    tune: int = 1000,
    thin: int | None = None,
    target_accept: float | None = None,
    model: Any = None,
    log_likelihood: bool = False,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    **per_row: PerRow,
) -> xr.DataTree:
    """Draw from the posterior of a mixture's parameters, with labels that match the fit.

    Parameters
    ----------
    mixture : a fitted Mixture, which gives the family, the number of components and the starts
    X, **per_row : the rows, with ``sample_weight``, ``exposure``, ``trials`` and ``censored``
    sampler : "auto", "gibbs" or "nuts"
        "auto" takes Gibbs if every prior is conjugate and the weights are whole numbers.
    draws, chains, tune : draws to keep in each chain, chains, and the least warm-up
    priors : replacements for some of ``default_priors(mixture)``
    thin : Gibbs sweeps for each kept draw. None adds jumps and sweeps until the chains mix.
    target_accept : of NUTS. None is 0.9, and then 0.99 if chains that mix have diverged.
    model : an edited result of ``to_pymc``, to sample with NUTS
    log_likelihood : whether to add the (chains, draws, rows) array that ArviZ's own LOO needs
    verbose : None prints the priors, and shows progress on a terminal. False is silent.

    Returns
    -------
    An ArviZ ``DataTree``. Its posterior has ``weights``, ``means`` and any ``covariances``,
    ``variances``, ``shapes`` or ``sizes``. Its ``attrs`` hold ``converged``, ``r_hat``,
    ``ess_bulk``, ``ess_tail``, ``divergences``, ``sampler``, ``thin`` and ``priors``. Chains that
    fail a check raise a ``ConvergenceWarning``.

    Examples
    --------
    >>> import expfam_bregman as eb
    >>> counts = [[0], [1], [1], [2], [20], [24], [25]]
    >>> m = eb.Mixture(2, "poisson", random_state=0).fit(counts)
    >>> tree = sample(m, counts, random_state=0, verbose=False)
    >>> tree.posterior["means"].shape, bool(tree.attrs["converged"])
    ((4, 1000, 2, 1), True)
    """
    check_choice(sampler, "sampler", ("auto", "gibbs", "nuts"))
    draws, chains = check_count(draws, "draws", 8), check_count(chains, "chains")
    tune, thin = check_count(tune, "tune", 0), None if thin is None else check_count(thin, "thin")
    targets = [0.9, 0.99]
    if target_accept is not None:
        targets = [check_number(target_accept, "target_accept", UNIT.interior)]
    observed, rng = observe(mixture, X, per_row), as_generator(random_state)
    _require_room(chains * draws, observed.fit.size, "parameters")
    if log_likelihood:
        observed.model.family.require_normalized("log_likelihood")
        _require_room(chains * draws, len(observed.rows), "rows")
    if model is not None and priors:
        raise ValueError("A model has its priors already. Pass priors= to to_pymc instead.")
    found = variables(observed.model, observed.fit, priors)
    obstacle = "it was given a PyMC model" if model is not None else gibbs.obstacle(observed, found)
    if sampler == "gibbs" and obstacle:
        raise ValueError(f"Gibbs cannot sample this posterior: {obstacle}. Use sampler='nuts'.")
    sampler = "nuts" if obstacle or sampler == "nuts" else "gibbs"
    shown = repr(listed(found)) if model is None else model.str_repr()
    announce(shown, verbose)

    aligner = Aligner(observed, rng)
    if sampler == "gibbs":
        with Progress("Gibbs", verbose) as progress, serial_blas():
            sampled = gibbs.Chains(observed, found, chains, rng, n_jobs)
            run = _gibbs(sampled, aligner, draws, tune, thin, progress)
    else:
        for target in targets:
            options = {"draws": draws, "chains": chains, "tune": tune, "target_accept": target}
            run = _nuts(observed, found, model, aligner, rng, n_jobs, verbose, options)
            # Smaller steps mend divergences, but not chains that disagree.
            if not run.diagnosis.divergences or run.diagnosis.r_hat > 1.1:
                break
    if faults := run.diagnosis.faults:
        remedy = "raise draws or thin" if sampler == "gibbs" else "raise draws or target_accept"
        fewer = " The data may also hold fewer components." * (len(observed.fit) > 1)
        warnings.warn(
            f"The chains did not converge: {' and '.join(faults)}. Do not rely on this posterior; "
            f"{remedy}.{fewer}",
            ConvergenceWarning,
            stacklevel=2,
        )
    tree = _tree(observed, run, log_likelihood, n_jobs)
    tree.attrs = asdict(run.diagnosis) | {"converged": int(not faults), "thin": run.thin}
    tree.attrs |= {"sampler": sampler, "priors": shown, "family": observed.model.family.name}
    return tree


def announce(priors: str, verbose: bool | None) -> None:
    if verbose is None or verbose:
        print("Priors:", *priors.splitlines(), sep="\n  ", file=sys.stderr)


def _require_room(n_draws: int, size: int, what: str) -> None:
    if n_draws * size > MAX_NUMBERS:
        raise ValueError(
            f"{n_draws:,} draws for {size:,} {what} are above the limit of {MAX_NUMBERS:,} "
            "numbers. Ask for fewer draws."
        )


def _diagnosed(model: Model, theta: Array, divergences: int = 0) -> Diagnosis:
    return diagnose({name: x.values for name, x in to_named(model, theta).items()}, divergences)


def _gibbs(
    chains: gibbs.Chains,
    align: Aligner,
    draws: int,
    tune: int,
    fixed: int | None,
    progress: Progress,
) -> Run:
    """Warm up, add jumps and thin until draws are nearly independent, and only then keep any."""
    n_chains, thin, learned = len(chains.rngs), fixed or 1, 0

    def most() -> int:
        affordable = _BUDGET / (n_chains * max(draws, _PILOT) * chains.cost)
        return fixed or int(
            np.clip(affordable, 2 if chains.bank.size else _ALWAYS_AFFORDABLE, 4096)
        )

    progress.stage = "warm-up"
    chains.run(1, max(1, tune // 5), progress)
    chains.run(_PILOT, max(1, 4 * tune // (5 * _PILOT)), progress, note=True)
    while not fixed:
        time = autocorrelation_time(align(chains.run(_PILOT, thin, progress, learned < _LESSONS)))
        # Each lesson's jumps explore further, and so give the next a better proposal.
        if learning := learned < _LESSONS and (learned > 0 or time >= 2.5):
            learned += 1
            chains.learn()
        if time < 2.5:
            break
        if learning:
            continue
        if chains.bank.size and chains.acceptance < 0.02:
            chains.forget()
        thin = min(most(), int(np.ceil(thin * time / 1.5)))
        if time < 10 or thin == most():
            break
    while True:
        progress.stage = f"drawing at {thin} sweeps a draw"
        theta = align(chains.run(draws, thin, progress))
        diagnosis = _diagnosed(chains.model, theta)
        # Too few draws are a fault that no thinning mends.
        independent = min(diagnosis.ess_bulk, diagnosis.ess_tail) > 0.5 * n_chains * draws
        if not diagnosis.faults or independent or thin >= most():
            return Run(theta, diagnosis, thin)
        thin = min(most(), 4 * thin)


def _nuts(
    observed: Observations,
    found: Mapping[str, Variable],
    edited: Any,
    aligner: Aligner,
    rng: np.random.Generator,
    n_jobs: int | None,
    verbose: bool | None,
    options: dict[str, Any],
) -> Run:
    named, others, statistics = nuts.run(observed, found, edited, rng, n_jobs, verbose, **options)
    theta = from_named(observed.model, observed.fit, named)
    orders = aligner.orders(theta)
    theta = reordered(theta, orders, 2)
    for name, other in others.items():
        if "component" in other.dims:
            axis = 2 + other.dims.index("component")
            others[name] = Named(other.dims, reordered(other.values, orders, axis))
    everything = {name: x.values for name, x in (to_named(observed.model, theta) | others).items()}
    return Run(
        theta, diagnose(everything, int(statistics["diverging"].sum())), 1, others, statistics
    )


def _tree(observed: Observations, run: Run, pointwise: bool, n_jobs: int | None) -> xr.DataTree:
    model, (chains, draws, k, _) = observed.model, run.theta.shape
    lead, coords = ("chain", "draw"), {"chain": np.arange(chains), "draw": np.arange(draws)}
    named = to_named(model, run.theta) | dict(run.others)
    used = {dim for x in named.values() for dim in x.dims}
    posterior = xr.Dataset(
        {name: ((*lead, *x.dims), np.array(x.values)) for name, x in named.items()},
        coords | {dim: labels for dim, labels in coordinates(model, k).items() if dim in used},
    )
    groups = {"posterior": posterior}
    if run.statistics:
        groups["sample_stats"] = xr.Dataset(
            {n: (lead, x) for n, x in run.statistics.items()}, coords
        )
    if pointwise:
        table = log_densities(observed, run.theta, lambda densities, rows: densities, n_jobs)
        values = table[observed.places].T.reshape(chains, draws, -1)
        groups["log_likelihood"] = xr.Dataset({"y": ((*lead, "row"), values)}, coords)
        if observed.rows.weights is not None:
            groups["constant_data"] = xr.Dataset({"sample_weight": ("row", observed.rows.weights)})
    return xr.DataTree.from_dict(groups)


def draws_of(model: Model, fit: Array, tree: xr.DataTree) -> Array:
    """θ (chains, draws, components, width) from a result of ``sample``."""
    if not isinstance(tree, xr.DataTree) or "converged" not in tree.attrs:
        raise TypeError(f"Expected a result of bayes.sample, got {type(tree).__name__}.")
    posterior, expected = tree["posterior"], to_named(model, fit)
    for name, x in expected.items():
        if name not in posterior or posterior[name].shape[2:] != x.values.shape:
            raise ValueError(
                f"The posterior is not this mixture's: it lacks {name} of shape {x.values.shape}."
            )
    if tree.attrs.get("family", model.family.name) != model.family.name:
        raise ValueError(
            f"The posterior is not this mixture's: its family is {tree.attrs['family']}."
        )
    return from_named(model, fit, {name: posterior[name].to_numpy() for name in expected})

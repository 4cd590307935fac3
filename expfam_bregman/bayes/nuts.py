"""PyMC's NUTS, started around the fit and told the scale of each parameter."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.initial_point import make_initial_point_fn
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt

from expfam_bregman._types import Array
from expfam_bregman.bayes.export import build
from expfam_bregman.bayes.naming import Named, prefixes, to_named
from expfam_bregman.bayes.observations import Observations
from expfam_bregman.bayes.priors import Variable
from expfam_bregman.threads import thread_count

_STATISTICS = ("diverging", "energy", "lp", "acceptance_rate", "step_size", "tree_depth", "n_steps")


def run(
    observed: Observations,
    found: Mapping[str, Variable],
    edited: pm.Model | None,
    rng: np.random.Generator,
    n_jobs: int | None,
    verbose: bool | None,
    *,
    draws: int,
    chains: int,
    tune: int,
    target_accept: float,
) -> tuple[dict[str, Array], dict[str, Named], dict[str, Array]]:
    """Draws of the mixture's parameters and of the user's own variables, and the statistics."""
    built, starts = build(observed, found, observed.table)
    model = built if edited is None else edited
    ours = to_named(observed.model, observed.fit)
    if absent := ours.keys() - model.named_vars.keys():
        raise ValueError(f"The model has no variable {absent.pop()!r}. Start from to_pymc.")
    free = [variable.name for variable in model.free_RVs]
    own = {*starts, *ours, *(f"{prefix}means" for prefix in prefixes(observed.model))}
    others = [v.name for v in model.free_RVs + model.deterministics if v.name not in own]
    overrides: Any = {name: x for name, x in starts.items() if name in free}
    point = make_initial_point_fn(model=model, overrides=overrides)(0)

    density = model.logp_dlogp_function(ravel_inputs=True, initial_point=point)
    density.set_extra_values(point)
    raveled = DictToArrayBijection.map({v.name: point[v.name] for v in model.continuous_value_vars})
    with np.errstate(all="ignore"):
        center, scales = _survey(lambda q: float(density(q)[0]), raveled.data)
    initial = [
        DictToArrayBijection.rmap(RaveledVars(q, raveled.point_map_info))
        for q in center + 2 * scales * rng.standard_normal((chains, len(center)))
    ]
    with model, _quietly(not verbose):
        step = pm.NUTS(
            potential=QuadPotentialDiagAdapt(len(center), center, scales**2, 10),
            target_accept=target_accept,
            logp_dlogp_func=density,
            initial_point=point,
        )
        trace = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=min(chains, thread_count(n_jobs)),
            step=step,
            initvals=initial,
            var_names=[*ours, *others],
            random_seed=int(rng.integers(2**31)),
            progressbar=sys.stderr.isatty() if verbose is None else bool(verbose),
            compute_convergence_checks=False,
        )
    posterior, statistics = trace["posterior"], trace["sample_stats"]
    return (
        {name: posterior[name].to_numpy() for name in ours},
        {name: Named(posterior[name].dims[2:], posterior[name].to_numpy()) for name in others},
        {name: statistics[name].to_numpy() for name in _STATISTICS},
    )


def _survey(log_density: Callable[[Array], float], start: Array) -> tuple[Array, Array]:
    """Climb to near the mode, finding for each coordinate the step over which the density bends.

    PyMC assumes scales near one, which data in large or small units defeat. The climb also brings
    a probability that was fitted as zero back from the far end of its logit.
    """
    point, steps, height = start.copy(), 0.01 * np.maximum(np.abs(start), 1e-3), log_density(start)
    if not np.isfinite(height):
        raise ValueError("The priors rule out the fitted parameters, so the chains cannot start.")
    for _ in range(40):
        settled = True
        for j in range(len(point)):
            candidates = np.array([point, point])
            candidates[:, j] += steps[j], -steps[j]
            heights = np.fmax([log_density(q) for q in candidates], -np.inf)
            bend = 2 * height - heights.sum()
            settled &= 0.25 < bend < 4 and heights.max() <= height
            if heights.max() > height:
                point, height = candidates[heights.argmax()], heights.max()
            # Across a wall the bend is far from quadratic, so only a small step can be trusted.
            steps[j] /= np.sqrt(np.clip(bend, 1 / 16, 100))
        if settled:
            break
    return point, steps


@contextmanager
def _quietly(quiet: bool) -> Iterator[None]:
    """PyMC's remarks concern draws whose labels are not aligned yet. Ours follow."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR if quiet else level)
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            yield
    finally:
        logger.setLevel(level)

"""One table for several models: maximum likelihood beside cross-validation."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman._types import Array, Seed
from expfam_bregman.bayes.observations import Observations, observe
from expfam_bregman.bayes.pointwise import leave_one_out
from expfam_bregman.bayes.posterior import draws_of, sample
from expfam_bregman.engine.checks import as_generator
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import EXTRAS

_COLUMNS = [
    *("rank", "elpd_loo", "se", "elpd_diff", "se_diff", "p_loo", "pareto_k", "n_high_k"),
    *("log_likelihood", "n_parameters", "bic"),
    *("converged", "r_hat", "ess", "divergences", "sampler"),
]


def compare(
    models: Mapping[str, Mixture],
    X: Any,
    *,
    posteriors: Mapping[str, xr.DataTree] | None = None,
    priors: Mapping[str, Mapping[str, Any]] | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank fitted mixtures of the same columns by how well they predict a left-out observation.

    ``posteriors`` and ``priors`` are by the name of the model; a model without a posterior is
    sampled. ``options`` are those of ``sample``, with ``sample_weight`` and the other values for
    each row. The table has the best model first, and these columns:

    - ``elpd_loo`` and ``se``: the log predictive density by PSIS-LOO. Higher is better.
    - ``elpd_diff`` and ``se_diff``: the paired difference from the best model.
    - ``p_loo``: the effective number of parameters.
    - ``pareto_k`` and ``n_high_k``: the largest k, and for how many observations it is too high.
    - ``log_likelihood``, ``n_parameters`` and ``bic``: of the maximum-likelihood fit.
    - ``converged``, ``r_hat``, ``ess``, ``divergences`` and ``sampler``: of the chains.

    A model whose chains failed comes last, without a ``rank`` or a difference.

    >>> import expfam_bregman as eb
    >>> counts = [[0], [1], [2], [20], [24]] * 8
    >>> models = {k: eb.Mixture(k, "poisson", random_state=0).fit(counts) for k in (1, 2)}
    >>> compare(models, counts, random_state=0, verbose=False)["rank"].to_dict()
    {2: 1, 1: 2}
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict from names to fitted mixtures, with at least one.")
    posteriors, priors = posteriors or {}, priors or {}
    if unknown := (posteriors.keys() | priors.keys()) - models.keys():
        raise ValueError(f"There is no model named {unknown.pop()!r}.")
    per_row = {role: options.pop(role) for role in ("sample_weight", *EXTRAS) if role in options}
    arguments = _arguments(models, per_row)
    observations = {name: observe(m, X, arguments[name]) for name, m in models.items()}
    _require_comparable(observations)

    # Every model gets the same seed, so that its row does not depend on which others are listed.
    seed, records, pointwise = int(as_generator(random_state).integers(2**63)), {}, {}
    options |= {"random_state": seed, "n_jobs": n_jobs, "verbose": verbose}
    for name, mixture in models.items():
        observed, tree = observations[name], posteriors.get(name)
        if tree is None:
            if verbose is None or verbose:
                print(f"Sampling {name!r}.", end=" ", file=sys.stderr)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                tree = sample(mixture, X, priors=priors.get(name), **options, **arguments[name])
        theta = draws_of(observed.model, observed.fit, tree)
        elpd, fitted, shapes = leave_one_out(observed, theta, n_jobs).T
        pointwise[name], w = elpd[observed.places], observed.table.w
        high = shapes > min(0.7, 1 - 1 / np.log10(theta.shape[0] * theta.shape[1]))
        records[name] = {
            **mixture.criteria(X, **arguments[name]),
            **{str(key): value for key, value in tree.attrs.items()},
            "elpd_loo": w @ elpd,
            "se": _standard_error(observed, pointwise[name]),
            "p_loo": w @ (fitted - elpd),
            "pareto_k": shapes.max(),
            "n_high_k": int(w @ high if observed.whole_weights else high.sum()),
            "n_parameters": mixture.n_parameters_,
            "converged": bool(tree.attrs["converged"]),
            "ess": min(tree.attrs["ess_bulk"], tree.attrs["ess_tail"]),
        }
    order = sorted(models, key=lambda n: (not records[n]["converged"], -records[n]["elpd_loo"]))
    for rank, name in enumerate((n for n in order if records[n]["converged"]), 1):
        error = _standard_error(observations[name], pointwise[name] - pointwise[order[0]])
        difference = records[name]["elpd_loo"] - records[order[0]]["elpd_loo"]
        records[name] |= {"rank": rank, "elpd_diff": difference, "se_diff": error}
    table = pd.DataFrame([records[n] for n in order], pd.Index(order, name="model"), _COLUMNS)
    table = table.astype({"rank": "Int64"})
    table.attrs["priors"] = {name: records[name]["priors"] for name in order}
    _warn(table)
    return table


def _arguments(models: Mapping[str, Mixture], per_row: Mapping[str, Any]) -> dict[str, Any]:
    """An extra goes to the models that were fitted with it, or to all if none was."""
    arguments: dict[str, Any] = {name: {} for name in models}
    for role, value in per_row.items():
        users = [
            n for n, m in models.items() if role in getattr(getattr(m, "survey_", 0), "extras", ())
        ]
        for name in users or models:
            arguments[name][role] = value
    return arguments


def _outcomes(observed: Observations) -> dict[Any, str]:
    """For each column, what kind of number its likelihood is."""
    kinds: dict[Any, str] = {}
    censored = np.any(observed.rows.extras.get("censored", False))
    for part in observed.model.parts:
        part.family.require_normalized("compare")
        kind = "a mass function" if part.family.discrete else "a density"
        kind += " given each row's total" * part.family.given_total
        kind += " with censoring" * bool(censored and "censored" in part.family.extras)
        kinds |= dict.fromkeys(part.columns.names, kind)
    return kinds


def _require_comparable(observations: Mapping[str, Observations]) -> None:
    (first, ours), *rest = observations.items()
    expected = _outcomes(ours)
    for name, theirs in rest:
        pair, kinds = f"{first!r} and {name!r} cannot be ranked together", _outcomes(theirs)
        if kinds.keys() != expected.keys():
            raise ValueError(f"{pair}: they model the columns {[*expected]} and {[*kinds]}.")
        for column, kind in kinds.items():
            if kind != expected[column]:
                raise ValueError(
                    f"{pair}: for column {column!r}, one is {expected[column]} and the other "
                    f"{kind}."
                )
        if not np.array_equal(ours.rows.w, theirs.rows.w):
            raise ValueError(f"{pair}: they weight the rows differently. Pass sample_weight=.")


def _standard_error(observed: Observations, values: Array) -> float:
    """Of the weighted total of a value for each row."""
    w = observed.rows.w
    squares = np.square(values - np.average(values, weights=w))
    n, total = (w.sum(), w @ squares) if observed.whole_weights else (len(w), w * w @ squares)
    return float(np.sqrt(total * n / max(n - 1, 1)))


def _warn(table: pd.DataFrame) -> None:
    if failed := table.index[~table["converged"]].tolist():
        warnings.warn(
            f"The chains of {', '.join(map(repr, failed))} did not converge, so the table gives no "
            "rank there. Use fewer components, or raise draws.",
            ConvergenceWarning,
            stacklevel=3,
        )
    if shaky := table.index[table["converged"] & (table["n_high_k"] > 0)].tolist():
        warnings.warn(
            f"Pareto k is too high under {', '.join(map(repr, shaky))}: a few observations sway "
            "the posterior so much that elpd_loo is probably too optimistic. See n_high_k.",
            stacklevel=3,
        )

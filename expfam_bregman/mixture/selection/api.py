"""Choose the noise model and the number of components in one call."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from expfam_bregman._types import Seed
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.checks import check_choice, check_count
from expfam_bregman.engine.identifiers import left_out
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.tables import for_many_fits, peek
from expfam_bregman.families import registry
from expfam_bregman.families.base import Family
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.selection import account
from expfam_bregman.mixture.selection import candidates as menus
from expfam_bregman.mixture.selection.contest import Contest, Place
from expfam_bregman.mixture.selection.entrants import COLLAPSED, Rules
from expfam_bregman.mixture.selection.held_out import cross_validate, ranked
from expfam_bregman.mixture.selection.jobs import Watch
from expfam_bregman.mixture.selection.result import Selection, listing
from expfam_bregman.mixture.selection.variables import examine
from expfam_bregman.threads import serial_blas


class SelectionWarning(UserWarning):
    """A column was left out, or the chosen count is at the edge of the range searched."""


def select(
    X: Any,
    families: Iterable[Family | str] | Family | str | None = None,
    n_components: Iterable[int] | int = range(1, 7),
    random_state: Seed = None,
    *,
    columns: Iterable[Any] | str | None = None,
    sample_weight: PerRow = None,
    exposure: PerRow = None,
    trials: PerRow = None,
    censored: PerRow = None,
    criterion: str = "bic",
    cv: int | None = None,
    n_init: int | str = "auto",
    n_jobs: int | None = None,
    verbose: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Selection:
    """Find the family for each column, and the number of components, that describe a table best.

    Where a density competes with a mass function, it is integrated over the interval that each
    value stands for. A collapsed fit never wins. Identifiers, dates, constants and linear functions
    of other columns are left out, with a warning, unless you name the ``columns``. On few rows, a
    lead must also outlast the term of the corrected AIC.

    Parameters
    ----------
    X : array, sparse matrix or data frame (n, d), or one column (n,)
    families : names, families or Products
        By default, every registered family that a column's values allow. A family takes each
        column that it can, and a ``Product`` is fitted as it stands.
    n_components : the counts to try, or one count
    columns : names of a frame's columns, or numbers of an array's
        Model exactly these, even if one looks like an identifier. A constant among them, or a
        linear function of the others, is refused.
    sample_weight, exposure, trials, censored, checkpoint : as in ``Mixture.fit``
    criterion : "bic", "aic", "icl" or "held_out"
        "held_out" takes the simplest model within one standard error of the best.
    cv : int
        The number of folds for held-out likelihoods. "held_out" uses 5 unless told.
    random_state, n_init, n_jobs, verbose : as in ``Mixture``

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> s = select(rng.poisson(rng.choice([2, 15], 1000)), random_state=0)
    >>> s.families, s.n_components, s.divergence.name
    ({0: 'poisson'}, 2, 'kl')
    """
    check_choice(criterion, "criterion", ("bic", "aic", "icl", "held_out"))
    n_folds = check_count(cv, "cv", 2) if cv is not None else 5 * (criterion == "held_out")
    starts = None if n_init == "auto" else check_count(n_init, "n_init")
    counts, asked, saved = _counts(n_components), _families(families), Checkpoint(checkpoint)
    X, rng = for_many_fits(X), saved.generator(random_state, {"select": n_init})
    per_row = {"sample_weight": sample_weight, "exposure": exposure}
    per_row |= {"trials": trials, "censored": censored}

    with Progress("select", verbose) as progress, serial_blas(), saved:
        listed = menus.listed_columns(asked, tuple(peek(X, "select").columns)) if asked else None
        if listed is not None and columns is not None:
            raise ValueError("A Product lists its own columns. Pass either it or columns.")
        menu = menus.Menu(examine(X, per_row, listed, columns, rng, n_jobs), asked)
        candidates, notes = menu.candidates()
        if not candidates:
            raise ValueError(" ".join(["No family fits.", *notes]))
        rules = Rules(
            steps=menus.recording_steps(menu.variables, candidates),
            with_totals=len({candidate.given_totals for candidate in candidates}) > 1,
            slack=0.001 if asked else 0.02,
            seed=int(rng.integers(2**31)),
            n_init=starts,
            n_jobs=n_jobs,
            watch=Watch(),
            checkpoint=saved,
        )
        contest = Contest(menu, counts, criterion, rules, progress)
        contest.run(X, per_row, candidates)
        places = _require_winner(contest)
        held_out = cross_validate(contest, places, n_folds) if n_folds else None
        if held_out is not None and criterion == "held_out":
            places, held_out = ranked(places, held_out)
        best = _fitted(places[0], Mixture(n_init=n_init, n_jobs=n_jobs, verbose=verbose))

    winner, k = places[0]
    variables, chosen = menu.variables, winner.candidate.by_column
    edge = account.edge(contest, places[0])
    alerts = [*left_out(variables.left_out, listing).values(), *edge]
    for alert in alerts:
        warnings.warn(alert, SelectionWarning, stacklevel=2)
    fitting.warn_defects(winner.data.model, winner.entries[k].outcome)
    notes += list(contest.refusals.values()) if asked else []
    return Selection(
        best,
        account.table(contest, places, held_out),
        criterion,
        {name: family.name for name, family in zip(variables.columns.names, chosen, strict=True)},
        dict(variables.left_out),
        bool(edge),
        (*alerts, *notes, *account.remarks(contest, places)),
    )


def _counts(n_components: Any) -> list[int]:
    listed = n_components if isinstance(n_components, Iterable) else [n_components]
    counts = sorted({check_count(k, "n_components") for k in listed})
    if not counts:
        raise ValueError("n_components is empty. Pass counts such as range(1, 7).")
    return counts


def _families(families: Any) -> list[Family] | None:
    if families is None:
        return None
    listed = [families] if isinstance(families, str | Family) else families
    asked = [registry.family(family) for family in listed]
    if not asked:
        raise ValueError("families is empty. Pass None to try all that the values allow.")
    for family in asked:
        family.require_normalized("select")
    return asked


def _require_winner(contest: Contest) -> list[Place]:
    if not contest.entrants:
        raise ValueError(next(iter(contest.refusals.values())))
    if not (places := contest.places()):
        raise ValueError(f"X has too few distinct rows for {contest.counts[0]} components.")
    if places[0][0].entries[places[0][1]].state == COLLAPSED:
        raise ValueError(
            "Every fit collapsed onto a few values. Include fewer components, or other families."
        )
    return places


def _fitted(place: Place, model: Mixture) -> Mixture:
    entrant, k = place
    model.set_params(n_components=k, family=entrant.data.model.family)
    model.set_params(random_state=entrant.rules.seed).adopt(
        entrant.data, entrant.entries[k].outcome
    )
    return model

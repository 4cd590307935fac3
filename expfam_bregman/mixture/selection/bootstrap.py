"""The parametric bootstrap likelihood-ratio test for the number of components."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from expfam_bregman._types import Array, Seed
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.checks import as_generator, check_count, refuse_lazy
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.replicates import Replicator
from expfam_bregman.mixture.selection.jobs import Watch, run_jobs
from expfam_bregman.threads import serial_blas

MAX_CELLS = 20_000_000


@dataclass(frozen=True, eq=False)
class LikelihoodRatioTest:
    """``statistic`` is twice the gain in log-likelihood, and ``simulated`` its null draws."""

    n_components: int
    alternative: int
    statistic: float
    p_value: float
    simulated: Array = field(repr=False)

    def __str__(self) -> str:
        return (
            f"{self.n_components} against {self.alternative} components: likelihood ratio "
            f"{self.statistic:.2f}, p = {self.p_value:.3g} from {len(self.simulated)} simulations"
        )


def bootstrap_lrt(
    model: Mixture,
    X: Any,
    alternative: int | None = None,
    *,
    n_boot: int = 199,
    sample_weight: PerRow = None,
    n_init: int = 8,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    **extras: PerRow,
) -> LikelihoodRatioTest:
    """Test a fitted mixture's count against a larger one, by default one more, on its rows ``X``.

    The ratio is not χ² here, so its distribution is simulated from the fitted model, with the
    table's own gaps, exposures, trials, row totals and censoring. The real and the simulated
    tables get the same search of ``n_init`` starts. The p-value is at least 1/(n_boot + 1).

    >>> X = np.random.default_rng(0).poisson([2, 9] * 100)[:, None]
    >>> bootstrap_lrt(Mixture(1, "poisson").fit(X), X, n_boot=19, random_state=0).p_value
    0.05
    """
    refuse_lazy(X, "bootstrap_lrt")
    bound, k = model.model_, len(model.weights_)
    alternative = check_count(k + 1 if alternative is None else alternative, "alternative", k + 1)
    n_boot, n_init = check_count(n_boot, "n_boot"), check_count(n_init, "n_init")
    source = model.read(X, sample_weight=sample_weight, **extras)
    rng, watch = as_generator(random_state), Watch()
    data = fitting.read(bound.family, bound.columns, source, rng)
    survey = data.model.survey
    if not survey.whole_weights:
        raise ValueError("bootstrap_lrt simulates rows, so sample_weight must be whole numbers.")
    if survey.total * len(survey) > MAX_CELLS:
        raise ValueError(
            f"Simulating {survey.total * len(survey):,.0f} cells is above the limit of "
            f"{MAX_CELLS:,}. Test on a sample of the rows, or compare by BIC."
        )
    rows = Block.join(list(source.map(Block.counted)))
    rows = replace(rows[np.repeat(np.arange(len(rows)), rows.w.astype(int))], weights=None)
    replicator = Replicator(bound, rows)
    if len(replicator.limits) > 1:
        raise ValueError("Censoring can be simulated for only one column of times.")
    settings = Settings(k, n_init, 1e-3 / survey.total, 200, True, n_jobs, watch)

    def replicate(own: np.random.Generator) -> float:
        drawn = replicator.observed(model.theta_, own)
        table = Source.of(replace(drawn, X=np.ascontiguousarray(drawn.X)), 1 << 16, n_jobs)
        read = fitting.read(bound.family, bound.columns, table, own)
        return _ratio(read, settings, alternative, own)

    with Progress("bootstrap_lrt", verbose) as progress, serial_blas():
        statistic, simulated = _ratio(data, settings, alternative, rng), []
        for ratio in run_jobs(replicate, rng.spawn(n_boot), data.rows, n_jobs, watch):
            simulated.append(ratio)
            progress.update(len(simulated))
    # Ratios that differ by less than the search resolves are ties, which count against rejecting.
    p_value = (1 + sum(ratio >= statistic - 0.01 for ratio in simulated)) / (1 + n_boot)
    return LikelihoodRatioTest(k, alternative, statistic, p_value, np.array(simulated))


def _ratio(
    data: fitting.Data, settings: Settings, alternative: int, rng: np.random.Generator
) -> float:
    """Fits are taken at their merit, so that a collapsed component is no evidence."""
    survey, most = data.model.survey, len(data.rows) if data.complete else alternative
    counts = [1, min(settings.k, most), min(alternative, most)]
    fits = {k: fitting.fit(data, None, replace(settings, k=k), rng).fit for k in sorted({*counts})}
    judge = Judge(data.model, fits[1])
    single, null, larger = (judge.merit(fits[k], survey.n_observations)[0] for k in counts)
    return float(max(0.0, 2 * survey.total * (larger - max(null, single))))

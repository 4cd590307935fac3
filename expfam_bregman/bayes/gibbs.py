"""Gibbs chains: share the rows out among the components, then draw from the conjugate posterior."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.bayes import kernels
from expfam_bregman.bayes.conjugate import origins, tabulate
from expfam_bregman.bayes.gaps import drawn_sums
from expfam_bregman.bayes.observations import Observations
from expfam_bregman.bayes.priors import Variable
from expfam_bregman.engine.blocks import HELD_BYTES, Source, spans
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.threads import ordered_map
from expfam_bregman.mixture.sweep import Plan, Rows, row_cost

_TILE = 256
_OVERHEAD = 1e5  # Nanoseconds of Python in a sweep of one chain, outside the compiled loop.
_BETWEEN_REPORTS = 2e8


def obstacle(observed: Observations, variables: Mapping[str, Variable]) -> str | None:
    """Why Gibbs cannot sample this posterior, if it cannot."""
    if not observed.whole_weights:
        return "the weights are not whole numbers"
    others = [name for name, variable in variables.items() if not variable.conjugate]
    return f"the prior of {' and '.join(others)} is not conjugate" if others else None


class Chains:
    """Chains that start around the fit. Their state is the sums of the rows' features.

    While the features fit in memory and all scores are linear, a chain runs in one compiled loop.
    Otherwise each sweep is a pass of the mixture's own ``Plan``, with the chains as its starts.
    """

    def __init__(
        self,
        observed: Observations,
        variables: Mapping[str, Variable],
        n_chains: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        model, table, fit = observed.model, observed.table, observed.fit
        self.model, self.n_jobs, self.shape = model, n_jobs, fit.shape
        self.tables, self.rngs = tabulate(model, variables), rng.spawn(n_chains)
        # Rows are cut alike for any number of threads, and each piece has its own generator.
        pieces = spans(len(table), max(_TILE, (1 << 18) // (n_chains * len(fit))))
        streams = zip(pieces, rng.spawn(len(pieces)), strict=True)
        parts = [(Rows(model, table[piece]), stream) for piece, stream in streams]
        self.source = Source(parts, len(table), n_jobs=n_jobs)
        plan = self._allocate(np.repeat(fit[None], n_chains, axis=0))
        # A quarter of the evidence doubles the spread, but a small component must not get lost.
        least = 20 + 2 * len(model.columns)
        self.sums *= np.clip(least / np.maximum(self.sums[..., :1], 1), 0.25, 1)

        draws = np.where(table.w == 1, 1.0, np.minimum(5 + table.w, 40)).sum()
        self.cost = len(fit) * (len(table) * row_cost(model) / 2 + 2 * draws + 60 * model.width)
        self.tiles = None
        held = 8 * len(table) * self.sums.shape[-1] <= HELD_BYTES and model.survey.density > 0.05
        if held and plan.is_linear.all():
            self.tiles = _tiled(Rows(model, table), self.sums.shape[-1])
        else:
            self.cost += _OVERHEAD

    def run(self, draws: int, thin: int, progress: Progress) -> Array:
        """The next draws of θ, (chains, draws, components, width), ``thin`` sweeps apart."""
        out = np.empty((len(self.rngs), draws, *self.shape))
        for span in spans(draws, int(_BETWEEN_REPORTS / (self.cost * thin))):
            if self.tiles is None:
                for sweep in range(span.start * thin, span.stop * thin):
                    self._sweep(out[:, sweep // thin])
            else:
                job = partial(self._run_compiled, out[:, span], thin)
                list(ordered_map(job, range(len(out)), self.n_jobs))
            progress.update(span.stop)
        return out

    def _state(self, chain: int) -> tuple[Array, ...]:
        tables = self.tables
        return tables.steps, tables.factors, tables.prior, self.origin[chain], self.sums[chain]

    def _run_compiled(self, out: Array, thin: int, chain: int) -> None:
        assert self.tiles is not None
        kernels.chain(*self.tiles, *self._state(chain), out[chain], thin, self.rngs[chain])

    def _sweep(self, theta: Array) -> None:
        for chain, rng in enumerate(self.rngs):
            kernels.update(*self._state(chain), theta[chain], np.empty(self.sums.shape[1:]), rng)
        self._allocate(theta)

    def _allocate(self, theta: Array) -> Plan:
        with np.errstate(all="ignore"):
            plan = Plan(self.model, self.model.constrain(theta))
        self.sums, self.origin = self.source.total(partial(_allocated, plan)), origins(plan)
        return plan


def _allocated(plan: Plan, part: tuple[Rows, np.random.Generator]) -> Array:
    rows, rng = part
    with np.errstate(all="ignore"):
        shares, space = plan.scores(rows), np.zeros((3, len(rows.w)))
        for scores in shares:
            kernels.allocate(scores, rows.w.copy(), space, rng)
        return drawn_sums(plan, rows, shares, rng)


def _tiled(rows: Rows, n_features: int) -> tuple[Array, Array]:
    pieces = spans(len(rows.w), _TILE)
    width = -(-len(rows.w) // len(pieces))
    tiles, counts = np.zeros((len(pieces), n_features, width)), np.zeros((len(pieces), width))
    parts = map(rows.features, range(len(rows.parts)))
    features = np.vstack([part.scores(np.eye(len(part.recipe))) for part in parts])
    for tile, own, piece in zip(tiles, counts, pieces, strict=True):
        n = piece.stop - piece.start
        tile[:, :n], own[:n] = features[:, piece], rows.w[piece]
    return tiles, counts

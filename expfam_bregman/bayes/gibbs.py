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
from expfam_bregman.bayes.updates import update
from expfam_bregman.engine.blocks import HELD_BYTES, Source
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.sweep import Plan, Rows, row_cost
from expfam_bregman.threads import ordered_map, spans

_TILE = 256
_BANK = 512
_MOST_SUMS = 400  # With more, two states' posteriors hardly ever overlap, and no jump is accepted.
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

        # Estimates, in nanoseconds, so that the clock has no say in a seeded result.
        self._scoring = len(fit) * (len(table) * row_cost(model) / 2 + 60 * model.width)
        self._sharing = len(fit) * (len(table) + 2 * np.minimum(table.w[table.w > 1], 35).sum())
        self.bank = self._visited = np.zeros((self.sums[0].size + 1, 0))
        self.acceptance, self.tiles = 0.0, None
        held = 8 * len(table) * self.sums.shape[-1] <= HELD_BYTES and model.survey.density > 0.05
        if held and all(plan.is_linear):
            self.tiles = _tiled(Rows(model, table), self.sums.shape[-1])

    @property
    def cost(self) -> float:
        """Of one sweep of one chain."""
        jumps = (1 + kernels.JUMPS) * (self._scoring + self.bank.size / 4) if self.bank.size else 0
        return self._scoring + self._sharing + jumps + _OVERHEAD * (self.tiles is None)

    def learn(self) -> None:
        """From now on, propose jumps from a sample of the states that were noted.

        It favours outlying ones, since a chain sticks wherever the proposal is too thin.
        """
        states = self._visited
        if states.size:
            away = states[:-1] - states[:-1].mean(axis=1, keepdims=True)
            squares = away**2 / np.maximum(np.mean(away**2, axis=1, keepdims=True), 1e-300)
            ends = np.cumsum(1 + squares.max(axis=0) ** 2 / 8)
            chosen = np.searchsorted(ends, (np.arange(_BANK) + 0.5) * ends[-1] / _BANK)
            self.bank = np.ascontiguousarray(states[:, chosen])

    def forget(self) -> None:
        self.bank = np.zeros((len(self.bank), 0))

    def run(self, draws: int, thin: int, progress: Progress, note: bool = False) -> Array:
        """The next draws of θ, (chains, draws, components, width), ``thin`` sweeps apart."""
        out, accepted, visited = np.zeros((len(self.rngs), draws, *self.shape)), 0, []
        for span in spans(draws, int(_BETWEEN_REPORTS / (self.cost * thin))):
            if self.tiles is None:
                for sweep in range(span.start * thin, span.stop * thin):
                    self._sweep(out[:, sweep // thin])
            else:
                job = partial(self._run_compiled, out[:, span], thin, note)
                for count, states in ordered_map(job, range(len(out)), self.n_jobs):
                    accepted += count
                    visited.append(states)
            progress.update(span.stop)
        self.acceptance = accepted / (len(out) * draws * thin * kernels.JUMPS)
        self._visited = np.hstack([self._visited, *visited])
        return out

    def _state(self, chain: int) -> tuple[Array, ...]:
        tables = self.tables
        return tables.steps, tables.factors, tables.prior, self.origin[chain], self.sums[chain]

    def _run_compiled(self, out: Array, thin: int, note: bool, chain: int) -> tuple[int, Array]:
        assert self.tiles is not None
        visited = np.empty((len(self.bank), out.shape[1] * (note and len(self.bank) <= _MOST_SUMS)))
        arguments = *self.tiles, *self._state(chain), self.bank, out[chain], visited
        return kernels.chain(*arguments, thin, self.rngs[chain]), visited

    def _sweep(self, theta: Array) -> None:
        for chain, rng in enumerate(self.rngs):
            unused = np.empty(self.sums.shape[1:])
            update(*self._state(chain), theta[chain], unused, False, rng)
        self._allocate(theta)

    def _allocate(self, theta: Array) -> Plan:
        with np.errstate(all="ignore"):
            plan = Plan(self.model, self.model.constrain(theta))
        self.sums, self.origin = self.source.total(partial(_allocated, plan)), origins(plan)
        return plan


def _allocated(plan: Plan, part: tuple[Rows, np.random.Generator]) -> Array:
    rows, rng = part
    with np.errstate(all="ignore"):
        shares, space = plan.scores(rows), np.zeros((2, len(rows.w)))
        for scores in shares:
            kernels.allocate(scores, rows.w.copy(), space, rng)
        return drawn_sums(plan, rows, shares, rng)


def _tiled(rows: Rows, n_features: int) -> tuple[Array, Array]:
    pieces = spans(len(rows.w), _TILE)
    # The product of a tile takes up to two lines of sixteen rows at a time.
    width = -(-len(rows.w) // (32 * len(pieces))) * 32
    tiles, counts = np.zeros((len(pieces), n_features, width)), np.zeros((len(pieces), width))
    parts = map(rows.features, range(len(rows.parts)))
    features = np.vstack([part.scores(np.eye(len(part.recipe))) for part in parts])
    for tile, own, piece in zip(tiles, counts, pieces, strict=True):
        n = piece.stop - piece.start
        tile[:, :n], own[:n] = features[:, piece], rows.w[piece]
    return tiles, counts

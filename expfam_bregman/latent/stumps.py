"""Rounds of boosting on binned rows: a backward step, then a few stumps for each class."""

from dataclasses import dataclass

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Run
from expfam_bregman.engine.fused import share_out
from expfam_bregman.engine.jit import kernel
from expfam_bregman.latent.scores import memberships

RACE_ROWS = 5_000


@dataclass(frozen=True)
class Ensemble:
    """Class weights, and each class's probabilities of the bins, (k, d, n_bins).

    ``counts`` holds the shares of the data that the model's memberships put in those bins, and
    ``stumps`` the feature, bin and weight that each round chose for each class.
    """

    weights: Array
    tables: Array
    counts: Array
    stumps: tuple[Array, ...]
    objective: float


class Booster:
    """Binned columns, (d, n), with the rows' shares of the weight and marginals q₀, (d, n_bins).

    ``pseudo`` is the share of one row: each class gets as much from q₀.
    """

    def __init__(self, bins: Array, shares: Array, marginals: Array, pseudo: float) -> None:
        self.bins, self.shares = np.ascontiguousarray(bins), shares
        self.marginals, self.pseudo = marginals, pseudo

    def start(self, memberships: Array) -> Ensemble:
        """Fit the first stumps to fixed memberships, which the empty model would wipe out."""
        mass = np.ascontiguousarray(memberships.T * self.shares)
        counts = _count(self.bins, mass, self.pseudo * self.marginals)
        tables = np.repeat(self.marginals[None], len(counts), axis=0)
        return self._grow(tables, counts, (), 2 * len(self.marginals))

    def step(self, model: Ensemble) -> Ensemble:
        """The forward step, in part: more columns get more stumps for each pass over the rows."""
        n_stumps = len(self.marginals) // 4 + 1
        return self._grow(model.tables.copy(), model.counts, model.stumps, n_stumps)

    def evaluate(self, weights: Array, tables: Array, stumps: tuple[Array, ...]) -> Ensemble:
        """The backward step, and minus the mean log-likelihood with its pseudo-observations."""
        scores = joint(self.bins, weights, tables)
        log_totals = share_out(scores[None], self.shares)[0]
        prior = _log_prior(weights, tables, self.marginals)
        counts = _count(self.bins, scores, self.pseudo * self.marginals)
        objective = -float(self.shares @ log_totals) - self.pseudo * prior
        return Ensemble(weights, tables, counts, stumps, objective)

    def choose(self, runs: list[Run[Ensemble]], points: Array) -> Run[Ensemble]:
        """The run with the most compact clusters, among those within sampling error of the best.

        With few columns, quite different clusterings can describe the same density.
        """
        noise = np.sqrt(2 * runs[0].state.tables.size) * max(self.pseudo, 1 / RACE_ROWS)
        best = min(run.state.objective for run in runs)

        def spread_of_centers(run: Run[Ensemble]) -> float:
            mass = (
                memberships(joint(self.bins, run.state.weights, run.state.tables)).T * self.shares
            )
            return np.sum((mass @ points) ** 2 / mass.sum(axis=1, keepdims=True))

        tied = [run for run in runs if run.state.objective <= best + noise]
        return max(tied, key=spread_of_centers)

    def _grow(self, tables: Array, counts: Array, stumps: tuple[Array, ...], n: int) -> Ensemble:
        weights, added = _add_stumps(tables, counts, n)
        return self.evaluate(weights, tables, (*stumps, added))


@kernel
def joint(bins: Array, weights: Array, tables: Array) -> Array:
    """log q(y, k), with a row for each class."""
    scores, logs = np.empty((len(weights), bins.shape[1])), np.empty(tables.shape[2])
    for k in range(len(weights)):
        own, level = scores[k], np.log(weights[k])
        for i in range(len(own)):
            own[i] = level
        for j in range(len(bins)):
            for b in range(len(logs)):  # Zeros pad the columns that have fewer bins.
                logs[b] = np.log(tables[k, j, b]) if tables[k, j, b] > 0 else 0.0
            for i in range(len(own)):
                own[i] += logs[bins[j, i]]
    return scores


@kernel
def _log_prior(weights: Array, tables: Array, marginals: Array) -> float:
    total = 0.0
    for k in range(len(weights)):
        total += np.log(weights[k])
        for j in range(len(marginals)):
            for b in range(marginals.shape[1]):
                if tables[k, j, b] > 0:
                    total += marginals[j, b] * np.log(tables[k, j, b])
    return total


@kernel
def _count(bins: Array, mass: Array, pseudo: Array) -> Array:
    counts = np.empty((len(mass), *pseudo.shape))
    for k in range(len(mass)):
        for j in range(len(bins)):
            for b in range(pseudo.shape[1]):
                counts[k, j, b] = pseudo[j, b]
        # With the columns innermost, successive additions never wait for the same bin.
        for i in range(mass.shape[1]):
            for j in range(len(bins)):
                counts[k, j, bins[j, i]] += mass[k, i]
    return counts


@kernel
def _add_stumps(tables: Array, counts: Array, n_stumps: int) -> tuple[Array, Array]:
    """Give each class the stump on which it is furthest from its data, and close that gap.

    Changes ``tables``. Returns the classes' weights, and each stump's column, bin and weight.
    """
    n_classes, d, n_bins = tables.shape
    weights, stumps = np.zeros(n_classes), np.empty((n_classes, n_stumps, 3))
    best, above = np.empty((d, 4)), np.empty((2, n_bins))
    for k in range(n_classes):
        for b in range(n_bins):
            weights[k] += counts[k, 0, b]
        for j in range(d):
            _best_cut(counts[k, j], weights[k], tables[k, j], above, best[j])
        for s in range(n_stumps):
            j = int(np.argmax(best[:, 0]))
            cut, lower, upper = best[j, 1], best[j, 2], best[j, 3]
            for b in range(n_bins):
                tables[k, j, b] *= lower if b <= cut else upper
            stumps[k, s, 0], stumps[k, s, 1], stumps[k, s, 2] = j, cut, np.log(lower / upper)
            _best_cut(counts[k, j], weights[k], tables[k, j], above, best[j])
    return weights / weights.sum(), stumps


@kernel
def _best_cut(counts: Array, mass: float, table: Array, above: Array, best: Array) -> None:
    """Leave in ``best`` the gain, the cut, and the factors below and above it."""
    wanted = present = 0.0
    for b in range(len(table) - 1, -1, -1):  # Each side is its own sum, so small ones keep digits.
        above[0, b], above[1, b] = wanted, present
        wanted, present = wanted + counts[b] / mass, present + table[b]
    best[0], wanted, present = -np.inf, 0.0, 0.0
    for b in range(len(table)):
        if above[0, b] == 0:  # A stump needs weight on both of its sides.
            break
        wanted, present = wanted + counts[b] / mass, present + table[b]
        lower, upper = wanted / present, above[0, b] / above[1, b]
        gain = wanted * np.log(lower) + above[0, b] * np.log(upper)
        if gain > best[0]:
            best[0], best[1], best[2], best[3] = gain, b, lower, upper

"""The loss of every row in every cluster.

A cluster offers a *profile*, the part of θ that its rows share. A row's own terms are fitted anew
to each profile, so it may move to a cluster whose level differs from its own. The loss is
Σ w·[φ(x) + φ*(θ) − x·θ], in which the data meet θ in one matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.canonical import sparse_rows
from expfam_bregman.convex.generators import Entropy, Square
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.roots import solve_increasing
from expfam_bregman.engine.jit import kernel
from expfam_bregman.factor.cocluster.kernels import NEARLY_ZERO
from expfam_bregman.factor.cocluster.model import Basis, Detail, Terms
from expfam_bregman.factor.cocluster.table import Sums, Table, Weights, classes
from expfam_bregman.factor.inputs import stored
from expfam_bregman.threads import ordered_map, spans

_BLOCK_ENTRIES = 2**17


@dataclass(frozen=True)
class Scores:
    """Losses (n, k), their rounding error (n,), and for each row term its best values (n, k)."""

    losses: Array
    rounding: Array
    levels: list[Array]


@dataclass(frozen=True)
class Scorer:
    """``typical`` is an interior mean of the data. A loss that is less than ``cancellation`` of
    its terms is recomputed entry by entry."""

    typical: float
    cancellation: float
    accuracy: float
    n_jobs: int | None

    def __call__(
        self, table: Table, across: Sums, columns: Array, basis: Basis, terms: Terms
    ) -> Scores:
        """Score the rows, given their sums ``across`` the clusters that label the ``columns``."""
        generator, (n, count) = table.generator, across.total.shape
        if basis.columns:
            profiles = self._finite(generator, terms.profiles(columns))
            weights, linear = table.weights, table.sums @ profiles.T
        else:
            profiles = self._finite(generator, terms.blocks)
            weights, linear = Weights(n, None, across.weight), across.total @ profiles.T

        levels, fit = [], _LEVELS.get(type(generator), self._solve_levels)
        if not basis.rows:
            convex = _fixed_costs(generator, weights, profiles)
        elif basis.rows == Detail.OVERALL:
            convex, level = fit(generator, weights, profiles, table.margins)
            levels.append(level)
        else:
            convex = np.zeros(linear.shape)
            for cluster in range(count):
                inside = np.flatnonzero(columns == cluster)
                sums = Sums(across.total[:, [cluster]], across.weight[:, [cluster]])
                costs, level = fit(generator, weights.of_columns(inside), profiles[:, inside], sums)
                convex += costs
                levels.append(level)

        potential, size = table.potential
        losses = convex - linear
        losses += potential[:, None]
        np.maximum(losses, 0.0, out=losses)
        best = np.arange(n), losses.argmin(axis=1)
        size = size + np.abs(linear[best])
        blank = is_blank(table, basis)
        losses[blank], size[blank] = 0.0, 0.0
        doubtful = np.flatnonzero(losses[best] < self.cancellation * size)
        if 0 < len(doubtful) * len(columns) <= max(2**22, 20 * stored(table.sums).size):
            profiles = profiles if basis.columns else profiles[:, columns]
            losses[doubtful] = self._entrywise(table, doubtful, columns, profiles, levels)
            size[doubtful] = np.sqrt(size[doubtful]) * np.sqrt(losses[doubtful].min(axis=1))
        return Scores(losses, 1e-14 * size, levels)

    def best_clusters(self, table: Table, columns: Array, basis: Basis, terms: Terms) -> Array:
        """The best cluster for each row. Where losses are linear, only near ties are scored."""
        labels = np.empty(table.shape[0], np.intp)
        rows: Any = slice(None)
        if (planes := self._planes(table, columns, basis, terms)) is not None:
            slopes, intercepts = planes
            X, size = table.data, stored(table.data).size + slopes.shape[1] * len(labels)

            def fill(span: slice) -> None:
                part = sparse_rows(X, span) if sparse.issparse(X) else X[span]
                _clear_winners(part @ slopes, intercepts, labels[span])

            at_once = max(64, 8 * _BLOCK_ENTRIES * len(labels) // size)
            list(ordered_map(fill, spans(len(labels), at_once), self.n_jobs))
            if labels.min() >= 0:
                return labels
            rows = np.flatnonzero(labels < 0)
            table = table.of_rows(rows, table.u[rows])
        across = table.pooled(columns, terms.blocks.shape[1])
        labels[rows] = self(table, across, columns, basis, terms).losses.argmin(axis=1)
        return labels

    def _planes(
        self, table: Table, columns: Array, basis: Basis, terms: Terms
    ) -> tuple[Array, Array] | None:
        """Slopes (d, k) and intercepts, if a row loses intercept − x·slope, plus a constant."""
        generator, v = table.generator, table.v
        is_linear = not basis.rows or (basis.rows == Detail.OVERALL and type(generator) in _LEVELS)
        if not (is_linear and table.is_product and v.any()):
            return None
        profiles, weights = self._finite(generator, terms.profiles(columns)), Weights(1, v, None)
        if basis.rows:  # A row's level is that of any other row, plus the same in every cluster.
            sums = Sums(np.array([[self.typical * v.sum()]]), np.array([[v.sum()]]))
            profiles = profiles + _LEVELS[type(generator)](generator, weights, profiles, sums)[1].T
        intercepts = _fixed_costs(generator, weights, profiles)[0].copy()
        return np.ascontiguousarray((profiles * v).T), intercepts

    def _finite(self, generator: Separable, profiles: Array) -> Array:
        finite = np.isfinite(profiles)
        if finite.all():
            return profiles
        ends = np.array([generator.domain.low, generator.domain.high])
        with np.errstate(all="ignore"):
            near = ends + NEARLY_ZERO * (self.typical - ends)
            near = np.where(near == ends, np.nextafter(ends, self.typical), near)
            centre, low, high = generator.gradient(np.r_[self.typical, near])
        least = profiles.min(where=finite, initial=centre)
        most = profiles.max(where=finite, initial=centre)
        return np.nan_to_num(
            profiles, nan=centre, neginf=least + low - centre, posinf=most + high - centre
        )

    def _entrywise(
        self, table: Table, rows: Array, columns: Array, profiles: Array, levels: list[Array]
    ) -> Array:
        generator, dual = table.generator, table.generator.conjugate

        def losses(rows: Array) -> Array:
            x, w = (part[:, None] for part in table.dense_rows(rows))
            natural = profiles[None]
            if levels:
                own = np.stack([level[rows] for level in levels], axis=-1)
                natural = natural + (own if len(levels) == 1 else own[..., columns])
            with np.errstate(all="ignore"):
                inside = dual.domain.interior.contains(natural) | np.isinf(natural)
                means = dual.gradient(np.where(inside, natural, dual.domain.inner_point))
                gaps = np.where(inside, generator.bregman(x, means), np.inf)
                return np.where(w > 0, w * np.where(np.isnan(gaps), np.inf, gaps), 0.0).sum(axis=2)

        parts = _split(rows, profiles.size)
        return np.concatenate(list(ordered_map(losses, parts, self.n_jobs)))

    def _solve_levels(
        self, generator: Separable, weights: Weights, profiles: Array, sums: Sums
    ) -> tuple[Array, Array]:
        """The general case of ``_LEVELS``. Under shared weights, equals are solved for once."""
        n, width = weights.n_rows, profiles.shape[1]
        members = rows = np.arange(n)
        if not width:
            return np.zeros((n, len(profiles))), np.zeros((n, len(profiles)))
        if weights.own is None:
            members, rows = classes(sums.total[:, 0])
            alike, examples = classes(*profiles)
            profiles, width = profiles[:, examples], len(examples)
            weights = Weights(n, np.bincount(alike, weights.shared), None)
        elif weights.shared is None:
            width = stored(weights.own).size // n + 1

        def solve(rows: Array) -> tuple[Array, Array]:
            part = Sums(sums.total[rows], sums.weight[rows])
            return _newton_levels(generator, weights.of_rows(rows), profiles, part, self.accuracy)

        parts = ordered_map(solve, _split(rows, width * len(profiles)), self.n_jobs)
        costs, levels = (np.concatenate(arrays)[members] for arrays in zip(*parts, strict=True))
        return costs, levels


def is_blank(table: Table, basis: Basis) -> Array:
    """The rows that fit every cluster alike: unobserved, or on the boundary with own terms."""
    return ~np.isfinite(table.natural_means) if basis.rows else np.isnan(table.means)


@kernel
def _clear_winners(products: Array, intercepts: Array, labels: Array) -> None:
    """The least of intercepts − products in each row, or −1 where rounding could decide."""
    for i in range(len(labels)):
        least, second, best = np.inf, np.inf, 0
        for c in range(len(intercepts)):
            loss = intercepts[c] - products[i, c]
            second = min(second, max(loss, least))
            best, least = c if loss < least else best, min(least, loss)
        clear = second - least > 1e-9 * (abs(intercepts[best]) + abs(products[i, best]))
        labels[i] = best if clear else -1


def _split(rows: Array, entries_each: int) -> list[Array]:
    return np.array_split(rows, min(len(rows), -(-len(rows) * entries_each // _BLOCK_ENTRIES)))


def _fixed_costs(generator: Separable, weights: Weights, profiles: Array) -> Array:
    """Σ w·φ*(θ), infinite for a row that observes an entry where θ is outside the domain."""
    with np.errstate(all="ignore"):
        values = generator.conjugate.value(profiles.T)
    outside = ~(generator.conjugate.domain.contains(profiles.T) & np.isfinite(values))
    if not outside.any():
        return weights @ values
    costs = weights @ np.where(outside, 0.0, values)
    return np.where(weights @ outside.astype(float) > 0, np.inf, costs)


def _kl_levels(_: Separable, weights: Weights, profiles: Array, sums: Sums) -> tuple[Array, Array]:
    total, mass = sums.total, weights @ np.exp(profiles.T)
    with np.errstate(all="ignore"):
        levels = total / mass
        np.log(levels, out=levels)
        costs = 1 - levels
        costs *= total
    costs[~(levels < np.inf)] = np.inf
    empty = np.flatnonzero(~(total > 0))
    costs[empty], levels[empty] = 0.0, -np.inf
    return costs, levels


def _squared_levels(
    _: Separable, weights: Weights, profiles: Array, sums: Sums
) -> tuple[Array, Array]:
    gap = sums.total - weights @ profiles.T
    levels = gap / np.where(sums.weight > 0, sums.weight, np.inf)
    return (weights @ profiles.T**2 - gap * levels) / 2, levels


# The least Σ w·φ*(level + profile) − level·Σ w·x for each row and profile, and that level.
_LEVELS: dict[type, Callable[..., tuple[Array, Array]]] = {
    Entropy: _kl_levels,
    Square: _squared_levels,
}


def _newton_levels(
    generator: Separable, weights: Matrix, profiles: Array, sums: Sums, accuracy: float
) -> tuple[Array, Array]:
    """Solve φ′(mean of the fit) = φ′(mean of the row), which is nearly linear in the level."""
    dual, means = generator.conjugate, sums.means(generator)
    # A row on the boundary is fitted exactly, so its cost cancels the rest of its loss.
    with np.errstate(all="ignore"):
        target = generator.gradient(means)
        exact = means * (weights @ profiles.T) - sums.weight * generator.value(means)
    costs = np.where(np.isnan(means), 0.0, exact)
    levels = np.tile(np.where(np.isnan(means), 0.0, target), len(profiles))
    live = np.flatnonzero(np.isfinite(target))
    if not live.size:
        return costs, levels

    cells = sparse.csr_array(weights[live])
    cells.eliminate_zeros()
    starts, lengths = cells.indptr[:-1], np.diff(cells.indptr)
    base, target, weight = (
        profiles.take(cells.indices, axis=1),
        target[live, 0],
        sums.weight[live, 0],
    )
    least, most = (f.reduceat(base, starts, axis=1) for f in (np.minimum, np.maximum))

    def at(level: Array) -> Array:
        return base + np.repeat(level, lengths, axis=1)

    def total(entries: Array) -> Array:
        return np.add.reduceat(entries * cells.data, starts, axis=1)

    def residual(level: Array) -> tuple[Array, Array]:
        natural = at(level)
        mean = total(dual.gradient(natural)) / weight
        slope = generator.curvature(mean) * total(dual.curvature(natural)) / weight
        close = np.abs(mean - means[live, 0]) <= accuracy * np.abs(mean)
        return np.where(close, 0.0, generator.gradient(mean) - target), slope

    with np.errstate(all="ignore"):
        start = np.clip(target - total(base) / weight, target - most, target - least)
        low, high = dual.domain.low - least, dual.domain.high - most
        start = np.where(start < high, np.where(start > low, start, target - least), target - most)
        if dual.domain.high < np.inf:
            level = _solve_below_pole(residual, start, low, high, dual.domain.high - target)
        else:
            level = solve_increasing(residual, start, low, high)
        found = total(dual.value(at(level))) - level * sums.total[live, 0]
    costs[live], levels[live] = np.where(np.isfinite(found), found, np.inf).T, level.T
    return costs, levels


def _solve_below_pole(
    residual: Callable[[Array], tuple[Array, Array]],
    start: Array,
    low: Array,
    pole: Array,
    wanted: Array,
) -> Array:
    """Solve in the logarithms of the distances to the end of the domain, which no step can cross.

    ``wanted`` is that distance for the θ at which the residual is zero.
    """

    def in_logs(y: Array) -> tuple[Array, Array]:
        value, slope = residual(pole - wanted * np.exp(-y))
        return -np.log1p(-value / wanted), slope * np.exp(-y) / (1 - value / wanted)

    y = solve_increasing(in_logs, np.log(wanted / (pole - start)), np.log(wanted / (pole - low)))
    return pole - wanted * np.exp(-y)

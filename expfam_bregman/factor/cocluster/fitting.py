"""The best terms for given clusters: in closed form, by scaling, or by the forward projection."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy, Square
from expfam_bregman.factor.cocluster import projection
from expfam_bregman.factor.cocluster.model import (
    BASES,
    Basis,
    Detail,
    Terms,
    interior_mean,
    natural_means,
)
from expfam_bregman.factor.cocluster.table import Layout, Sums, Table

EXACT = 1e-11  # The relative error in the preserved means of a finished fit.
_ROUGH_SWEEPS, _SWEEPS = 3, 50
_DRIFT = 100


def has_closed_form(table: Table, basis: Basis) -> bool:
    return basis == BASES[2] or is_plain(table)


def is_plain(table: Table) -> bool:
    """Whether the loss is KL or squared, and there are no gaps or entry weights."""
    return table.is_product and can_scale(table)


def can_scale(table: Table) -> bool:
    """Whether adding to θ moves a sum of means as it moves each one."""
    return type(table.generator) in (Entropy, Square)


def fit_terms(layout: Layout, basis: Basis, warm: Terms | None, accuracy: float) -> Terms:
    """Terms that preserve the means of the basis to a relative ``accuracy``."""
    table, closed = layout.rows.table, _closed_form(layout, basis)
    if has_closed_form(table, basis):
        return closed
    cold = _cold_start(layout, basis, closed)
    starts = [_warm_start(cold, warm)] if warm is not None and basis.blocks else []
    if can_scale(table) and basis.blocks:
        # Rough sweeps lower the loss whether or not they finish, which is all that a search needs.
        exact = accuracy <= EXACT
        fallback = exact and projection.is_affordable(layout, basis)
        sweeps = _ROUGH_SWEEPS if not exact else _SWEEPS if fallback else 10 * _SWEEPS
        starts = [_scale(layout, basis, (*starts, cold)[0], accuracy, sweeps)]
        if starts[0].residual <= accuracy or not fallback:
            return starts[0]
    # Where the best terms are infinite, a chain of warm starts would drift until no digit is left.
    bound = _DRIFT * closed.size
    starts = [terms for terms in starts if terms.size <= bound]
    return projection.project(layout, basis, starts, cold, bound, accuracy)


def _closed_form(layout: Layout, basis: Basis) -> Terms:
    """Each term is φ′ of its own mean, less φ′ of the mean that the coarser terms already give."""
    table = layout.rows.table
    generator, centre = table.generator, _centre(table)
    if basis.blocks:
        blocks = natural_means(generator, layout.blocks)
    else:
        rows, columns = (
            _excess(natural_means(generator, sums.merged()), centre)
            for sums in (layout.blocks, layout.blocks.T)
        )
        with np.errstate(invalid="ignore"):
            blocks = centre + rows + columns.T
    blocks = np.where(np.isnan(blocks), centre, blocks)
    rows = _row_terms(layout, basis, layout.blocks)
    return Terms(blocks, rows, _row_terms(layout.T, basis.T, layout.blocks.T))


def _row_terms(layout: Layout, basis: Basis, blocks: Sums) -> Array:
    side = layout.rows
    if not basis.rows:
        return np.zeros((len(side.labels), 1))
    coarse = blocks if basis.rows == Detail.BY_CLUSTER else blocks.merged()
    own, shared = (natural_means(side.table.generator, s) for s in (basis.row_sums(side), coarse))
    return _excess(own, shared[side.labels])


def _excess(own: Array, shared: Array) -> Array:
    with np.errstate(invalid="ignore"):
        excess = own - shared
    return np.where(np.isfinite(excess), excess, np.where(np.isinf(own), own, 0.0))


def _centre(table: Table) -> Array:
    return table.generator.gradient(np.array([interior_mean(table.generator, table.overall)]))


def _cold_start(layout: Layout, basis: Basis, closed: Terms) -> Terms:
    """Terms inside the domain. The closed form is right about which ones are infinite."""
    blocks = closed.blocks
    if not basis.blocks:
        blocks = np.where(np.isinf(blocks), blocks, _centre(layout.rows.table))
    rows, columns = (np.where(np.isinf(t), t, 0.0) for t in (closed.rows, closed.columns))
    return Terms(blocks, rows, columns)


def _warm_start(cold: Terms, warm: Terms) -> Terms:
    pairs = (cold.blocks, warm.blocks), (cold.rows, warm.rows), (cold.columns, warm.columns)
    blocks, rows, columns = (np.where(np.isfinite(a) & np.isfinite(b), b, a) for a, b in pairs)
    return Terms(blocks, rows, columns)


def _scale(layout: Layout, basis: Basis, terms: Terms, accuracy: float, sweeps: int) -> Terms:
    """Iterative proportional fitting for KL, and backfitting for squared loss.

    A sweep costs two passes over the stored weights, and a few sweeps are enough unless the
    observed entries are poorly connected.
    """
    table, unit = layout.rows.table, 1.0
    if type(table.generator) is Square:  # θ has the data's units, so measure it by their spread.
        unit = np.sqrt(2 * table.u @ table.potential[0] / table.overall.weight.item()) or 1.0
    for _ in range(sweeps):
        terms, by_rows = _scale_rows(layout, basis, terms)
        terms, by_columns = _scale_rows(layout.T, basis.T, terms.T)
        terms = replace(terms.T, residual=max(by_rows, by_columns) / unit)
        if terms.residual <= accuracy:
            break
    return terms


def fitted_across(layout: Layout, terms: Terms) -> Callable[[Array], Sums]:
    """From row terms, Σ w·(mean of the fit) over each row in each cluster of columns.

    Under other losses than KL and squared, column terms count by their average in the cluster.
    """
    side, generator = layout.rows, layout.rows.table.generator
    multiplies, weight = type(generator) is Entropy, side.across.weight
    factors = np.exp(terms.columns) if multiplies else terms.columns
    pooled = side.table.weights.pooled(
        layout.columns.labels, layout.counts[1], factors, side.labels
    )

    def fitted(rows: Array) -> Sums:
        rest = terms.blocks[side.labels] + rows
        if multiplies:
            return Sums(pooled * np.exp(rest), weight)
        rest += pooled / np.where(weight > 0, weight, np.inf)
        return Sums(weight * generator.conjugate.gradient(rest), weight)

    return fitted


def _scale_rows(layout: Layout, basis: Basis, terms: Terms) -> tuple[Terms, float]:
    """Match the means of the rows and then of the blocks. Also give the largest change."""
    side, table, k = layout.rows, layout.rows.table, layout.counts[0]
    fitted = fitted_across(layout, terms)

    def step(wanted: Sums, found: Sums) -> Array:
        with np.errstate(invalid="ignore"):
            gap = natural_means(table.generator, wanted) - natural_means(table.generator, found)
        return np.where(np.isfinite(gap), gap, 0.0)

    for_rows = np.zeros(terms.rows.shape)
    if basis.rows:
        found = fitted(terms.rows)
        found = found if basis.rows == Detail.BY_CLUSTER else found.merged()
        for_rows = step(basis.row_sums(side), found)
    rows = terms.rows + for_rows
    for_blocks = step(layout.blocks, fitted(rows).by_cluster(side.labels, k, table.u))
    change = max(np.abs(for_rows[table.u > 0]).max(), np.abs(for_blocks).max())
    return replace(terms, blocks=terms.blocks + for_blocks, rows=rows), change

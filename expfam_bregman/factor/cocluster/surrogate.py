"""A complete table under KL or squared loss that has about the best clusters of a given one.

Such a table is far cheaper to search, so its clusters make a start for the table itself.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.generators import Square
from expfam_bregman.factor.cocluster.fitting import can_scale
from expfam_bregman.factor.cocluster.model import Basis, interior_mean
from expfam_bregman.factor.cocluster.table import Table
from expfam_bregman.factor.inputs import stored, with_entries

# Shares of the data's range. They crowd at its ends, where φ″ may have a pole.
_KNOTS = expit(np.linspace(-50, 50, 1001))
_SWEEPS = 3


def surrogate(table: Table, basis: Basis) -> Table:
    """It is stored like ``table``, so a sparse matrix stays sparse."""
    if not can_scale(table):
        table = _stabilised(table)
    return table if table.is_product else _completed(table, basis)


def _stabilised(table: Table) -> Table:
    """The entries as ∫√φ″, whose noise is the same at every mean: log x for Itakura-Saito."""
    x, e, gaps = table.parts
    i, j = _places(x)
    counted = (table.u[i] > 0) & (table.v[j] > 0) & (e is None or stored(e) > 0)
    anchor = 0.0 if table.has_implicit_zeros else interior_mean(table.generator, table.overall)
    low, high = (f(stored(x), where=counted, initial=anchor) for f in (np.min, np.max))
    knots = np.unique(np.r_[low, low + (high - low) * _KNOTS, anchor])
    with np.errstate(all="ignore"):
        steps = np.diff(knots) * np.sqrt(table.generator.curvature((knots[1:] + knots[:-1]) / 2))
    values = np.r_[0.0, np.cumsum(np.where(np.isfinite(steps), steps, 0.0))]
    values -= np.interp(anchor, knots, values)
    y = with_entries(x, np.interp(stored(x), knots, values))
    return Table(Square(0.5), y, e, gaps, table.u, table.v)


def _completed(table: Table, basis: Basis) -> Table:
    """Gaps become zeros, and the other entries grow to make up for them.

    The entry weights are taken to be about p[i]·q[j], which moves into the weights of the rows and
    columns. Otherwise rows would cluster by how much of them is observed.
    """
    (x, e, _), u, v = table.parts, table.u, table.v
    tables, (i, j) = (table, table.transposed()), _places(x)
    p, q = (t.margins.weight[:, 0] / t.v.sum() for t in tables)
    q = q / (u @ p / u.sum())
    y = stored(x)
    if type(table.generator) is Square and not table.has_implicit_zeros:
        a, b = _levels(tables, basis)
        y = y - a[i] - b[j]
    y = y / np.where(p > 0, p, np.inf)[i] / np.where(q > 0, q, np.inf)[j]
    y = with_entries(x, y if e is None else y * stored(e))
    return Table(table.generator, y, None, None, u * p, v * q)


def _levels(tables: tuple[Table, Table], basis: Basis) -> list[Array]:
    """Terms a[i] + b[j] that the basis would absorb. Without them, zero is a fair guess."""
    rows = tables[0]
    levels = [np.full(rows.shape[0], rows.overall.means(rows.generator).item()), 0 * rows.v]
    for a in [a for a, own in enumerate((basis.rows, basis.columns)) if own] * _SWEEPS:
        sums = tables[a].margins
        rest = sums.total - tables[a].weights @ levels[1 - a][:, None]
        levels[a] = (rest / np.where(sums.weight > 0, sums.weight, np.inf))[:, 0]
    return levels


def _places(x: Matrix) -> tuple[Array, Array]:
    """The row and the column of each stored entry, in shapes that broadcast."""
    rows, columns = map(np.arange, x.shape)
    if sparse.issparse(x):
        return np.repeat(rows, np.diff(x.indptr)), x.indices
    return rows[:, None], columns

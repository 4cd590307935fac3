"""The forward projection with indicator features, on as few cells as the basis allows.

Rows that must share their terms form one class: all rows of a cluster if there are no row terms,
and otherwise, under product weights, those of a cluster with equal means. Counts have few distinct
means, so a large sparse matrix of them shrinks to a small table.
"""

from itertools import permutations

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.forward import project_forward
from expfam_bregman.factor.cocluster.model import Basis, Detail, Terms, pick
from expfam_bregman.factor.cocluster.table import Layout, Side, classes
from expfam_bregman.factor.inputs import stored

# The most cells to project on, unless the input itself stores more. Each takes about 150 bytes.
MAX_CELLS = 2**25
_FEW_STEPS, _STEPS = 15, 100


class Indicators(Design):
    """Features in several sets, with every cell in exactly one feature of each set."""

    def __init__(self, features: list[Array], n_features: int) -> None:
        self._sets, size = features, len(features) * len(features[0])
        index = sparse.get_index_dtype(maxval=max(size, n_features))
        indices = np.stack(features, axis=1, dtype=index).ravel()
        starts = np.arange(0, size + 1, len(features), dtype=index)
        shape = len(features[0]), n_features
        super().__init__(sparse.csr_array((np.ones(size), indices, starts), shape))

    def sizes(self, mass: Array, power: int = 1) -> Array:
        return self.moments(mass)

    def gram(self, mass: Array) -> Array:
        size, gram = self.shape[1], np.diag(self.sizes(mass, 2))
        for a, b in permutations(self._sets, 2):
            np.add.at(gram.ravel(), a * size + b, mass)
        return gram


def is_affordable(layout: Layout, basis: Basis) -> bool:
    """Whether the cells fit in memory even if no rows merge."""
    table = layout.rows.table
    if not (basis.rows and basis.columns) or table.weights.shared is None:
        return True
    return table.shape[0] * table.shape[1] <= max(MAX_CELLS, stored(table.sums).size)


def project(
    layout: Layout, basis: Basis, warm: list[Terms], cold: Terms, bound: float, accuracy: float
) -> Terms:
    """Project from a ``warm`` start, or from ``cold`` if that is slow or exceeds ``bound``."""
    generator, (k, count) = layout.rows.table.generator, layout.counts
    labels = layout.rows.labels, layout.columns.labels
    row_class, row_of = _classes(layout.rows, basis)
    column_class, column_of = _classes(layout.columns, basis.T)
    cells = sparse.coo_array(_cells(layout, basis, (row_class, column_class), (row_of, column_of)))
    if not cells.data.all():
        cells.eliminate_zeros()
    i, j = row_of[cells.row], column_of[cells.col]
    R, C = labels[0][i], labels[1][j]

    # For each set of features: its moments, shaped like its terms, and the term of each cell.
    sets: dict[str, tuple[Array, Array]] = {}
    if not basis.blocks:
        sets["row clusters"] = layout.blocks.total.sum(axis=1, keepdims=True), R
        sets["column clusters"] = layout.blocks.total.sum(axis=0, keepdims=True), C
    elif basis.rows != Detail.BY_CLUSTER:
        sets["blocks"] = layout.blocks.total, R * count + C
    if basis.rows:
        sets["rows"] = _features(layout.rows, basis, row_class, cells.row, C)
    if basis.columns:
        sets["columns"] = _features(layout.columns, basis.T, column_class, cells.col, R)
    ends = np.cumsum([0] + [moments.size for moments, _ in sets.values()])
    features = [first + which for first, (_, which) in zip(ends, sets.values(), strict=False)]
    moments = np.concatenate([moments.ravel() for moments, _ in sets.values()])

    design = Indicators(features, ends[-1])
    attempts = [(t, _FEW_STEPS) for t in warm] + [(t, _STEPS) for t in (cold, *warm)]
    for terms, max_iter in attempts:
        natural = terms.natural(labels, i, j)
        if (generator.conjugate.domain.interior.contains(natural) | np.isinf(natural)).all():
            found = project_forward(
                generator, design, moments, natural, cells.data, tol=accuracy, max_iter=max_iter
            )
            start = terms
            if found.converged and (terms is cold or np.abs(found.multipliers).max() <= bound):
                break

    parts = zip(sets.items(), np.split(found.multipliers, ends[1:-1]), strict=True)
    steps = {name: step.reshape(wanted.shape) for (name, (wanted, _)), step in parts}
    rows = start.rows[row_of] + steps.pop("rows", 0.0)
    columns = start.columns[column_of] + steps.pop("columns", 0.0)
    blocks = start.blocks + sum(steps.values(), np.zeros((k, count)))
    span = float(found.natural.min()), float(found.natural.max())
    return Terms(blocks, rows[row_class], columns[column_class], span, found.residual)


def _classes(side: Side, basis: Basis) -> tuple[Array, Array]:
    """The class of each row, and one row of each class."""
    if not basis.rows:
        return classes(side.labels)
    if not side.table.is_product:
        return (np.arange(len(side.labels)),) * 2
    means = basis.row_sums(side).means(side.table.generator)
    return classes(side.labels, *np.nan_to_num(means.T))


def _cells(
    layout: Layout, basis: Basis, members: tuple[Array, Array], examples: tuple[Array, Array]
) -> Matrix:
    """The total weight of each class of rows in each class of columns."""
    rows, columns = layout.rows, layout.columns
    table, (height, width) = rows.table, map(len, examples)
    if table.is_product:
        _check_size(layout, height * width)
        return np.outer(np.bincount(members[0], table.u), np.bincount(members[1], table.v))
    if basis.rows and basis.columns:
        if table.weights.shared is not None:
            _check_size(layout, height * width)
        return table.weights.of_rows(examples[0]) * table.u[:, None]
    if basis.columns:
        return _cells(layout.T, basis.T, members[::-1], examples[::-1]).T
    if basis.rows:
        return rows.across.weight[:, columns.labels[examples[1]]] * table.u[:, None]
    return layout.blocks.weight[np.ix_(rows.labels[examples[0]], columns.labels[examples[1]])]


def _check_size(layout: Layout, n_cells: int) -> None:
    table = layout.rows.table
    if n_cells > max(MAX_CELLS, stored(table.sums).size) and sparse.issparse(table.sums):
        raise ValueError(
            f"Under the {table.generator.name!r} divergence this basis has no closed form, and "
            f"would need {n_cells:,} cells for this sparse matrix; the limit is {MAX_CELLS:,}. "
            "Use basis 2, 3 or 4, or the 'kl' or 'squared' divergence."
        )


def _features(
    side: Side, basis: Basis, members: Array, cell_class: Array, cell_cluster: Array
) -> tuple[Array, Array]:
    totals = basis.row_sums(side).total
    moments = np.column_stack([np.bincount(members, side.table.u * total) for total in totals.T])
    return moments, pick(np.arange(moments.size).reshape(moments.shape), cell_class, cell_cluster)

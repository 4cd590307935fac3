"""The rows of a k-means fit: checked, in the divergence's own terms, and with their totals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.multivariate import SimplexEntropy
from expfam_bregman.convex.pairwise import PIECE, row_values
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.nearest.planes import nearest_zero


@dataclass(frozen=True)
class Table:
    """Validated rows under a generator, with the totals that no centre changes.

    Sums are taken about ``origin``, which is zero unless the generator ignores shifts. ``total``
    is Σ w·φ(x − origin), and ``size`` the sum of the magnitudes of its terms. Means are kept
    within ``limits``: the ends of the domain, or just inside where rounding could put a mean on an
    end and so infinitely far from its own rows.
    """

    source: Source
    generator: Legendre
    origin: Array
    is_sparse: bool
    total: float
    size: float
    limits: tuple[float, float]

    @classmethod
    def of(cls, source: Source, generator: Legendre, origin: Array, is_sparse: bool) -> Table:
        total, size, *close = source.total(partial(_totals, generator, origin))
        low, high = generator.domain.low, generator.domain.high
        low, high = np.where(close, np.nextafter([low, high], [high, low]), [low, high])
        return cls(source, generator, origin, is_sparse, total, size, (low, high))

    @property
    def noise(self) -> float:
        """About the error of an objective that comes from the totals."""
        return 1e-13 * self.size


def _totals(generator: Legendre, origin: Array, block: Block) -> Array:
    """The potential, its size, and for each end whether a cell is all but on it."""
    block, domain = block.counted(), generator.domain
    cells, close = block.X.data if sparse.issparse(block.X) else block.X, [False, False]
    for side, (end, inward) in enumerate([(domain.low, 1), (domain.high, -1)]):
        if domain.contains(end) and (end != 0 or cells.dtype == float):
            low, high = sorted([end, end + inward * (1e-6 * abs(end) + 1e-300)])
            close[side] = ((cells > low) & (cells < high)).any()
    return np.array([*_potential(generator, origin, block), *close])


@np.errstate(over="ignore", invalid="ignore")
def _potential(generator: Legendre, origin: Array, block: Block) -> Array:
    out, shifted = np.zeros(2), origin.any()
    for piece in [block] if sparse.issparse(block.X) else block.pieces(PIECE // len(origin)):
        X = piece.X - origin if shifted else piece.X.astype(float, copy=False)
        out += [piece.w @ terms for terms in row_values(generator, X)]
    return out


def checked(source: Source, divergence: Divergence, columns: Columns) -> Source:
    """The rows as the divergence reads them, checked as they are loaded."""
    return _in_domain(source.then(partial(_checked, divergence, columns.names)), divergence)


def as_read(X: Array, divergence: Divergence) -> Array:
    return _proportions(Block(X)).X if _on_simplex(divergence) else X


def _checked(divergence: Divergence, names: tuple[Any, ...], block: Block) -> Block:
    divergence.check(block.X, names, first_row=block.first_row)
    return block


def _on_simplex(divergence: Divergence) -> bool:
    return isinstance(divergence.generator, SimplexEntropy)


def _in_domain(source: Source, divergence: Divergence, width: float = np.inf) -> Source:
    return source.then(_proportions, width) if _on_simplex(divergence) else source


def _proportions(block: Block) -> Block:
    """A row of counts is its proportions, observed as many times as its total."""
    totals = np.asarray(block.X.sum(axis=1, dtype=float))
    X = block.X / np.where(totals > 0, totals, 1.0)[:, None]
    return replace(block, X=X.tocsr() if sparse.issparse(X) else X, weights=block.w * totals)


@dataclass(frozen=True)
class _Glance:
    """The range of a few rows of each block, and the number of stored cells."""

    extremes: Array
    n_stored: int
    is_sparse: bool

    def __add__(self, other: _Glance) -> _Glance:
        extremes = _extremes(np.concatenate([self.extremes, other.extremes]))
        return _Glance(extremes, self.n_stored + other.n_stored, self.is_sparse or other.is_sparse)


def _extremes(X: Array) -> Array:
    return np.array([X.min(axis=0), X.max(axis=0)], dtype=float) if len(X) else X


def _glance(divergence: Divergence, names: tuple[Any, ...], block: Block) -> _Glance:
    block = _checked(divergence, names, block)
    X = (_proportions(block) if _on_simplex(divergence) else block).counted().X
    if sparse.issparse(X):
        return _Glance(np.zeros((min(X.shape[0], 1), X.shape[1])), X.nnz, True)
    return _Glance(_extremes(X[:: 1 + len(X) // 16]), block.X.size, False)


def survey(
    source: Source, divergence: Divergence, columns: Columns, samples: Iterable[Array] = ()
) -> tuple[Table, float]:
    """Validate the rows, and return them with the mean number of stored cells in a row."""
    generator = divergence.generator.extension
    seen = source.total_ahead(partial(_glance, divergence, columns.names), samples)
    width = max(seen.n_stored / source.n_rows, 1.0)
    if not len(seen.extremes):
        raise ValueError("Every row of X sums to zero, so there are no proportions to cluster.")
    origin = nearest_zero(seen.extremes) if generator.shift_invariant else np.zeros(len(columns))
    table = Table.of(_in_domain(source, divergence, width), generator, origin, seen.is_sparse)
    if not np.isfinite(table.size):
        raise ValueError(f"The {divergence.name!r} divergence overflows on X. Choose larger units.")
    return table, width

"""Rows in blocks. Every pass over the data is a map over the blocks and a sum in their order."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.threads import ordered_map

_BLOCK_CELLS = 1 << 18
_BLOCK_ROWS = 1 << 16
# Converted or derived data of up to this many bytes are kept between passes.
HELD_BYTES = 32 << 20


@dataclass(frozen=True)
class Block:
    """Some rows: a C-ordered float array or a ``csr_array``, and what belongs to each row.

    NaN marks a missing cell. ``extras`` holds further values for each row, such as an exposure.
    """

    X: Matrix
    weights: Array | None = None
    extras: Mapping[str, Array] = field(default_factory=dict)
    first_row: int = 0

    def __len__(self) -> int:
        return self.X.shape[0]

    def __getitem__(self, rows: Any) -> "Block":
        return Block(
            self.X[rows],
            None if self.weights is None else self.weights[rows],
            {name: values[rows] for name, values in self.extras.items()},
            self.first_row + (rows.start or 0 if isinstance(rows, slice) else 0),
        )

    @property
    def w(self) -> Array:
        """The weights, spelled out if they are all one."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def dense(self) -> Array:
        return self.X.toarray() if sparse.issparse(self.X) else self.X

    def columns(self, positions: Sequence[int]) -> "Block":
        X = self.X[:, list(positions)]
        return replace(self, X=X if sparse.issparse(X) else np.ascontiguousarray(X))

    def counted(self) -> "Block":
        """Without the rows of zero weight, which must affect nothing in a fit."""
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]

    def pieces(self, n_rows: int) -> Iterator["Block"]:
        return (self[rows] for rows in spans(len(self), n_rows))

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        first, matrices = blocks[0], [block.X for block in blocks]
        if len(blocks) == 1:
            return first
        return Block(
            sparse.vstack(matrices, "csr") if sparse.issparse(first.X) else np.vstack(matrices),
            None if first.weights is None else np.concatenate([block.w for block in blocks]),
            {name: np.concatenate([b.extras[name] for b in blocks]) for name in first.extras},
        )


def spans(n_rows: int, at_most: int) -> list[slice]:
    """Slices of nearly equal length. They depend on the data alone, never on the threads."""
    count = max(1, -(-n_rows // max(1, at_most)))
    return [slice(*ends) for ends in pairwise(n_rows * i // count for i in range(count + 1))]


def block_rows(cells_per_row: float) -> int:
    """How many rows make a block that is worth a thread's while and still fits the cache."""
    return int(np.clip(_BLOCK_CELLS / max(cells_per_row, 1), 16, _BLOCK_ROWS))


def _same(part: Any) -> Any:
    return part


def _chained(first: Callable[[Any], Any], second: Callable[[Any], Any], part: Any) -> Any:
    return second(first(part))


@dataclass(frozen=True)
class Source:
    """A table as ``parts``, each of which ``load`` turns into a block whenever it is needed."""

    parts: Sequence[Any]
    n_rows: int
    load: Callable[[Any], Any] = _same
    n_jobs: int | None = None

    @classmethod
    def of(cls, block: Block, n_rows: int, n_jobs: int | None = None) -> "Source":
        """A block in memory, in parts of at most ``n_rows`` rows."""
        return cls(list(block.pieces(n_rows)), len(block), n_jobs=n_jobs)

    def map(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        """The function's value for each block, in the order of the rows."""
        return ordered_map(partial(_chained, self.load, function), self.parts, self.n_jobs)

    def total(self, function: Callable[[Any], Any]) -> Any:
        """The sum of the function's values, which may be anything that adds."""
        return reduce(operator.add, self.map(function))

    def stack(self, function: Callable[[Any], Array]) -> Array:
        """Join the arrays in which the function gives one entry for each row."""
        out, filled = None, 0
        for values in self.map(function):
            if out is None:
                out = np.empty((self.n_rows, *values.shape[1:]), values.dtype)
            out[filled : filled + len(values)] = values
            filled += len(values)
        assert out is not None
        return out

    def then(self, function: Callable[[Any], Any], cells_per_row: float = np.inf) -> Self:
        """Apply a function to each block: now if the results are small, else at every pass."""
        if 8 * cells_per_row * self.n_rows <= HELD_BYTES:
            return replace(self, parts=list(self.map(function)), load=_same)
        return replace(self, load=partial(_chained, self.load, function))

    def sample(self, size: int, rng: np.random.Generator) -> Block:
        """All rows if there are at most ``size``, else a stratified sample with the same weight.

        Rows are drawn in proportion to their weights, and where the parts end makes no difference.
        """
        if self.n_rows <= size:
            return Block.join(list(self.map(Block.counted)))
        first_rows, masses = zip(*self.map(_mass), strict=True)
        edges = np.cumsum([0.0, *masses])
        marks = (np.arange(size) + rng.random(size)) * (edges[-1] / size)
        cuts = np.searchsorted(marks, edges)
        offsets = {
            row: marks[cuts[i] : cuts[i + 1]] - edges[i]
            for i, row in enumerate(first_rows)
            if masses[i] > 0
        }
        return Block.join(list(self.map(partial(_marked, offsets, edges[-1] / size))))


def _mass(block: Block) -> tuple[int, float]:
    return block.first_row, len(block) if block.weights is None else block.weights.sum()


def _marked(offsets: Mapping[int, Array], weight: float, block: Block) -> Block:
    """The rows that lie at the given offsets along a block's cumulative weight."""
    block, marks = block.counted(), offsets.get(block.first_row, np.zeros(0))
    if block.weights is None:
        rows = marks.astype(np.intp)
    else:
        rows = np.searchsorted(np.cumsum(block.weights), marks, side="right")
    rows = np.minimum(rows, len(block) - 1)[: len(marks) if len(block) else 0]
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    return replace(block[rows[firsts]], weights=weight * np.diff(firsts, append=len(rows)))

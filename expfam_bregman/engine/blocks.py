"""Rows in blocks. Every pass over the data is a map over the blocks and a sum in their order."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.memory import require_memory
from expfam_bregman.threads import ordered_map, spans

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

    def __getitem__(self, rows: Any) -> Block:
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

    def columns(self, positions: Sequence[int]) -> Block:
        X = self.X[:, list(positions)]
        return replace(self, X=X if sparse.issparse(X) else np.ascontiguousarray(X))

    def counted(self) -> Block:
        """Without the rows of zero weight, which must affect nothing in a fit."""
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]

    def pieces(self, n_rows: int) -> Iterator[Block]:
        return (self[rows] for rows in spans(len(self), n_rows))

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        first, matrices = blocks[0], [block.X for block in blocks]
        if len(blocks) == 1:
            return first
        return Block(
            sparse.vstack(matrices, "csr") if sparse.issparse(first.X) else np.vstack(matrices),
            None if first.weights is None else np.concatenate([block.w for block in blocks]),
            {name: np.concatenate([b.extras[name] for b in blocks]) for name in first.extras},
        )


def block_rows(cells_per_row: float) -> int:
    """How many rows make a block that is worth a thread's while and still fits the cache."""
    return int(np.clip(_BLOCK_CELLS / max(cells_per_row, 1), 16, _BLOCK_ROWS))


def same(part: Any) -> Any:
    return part


def listed(function: Callable[[Any], Any], block: Any) -> list[Any]:
    """Lists add by joining, so the total of this holds the function's value for every block."""
    return [function(block)]


def _chained(first: Callable[[Any], Any], second: Callable[[Any], Any], part: Any) -> Any:
    return second(first(part))


@dataclass(frozen=True)
class _Totals:
    values: list[Any]

    def __add__(self, other: _Totals) -> _Totals:
        return _Totals([a + b for a, b in zip(self.values, other.values, strict=True)])


def _each(functions: Sequence[Callable[[Any], Any]], block: Any) -> _Totals:
    return _Totals([function(block) for function in functions])


@dataclass(frozen=True)
class Source:
    """A table as ``parts``, each of which ``load`` turns into a block whenever it is needed.

    ``weighted`` is false only if it is known that no block has weights.
    """

    parts: Iterable[Any]
    n_rows: int
    load: Callable[[Any], Any] = same
    n_jobs: int | None = None
    weighted: bool = True

    @classmethod
    def of(cls, block: Block, n_rows: int, n_jobs: int | None = None) -> Source:
        """A block in memory, in parts of at most ``n_rows`` rows."""
        return cls(list(block.pieces(n_rows)), len(block), n_jobs=n_jobs)

    def map(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        """The function's value for each block, in the order of the rows."""
        return ordered_map(partial(_chained, self.load, function), self.parts, self.n_jobs)

    def subtotals(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        """Terms that add up to ``total``, for a caller that may stop early."""
        return self.map(function)

    def total(self, function: Callable[[Any], Any]) -> Any:
        """The sum of the function's values, which may be anything that adds."""
        return reduce(operator.add, self.map(function))

    def totals(self, *functions: Callable[[Any], Any]) -> list[Any]:
        """Several totals from one pass."""
        return self.total(partial(_each, functions)).values

    def total_ahead(self, function: Callable[[Any], Any], samples: Iterable[Array]) -> Any:
        """``total``, with notice of samples that are likely to be asked for: see ``upcoming``."""
        return self.total(function)

    def stack(
        self, function: Callable[[Any], Array], shape: tuple[int, ...] = (), dtype: Any = float
    ) -> Array:
        """Join the arrays in which the function gives one entry for each row.

        ``shape`` and ``dtype`` describe an entry. They must be right if the result may be lazy.
        """
        self._require_room(shape, dtype)
        out, filled = None, 0
        for values in self.map(function):
            if out is None:
                self._require_room(values.shape[1:], values.dtype)
                out = np.empty((self.n_rows, *values.shape[1:]), values.dtype)
            out[filled : filled + len(values)] = values
            filled += len(values)
        assert out is not None
        return out

    def _require_room(self, shape: tuple[int, ...], dtype: Any) -> None:
        require_memory(
            self.n_rows * np.prod(shape, dtype=float) * np.dtype(dtype).itemsize,
            f"A result of {' × '.join(f'{n:,}' for n in (self.n_rows, *shape))} values",
            "Pass fewer rows at a time, or a Dask collection, whose results are lazy.",
        )

    def later(self, function: Callable[[Any], Array], dtype: Any) -> Any:
        """``stack`` of one number a row. A large table on disk gives a function that stacks."""
        return self.stack(function, (), dtype)

    def then(self, function: Callable[[Any], Any], cells_per_row: float = np.inf) -> Self:
        """Apply a function to each block: now if the results are small, else at every pass."""
        source = replace(self, load=partial(_chained, self.load, function), weighted=True)
        return source._held() if 8 * cells_per_row * self.n_rows <= HELD_BYTES else source

    def _held(self) -> Self:
        return replace(self, parts=list(self.map(same)), load=same)

    def sample(self, size: int, rng: np.random.Generator) -> Block:
        """All rows if there are at most ``size``, else a stratified sample with the same weight.

        Rows are drawn in proportion to their weights, and where the parts end makes no difference.
        """
        if self.n_rows <= size:
            return Block.join(list(self.map(Block.counted)))
        return self._drawn(rng.random(size))

    def _masses(self) -> list[tuple[int, float]] | None:
        return list(self.map(_mass)) if self.weighted else None

    def _drawn(self, lots: Array) -> Block:
        return Block.join(self.total(_drawing(lots, self.n_rows, self._masses())))


@dataclass(frozen=True)
class Distant(Source):
    """A source that is dear to pass over, so that its first pass also prepares the samples."""

    # A changed copy has other blocks, and starts with no notes.
    _notes: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def total_ahead(self, function: Callable[[Any], Any], samples: Iterable[Array]) -> Any:
        lots = [own for own in samples if len(own) < self.n_rows]
        if self.weighted:
            total, self._notes["masses"] = self.totals(function, partial(listed, _mass))
            if not any(mass for _, mass in self._notes["masses"]):
                raise ValueError("The weight is zero for every row; at least one must be positive.")
        drawings = [_drawing(own, self.n_rows, self._masses()) for own in lots]
        if self.weighted:
            drawn = self.totals(*drawings) if drawings else []
        else:
            total, *drawn = self.totals(function, *drawings)
        for own, blocks in zip(lots, drawn, strict=True):
            self._notes[own.tobytes()] = Block.join(blocks)
        return total

    def _masses(self) -> list[tuple[int, float]] | None:
        if "masses" not in self._notes:
            self._notes["masses"] = super()._masses()
        return self._notes["masses"]

    def _drawn(self, lots: Array) -> Block:
        return self._notes.get(lots.tobytes()) or super()._drawn(lots)

    def later(self, function: Callable[[Any], Array], dtype: Any) -> Any:
        if isinstance(self.parts, list):  # It is small, and held in memory.
            return self.stack(function, (), dtype)
        return partial(self.stack, function, (), dtype)


def upcoming(rng: np.random.Generator, *sizes: int) -> Iterator[Array]:
    """The lots that samples of these sizes will draw, in turn. ``rng`` is left as it is."""
    ahead = deepcopy(rng)
    for size in sizes:
        yield ahead.random(size)


def _mass(block: Block) -> tuple[int, float]:
    return block.first_row, len(block) if block.weights is None else block.weights.sum()


def _drawing(
    lots: Array, n_rows: int, masses: list[tuple[int, float]] | None
) -> Callable[[Block], list[Block]]:
    """The function that takes a block's share of a sample with one mark in each stratum."""
    stretches, total = None, float(n_rows)
    if masses is not None:
        edges = np.cumsum([0.0, *(mass for _, mass in masses)])
        pairs = zip(masses, pairwise(edges.tolist()), strict=True)
        stretches, total = {row: ends for (row, mass), ends in pairs if mass > 0}, edges[-1]
    weight = total / len(lots)
    return partial(_marked, (np.arange(len(lots)) + lots) * weight, stretches, weight)


def _marked(
    marks: Array, stretches: Mapping[int, tuple[float, float]] | None, weight: float, block: Block
) -> list[Block]:
    """The rows at the marks that fall in the block's stretch of the cumulative weight."""
    first = block.first_row
    ends = (first, first + len(block)) if stretches is None else stretches.get(first, (0.0, 0.0))
    marks = marks[slice(*np.searchsorted(marks, ends))] - ends[0]
    if not len(marks) or not len(block := block.counted()):
        return []
    if block.weights is None:
        rows = marks.astype(np.intp)
    else:
        rows = np.searchsorted(np.cumsum(block.weights), marks, side="right")
    rows = np.minimum(rows, len(block) - 1)
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    return [replace(block[rows[firsts]], weights=weight * np.diff(firsts, append=len(rows)))]

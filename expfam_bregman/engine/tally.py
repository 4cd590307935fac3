"""Repeated rows as a frequency table, over which a pass costs almost nothing."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import HELD_BYTES, Block, Source
from expfam_bregman.engine.jit import frozen, kernel


def tally(block: Block) -> Block:
    """The distinct rows in order of appearance, each with the total weight of its repeats."""
    if sparse.issparse(block.X):
        return block
    cells = np.column_stack([block.X, *block.extras.values()]) if block.extras else block.X
    firsts, weights = _tally(frozen(cells.view(np.uint64)), frozen(block.w))
    return block if len(firsts) == len(block) else replace(block[firsts], weights=weights)


def frequency_table(source: Source, sample: Block) -> Block | None:
    """All rows as a tally, if the repeats in a sample promise a small one and that holds."""
    repeats = len(sample) - len(tally(sample))
    limit = min(source.n_rows // 2, HELD_BYTES // (32 * (sample.X.shape[1] + 2)))
    # Among m equally common rows, a sample of n holds about n²/2m repeats.
    if len(sample) ** 2 > 2 * repeats * limit:
        return None
    total = _Tallies([], limit)
    for more in source.subtotals(partial(_tallied, limit)):
        if (total := total + more).tables is None:
            return None
    return tally(Block.join(total.tables or []))


@dataclass(frozen=True)
class _Tallies:
    """Tallies that add, and merge whenever they pile up. None once over ``limit`` rows differ."""

    tables: list[Block] | None
    limit: int

    def __add__(self, other: _Tallies) -> _Tallies:
        if self.tables is None or other.tables is None:
            return _Tallies(None, self.limit)
        tables = self.tables + other.tables
        if sum(map(len, tables)) <= 2 * self.limit and len(tables) <= 256:
            return _Tallies(tables, self.limit)
        merged = tally(Block.join(tables))
        return _Tallies([merged] if len(merged) <= self.limit else None, self.limit)


def _tallied(limit: int, block: Block) -> _Tallies:
    block = block.counted()
    return _Tallies([tally(replace(block, weights=block.w))], limit)


@kernel
def _tally(bits: Array, w: Array) -> tuple[Array, Array]:
    n, d = bits.shape
    size = 2
    while size < 2 * n:
        size *= 2
    slots, firsts, weights, count = np.zeros(size, np.int32), np.empty(n, np.intp), np.empty(n), 0
    for i in range(n):
        key = np.uint64(0)
        for j in range(d):
            key = (key ^ bits[i, j]) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        slot = np.intp((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33)) & (size - 1)
        while slots[slot]:
            other, same = firsts[slots[slot] - 1], True
            for j in range(d):
                same &= bits[i, j] == bits[other, j]
            if same:
                break
            slot = (slot + 1) & (size - 1)
        if not slots[slot]:
            firsts[count], weights[count] = i, 0.0
            count += 1
            slots[slot] = count
        weights[slots[slot] - 1] += w[i]
    return firsts[:count], weights[:count]

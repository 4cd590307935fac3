"""From scores of shape (n_classes, n_rows) to labels, memberships and densities, block by block."""

from collections.abc import Callable

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import share_out
from expfam_bregman.threads import ordered_map, spans

_BLOCK_CELLS = 2**18  # Smaller blocks make threads queue for the GIL, larger ones miss the cache.
_FEW_BLOCKS = 4  # Fewer are done before threads have woken.


def by_blocks(
    function: Callable[[slice], Array], shape: tuple[int, ...], n_jobs: int | None
) -> Array:
    """What ``function`` gives for each block of the rows of a table, one block under another."""
    parts = each_block(function, shape, n_jobs)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def each_block[Result](
    function: Callable[[slice], Result], shape: tuple[int, ...], n_jobs: int | None
) -> list[Result]:
    blocks = spans(shape[0], _BLOCK_CELLS // min(max(shape[1], 6), 32))
    return list(ordered_map(function, blocks, 1 if len(blocks) < _FEW_BLOCKS else n_jobs))


def log_totals(scores: Array) -> Array:
    """The log-sum-exp over classes. ``scores`` is left holding the softmax."""
    return share_out(scores[None], np.ones(scores.shape[1]))[0]


def memberships(scores: Array) -> Array:
    """The softmax over classes, of shape (n_rows, n_classes), in the place of ``scores``."""
    log_totals(scores)
    return scores.T

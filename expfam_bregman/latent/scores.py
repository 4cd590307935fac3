"""From scores of shape (n_classes, n_rows) to labels, memberships and densities, block by block."""

from collections.abc import Callable

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import share_out
from expfam_bregman.engine.jit import kernel
from expfam_bregman.threads import ordered_map

_BLOCK_CELLS = 2**18  # Smaller blocks make threads queue for the GIL, larger ones miss the cache.
_FEW_BLOCKS = 4  # Fewer are done before threads have woken.


def by_blocks(
    function: Callable[[slice], Array], shape: tuple[int, ...], n_jobs: int | None
) -> Array:
    """What ``function`` gives for each block of the rows of a table, one block under another."""
    height = _BLOCK_CELLS // min(max(shape[1], 6), 32)
    blocks = [slice(first, first + height) for first in range(0, shape[0], height)]
    if len(blocks) == 1:
        return function(blocks[0])
    few = len(blocks) < _FEW_BLOCKS
    return np.concatenate(list(ordered_map(function, blocks, 1 if few else n_jobs)))


@kernel
def labels(scores: Array) -> Array:
    """``scores.argmax(axis=0)``, which NumPy computes on a transposed copy."""
    top, best = scores[0].copy(), np.zeros(scores.shape[1], np.intp)
    for k in range(1, len(scores)):
        for i in range(len(top)):
            best[i] = k if scores[k, i] > top[i] else best[i]
            top[i] = scores[k, i] if scores[k, i] > top[i] else top[i]
    return best


def log_totals(scores: Array) -> Array:
    """The log-sum-exp over classes. ``scores`` is left holding the softmax."""
    return share_out(scores[None], np.ones(scores.shape[1]))[0]


def memberships(scores: Array) -> Array:
    """The softmax over classes, of shape (n_rows, n_classes), in the place of ``scores``."""
    log_totals(scores)
    return scores.T

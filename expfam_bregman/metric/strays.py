"""Telling a few stray entries, such as a 9999 for "unknown", from the bulk of the data."""

import numpy as np

from expfam_bregman._types import Array, Matrix
from expfam_bregman.metric.rows import column_blocks, extremes

_SHARE = 0.05  # Of the rows, the most that can be strays.
_WIDTHS = 2  # A stray entry lies this many widths beyond the bulk of its column,
_FAR = 3  # and a stray pair is this many times as far apart as any in the bulk.
_SAMPLE = 2000


def is_usual(distances: Array) -> Array:
    """Which pairs are not far beyond the rest. Either row of a pair may be the stray."""
    return distances / _FAR <= np.quantile(distances, 1 - 2 * _SHARE, method="lower")


def usual_extremes(X: Matrix) -> tuple[Array, Array]:
    """The least and the greatest entry of each column, leaving out strays."""
    n, (low, high) = X.shape[0], extremes(X)
    sample = X if n <= _SAMPLE else X[np.random.default_rng(0).integers(n, size=_SAMPLE)]
    for span, block in column_blocks(sample):
        block = np.sort(block, axis=0)
        first, last = _bulk(block)
        reach = np.where(vary(first, last, X.dtype), _WIDTHS * (last - first), np.inf)
        floor, ceiling = first - reach, last + reach
        least = block.min(axis=0, where=block >= floor, initial=np.inf)
        most = block.max(axis=0, where=block <= ceiling, initial=-np.inf)
        low[span] = np.where(low[span] < floor, least, low[span])
        high[span] = np.where(high[span] > ceiling, most, high[span])
    return low, high


def vary(low: Array, high: Array, dtype: np.dtype) -> Array:
    """Which columns differ in more than their last digits."""
    return high - low > 4 * np.finfo(dtype).eps * np.abs(high)


def _bulk(ordered: Array) -> tuple[Array, Array]:
    """The ends of sorted columns, less a share of the entries that differ from the median.

    A share of all entries would leave nothing of a sparse or binary column.
    """
    n, columns = len(ordered), np.arange(ordered.shape[1])
    cut = np.ceil(_SHARE * np.count_nonzero(ordered != ordered[n // 2], axis=0)).astype(np.intp)
    return ordered[cut, columns], ordered[n - 1 - cut, columns]

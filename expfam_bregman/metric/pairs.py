"""Pairs of rows: drawn from labels, or given by the user."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from expfam_bregman._types import Array, Matrix
from expfam_bregman.metric.rows import differences
from expfam_bregman.metric.strays import is_usual

_BOUND_SAMPLE = 20_000


def class_codes(y: ArrayLike, n_rows: int) -> Array:
    """Number the classes from zero. A missing label gives −1."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.array(y, dtype=object) if isinstance(y, list) else y, warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, and y has {len(labels)} labels.")
    codes, classes = pd.factorize(labels)
    if len(classes) < 2:
        raise ValueError(f"y needs at least two classes, got {len(classes)} class(es).")
    check_classification_targets(np.array(classes.tolist()).repeat(3))
    return codes


def draw_pairs(codes: Array, n_pairs: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Up to ``n_pairs`` different pairs, half within classes, and whether each is within one."""
    # NumPy sorts short integers by radix, in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(-codes.max() - 1)), kind="stable")
    rows = order[np.count_nonzero(codes < 0) :]
    counts = np.bincount(codes + 1)[1:]
    codes = np.repeat(np.arange(len(counts)), counts)
    firsts = np.cumsum(counts) - counts

    a = rng.integers(len(rows), size=n_pairs - n_pairs // 2)
    first, count = firsts[codes[a]], counts[codes[a]]
    drawn = [np.c_[a, (first + count + rng.integers(len(rows) - count)) % len(rows)]]
    if (in_company := np.flatnonzero(np.repeat(counts > 1, counts))).size:
        a = rng.choice(in_company, size=n_pairs // 2)
        first, count = firsts[codes[a]], counts[codes[a]]
        drawn.append(np.c_[a, first + (a - first + rng.integers(1, count)) % count])
    keys = np.unique(np.sort(np.concatenate(drawn)) @ [len(rows), 1])
    pairs = np.column_stack(np.divmod(keys, len(rows)))
    return rows[pairs], codes[pairs[:, 0]] == codes[pairs[:, 1]]


def typical_bounds(X: Matrix, pairs: Array, embed: Callable[[Array], Array]) -> Array:
    """The 5th and 95th percentiles of the squared distances between distinct rows, by sampling."""
    sample = np.random.default_rng(0).integers(X.shape[0], size=(_BOUND_SAMPLE, 2))
    for candidates in (sample, pairs):  # Nearly all rows may be copies of one.
        distinct = (moves[moves.any(axis=1)] for moves in differences(X, candidates))
        distances = np.concatenate([np.einsum("ij,ij->i", m, m) for m in map(embed, distinct)])
        if distances.size:
            distances = np.minimum(distances, 1e300)
            bounds = np.percentile(distances[is_usual(np.sqrt(distances))], [5, 95])
            if not 1e-150 < bounds[0] <= bounds[1] < 1e150:
                raise ValueError("The squared distances are beyond 1e±150. Rescale X.")
            return bounds
    raise ValueError("All the points are identical, so there are no distances to learn from.")


def check_indices(pairs: ArrayLike, n_rows: int) -> Array:
    indices = np.asarray(pairs)
    if indices.ndim != 2 or indices.shape[1] != 2 or not indices.size:
        raise ValueError(f"pairs must have shape (m, 2), with m ≥ 1; got {indices.shape}.")
    if indices.dtype.kind not in "iu":
        raise ValueError(f"pairs must hold integer row numbers of X, got {indices.dtype}.")
    if indices.min() < 0 or indices.max() >= n_rows:
        k = np.argmax((indices < 0) | (indices >= n_rows)) // 2
        raise ValueError(f"Pair {k} is {indices[k].tolist()}, but X has rows 0 to {n_rows - 1}.")
    return indices


def per_pair(values: Any, name: str, n_pairs: int) -> Array:
    """One value for each pair, from one for all if need be."""
    values = np.asarray(values)
    if values.shape not in ((), (n_pairs,)):
        raise ValueError(f"{name} must have one entry per pair ({n_pairs}), got {values.shape}.")
    return np.broadcast_to(values, n_pairs)


def decode(values: Any, name: str, n_pairs: int, meanings: dict[Any, float]) -> Array:
    """Look up what each pair's entry stands for."""
    entries = per_pair(values, name, n_pairs).tolist()
    for k, entry in enumerate(entries):
        if entry not in meanings:
            known = ", ".join(map(repr, meanings))
            raise ValueError(f"{name} must be one of {known}; pair {k} has {entry!r}.")
    return np.array([meanings[entry] for entry in entries])

"""Heat maps of a co-clustered matrix and of the components of a factorisation."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Matrix
from expfam_bregman.factor import inputs

_PIXELS = 400  # Longer sides are averaged down to this many bins.
_NAMED = 40  # The most rows or columns that are labelled one by one.


def coclusters(model: Any, X: Matrix, ax: Axes | None = None) -> Axes:
    """The matrix X (n, d) that a ``BregmanCoclustering`` was fitted to, sorted into its blocks.

    Within a cluster, rows and columns go by decreasing mean. A large matrix is averaged down to
    the picture without being made dense. Missing entries are grey.

    >>> import expfam_bregman as eb
    >>> from expfam_bregman import plots
    >>> X = [[5, 0, 4, 1], [0, 7, 1, 5], [6, 1, 5, 0], [1, 6, 0, 6]]
    >>> ax = plots.coclusters(eb.BregmanCoclustering(2, random_state=0).fit(X), X)
    """
    check_is_fitted(model)
    names = getattr(X, "index", None), getattr(X, "columns", None)
    X, labels = inputs.read_matrix(model, X, reset=False), (model.row_labels_, model.column_labels_)
    if X.shape[0] != len(labels[0]):
        raise ValueError(f"The model was fitted to {len(labels[0])} rows, and X has {X.shape[0]}.")
    filled, missing = inputs.split_missing(X)
    orders = [np.lexsort((-filled.sum(axis=1 - a), labels[a])) for a in (0, 1)]
    ax = _draw(filled, missing, orders, ax)
    sides = [("row", ax.yaxis, ax.axhline), ("column", ax.xaxis, ax.axvline)]
    for a, (what, axis, line) in enumerate(sides):
        sizes = np.bincount(labels[a])
        for edge in np.cumsum(sizes)[:-1]:
            line(edge, color="tab:red", linewidth=0.8)
        if names[1] is not None and names[0] is not None and len(orders[a]) <= _NAMED:
            _name(axis, np.asarray(names[a])[orders[a]])
        else:
            axis.set_ticks(np.cumsum(sizes) - sizes / 2, list(map(str, range(len(sizes)))))
            axis.set_label_text(f"{what} cluster")
    return ax


def components(model: Any, ax: Axes | None = None) -> Axes:
    """The rows of H in a ``BregmanNMF``, with each column under the component that leads in it."""
    check_is_fitted(model)
    H = model.components_
    order = np.lexsort((-H.max(axis=0), H.argmax(axis=0)))
    ax = _draw(H, None, [np.arange(len(H)), order], ax)
    if len(H) <= _NAMED:
        _name(ax.yaxis, np.arange(len(H)))
    if len(order) <= _NAMED:
        _name(ax.xaxis, getattr(model, "feature_names_in_", np.arange(len(order)))[order])
    ax.set(xlabel="column", ylabel="component")
    return ax


def _draw(filled: Matrix, missing: Matrix | None, orders: list[Array], ax: Axes | None) -> Axes:
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    rows, columns = map(_bins, orders)
    counts = np.outer(rows.sum(axis=1), columns.sum(axis=1))
    if missing is not None:
        counts = counts - inputs.as_dense(rows @ missing @ columns.T)
    image = inputs.as_dense(rows @ filled @ columns.T) / np.where(counts > 0, counts, np.nan)
    extent = 0, len(orders[1]), len(orders[0]), 0
    colours = pyplot.get_cmap("viridis").with_extremes(bad="0.7")
    drawn = ax.imshow(image, colours, _norm(image), aspect="auto", extent=extent)
    drawn.set_interpolation("nearest")
    ax.figure.colorbar(drawn, ax=ax)
    return ax


def _bins(order: Array) -> Matrix:
    """The matrix that sorts the items and adds up neighbours."""
    size, count = len(order), min(len(order), _PIXELS)
    return sparse.csr_array((np.ones(size), (np.arange(size) * count // size, order)))


def _norm(image: Array) -> Normalize:
    """Keep a few extreme entries, or a long tail of counts, from using up the colours."""
    values = image[np.isfinite(image)]
    low, high = np.quantile(values, [0.005, 0.995])
    if low == high:
        low, high = values.min(), values.max()
    is_skewed = low >= 0 and np.median(values) - low < 0.2 * (high - low)
    return PowerNorm(0.5, low, high) if is_skewed else Normalize(low, high)


def _name(axis: Any, names: Array) -> None:
    turn = 90 if axis.axis_name == "x" else 0
    text = list(map(str, names))
    axis.set_ticks(np.arange(len(text)) + 0.5, text, parse_math=False, rotation=turn, size="small")

"""From what the user passes to a source of blocks. The input is never changed or copied whole."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Source
from expfam_bregman.engine.checks import check_weights, is_lazy
from expfam_bregman.engine.codes import is_one_column, levels_of
from expfam_bregman.engine.columns import Columns, at, is_numbered, numbered
from expfam_bregman.engine.reader import WEIGHTS, Reader, Seen, as_table, one_for_each_row
from expfam_bregman.engine.streams import Mapped, Stream, Streamed
lazy from expfam_bregman.engine.distributed import Partitioned, by_partition, on_cluster
lazy from expfam_bregman.engine.parquet import Parquet

# Given a table's labels and the positions that are free, says which to model, and for each whether
# it is categorical.
type Choice = Callable[[tuple[Any, ...], Sequence[int]], Mapping[int, bool]]

# A memory map of up to this many cells is treated as any other array.
SMALL_MAP = 1 << 24
_PEEK = 4096


class Store(Protocol):
    """Where the rows are: in memory, on disk or on a cluster."""

    labels: tuple[Any, ...]

    def attach(self, values: Mapping[str, Any], needed: list[Any], reused: bool) -> None:
        """Take the values for each row that no column holds, and prepare to read some columns."""

    def count(self) -> None:
        """Find out how many rows there are, if that is not known."""

    def heads(self, n_rows: int) -> Iterator[Any]:
        """The first rows of each piece of the table, in turn."""

    def seen(self, reader: Reader) -> Seen: ...

    def source(self, reader: Reader, n_jobs: int | None) -> Source: ...


class InMemory:
    def __init__(self, X: Any, user: str) -> None:
        self.table = X = as_table(X, user)
        is_frame = isinstance(X, pd.DataFrame)
        self.labels = tuple(X.columns.tolist()) if is_frame else numbered(X.shape[1])
        self.values: dict[str, Array] = {}

    def attach(self, values: Mapping[str, Any], needed: list[Any], reused: bool) -> None:
        n = self.table.shape[0]
        self.values = {r: one_for_each_row(x, n, r) for r, x in values.items() if r != WEIGHTS}
        if (weights := check_weights(values.get(WEIGHTS), n)) is not None:
            self.values[WEIGHTS] = weights

    def count(self) -> None:
        pass

    def heads(self, n_rows: int) -> Iterator[Any]:
        yield self.table[:n_rows]

    def seen(self, reader: Reader) -> Seen:
        return reader.seen(self.table, self.values, 0)

    def source(self, reader: Reader, n_jobs: int | None) -> Source:
        rows = reader.encode(self.table, self.values, 0)
        if WEIGHTS in reader.roles:
            check_weights(rows.per_row[WEIGHTS], rows.n_rows)
        return Source(rows.spans, rows.n_rows, n_jobs=n_jobs).then(rows.block, rows.cells_per_row)


def all_numeric(labels: tuple[Any, ...], free: Sequence[int]) -> dict[int, bool]:
    return dict.fromkeys(free, False)


def is_on_disk(X: Any) -> bool:
    """Whether ``X`` is a path, an Arrow data set or a stream. Asking imports nothing."""
    arrow = sys.modules.get("pyarrow.dataset")
    return isinstance(X, str | os.PathLike | Stream) or bool(arrow and isinstance(X, arrow.Dataset))


def store_of(X: Any, user: str) -> Store:
    if is_lazy(X):
        return Partitioned(X, user)
    if isinstance(X, str | os.PathLike) and Path(X).suffix == ".npy":
        X = np.load(X, mmap_mode="r")
    if is_one_column(X):
        X = X[:, None] if isinstance(X, np.ndarray) else pd.Series(X)
    if isinstance(X, Stream):
        return Streamed(X)
    if is_on_disk(X):
        return Streamed(Parquet(X))
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size > SMALL_MAP and X.dtype.kind in "biuf":
        return Streamed(Mapped(X))
    return InMemory(X, user)


def column_labels(X: Any, user: str) -> Sequence[Any]:
    """The names of the columns, if there are any, without reading a row."""
    return store_of(X, user).labels if is_on_disk(X) else getattr(X, "columns", ())


def peek(X: Any, user: str) -> pd.DataFrame:
    """Rows that show the labels and types of a table's columns, as the user wrote the cells."""
    store = store_of(X, user)
    if isinstance(store, InMemory):
        return _as_frame(store.table)
    frames: list[pd.DataFrame] = []
    filled, n_rows = pd.Series(False, list(store.labels)), 0
    # Sorted data can start with a long run of gaps, which says nothing about a column's type.
    for head in map(_as_frame, store.heads(_PEEK)):
        if n_rows < _PEEK or (head.notna().any() & ~filled).any():
            frames.append(head)
            filled, n_rows = filled | head.notna().any(), n_rows + len(head)
        if filled.all() and n_rows >= _PEEK:
            break
    if not frames:
        raise ValueError("X is empty: none of its partitions has a row.")
    kinds = frames[0].select_dtypes("category").columns
    return pd.concat(frames, ignore_index=True).astype(dict.fromkeys(kinds, "category"))


def _as_frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(table[:1].toarray() if sparse.issparse(table) else table, copy=False)


def for_many_fits(X: Any) -> Any:
    """``X``, with its partitions computed once if a Dask cluster can hold them."""
    if not is_lazy(X):
        return X
    return X.persist() if on_cluster() else X


def rewritten(function: Callable[..., Any], X: Any, per_row: dict[str, Any], user: str) -> Any:
    """``function(X, per_row)``, which gives a changed copy of a table. For Dask it is lazy."""
    if is_on_disk(X):
        raise ValueError(f"{user} returns a whole table. Open it with Dask, or pass it in batches.")
    if not is_lazy(X):
        return function(X, per_row)
    if any(np.ndim(values) for values in per_row.values()):
        raise ValueError(f"On Dask input, {user} takes extras only as names of columns of X.")
    return by_partition(lambda table: function(table, per_row), X, user)


def open_table(
    X: Any,
    columns: Columns | Choice = all_numeric,
    *,
    user: str,
    per_row: Mapping[str, Any] | None = None,
    keep_float32: bool = False,
    new_levels: bool = False,
    counted: bool = True,
    n_jobs: int | None = None,
) -> tuple[Source, Columns]:
    """Open a table in memory, on disk or in Dask, for the estimator named ``user``.

    ``columns`` is what an earlier fit read, or the rule by which to choose now. With
    ``new_levels``, categories that the earlier fit never saw are appended to its own. ``per_row``
    maps "sample_weight" and the blocks' extras to None, an array or the name of a column of ``X``.
    The range of the cells is the estimator's to check. A caller that only stacks or totals passes
    ``counted=False``, which spares Dask a pass but leaves ``n_rows`` and row numbers unknown.
    """
    store = store_of(X, user)
    labels = store.labels
    if not is_numbered(labels) and len(set(labels)) < len(labels):
        raise ValueError(f"X has two columns named {Counter(labels).most_common(1)[0][0]!r}.")
    given = {role: value for role, value in (per_row or {}).items() if value is not None}
    if isinstance(columns, Columns):
        remembered = {role: name for role, name in columns.roles if name in labels}
        given = {r: name for r, name in remembered.items() if r in (per_row or {})} | given
    roles = {role: name for role, name in given.items() if isinstance(name, str)}
    for role, name in roles.items():
        if name not in labels:
            raise ValueError(f"{role}={name!r} is not a column of X.")

    if isinstance(columns, Columns):
        if is_one_column(X) and len(columns.labels) > 1:
            raise ValueError(
                f"X is one column, but {user} was fitted to {len(columns.labels)}. "
                "Reshape your data: a single row is [row]."
            )
        positions, learn = columns.find(labels, user), new_levels
    else:
        columns = _chosen(labels, columns, roles)
        positions, learn = columns.positions, True

    reader = Reader(at(labels, positions), columns.levels, roles, keep_float32)
    store.attach({r: x for r, x in given.items() if r not in roles}, reader.needed, learn)
    if counted:
        store.count()
    if learn and columns.coded:
        columns = replace(columns, levels=_with_levels_of(store, reader))
    source = store.source(replace(reader, levels=columns.levels), n_jobs)
    return replace(source, weighted=WEIGHTS in given), columns


def _chosen(labels: tuple[Any, ...], choose: Choice, roles: Mapping[str, str]) -> Columns:
    free: Sequence[int] = range(len(labels))
    if roles:
        free = [i for i in free if labels[i] not in roles.values()]
    chosen = choose(labels, free)
    if not chosen:
        raise ValueError("X has no column left to model.")
    positions = numbered(len(labels)) if len(chosen) == len(labels) else tuple(sorted(chosen))
    unknown: tuple[tuple[Any, ...] | None, ...] = (None,) * len(chosen)
    if any(chosen.values()):
        unknown = tuple(() if chosen[i] else None for i in positions)
    return Columns(labels, positions, unknown, tuple(roles.items()))


def _with_levels_of(store: Store, reader: Reader) -> tuple[tuple[Any, ...] | None, ...]:
    """The reader's levels, followed by the others that the table holds."""
    known = dict(zip(reader.names, reader.levels, strict=True))
    coded = tuple(name for name, levels in known.items() if levels is not None)
    weights = {role: name for role, name in reader.roles.items() if role == WEIGHTS}
    for name, values in store.seen(Reader(coded, (), weights)).values.items():
        known[name] = tuple(dict.fromkeys([*(known[name] or ()), *levels_of(values)]))
    return tuple(known.values())


def record_columns(estimator: Any, columns: Columns) -> None:
    """Note on a fitted estimator what it read, under scikit-learn's names too."""
    estimator.columns_, estimator.n_features_in_ = columns, len(columns.labels)
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(label, str) for label in columns.labels):
        estimator.feature_names_in_ = np.array(columns.labels, dtype=object)

"""Dask arrays and frames as sources. A pass is a task for each partition, and a tree of sums.

Partitions are only ever computed, never sent, so Dask can rebuild those of a lost worker.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Self
from uuid import uuid4
from weakref import WeakValueDictionary

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.base import get_scheduler, tokenize

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Distant, listed, same
from expfam_bregman.engine.checks import is_lazy
from expfam_bregman.engine.reader import Encoded, Reader, Seen, as_table, one_for_each_row
from expfam_bregman.engine.streams import Place
from expfam_bregman.threads import serial_blas

_FAN_IN = 16


class _Parts(list[Any]):
    """A list that can be referred to weakly."""


# Fits that read a table alike at the same time, as in a selection, share the workers' copy.
_shared: WeakValueDictionary[str, _Parts] = WeakValueDictionary()


class _Sealed:
    """Hides a function from Dask, which would take apart and hash all that it refers to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _run(sealed: _Sealed, number: int, first_row: int | None, *arguments: Any) -> Any:
    with Place(f"partition {number}", first_row).named_in_errors(), serial_blas():
        return sealed.function(*arguments)


def _tasks(name: str, function: Callable[..., Any], parts: Sequence[Any]) -> list[Any]:
    """A call for each part, which is its number, its first row and the function's arguments."""
    token = uuid4().hex
    sealed = dask.delayed(_Sealed(function), name=f"parameters-{token}", traverse=False)
    run = dask.delayed(_run, name="run")
    return [run(sealed, *part, dask_key_name=(f"{name}-{token}", part[0])) for part in parts]


def _added(*values: Any) -> Any:
    """None stands for an empty partition."""
    present = [value for value in values if value is not None]
    return reduce(operator.add, present) if present else None


def _sum(tasks: list[Any]) -> Any:
    add = dask.delayed(_added, pure=False)
    while len(tasks) > 1:
        tasks = [add(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
    if (total := tasks[0].compute(optimize_graph=False)) is None:
        raise ValueError("X is empty: none of its partitions has a row.")
    return total


def on_cluster() -> bool:
    """Without a cluster, keeping the partitions would load the whole table into this process."""
    return hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")


def _kept(tasks: Sequence[Any]) -> list[Any]:
    return list(dask.persist(*tasks, optimize_graph=False))


def _results(
    read: Callable[..., Encoded | None],
    load: Callable[[Any], Any],
    function: Callable[[Any], Any],
    *arguments: Any,
) -> Iterator[Any]:
    if (rows := read(*arguments)) is not None:
        for span in rows.spans:
            yield function(load(rows.block(span)))


def _total(results: Callable[..., Iterator[Any]], *arguments: Any) -> Any:
    return reduce(_added, results(*arguments), None)


def _joined(results: Callable[..., Iterator[Array]], empty: Array, *arguments: Any) -> Array:
    return np.concatenate([empty, *results(*arguments)], dtype=empty.dtype)


@dataclass(frozen=True)
class DaskSource(Distant):
    """``read`` encodes a part. ``n_rows`` is −1 where counting them would spoil a lazy result.

    ``kept`` is another ``read`` and its parts, which the workers hold for as long as it exists.
    Lazy results do not refer to those, so they outlive the fit and the cluster.
    """

    read: Callable[..., Encoded | None] = same
    lengths: Sequence[float] = ()
    kept: tuple[Callable[..., Encoded | None], Sequence[Any]] | None = None

    def total(self, function: Callable[[Any], Any]) -> Any:
        read, parts = self.kept or (self.read, list(self.parts))
        results = partial(_results, read, self.load, function)
        return _sum(_tasks("pass", partial(_total, results), parts))

    def subtotals(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        return iter([self.total(function)])

    def map(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        return iter(self.total(partial(listed, function)))

    def stack(
        self, function: Callable[[Any], Array], shape: tuple[int, ...] = (), dtype: Any = float
    ) -> Any:
        """A lazy Dask array, with a chunk for each partition."""
        empty = np.empty((0, *shape), dtype)
        results = partial(_results, self.read, self.load, function)
        tasks = _tasks("rows", partial(_joined, results, empty), list(self.parts))
        pairs = zip(tasks, self.lengths, strict=True)
        return da.concatenate([da.from_delayed(t, (n, *shape), meta=empty) for t, n in pairs])

    def later(self, function: Callable[[Any], Array], dtype: Any) -> Any:
        return self.stack(function, (), dtype)

    def _held(self) -> Self:
        return self


def _with_values(
    method: Callable[..., Any], user: str, table: Any, values: Mapping[str, Any], first_row: int
) -> Any:
    """Call a method of a ``Reader`` on a partition, unless it is empty."""
    own = {
        role: one_for_each_row(x, table.shape[0], f"{role}, partitioned as X is,")
        for role, x in values.items()
    }
    return method(as_table(table, user), own, first_row) if table.shape[0] else None


def _compact(read: Callable[..., Encoded | None], *arguments: Any) -> Encoded | None:
    """Rows as the passes want them, with no reference to the table that they came from."""
    if (rows := read(*arguments)) is None:
        return None
    per_row = {role: np.array(values, float) for role, values in rows.per_row.items()}
    return rows._replace(cells=rows.block(slice(0, rows.n_rows)).X, per_row=per_row)


def _length(table: Any) -> list[int]:
    return [table.shape[0]]


def _head(table: Any, n_rows: int) -> Any:
    return table.head(n_rows) if hasattr(table, "head") else table[:n_rows]


def _whole_rows(X: Any, user: str) -> Any:
    if not isinstance(X, da.Array):
        if not hasattr(X, "dtypes") and not hasattr(X, "to_frame"):
            raise ValueError(f"{user} takes Dask arrays and frames, not a {type(X).__name__}.")
        return X.to_frame() if X.ndim == 1 else X
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise ValueError(f"Expected an array of one or two dimensions, got shape {X.shape}.")
    if X.numblocks[1] > 1:
        return X.rechunk({1: -1} if np.isnan(X.shape[0]) else {0: "auto", 1: -1})
    return X


class Partitioned:
    """The store of a Dask collection."""

    def __init__(self, X: Any, user: str) -> None:
        self.X, self.user = _whole_rows(X, user), user
        self.is_array = isinstance(X, da.Array)
        self.labels = tuple(range(self.X.shape[1]) if self.is_array else self.X.columns.tolist())

    def heads(self, n_rows: int) -> Iterator[Any]:
        for table in self.X.to_delayed().ravel() if self.is_array else self.X.to_delayed():
            if (head := dask.delayed(_head)(table, n_rows).compute()).shape[0]:
                yield as_table(head, self.user)

    def attach(self, values: Mapping[str, Any], needed: list[Any], reused: bool) -> None:
        X = self.X if self.is_array else self.X[needed]
        self.tables = list(np.ravel(X.to_delayed())) if self.is_array else X.to_delayed()
        self.lengths = list(X.chunks[0]) if self.is_array else [np.nan] * len(self.tables)
        self.keep = reused and on_cluster()
        self.token = tokenize(self.X, dict(values)) if self.keep else None
        self.held = _kept(self.tables) if self.keep else self.tables
        self.values = {role: self._aligned(role, x) for role, x in values.items()}

    def count(self) -> None:
        if np.isnan(self.lengths).any():
            parts = [(i, None, table) for i, table in enumerate(self.held)]
            self.lengths = _sum(_tasks("count", _length, parts))
        if not sum(self.lengths):
            raise ValueError("X is empty: none of its partitions has a row.")

    def _aligned(self, role: str, values: Any) -> list[Any]:
        """The values for the rows of each partition."""
        if not is_lazy(values) and not np.ndim(values):
            return [values] * len(self.tables)
        if is_lazy(values):
            if not isinstance(values, da.Array):
                values = values.to_dask_array()
            if values.ndim == 2 and values.shape[1] == 1:
                values = values[:, 0]
            if values.ndim == 1 and np.isnan(values.size):
                if not self.is_array and values.npartitions == len(self.tables):
                    return list(values.to_delayed())
                values = values.copy().compute_chunk_sizes()
        self.count()
        n_rows, chunks = int(sum(self.lengths)), (tuple(self.lengths),)
        if not is_lazy(values):
            values = da.from_array(one_for_each_row(values, n_rows, role), chunks, name=False)
        if values.shape != (n_rows,):
            raise ValueError(f"{role} must have shape ({n_rows},), got {values.shape}.")
        # Dask cannot cut an array into chunks of no length.
        cut = iter(values.rechunk((tuple(filter(None, self.lengths)),)).to_delayed())
        return [next(cut) if length else np.zeros(0) for length in self.lengths]

    def _parts(self, tables: Sequence[Any], values: Mapping[str, Sequence[Any]]) -> list[Any]:
        parts = []
        for i, first in enumerate(accumulate(self.lengths[:-1], initial=0)):
            known = None if np.isnan(first) else int(first)
            own = {role: pieces[i] for role, pieces in values.items()}
            parts.append((i, known, tables[i], own, known or 0))
        return parts

    def seen(self, reader: Reader) -> Seen:
        look = partial(_with_values, reader.seen, self.user)
        return _sum(_tasks("levels", look, self._parts(self.held, self.values)))

    def source(self, reader: Reader, n_jobs: int | None) -> DaskSource:
        read, total = partial(_with_values, reader.encode, self.user), sum(self.lengths)
        n_rows = -1 if np.isnan(total) else int(total)
        parts = self._parts(self.tables, self.values)
        source = DaskSource(parts, n_rows, n_jobs=n_jobs, read=read, lengths=self.lengths)
        if not self.keep:
            return source
        if self.is_array and all(levels is None for levels in reader.levels):
            # Its blocks are views or cheap casts, so the workers need no second copy.
            values = {role: _kept(pieces) for role, pieces in self.values.items()}
            return replace(source, kept=(read, self._parts(self.held, values)))
        key = tokenize(self.token, repr(reader), id(get_scheduler().__self__))
        if (encoded := _shared.get(key)) is None:
            tasks = _tasks("encode", partial(_compact, read), self._parts(self.held, self.values))
            pairs = zip(parts, _kept(tasks), strict=True)
            encoded = _shared[key] = _Parts((*part[:2], rows) for part, rows in pairs)
        return replace(source, kept=(same, encoded))


def _unless_empty(function: Callable[[Any], Any], meta: Any, table: Any) -> Any:
    if not table.shape[0]:
        return meta
    if isinstance(meta, pd.DataFrame):
        return function(table).astype(meta.select_dtypes(float).dtypes.to_dict())
    return function(table).astype(meta.dtype)


def by_partition(function: Callable[[Any], Any], X: Any, user: str) -> Any:
    """Lazily apply a function that turns a table into one of the same shape and types."""
    X = _whole_rows(X, user)
    if isinstance(X, da.Array):
        meta = np.empty((0, X.shape[1]), X.dtype)
        return X.map_blocks(partial(_unless_empty, function, meta), meta=meta)
    return X.map_partitions(partial(_unless_empty, function, X._meta), meta=X._meta)

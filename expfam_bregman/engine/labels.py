"""The rows' labels, made on first use if the table is beyond memory or the model was loaded."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source

# Kept beside the estimators, so that saving or pickling one never drags its table along.
_pending: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Labels:
    """The attribute. It can be set to an array, or to a picklable function that gives one."""

    def __set_name__(self, kind: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, kind: type | None = None) -> Any:
        if estimator is None:
            return self
        if self.name in (state := vars(estimator)):
            if callable(labels := state[self.name]):
                labels = state[self.name] = labels()
            return labels
        if estimator not in _pending:
            raise AttributeError(
                f"This {type(estimator).__name__} has no {self.name}: it is not fitted, or is a "
                "copy of one that was fitted to a table beyond memory. Use predict."
            )
        if callable(labels := _pending[estimator]):
            labels = _pending[estimator] = labels()
        return labels

    def __set__(self, estimator: Any, labels: Any) -> None:
        vars(estimator)[self.name] = labels

    def __delete__(self, estimator: Any) -> None:
        _pending.pop(estimator, None)
        vars(estimator).pop(self.name, None)


def _narrowed(label: Callable[[Block], Array], dtype: Any, block: Block) -> Array:
    return label(block).astype(dtype)


def record_labels(
    estimator: Any, source: Source, label: Callable[[Block], Array], k: int, dtype: Any
) -> None:
    """Label the rows now, lazily in Dask, or on first use and in as few bytes as hold ``k``."""
    labels = source.later(label, dtype)
    if callable(labels):
        small = np.min_scalar_type(-k - 1)
        labels = source.later(partial(_narrowed, label, small), small)
    del estimator.labels_
    if isinstance(labels, np.ndarray):
        estimator.labels_ = labels
    else:
        _pending[estimator] = labels

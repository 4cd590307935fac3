"""Each class's means of the numeric columns, and its shares of the levels of text."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.latent.columns import Coder, Discrete
from expfam_bregman.latent.raw import as_numbers


class Profiler:
    def __init__(self, coder: Coder) -> None:
        self.names: list[str] = []
        self._columns: list[tuple[Array, int]] = []  # Values, and how many levels if they are text.
        for column, raw, codes in zip(coder.columns, coder.raw.values, coder.numbers, strict=True):
            if isinstance(column, Discrete) and column.is_text:
                self.names += [f"{column.name}={level}" for level in column.levels]
                self._columns.append((codes, column.n_levels))
            else:
                self.names.append(str(column.name))
                self._columns.append((as_numbers(raw, column.name), 0))

    def sums(self, rows: slice, mass: Array) -> Array:
        """Of the ``mass`` (classes, rows), and of it times each column or level."""
        parts = [mass.sum(axis=1)]
        for values, n_levels in self._columns:
            if n_levels:
                codes = np.nan_to_num(values[rows]).astype(int)
                parts.append(np.array([np.bincount(codes, own, n_levels) for own in mass]))
            else:
                parts.append(mass @ values[rows])
        return np.column_stack(parts)

    def means(self, sums: Array) -> Array:
        means = sums[:, 1:] / np.maximum(sums[:, :1], np.finfo(float).tiny)
        is_share = [count > 0 for _, count in self._columns for _ in range(count or 1)]
        means[:, is_share] = means[:, is_share].round(12)
        return means

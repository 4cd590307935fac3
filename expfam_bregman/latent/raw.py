"""A table as the user gave it: named columns of numbers or text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from expfam_bregman._types import Array
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import REALS
from expfam_bregman.engine.checks import refuse_lazy

type Values = Array | pd.Series


@dataclass(frozen=True)
class Raw:
    """Each column's name and its values, which are views of the user's data."""

    names: list[Any]
    values: list[Values]

    @classmethod
    def read(cls, estimator: Any, X: Any, reset: bool) -> Raw:
        """``reset`` records the columns in a fit; otherwise they must be those recorded."""
        refuse_lazy(X, "LatentBregman")
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(object), np.nan)
        if isinstance(X, list):  # NumPy would turn the numbers beside any text into text.
            X = np.array(X, dtype=object)
        keep = isinstance(X, pd.DataFrame) and X.size > 0
        X = validate_data(
            estimator, X, reset=reset, skip_check_array=keep, dtype=None, ensure_all_finite=False
        )
        names = list(getattr(estimator, "feature_names_in_", range(X.shape[1])))
        if not keep and X.dtype.kind in "biuf":
            return cls(names, list(X.T))
        return cls(names, [values for _, values in pd.DataFrame(X).infer_objects().items()])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values[0]), len(self.values)

    def where(self, kept: Array) -> Raw:
        return self if kept.all() else Raw(self.names, [values[kept] for values in self.values])

    def require_complete(self) -> None:
        """Refuse missing and infinite values."""
        for name, values in zip(self.names, self.values, strict=True):
            if values.dtype.kind == "f" and np.isfinite(as_numbers(values, name)).all():
                continue
            if (missing := np.asarray(pd.isna(values))).any():
                raise ValueError(
                    f"LatentBregman cannot take missing values: row {missing.argmax()}, column "
                    f"{name!r} is NaN. Fill or drop them, or use Mixture."
                )
            if values.dtype.kind == "f":
                numbers = as_numbers(values, name)[:, None]
                require_within(numbers, REALS, "LatentBregman", names=[name])


def as_numbers(values: Values, name: Any) -> Array:
    """A column of numbers in a NumPy type. Those that are missing are NaN."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"Column {name!r} must hold real numbers, not {values.dtype}.")
    return values.to_numpy(dtype=float) if isinstance(values, pd.Series) else values


def as_text(values: Values) -> tuple[Array, list[str]]:
    """Each value's position among the labels, or −1 if it is missing, and those labels.

    Numeric labels are spelled so that 1 and 1.0 agree.
    """
    series: pd.Series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        positions, distinct = series.cat.codes.to_numpy(), series.cat.categories
    else:
        positions, distinct = series.factorize()
    suffix = ".0" if distinct.dtype.kind == "f" else ""
    return positions, [label.removesuffix(suffix) for label in distinct.astype(str)]

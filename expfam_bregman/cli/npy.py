"""A NumPy file, read by runs of rows as a Parquet file is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import dataset as ds

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import block_rows
from expfam_bregman.engine.parquet import Parquet
from expfam_bregman.threads import spans


def _mapped(path: Path) -> Array:
    try:
        X = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a readable .npy file: {error}") from None
    if X.ndim not in (1, 2) or X.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} must hold numbers in one or two dimensions, not {X.dtype} of shape {X.shape}."
        )
    return X[:, None] if X.ndim == 1 else X


@dataclass(frozen=True)
class _Run:
    """Stands in for a ``Segment``."""

    path: Path
    first_row: int
    end: int
    place = None

    def split(self, n_rows: int) -> Iterator[_Run]:
        for start in range(self.first_row, self.end, n_rows):
            yield replace(self, first_row=start, end=min(start + n_rows, self.end))

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        X = _mapped(self.path)[self.first_row : self.end]
        at = [int(name.removeprefix("x")) - 1 for name in schema.names]
        for span in spans(len(X), block_rows(len(at))):
            yield pa.record_batch([X[span, j].astype(float) for j in at], schema=schema)


class Npy(Parquet):
    """Its columns are called x1, x2 and so on, like those of a text file without a header."""

    def __init__(self, path: Path) -> None:
        self.n_rows, width = _mapped(path).shape
        self.labels = tuple(f"x{j + 1}" for j in range(width))
        self.dataset = ds.dataset(pa.schema(dict.fromkeys(self.labels, pa.float64())).empty_table())
        self.segments = [_Run(path.resolve(), 0, self.n_rows)]  # type: ignore[list-item]

    def table(self) -> pa.Table:
        batches = [piece.table for piece in self.batches(self.labels)]
        return pa.Table.from_batches(batches, self.dataset.schema)

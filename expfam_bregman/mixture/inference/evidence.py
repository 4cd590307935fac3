"""The rows from which standard errors are worked out, when somebody asks for them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source, same, upcoming
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.inference.information import Errors, information, too_many
from expfam_bregman.mixture.inference.layout import Layout
from expfam_bregman.mixture.model import Model

_CELLS = 1 << 19
_WORK = 1e10  # Rows × parameters², which keeps saving a model to about a second.
_FEWEST, _SAMPLE = 8192, 32768
_PIECE = 8192


@dataclass(frozen=True)
class Evidence:
    """A private copy of all rows, or of a sample of bounded size. It is never saved."""

    rows: Block | None
    is_sample: bool = False

    @classmethod
    def of(cls, data: fitting.Data, k: int) -> Evidence:
        model, source = data.model, data.source
        if too_many(model, k):
            return cls(None)
        affordable = max(_FEWEST, int(_WORK / (model.n_parameters(k) + 1) ** 2))
        if data.complete and len(data.rows) <= affordable:
            return cls(deepcopy(data.rows.counted()))
        size = min(affordable, int(_CELLS / _cells_per_row(model)))
        is_sample = source.n_rows > size
        rows = source.sample(min(size, _SAMPLE) if is_sample else size, np.random.default_rng(0))
        return cls(deepcopy(rows), is_sample)

    @staticmethod
    def upcoming(n_columns: int) -> Iterator[Array]:
        """The lots of the sample that ``of`` takes from a dense table, unless k is large."""
        return upcoming(np.random.default_rng(0), min(_SAMPLE, _CELLS // (n_columns + 1)))

    def errors(self, model: Model, theta: Array, n_jobs: int | None) -> Errors:
        rows = [] if self.rows is None else [self.rows]
        if self.is_sample:
            # Halves are drawn at random, since the order of the rows may have a period.
            order = np.random.default_rng(0).permutation(len(rows[0]))
            rows = [rows[0][half] for half in np.array_split(order, 2)]
        sources = [Source.of(block, _PIECE, n_jobs) for block in rows]
        return information(Layout(model), theta, sources, model.survey.total).errors


def every_row(model: Model, source: Source) -> tuple[Model, Source, float]:
    """The model for a table's gaps and extras, its rows, checked as in a fit, and their weight."""
    if source.n_rows <= _PIECE:
        survey = fitting.checked_survey(model.family, model.columns, source)
    else:
        # The rows may repeat. If not, those of a small table are split up for the threads.
        data = fitting.read(model.family, model.columns, source, np.random.default_rng(0))
        survey = data.model.survey
        if data.complete or source.n_rows * _cells_per_row(data.model) <= _CELLS:
            rows = data.rows if data.complete else Block.join(list(source.map(same)))
            source = Source.of(rows, _PIECE, source.n_jobs)
    shaped = Model(model.family, model.columns, model.survey.shaped_like(survey))
    return shaped, source, survey.total


def _cells_per_row(model: Model) -> float:
    return len(model.columns) * model.survey.density + len(model.survey.extras) + 1

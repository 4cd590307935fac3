"""Columns of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.convex.interval import Interval
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import UNSEEN, Columns
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.emission import EDGE, Emission, Parameters, View
from expfam_bregman.families.multinomial import Multinomial, SimplexEmission

_MOST_DENSE_LEVELS = 96


@dataclass(frozen=True)
class Categorical(Multinomial):
    """A multinomial with one trial in each column. Strings, codes and categories are all labels.

    Its statistic is the label's indicator vector, and its means are the probabilities of the
    levels, column after column. ``log_prob`` takes an indicator vector or a level's number.

    >>> round(float(np.exp(Categorical().log_prob(2, [0.25, 0.25, 0.5]))), 9)
    0.5
    """

    name = "categorical"
    takes_labels = True
    given_total = False

    def log_prob(self, x: ArrayLike, mean: ArrayLike) -> Array:
        x, n_levels = np.atleast_1d(x), np.shape(mean)[-1]
        if x.shape[-1] == 1 < n_levels:
            self.check_cells(x)
            require_within(x, Interval(0, n_levels - 1).closure, "The number of a level")
            x = x == np.arange(n_levels)
        if (x.sum(axis=-1) != 1).any():
            raise ValueError("An indicator vector must hold a single one.")
        return super().log_prob(x, mean)

    def check(self, block: Block, survey: Survey, names: Sequence[Any]) -> None:
        """Any label will do."""

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        ends = np.cumsum([0, *given["n_levels"]]).tolist()
        tables = [pm.Categorical.dist(given["means"][:, a:b]) for a, b in pairwise(ends)]
        return pm.math.stack([pm.logp(table, x[..., j]) for j, table in enumerate(tables)], axis=-1)

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        return _Emission(survey, [len(levels or ()) for levels in columns.levels], 1.0)


class _Emission(SimplexEmission):
    """A gap has no indicator, which integrates it out."""

    def pooled(self) -> Parameters:
        return {"means": self.normalize(np.ones(self.lengths.sum()))}

    def _indicators(self, block: Block) -> Matrix:
        X, width = block.X, self.lengths.sum()
        if width <= _MOST_DENSE_LEVELS:
            # Gaps and unseen levels are marked in a spare cell at the end.
            cells, corners = np.zeros(len(X) * width + 1), np.arange(len(X))[:, None] * width
            cells[np.where(X >= 0, X + self.firsts + corners, -1).astype(np.intp)] = 1.0
            return cells[:-1].reshape(len(X), width)
        rows, columns = np.nonzero(X >= 0)
        levels = X[rows, columns].astype(np.intp) + self.firsts[columns]
        return sparse.csr_array((np.ones(len(rows)), (rows, levels)), (len(X), width))

    def view(self, block: Block) -> View:
        return View(Entropy(), self._indicators(block), low=self.inset)

    def features(self, block: Block) -> Features:
        return Features.of(self._indicators(block))

    def log_carrier(self, block: Block) -> Array | float:
        unseen = block.X == UNSEEN
        return np.log(EDGE) * unseen.sum(axis=1) if unseen.any() else 0.0

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        scores = self.features(block).scores(self.coefficients(parameters)[0])
        return scores + self.log_carrier(block)

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        tables = np.split(parameters["means"], self.firsts[1:])
        return np.column_stack([rng.choice(len(table), n, p=table) for table in tables])

    def fill(self, block: Block, memberships: Array, parameters: Parameters) -> Array:
        """Gaps get their likeliest level."""
        tables = np.split(parameters["means"][0], self.firsts[1:], axis=1)
        likeliest = np.column_stack([(memberships.T @ table).argmax(axis=1) for table in tables])
        return np.where(np.isnan(block.X), likeliest, block.X)

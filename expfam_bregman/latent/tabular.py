"""Pose a coded table as an AM-IS problem with latent classes, and solve it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine.centres import merged_centres, rough_centres
from expfam_bregman.engine.driver import Run
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.spectral import principal_coordinates
from expfam_bregman.latent import grids
from expfam_bregman.latent.alternate import Restarts, Settings, alternate, finish, resume, search
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.columns import Column, Continuous, Discrete
from expfam_bregman.latent.describe import quantile_cuts
from expfam_bregman.latent.factorised import (
    Factor,
    FactorisedModel,
    GaussianFactor,
    GridFactor,
    LevelsFactor,
)
from expfam_bregman.latent.grids import Grid, Levels, Panels
from expfam_bregman.latent.model import AdditiveModel
from expfam_bregman.latent.problem import Problem, State
from expfam_bregman.latent.refine import Checked, Refinement, refine
from expfam_bregman.latent.sample import Sample
from expfam_bregman.latent.starts import MANY, moments_of_columns, shares_around, subsample

GRID_TOL = 1e-4
_RACE_ROWS = 10_000
_NARROW = 24  # In more coordinates than this, few rows are too noisy to serve as seeds.
_REMEDY = (
    "A callable, or a divergence other than 'kl', needs one grid over all the columns. Use fewer "
    "columns or n_nodes, or 'kl' with ready-made features, which has no such limit."
)


@dataclass(frozen=True)
class Basis:
    """The features h of coded rows: each column's own, or a ``function`` of whole rows.

    A function's values are reduced by ``center`` and divided by ``scale``.
    """

    columns: tuple[Column, ...]
    function: Callable[[Array], Any] | None = None
    center: Array | float = 0.0
    scale: Array | float = 1.0

    def __call__(self, codes: Array) -> Array:
        """Shape (n, 1 + m), with the constant first."""
        pairs = list(zip(self.columns, codes.T, strict=True))
        if self.function is None:
            h, first = np.empty((1 + sum(c.width for c in self.columns), len(codes))), 1
            h[0] = 1.0
            for column, own in pairs:
                for feature in column.expand(own):
                    h[first], first = feature, first + 1
            return h.T
        values = np.asarray(self.function(np.column_stack([c.decode(v) for c, v in pairs])), float)
        if values.ndim != 2 or len(values) != len(codes) or not np.isfinite(values).all():
            raise ValueError(
                f"features must return finite values of shape ({len(codes)}, n_features) "
                f"throughout the columns' bounds; got shape {values.shape}. See bounds."
            )
        return np.column_stack([np.ones(len(codes)), (values - self.center) / self.scale])

    def log_prior(self, codes: Array) -> Array:
        """log q₀(y): standard normal along an unbounded column, and uniform along any other."""
        total, level = np.zeros(len(codes)), 0.0
        for column, values in zip(self.columns, codes.T, strict=True):
            if isinstance(column, Discrete) or column.bounded:
                level += math.log(column.n_levels if isinstance(column, Discrete) else 2)
            else:
                total += values * values
                level += math.log(2 * math.pi) / 2
        return -0.5 * total - level


@dataclass(frozen=True)
class Table:
    """Distinct coded rows with their ``shares`` of the weight, and how to model them."""

    codes: Array
    shares: Array
    basis: Basis
    generator: Separable
    n_classes: int
    smoothing: float
    n_nodes: int | None
    n_jobs: int | None

    @property
    def continuous(self) -> list[bool]:
        return [isinstance(column, Continuous) for column in self.basis.columns]

    @cached_property
    def width(self) -> int:
        return self.basis(self.codes[:1]).shape[1]

    def exact_problem(self, level: int) -> Problem:
        """Under KL: moments at the rows themselves, and integrals factor by factor."""
        factors: list[Factor] = []
        if self.basis.function is not None:
            grid = self.joint_grid(level, order=4)
            factors.append(GridFactor(self.basis(grid.points)[:, 1:], grid.weights))
        else:
            factors.extend(self._factor(j, level) for j in range(self.codes.shape[1]))
        model = FactorisedModel(factors, self.n_classes)
        pseudo = self.smoothing * model.summary(np.zeros(self._rows.n_features))[1]
        return Sample(model, self._rows, (1 - self.smoothing) * self.shares, pseudo, self.n_jobs)

    def gridded_problem(self, level: int, bandwidth: float) -> Problem:
        """Under any divergence: a smoothed histogram on one grid."""
        grid, masses = self.joint_grid(level), self._masses(level, bandwidth)
        # Bernoulli and Bose-Einstein fits depend on units: take those in which the peak is near ½.
        first = self._masses(0, bandwidth)
        cell = 2 * first.max() * first.size / grid.size if any(self.continuous) else 1.0
        features = ClassFeatures(self.basis(grid.points), self.n_classes)
        model = AdditiveModel(features, self.generator, weights_y=cell, add_constant=False)
        return Problem.on_table(model, masses / cell, self.smoothing)

    def joint_grid(self, level: int, order: int = 1) -> Grid:
        columns = self.basis.columns
        n_discrete = math.prod(c.n_levels for c in columns if isinstance(c, Discrete))
        grids.check_size(n_discrete, n_discrete, _REMEDY)
        budget = 2500 if order == 1 else 10_000  # Bins are solved on, nodes only integrated on.
        n = self.n_nodes or grids.nodes_per_axis(budget / n_discrete, sum(self.continuous), 8, 128)
        grids.check_size(n, n, _REMEDY)
        panels = Panels(np.linspace(-1, 1, math.ceil(n / order) + 1), order)
        axes = (
            Levels(np.arange(c.n_levels)) if isinstance(c, Discrete) else panels for c in columns
        )
        grid = Grid(tuple(axes)).refined(level)
        grids.check_size(grid.size * self.n_classes, grid.size * self.width, _REMEDY)
        return grid

    def coordinates(self, codes: Array) -> Array:
        """Points between which Euclidean distance is a fair first guess, whatever the units."""
        parts = []
        for column, values, deviation in zip(
            self.basis.columns, codes.T, self._deviations, strict=True
        ):
            unordered = isinstance(column, Discrete) and column.is_text
            parts.append(values[:, None] == np.unique(values) if unordered else values / deviation)
        return np.column_stack(parts).astype(float)

    def _masses(self, level: int, bandwidth: float) -> Array:
        if (key := (level, bandwidth)) not in self._histograms:
            widths = bandwidth * self._deviations
            self._histograms[key] = self.joint_grid(level).masses(self.codes, self.shares, widths)
        return self._histograms[key]

    @cached_property
    def _histograms(self) -> dict[tuple[int, float], Array]:
        return {}

    @cached_property
    def _deviations(self) -> Array:
        return moments_of_columns(self.codes, self.shares)[1]

    @cached_property
    def _rows(self) -> AdditiveModel:
        features = ClassFeatures(np.ascontiguousarray(self.basis(self.codes)), self.n_classes)
        rows = AdditiveModel(features, self.generator, add_constant=False)
        log_prior = self.basis.log_prior(self.codes) - np.log(self.n_classes)
        rows.natural0 = np.repeat(log_prior, self.n_classes)
        return rows

    def _factor(self, j: int, level: int) -> Factor:
        column = self.basis.columns[j]
        if isinstance(column, Discrete):
            if column.is_saturated:
                return LevelsFactor(column.width)
            return GridFactor(column.expand(np.arange(column.n_levels)).T, np.ones(column.n_levels))
        if not column.bounded:
            return GaussianFactor()
        # Half of the panels are even, and half follow the data.
        n_panels = max(2, (self.n_nodes or 192) // 16)
        cuts = quantile_cuts(self.codes[:, j], self.shares, n_panels)
        grid = Grid((Panels(np.union1d(np.linspace(-1, 1, n_panels + 1), cuts), 8),)).refined(level)
        return GridFactor(column.expand(grid.points[:, 0]).T, grid.weights)


def fit_table(
    table: Table,
    bandwidth: float | None,
    n_init: int,
    settings: Settings,
    rng: np.random.Generator,
    progress: Progress,
) -> Checked:
    """Race the starts, finish the winner, check its grid. A ``bandwidth`` of None is for KL."""
    exact = bandwidth is None

    def build(levels: Refinement) -> Problem:
        if bandwidth is None:
            return table.exact_problem(levels[0])
        return table.gridded_problem(levels[0], bandwidth)

    def first(problem: Problem, levels: Refinement) -> tuple[Run[State], Restarts]:
        track, racers, level = problem, table, levels[0]
        codes = table.codes if exact else table.joint_grid(level).points
        if exact and len(codes) > _RACE_ROWS:
            chosen, shares = subsample(table.shares, _RACE_ROWS, rng)
            racers = replace(table, codes=(codes := codes[chosen]), shares=shares)
            track = racers.exact_problem(level)
        points, shares = racers.coordinates(codes), track.empirical / track.empirical.sum()
        # Centres find classes that differ in location; the others find those that differ in shape.
        k, n_starts = table.n_classes, n_init if table.n_classes > 1 else 1
        if points.shape[1] > max(_NARROW, k, len(points) / (2 * k)):
            points = principal_coordinates(points, shares, k, rng)
        n_moves = [2 - i % 3 for i in range(n_starts) if i % 3 < 2 and len(points) >= k]
        centres = list(rough_centres(points, shares, k, rng, *n_moves)) if n_moves else []
        if centres and k >= MANY:
            centres[-1] = merged_centres(points, shares, k, rng)
        starts = chain(
            (shares_around(points, own) for own in centres),
            (track.random_shares(rng) for _ in range(n_starts - len(centres))),
        )
        run, restarts = search(track, starts, settings.shortened(), progress)
        if track is not problem:
            run = finish(track, run, settings, progress)
            run = alternate(problem, resume(problem, run.state), settings.shortened(), progress)
        return run, restarts

    def affordable(levels: Refinement) -> bool:
        if exact and table.basis.function is None:
            return True
        return table.joint_grid(0).refined(levels[0]).size <= (1e6 if exact else 5e4)

    bounded = any(isinstance(c, Continuous) and c.bounded for c in table.basis.columns)
    adjustable = [bounded and bandwidth != 0]  # All the columns are refined together.
    grid_tol = GRID_TOL if exact else 1e-2
    return refine(build, first, affordable, adjustable, grid_tol, settings, progress)


def doubts(table: Table, fit: Checked, order: Array) -> Iterator[str]:
    """What the user should know about a fit whose classes they see in the given ``order``."""
    columns, state, n_classes = table.basis.columns, fit.run.state, table.n_classes
    n_cells = math.prod(c.n_levels for c in columns if isinstance(c, Discrete))
    if n_classes > 1 and not any(table.continuous) and len(state.multipliers) > n_cells:
        yield (
            f"The classes are not identified: {len(state.multipliers) - 1} parameters describe "
            f"{n_cells} cells. Use more columns, fewer classes, or discrete=False."
        )
    elif not fit.problem.distinct(state):
        yield "Some classes are alike or empty. Use fewer classes, other features, or 'kl'."
    model = fit.problem.model
    if not isinstance(model, FactorisedModel):
        return
    moments = state.moments.reshape(n_classes, -1)[order]
    for column, factor, part in zip(columns, model.factors, model.parts, strict=False):
        if isinstance(factor, GaussianFactor):
            mean, square = (moments[:, part] / moments[:, :1]).T
            floor = table.smoothing / n_classes / moments[:, 0] * (1 + mean**2)
            for k in np.flatnonzero(square - mean**2 < 1.5 * floor):
                yield (
                    f"Class {k} is at the variance floor that smoothing sets in column "
                    f"{column.name!r}. Its values there are repeated, or far closer together than "
                    "the classes are."
                )

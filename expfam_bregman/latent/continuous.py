"""AM-IS with continuous y or z, by quadrature."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.convex.interval import REALS, Interval
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine import checks
from expfam_bregman.engine.driver import Run, warn_unconverged
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent import grids
from expfam_bregman.latent.alternate import Restarts, Settings
from expfam_bregman.latent.grids import Grid, Levels, Panels
from expfam_bregman.latent.model import AdditiveModel, as_separable
from expfam_bregman.latent.problem import Problem, State
from expfam_bregman.latent.refine import Refinement, refine
from expfam_bregman.latent.solver import SHARE, AMISResult, report, solve
from expfam_bregman.latent.starts import collapse, moments_of_columns

Function = Callable[[Array, Array], ArrayLike]
_REMEDY = "Grids suit about four dimensions: use fewer columns, features or n_nodes."


@dataclass(frozen=True)
class ContinuousResult(AMISResult):
    """An :class:`AMISResult` whose ``q`` is given at the nodes ``y``, (n_y, d), and ``z``.

    ``p`` and ``memberships`` are given at the rows of the sample where exact moments were used, and
    else at the nodes. ``grid_error`` is how far a finer, wider grid moves any moment.
    """

    y: Array
    z: Array
    weights_y: Array
    weights_z: Array
    grid_error: float


def amis_continuous(
    features: Function,
    sample: ArrayLike,
    y: Any = REALS,
    z: Any = 2,
    divergence: Any = "kl",
    q0: Function | None = None,
    start: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    density: str = "auto",
    bandwidth: float | None = None,
    smoothing: float | None = None,
    n_nodes: int | None = None,
    grid_tol: float | None = None,
    forward: str = "newton",
    tol: float = 1e-9,
    max_iter: int = 10_000,
    accelerate: bool | None = None,
    n_init: int | str = "auto",
    select: str = "fit",
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> ContinuousResult:
    """:func:`amis` for a ``sample`` of y, of shape (n, d), where y or z may be continuous.

    Parameters
    ----------
    features, q0 : callable
        ``features(y, z)`` maps arrays of shape (cells, d) and (cells,) to (cells, n_features), and
        ``q0(y, z)`` to (cells,). By default q₀ is uniform, and Gaussian along an unbounded axis.
        Centre and scale the sample if the features are powers.
    y, z : domain
        An ``Interval`` if continuous, a sequence of values if discrete, or a count k for the values
        0 to k − 1. ``y`` may be a list with one for each column. Only KL allows unbounded ones.
        The nodes of an unbounded z follow the fit.
    density : "auto", "exact", "smoothed" or "binned"
        How the sample stands for the marginal of y. Its "exact" moments serve KL alone, and are its
        default. Other divergences need heights: a Gaussian kernel estimate with ``bandwidth``, in
        standard deviations, or a histogram.
    smoothing : float
        The share of the mass to spread evenly: by default 0, or 0.01 where zero is not allowed.
    n_nodes, grid_tol
        The first grid has ``n_nodes`` on each continuous axis. It is refined until a finer one
        moves no moment by over ``grid_tol``: by default 1e-7 for exact moments, or 1e-4 with over
        two continuous axes, and 1e-2 for a density.

    Examples
    --------
    >>> def gaussians(y, z):
    ...     return np.hstack([(z == k)[:, None] * y ** [0, 1, 2] for k in range(2)])
    >>> fit = amis_continuous(gaussians, [-1, 0, 1, 9, 10, 11], random_state=0)
    >>> mass = fit.q * fit.weights_y[:, None]
    >>> np.sort(abs(fit.y[:, 0] @ mass / mass.sum(axis=0))).round(5)
    array([ 0., 10.])
    """
    generator, rng = as_separable(divergence), checks.as_generator(random_state)
    accelerate = start is None if accelerate is None else accelerate
    settings = Settings(tol, max_iter, accelerate, forward, None, select, n_jobs)
    checks.check_choice(density, "density", ("auto", "exact", "smoothed", "binned"))
    is_kl = isinstance(generator, Entropy)
    if density == "exact" and not is_kl:
        raise ValueError("Exact moments exist only under 'kl'. Use density='smoothed' or 'binned'.")
    exact = is_kl and density in ("auto", "exact")
    observed, domains = _as_sample(sample, y)
    domains.append(_as_domain(z, "z"))
    weights = checks.check_weights(sample_weight, len(observed))
    points, shares = collapse(observed, np.ones(len(observed)) if weights is None else weights)
    n_continuous = sum(isinstance(domain, Interval) for domain in domains[:-1])
    if bandwidth is None:
        bandwidth = grids.default_bandwidth(len(points), n_continuous)
    if smoothing is None:
        smoothing = 0.0 if generator.domain.contains(0.0) else 0.01
    if grid_tol is None:
        n_axes = n_continuous + isinstance(domains[-1], Interval)
        grid_tol = 1e-2 if not exact else 1e-7 if n_axes <= 2 else 1e-4
    grid_tol = checks.check_number(grid_tol, "grid_tol")
    posed = _Posed(
        generator,
        features,
        q0,
        points,
        shares,
        _first_grid(domains, points, shares, n_nodes, exact, is_kl, density == "binned"),
        None if exact else checks.check_number(bandwidth, "bandwidth") * (density != "binned"),
        checks.check_number(smoothing, "smoothing", SHARE),
    )

    if posed.floats:  # Long leaps would chase quadrature error along the free scale of z.
        settings = replace(settings, longest_leap=32.0)
    with Progress("AM-IS", verbose) as progress:

        def first(problem: Problem, levels: Refinement) -> tuple[Run[State], Restarts]:
            model = cast(AdditiveModel, problem.model)
            return solve(problem, model, start, n_init, rng, settings.shortened(), progress)

        fit = refine(
            posed.build,
            first,
            posed.affordable,
            posed.adjustable,
            grid_tol,
            settings,
            progress,
            start=start,
            follow=posed.follow if posed.floats else None,
        )
    if not fit.run.converged:
        warn_unconverged("AM-IS", max_iter)
    fit.warn_above(grid_tol, "Raise n_nodes, or check that the density is smooth and integrable.")
    (grid_y, grid_z), model = posed.grids(fit.levels), cast(AdditiveModel, fit.problem.model)
    result = vars(report(fit.problem, model, fit.run, fit.restarts))
    if exact:
        rows = posed.model(observed, grid_z, np.ones(len(observed)), model)
        p = rows.backward(fit.run.state.multipliers, np.ones(len(observed)))
        mass = np.full(len(p), 1 / len(p)) if weights is None else weights / weights.sum()
        result |= {"p": p * mass[:, None], "memberships": p * rows.weights_z}
    return ContinuousResult(
        **result,
        y=grid_y.points,
        z=grid_z.points[:, 0],
        weights_y=grid_y.weights,
        weights_z=grid_z.weights,
        grid_error=fit.error,
    )


@dataclass
class _Posed:
    """The problem on any refinement of ``grid``, whose last axis is z.

    ``bandwidth`` is None for exact moments, and zero for a histogram.
    """

    generator: Separable
    features: Function
    q0: Function | None
    points: Array
    shares: Array
    grid: Grid
    bandwidth: float | None
    smoothing: float

    def grids(self, levels: Refinement) -> tuple[Grid, Grid]:
        pairs = zip(self.grid.axes, levels, strict=True)
        axes = tuple(Grid((axis,)).refined(level).axes[0] for axis, level in pairs)
        return Grid(axes[:-1]), Grid(axes[-1:])

    @property
    def adjustable(self) -> list[bool]:
        """Which axes to refine. A histogram's bins are part of the model."""
        *in_y, in_z = (isinstance(axis, Panels) for axis in self.grid.axes)
        return [*(continuous and self.bandwidth != 0 for continuous in in_y), in_z]

    @property
    def floats(self) -> bool:
        return isinstance(axis := self.grid.axes[-1], Panels) and all(axis.open)

    def follow(self, problem: Problem, levels: Refinement, state: State) -> bool:
        """Recentre and rescale the nodes of z on its fitted distribution, unless they suit it."""
        axis, rows = cast(Panels, self.grid.axes[-1]), problem.rows
        mass = rows.weights_y @ problem.backward(state.multipliers)[1] * rows.weights_z
        mean, deviation = moments_of_columns(self.grids(levels)[1].points, mass / mass.sum())
        n = len(axis.nodes)
        edges = mean + deviation * _reach(n) * np.linspace(-1, 1, n + 1)
        if not np.abs(edges - axis.edges).max() > 0.1 * np.ptp(edges) / 2 > 0:
            return False
        self.grid = Grid((*self.grid.axes[:-1], replace(axis, edges=edges)))
        return True

    def affordable(self, levels: Refinement) -> bool:
        return math.prod(grid.size for grid in self.grids(levels)) <= 3e6

    def build(self, levels: Refinement) -> Problem:
        grid_y, grid_z = self.grids(levels)
        n_features = self._evaluate(self.points[:1], grid_z.points[:1, 0]).shape[1]
        n_cells = max(grid_y.size, len(self.points) * (self.bandwidth is None)) * grid_z.size
        grids.check_size(n_cells, n_cells * n_features, _REMEDY)
        model = self.model(grid_y.points, grid_z, grid_y.weights)
        if self.bandwidth is None:
            rows = self.model(self.points, grid_z, np.ones(len(self.points)), model)
            prior = model.summary(np.zeros(model.n_features))
            pseudo = self.smoothing * prior[1] / prior[0]
            return Problem(model, rows, (1 - self.smoothing) * self.shares, pseudo)
        widths = self.bandwidth * moments_of_columns(self.points, self.shares)[1]
        heights = grid_y.masses(self.points, self.shares, widths) / grid_y.weights
        return Problem.on_table(model, heights, self.smoothing)

    def model(
        self, points: Array, grid_z: Grid, weights: Array, like: AdditiveModel | None = None
    ) -> AdditiveModel:
        """The model at ``points``, with the constant feature if the model ``like`` has it."""
        shape = (len(points), grid_z.size)
        y, z = np.repeat(points, shape[1], axis=0), np.tile(grid_z.points[:, 0], shape[0])
        values = self._evaluate(y, z)
        if like is not None and like.n_features > like.n_given:
            values = np.column_stack([values, np.ones(len(values))])
        prior = None if self.q0 is None else np.broadcast_to(self.q0(y, z), len(z)).reshape(shape)
        model = AdditiveModel(
            values.reshape(*shape, -1),
            self.generator,
            prior,
            weights,
            grid_z.weights,
            add_constant=like is None,
        )
        if prior is None:
            model.natural0 = self._default_natural0([*y.T, z])
        return model

    def _default_natural0(self, columns: list[Array]) -> Array:
        means, deviations = moments_of_columns(self.points, self.shares)
        log_prior = np.zeros(len(columns[0]))
        for axis, values, mean, deviation in zip(
            self.grid.axes, columns, [*means, 0.0], [*deviations, 1.0], strict=True
        ):
            if isinstance(axis, Panels) and any(axis.open):
                log_prior -= ((values - mean) / deviation) ** 2 / 2
                log_prior -= np.log(deviation * np.sqrt(2 * np.pi))
            else:
                log_prior -= np.log(axis.weights.sum())
        if isinstance(self.generator, Entropy):
            return log_prior
        level, domain = np.exp(log_prior), self.generator.domain.interior
        return self.generator.gradient(np.where(domain.contains(level), level, domain.inner_point))

    def _evaluate(self, y: Array, z: Array) -> Array:
        values = np.asarray(self.features(y, z), dtype=float)
        if values.ndim != 2 or len(values) != len(z):
            raise ValueError(
                f"features(y, z) must return shape ({len(z)}, n_features), got {values.shape}."
            )
        return values


def _reach(n_nodes: int) -> float:
    """Standard deviations each way, such that a Gaussian's cut tails and the spacing err alike."""
    return min(math.sqrt(math.pi * n_nodes / 2), 10.0)


def _as_domain(spec: Any, name: str) -> Interval | Levels:
    if isinstance(spec, Interval):
        if not spec.low < spec.high:
            raise ValueError(f"The interval {spec} for {name} is empty.")
        return spec
    if isinstance(spec, Integral):
        return Levels(np.arange(checks.check_count(spec, name), dtype=float))
    values = np.asarray(spec, dtype=float)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} must be an Interval, a count or a sequence of finite values.")
    return Levels(np.unique(values))


def _as_sample(sample: ArrayLike, y: Any) -> tuple[Array, list[Interval | Levels]]:
    checks.refuse_lazy(sample, "AM-IS")
    points = np.asarray(sample, dtype=float)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.size:
        raise ValueError(f"sample must have shape (n,) or (n, d), got {points.shape}.")
    require_within(points, REALS, "The sample")
    each = isinstance(y, Sequence) and not all(np.isscalar(item) for item in y)
    domains = [_as_domain(spec, "y") for spec in (y if each else [y] * points.shape[1])]
    if len(domains) != points.shape[1]:
        raise ValueError(f"y has {len(domains)} domains for {points.shape[1]} columns.")
    for j, (domain, values) in enumerate(zip(domains, points.T, strict=True)):
        if isinstance(domain, Levels):
            inside = np.isin(values, domain.nodes)
        else:
            inside = domain.closure.contains(values)
        if not inside.all():
            row = inside.argmin()
            raise ValueError(f"Row {row}, column {j} is {values[row]:g}, outside the domain of y.")
    return points, domains


def _first_grid(
    domains: list[Interval | Levels],
    points: Array,
    shares: Array,
    n_nodes: int | None,
    exact: bool,
    is_kl: bool,
    binned: bool,
) -> Grid:
    n_discrete = math.prod(len(d.nodes) for d in domains if isinstance(d, Levels))
    n_axes = sum(isinstance(domain, Interval) for domain in domains)
    grids.check_size(n_discrete, n_discrete, _REMEDY)
    if n_nodes is None:
        most = 256 if exact else int(np.clip(len(points) ** 0.5, 8, 64)) if binned else 128
        n_nodes = grids.nodes_per_axis((1e5 if exact else 2e4) / n_discrete, n_axes, 8, most)
    n_nodes = checks.check_count(n_nodes, "n_nodes", 2)
    grids.check_size(n_discrete * n_nodes**n_axes, n_nodes, _REMEDY)
    means, deviations = moments_of_columns(points, shares)
    axes: list[Levels | Panels] = []
    for j, domain in enumerate(domains):
        if isinstance(domain, Levels):
            axes.append(domain)
            continue
        is_z, is_open = j == points.shape[1], (domain.low == -np.inf, domain.high == np.inf)
        if any(is_open) and not (is_kl if is_z else exact):
            raise ValueError(
                f"{'z' if is_z else 'y'} needs a bounded Interval, which is part of the model. "
                "Only 'kl' with exact moments can do without."
            )
        n = min(n_nodes, 48) if is_z and n_nodes > 64 else n_nodes
        center, span = np.clip(0.0, domain.low, domain.high), np.array([-1, 1]) * _reach(n)
        span = center + span if is_z else means[j] + deviations[j] * span
        if not is_z:
            span = np.r_[min(span[0], points[:, j].min()), max(span[1], points[:, j].max())]
        low, high = np.where(is_open, span, [domain.low, domain.high])
        order = 1 if all(is_open) or not (exact or is_z) else min(n, 8)
        axes.append(Panels(np.linspace(low, high, math.ceil(n / order) + 1), order, is_open))
    return Grid(tuple(axes))

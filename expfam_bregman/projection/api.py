"""``project``: validate once, solve on the reachable face, and report in the user's terms."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.blockwise import Blockwise
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.spectral import MatrixDivergence
from expfam_bregman.engine.checks import check_choice, check_count, check_number
from expfam_bregman.engine.progress import Progress
from expfam_bregman.families import registry
from expfam_bregman.projection.faces import Face, find_face
from expfam_bregman.projection.feasibility import infeasible
from expfam_bregman.projection.solver import Solver
from expfam_bregman.projection.system import System, real_array, stack
from expfam_bregman.threads import serial_blas


@dataclass(frozen=True)
class Projection:
    """The nearest point ``x``, shaped like x0, and its divergence from x0, ``objective``.

    Without sets, ∇φ(x) = ∇φ(x0) − A_eqᵀ·``multipliers_eq`` − A_ubᵀ·``multipliers_ub``, and the
    latter are not negative. ``residuals_eq`` and ``residuals_ub`` are A·x − b. ``residual`` is the
    largest relative error in the conditions of optimality, which is what ``tol`` bounds.
    """

    x: Array
    objective: float
    multipliers_eq: Array
    multipliers_ub: Array
    residuals_eq: Array
    residuals_ub: Array
    residual: float
    converged: bool
    n_iter: int

    @property
    def multipliers(self) -> Array:
        """Those of the equalities, then those of the inequalities."""
        return np.r_[self.multipliers_eq, self.multipliers_ub]

    @property
    def residuals(self) -> Array:
        """Those of the equalities, then those of the inequalities."""
        return np.r_[self.residuals_eq, self.residuals_ub]


def project(
    x0: ArrayLike,
    divergence: Any = "kl",
    A_eq: Matrix | None = None,
    b_eq: ArrayLike | None = None,
    A_ub: Matrix | None = None,
    b_ub: ArrayLike | None = None,
    *,
    sets: Any = (),
    method: str = "newton",
    tol: float = 1e-10,
    max_iter: int = 10_000,
    verbose: bool | None = None,
) -> Projection:
    """Minimise D(x, x0) subject to A_eq·x = b_eq, A_ub·x ≤ b_ub and x lying in each of ``sets``.

    ``x0`` may have any shape, and is a symmetric matrix under a matrix divergence. A row of
    ``A_eq`` or ``A_ub`` is shaped like ``x0`` or flattened; flattened rows may be sparse. Each of
    ``sets`` is a function that returns the projection of its argument onto one convex set, *in the
    same divergence*.

    ``method`` says how the linear constraints are met: "cyclic" is Bregman's method, which projects
    onto one at a time, and "newton" moves all multipliers at once. Sets are visited in turn, with
    Dykstra's correction. Infeasible constraints raise a ValueError that names them.

    >>> die = project(np.full(6, 1 / 6), "kl", [np.ones(6), np.arange(1, 7)], [1, 4.5])
    >>> die.x.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    >>> project([3, 1], "squared", A_ub=[1, -1], b_ub=0, method="cyclic").x
    array([2., 2.])
    """
    check_choice(method, "method", ("newton", "cyclic"))
    tol, max_iter = check_number(tol, "tol"), check_count(max_iter, "max_iter")
    sets = [sets] if callable(sets) else list(sets)
    if not all(map(callable, sets)):
        raise ValueError("Each of sets must be a function that projects a point onto a convex set.")
    measure = registry.divergence(divergence)
    start = _read_start(x0, measure)
    given = system = System.read(start.shape, A_eq, b_eq, A_ub, b_ub)
    generator = measure.generator.extension
    for total in _totals(measure.generator, range(start.size), start.size):
        A, b = stack(system.A, total[None]), np.r_[system.b, total @ start]
        system = System(A, b, np.r_[system.at_most, False])

    face = find_face(generator, start.ravel(), system, max(tol, 1e-12))
    x, multipliers, residual, n_iter = face.whole, np.zeros(len(system.b)), 0.0, 0
    on_face = [partial(_apply_set, f, f"sets[{k}]", face, start.shape) for k, f in enumerate(sets)]
    if face.start.size:
        with serial_blas(), Progress("project", verbose) as progress:
            solver = Solver(face.generator, face.start, face.system, on_face, method, tol)
            state = solver.solve(max_iter, progress)
        multipliers, residual, n_iter = state.multipliers, state.residual, state.n_iter
        x = face.expand(state.point) if n_iter else x
    else:
        for check in on_face:
            check(face.start)
    if not (converged := bool(residual <= tol)):
        other = "cyclic" if method == "newton" else "newton"
        warnings.warn(
            f"project did not converge: the residual is {residual:.2g} after {n_iter} iterations, "
            f"and the constraints may be infeasible. Raise max_iter or tol, or try {other!r}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    multipliers = np.where(face.forcing == 0, multipliers, np.copysign(np.inf, face.forcing))
    multipliers, residuals = multipliers[: len(given.b)] + 0.0, given.design.moments(x) - given.b
    return Projection(
        x=x.reshape(start.shape),
        objective=float(generator.bregman(x, start.ravel()).sum()),
        multipliers_eq=multipliers[~given.at_most],
        multipliers_ub=multipliers[given.at_most],
        residuals_eq=residuals[~given.at_most],
        residuals_ub=residuals[given.at_most],
        residual=residual,
        converged=converged,
        n_iter=n_iter,
    )


def _read_start(x0: ArrayLike, measure: Divergence) -> Array:
    if sparse.issparse(x0):
        raise ValueError("x0 must be dense. Under KL zeros stay zero, so project x0.data instead.")
    start = real_array(x0, "x0").copy()
    if not start.size:
        raise ValueError("x0 is empty.")
    if isinstance(measure, MatrixDivergence):
        if start.ndim != 2:
            raise ValueError(f"Under {measure.name!r}, x0 is one matrix; got shape {start.shape}.")
        measure(start, start)  # Refuses what is not symmetric or has eigenvalues out of bounds.
    elif start.ndim != 1 and not isinstance(measure.generator, Separable):
        raise ValueError(f"Under {measure.name!r}, x0 is one vector; got shape {start.shape}.")
    else:
        measure.check(start)
    return start


def _totals(generator: Legendre, columns: Sequence[int], n: int) -> list[Array]:
    """A generator on a simplex is its extension under one more constraint: the total stays."""
    if isinstance(generator, Blockwise):
        blocks = [(part, [columns[j] for j in at]) for part, at in generator.blocks]
        return [row for block in blocks for row in _totals(*block, n)]
    return [] if generator.extension == generator else [np.bincount(columns, minlength=n) * 1.0]


def _apply_set(
    function: Callable[[Array], ArrayLike], name: str, face: Face, shape: tuple[int, ...], z: Array
) -> Array:
    """The user's projection, in the coordinates of the face and with its answer checked."""
    generator, domain = face.generator, face.generator.domain
    x = np.array(function(face.expand(z).reshape(shape)), dtype=float)
    if x.shape != shape:
        raise ValueError(f"{name} must return an array of shape {shape}, got {x.shape}.")
    require_within(x, domain, f"The result of {name}")
    z = face.restrict(x.ravel())
    if np.abs(face.expand(z) - x.ravel()).max() > 1e-9 * np.abs(x).max():
        raise infeasible([name], generator)
    if isinstance(generator, Separable):  # Just inside an edge, the gradient is finite.
        inside = np.nextafter([domain.low + 1e-300, domain.high - 1e-300], domain.inner_point)
        return np.where(np.isinf(generator.gradient(z)), np.clip(z, *inside), z)
    if not np.isfinite(generator.gradient(z)).all():
        raise ValueError(f"The result of {name} is not inside the domain of {generator.name!r}.")
    return z

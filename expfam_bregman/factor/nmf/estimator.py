"""The scikit-learn estimator for non-negative matrix factorisation."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import NON_NEGATIVE, REALS
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.standard import standard_form
from expfam_bregman.engine.checks import as_generator, check_choice, check_count, check_number
from expfam_bregman.engine.driver import Run, Stop, iterate, restart, warn_unconverged
from expfam_bregman.engine.product import mapped
from expfam_bregman.engine.progress import Progress
from expfam_bregman.factor import inputs
from expfam_bregman.factor.nmf import start
from expfam_bregman.factor.nmf.blocks import split
from expfam_bregman.factor.nmf.losses import Penalty
from expfam_bregman.factor.nmf.shortcuts import ItakuraSaitoLoss, choose_loss
from expfam_bregman.factor.nmf.solver import Alternation, Factors, Side, levelled_off, unless_behind
from expfam_bregman.threads import serial_blas

_RANDOM_STARTS = 4
_MANY, _CLUSTERS = 8, "clusters"  # From this rank on, the SVD start has that rival.
_TOL = 1e-4
# At that tolerance the factors may still be a few percent from their limit, so a fit goes on while
# it is cheap: for this many entries × components × iterations, which is under a second.
_CHEAP_WORK = 2 * 10**8
_SAMPLE_EXCESS = 1.03  # Beyond this ratio of mean losses, a sample has missed something.


class BregmanNMF(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Non-negative W (n, k) and H (k, d) that minimise Σ D(X, W @ H) over the observed entries.

    X is dense or sparse, and NaN marks a missing entry. The objective never rises, and results
    follow the data's units wherever the divergence does.

    Parameters
    ----------
    n_components : int
        The rank k.
    divergence : str, Divergence or family
        Any separable divergence that is defined for small positive means.
    l1, l2 : float
        Penalties on both factors, free of units: 0.01 is mild and 1 is severe. With x̄ the mean
        entry and a = √(x̄/k), each entry w of W adds (d/k)·x̄²φ″(x̄)·(l1·w/a + l2·(w/a)²/2) to the
        objective, and each entry of H the same with n for d.
    n_init : int or "auto"
        The number of starts; those after the first are random. "auto" is 4 for ``init="random"``
        and otherwise 1. From rank 8 on, "svd" gets one more from clusters of the rows, unless this
        is 1.
    init : "svd", "random" or a pair (W, H)
        "svd" starts from the leading singular vectors. On a long matrix, both kinds of start are
        first fitted to a sample of the rows.
    max_iter : int
        The most updates of both factors for each start.
    tol : float or "auto"
        Stop when ten iterations lower the objective by less than this share of it. "auto" is 1e-6
        while the fit is cheap, and 1e-4 after that.
    random_state, n_jobs, verbose
        The seed, the number of threads (all cores by default), and whether to report progress.

    Attributes
    ----------
    components_ : array (k, d)
        H, by decreasing share of the reconstruction. Without penalties each row sums to one.
    objective_ : float
        The divergence plus penalties, at ``components_`` and the W that ``transform`` gives.
    history_ : array (n_iter_ + 1,)
        The objective at the start and after each iteration.
    penalty_ : tuple
        The weights of ΣW and ΣW²/2 in the objective.
    anchors_ : array (m, k)
        Codes from which ``transform`` also starts, where the divergence has local minima.
    divergence_, converged_, n_iter_
        The divergence used, whether ``tol`` was met, and after how many iterations.

    Examples
    --------
    >>> import expfam_bregman as eb
    >>> X = [[5, 4, 0, 1], [6, 5, 1, 0], [0, 1, 7, 5], [1, 0, 6, 6]]
    >>> nmf = eb.BregmanNMF(1, divergence="kl", random_state=0)
    >>> nmf.fit_transform(X).round(3).ravel()
    array([10., 12., 13., 13.])
    >>> round(nmf.objective_, 4)
    22.2336
    """

    def __init__(
        self,
        n_components: int = 2,
        divergence: Any = "kl",
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        n_init: int | str = "auto",
        init: Any = "svd",
        max_iter: int = 1000,
        tol: float | str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.divergence = divergence
        self.l1 = l1
        self.l2 = l2
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Factorise X (n, d)."""
        self._fit(X, for_codes=False)
        return self

    def fit_transform(self, X: Matrix, y: Any = None) -> Array:
        """Factorise X (n, d) and return W (n, k), the same as ``transform(X)``."""
        return self._fit(X, for_codes=True)

    def transform(self, X: Matrix) -> Array:
        """The best W (n, k) for ``components_``. Columns that no component uses are ignored."""
        X = inputs.read_matrix(self, X, reset=False)
        parts = inputs.admit(self, X, self.divergence_)
        used = self.components_.any(axis=0)
        if not used.any():
            return np.zeros((X.shape[0], len(self.components_)))
        if not used.all():
            parts = inputs.each(parts, lambda part: part[:, used])
        generator, factor = standard_form(self.divergence_.separable("NMF"))
        side = self._side(*parts, generator, Penalty(*(p / factor for p in self.penalty_)))
        return side.encode(np.ascontiguousarray(self.components_.T[used]), self.anchors_)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The reconstruction W @ H (n, d) of the codes ``X`` (n, k), missing entries included."""
        check_is_fitted(self)
        codes, k = check_array(X, dtype=float, ensure_all_finite=False), len(self.components_)
        if codes.shape[1] != k:
            raise ValueError(f"Expected codes with {k} columns, got {codes.shape[1]}.")
        out, is_finite = mapped(codes, self.components_)
        if not is_finite:
            require_within(codes, REALS, "inverse_transform")
        return out

    def _fit(self, X: Matrix, for_codes: bool) -> Array:
        k, max_iter = check_count(self.n_components, "n_components"), self.max_iter
        if self.tol != "auto":
            check_number(self.tol, "tol")
        check_count(max_iter, "max_iter")
        chosen = inputs.entrywise_divergence(self.divergence, "NMF")
        if not chosen.domain.low <= 0 < chosen.domain.high:
            raise ValueError(
                f"NMF needs a divergence that is defined for small positive means, and "
                f"{chosen.name!r} is defined on {chosen.domain}."
            )
        X, missing = inputs.admit(self, inputs.read_matrix(self, X, reset=True), chosen)
        inputs.require_usual_units(X)
        generator, factor = standard_form(chosen.separable("NMF"))

        with serial_blas(), Progress("NMF", self.verbose) as progress:
            margins = start.Margins.of(X, missing)
            d, (l1, l2) = X.shape[1], self._unit_penalties(generator, margins.mean)
            solver = self._solver((X, missing), generator, l1, l2)
            rows, columns, rng = solver.rows, solver.columns, as_generator(self.random_state)
            inits = self._inits()
            if isinstance(self.init, str) and (some := start.sample(X, k, rng)) is not None:
                parts = inputs.each((X, missing), lambda part: part[some])
                if inputs.stored(parts[0]).any():
                    smaller = self._solver(parts, generator, l1, l2)
                    found = self._best(smaller, start.Margins.of(*parts), inits, rng, progress)
                    inits = _extended(found.state.right, rows, some) or inits
            run = self._best(solver, margins, inits, rng, progress)
            basis, fitted = _tidy(run.state, margins.columns > 0, normalise=not rows.penalty)
            codes, self.anchors_ = rows.encode_fitted(basis, fitted, for_codes)
            objective = rows.improve(codes, basis, True)[0] + columns.penalty.total(basis)

        self.divergence_, self.components_ = chosen, np.ascontiguousarray(basis.T)
        self.penalty_ = factor * d * l1, factor * d * l2
        self.objective_ = factor * float(objective)
        self.history_, self.n_iter_ = factor * run.history, run.n_iter
        self.converged_ = run.converged
        if not run.converged:
            warn_unconverged("NMF", max_iter)
        if unused := k - np.count_nonzero(np.ones(len(codes)) @ codes):
            advice = "Lower n_components or the penalties."
            warnings.warn(f"{unused} of {k} components are unused. {advice}", stacklevel=3)
        return codes

    def _solver(
        self, parts: tuple[Matrix, Matrix | None], generator: Separable, l1: float, l2: float
    ) -> Alternation:
        (n, d), flipped = parts[0].shape, inputs.each(parts, inputs.transposed)
        rows = self._side(*parts, generator, Penalty(d * l1, d * l2))
        return Alternation.of(rows, self._side(*flipped, generator, Penalty(n * l1, n * l2)))

    def _best(
        self,
        solver: Alternation,
        margins: start.Margins,
        inits: list[Any],
        rng: np.random.Generator,
        progress: Progress,
    ) -> Run[Factors]:
        cheap = min(_CHEAP_WORK // solver.rows.work(self.n_components), self.max_iter // 3)
        stop = levelled_off(_TOL, cheap) if self.tol == "auto" else levelled_off(float(self.tol))

        def solve(job: tuple[Any, np.random.Generator], stop: Stop = stop) -> Run[Factors]:
            state = solver.start(*self._start(*job, margins, solver))
            if not np.isfinite(state.objective):
                raise ValueError("The divergence is not finite at the starting factors.")
            return iterate(solver.step, state, stop=stop, max_iter=self.max_iter, progress=progress)

        best, _ = restart(solve, zip(inits, rng.spawn(len(inits)), strict=True), n_jobs=self.n_jobs)
        is_open = self.n_init != 1 and isinstance(inits[0], str) and inits[0] == "svd"
        if is_open and best.converged and self.n_components >= _MANY and margins.mean > 0:
            rival = solve((_CLUSTERS, rng), unless_behind(best.state.objective, stop))
            return min(best, rival, key=lambda run: run.state.objective)
        return best

    def _side(
        self, X: Matrix, missing: Matrix | None, generator: Separable, penalty: Penalty
    ) -> Side:
        kind = choose_loss(generator, missing is None)
        blocks = split(X, missing, self.n_components, kind.block_entries, kind.skips_zeros)
        return Side(blocks, kind, generator, penalty, self.n_jobs)

    def _unit_penalties(self, generator: Separable, mean: float) -> tuple[float, float]:
        """The weights of Σw and Σw²/2, for each entry of the data that a w has a part in."""
        l1, l2 = check_number(self.l1, "l1"), check_number(self.l2, "l2")
        if not (l1 or l2) or not generator.domain.interior.contains(mean) or not mean:
            return 0.0, 0.0
        weight = mean * float(generator.curvature(np.array([mean]))[0])
        return l1 * weight * float(np.sqrt(mean / self.n_components)), l2 * weight

    def _inits(self) -> list[Any]:
        if isinstance(self.init, str):
            check_choice(self.init, "init", ("svd", "random"))
        if self.n_init != "auto":
            count = check_count(self.n_init, "n_init")
        else:
            count = _RANDOM_STARTS if isinstance(self.init, str) and self.init == "random" else 1
        return [self.init] + ["random"] * (count - 1)

    def _start(
        self, init: Any, rng: np.random.Generator, margins: start.Margins, solver: Alternation
    ) -> tuple[Array, Array]:
        k = self.n_components
        if not isinstance(init, str):
            return _given_start(init, margins.X.shape, k)
        if init == "random":
            factors = start.random_start(margins, k, rng)
        elif init == _CLUSTERS:
            factors = start.clustered_start(margins, k, rng)
        else:
            products = solver.rows.times, solver.columns.times
            if margins.amended or solver.rows.kind.cost > 1:
                products = margins.X.dot, margins.X.T.dot
            relative = solver.rows.kind is ItakuraSaitoLoss
            factors = start.spectral_start(margins, products, k, rng, relative)
        return start.inside_domain(*factors, solver.rows.generator.domain.high)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        return inputs.tag_input(super().__sklearn_tags__(), self.divergence)


def _given_start(init: Any, shape: tuple[int, int], k: int) -> tuple[Array, Array]:
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise ValueError("init must be 'svd', 'random' or a pair of arrays (W, H).")
    W, H = (np.array(factor, dtype=float) for factor in init)
    if (W.shape, H.shape) != (expected := ((shape[0], k), (k, shape[1]))):
        raise ValueError(f"init must have the shapes {expected}, got {W.shape, H.shape}.")
    require_within(W, NON_NEGATIVE, "W in init")
    require_within(H, NON_NEGATIVE, "H in init")
    return np.ascontiguousarray(W), np.ascontiguousarray(H.T)


def _extended(basis: Array, rows: Side, sample: Array) -> list[tuple[Array, Array]]:
    """The start that a basis from a sample gives, unless it suits the other rows clearly less."""
    with np.errstate(all="ignore"):
        codes = rows.encode_roughly(basis)
        losses = rows.values(codes, basis)
    holds = losses.mean() <= _SAMPLE_EXCESS * losses[sample].mean() < np.inf
    return [(codes, basis.T)] if holds else []


def _tidy(state: Factors, occupied: Array, normalise: bool) -> tuple[Array, Array]:
    """The basis and codes by decreasing mass. Columns without a positive entry get exact zeros."""
    basis = state.right * occupied[:, None]
    totals = np.ones(len(basis)) @ basis
    order = np.argsort(-totals * (np.ones(len(state.left)) @ state.left), kind="stable")
    scales = np.where(totals > 0, totals, 1.0) if normalise else 1.0
    return (basis / scales).take(order, axis=1), (state.left * scales).take(order, axis=1)

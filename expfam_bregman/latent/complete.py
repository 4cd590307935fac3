"""The minimum Bregman (MB) principle, for data in which z is observed too."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.forward import ForwardProjection, project_forward
from expfam_bregman.engine.driver import warn_unconverged
from expfam_bregman.latent.backward import check_marginal
from expfam_bregman.latent.boundary import boundary_error, escape, pressed
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.model import AdditiveModel


def minimum_bregman(
    features: ArrayLike | ClassFeatures,
    joint: ArrayLike,
    divergence: Any = "kl",
    q0: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
    weights_z: ArrayLike | None = None,
    *,
    conditional: bool = True,
    tol: float = 1e-10,
    max_iter: int = 200,
) -> ForwardProjection:
    """The table nearest to q₀ that has the moments of the observed table ``joint``, (n_y, n_z).

    With ``conditional``, as in Wang and Schuurmans, it also keeps the marginal of y, so that only
    p(z | y) is modelled: under KL that is logistic regression. The problem is convex. The result
    has ``multipliers`` and the table ``point``. Other arguments are those of ``AdditiveModel``.

    >>> features = np.array([[[0], [0]], [[0], [1]]])
    >>> fit = minimum_bregman(features, [[0.2, 0.2], [0.15, 0.45]])
    >>> np.exp(fit.multipliers).round(6)  # The odds ratio.
    array([3.])
    """
    model = AdditiveModel(
        features, divergence, q0, weights_y, weights_z, add_constant=not conditional
    )
    generator, (n_y, n_z) = model.generator, model.shape
    joint = model.table(joint, "joint")
    require_within(joint, generator.domain.closure, "joint")
    if q0 is None:
        model.set_uniform_prior(model.weights @ joint.ravel())
    design, side = model.design, pressed(generator, joint)
    contrasts, weights = design, model.weights
    if conditional:
        check_marginal(generator, joint @ model.weights_z, model.weights_z)
        table = np.stack([design.column(i) for i in range(model.n_features)], axis=1)
        # Each row has a free shift, so only differences from its fullest cell count.
        cube = table.reshape(n_y, n_z, -1)
        seen = ~(side < 0).all(axis=1)
        differences = cube - cube[np.arange(n_y), joint.argmax(axis=1), None]
        contrasts, side = Design(differences[seen].reshape(-1, model.n_features)), side[seen]
        row_of_cell = sparse.kron(sparse.eye_array(n_y), np.ones((n_z, 1)))
        design = Design(sparse.hstack([sparse.csr_array(table), row_of_cell]))
        weights = weights * np.repeat(seen, n_z)
    if (direction := escape(contrasts, side.ravel())) is not None:
        raise boundary_error(
            contrasts, direction, "Add a pseudo-count to every cell, or drop them."
        )
    moments = design.moments(weights * joint.ravel())
    fit = project_forward(generator, design, moments, model.natural0, weights, None, tol, max_iter)
    if not fit.converged:
        warn_unconverged("The minimum Bregman fit", max_iter)
    return replace(
        fit,
        multipliers=fit.multipliers[: model.n_features],
        natural=np.where(weights > 0, fit.natural, -np.inf).reshape(model.shape),
        point=np.where(weights > 0, fit.point, joint.ravel()).reshape(model.shape),
    )

"""Likelihoods on one footing: a density is integrated over the interval behind each value."""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import share_out
from expfam_bregman.families.emission import Parameters, in_pieces
from expfam_bregman.families.natural import NaturalEmission
from expfam_bregman.mixture.model import Model, Part

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)


def log_probabilities(model: Model, theta: Array, steps: Array, block: Block) -> Array:
    """(components, rows) under θ (components, width), with no weights.

    A continuous column with a positive step gives the probability of x ± step/2.
    """
    total = np.zeros((len(theta), len(block)))
    pairs = zip(model.parts, model.split(block), model.unpack(theta[None]), strict=True)
    with np.errstate(all="ignore"):
        for part, own, parameters in pairs:
            total += _of_part(part, own, parameters, steps[list(part.indices)])
    return np.fmax(total, -1e300)


def totals(model: Model, theta: Array, steps: Array, block: Block) -> Array:
    """A block's log-likelihood, and the entropy of its memberships."""
    block = block.counted()
    if not len(block):
        return np.zeros(2)
    shares, densities = memberships(model, theta, steps, block)
    entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=0)
    return np.array([densities @ block.w, entropy @ block.w])


def memberships(model: Model, theta: Array, steps: Array, block: Block) -> tuple[Array, Array]:
    """The probability (components, rows) of each component, and each row's log-likelihood."""
    scores = (log_probabilities(model, theta, steps, block) + np.log(theta[:, :1]))[None]
    densities = share_out(scores, np.ones(len(block)))
    return scores[0], densities[0]


def _of_part(part: Part, block: Block, parameters: Parameters, steps: Array) -> Array:
    emission = part.emission
    if part.family.discrete or not steps.any():
        if not (emission.is_linear and emission.survey.is_sparse):
            return emission.log_density(block, emission.ready(parameters))[0]
        scores = emission.features(block).scores(emission.coefficients(parameters)[0])
        return scores[0] + emission.log_carrier(block)
    reported = {name: a[0] for name, a in emission.report(parameters).items()}
    out = []
    for piece in in_pieces(block, {"means": np.repeat(reported["means"], 8)}):
        if isinstance(emission, NaturalEmission):
            out.append(_by_quadrature(emission, piece, parameters, steps))
        elif "covariances" in reported:
            out.append(_correlated(piece.X, reported["means"], reported["covariances"], steps))
        else:
            means, variances = reported["means"][:, None], reported["variances"][:, None]
            out.append(_normal(piece.X - means, variances, steps).sum(axis=-1))
    return np.concatenate(out, axis=-1)


def _by_quadrature(
    emission: NaturalEmission, block: Block, parameters: Parameters, steps: Array
) -> Array:
    x, m, gaps = emission.cells(replace(block, weights=None))
    support, spread = emission.family.support, {n: a[0, :, None] for n, a in parameters.items()}
    low, high = np.maximum(x - steps / 2, support.low), np.minimum(x + steps / 2, support.high)
    points = (low + high) / 2 + (high - low) / 2 * _NODES[:, None, None, None]
    terms = np.fmax(emission.log_terms(points, m, spread), -1e300)
    peak = terms.max(axis=0)
    average = peak + np.log(np.tensordot(_NODE_WEIGHTS / 2, np.exp(terms - peak), 1))
    terms = np.where(steps > 0, np.minimum(average + np.log(high - low), 0.0), average)
    return (terms if gaps is None else np.where(gaps, 0.0, terms)).sum(axis=-1)


def _normal(offsets: Array, variances: Array, steps: Array) -> Array:
    """The log-probability of each interval, or the log-density where the step is zero."""
    spread = np.sqrt(variances)
    z, half = -np.abs(offsets) / spread, steps / 2 / spread
    terms = np.log(np.where(steps > 0, steps, 1.0) / spread) - (z * z + np.log(2 * np.pi)) / 2
    # Over a very short interval the difference would cancel, and the density is constant.
    if (wide := half > 1e-5).any():
        upper = log_ndtr(z + half)
        terms = np.where(wide, upper + np.log(-np.expm1(log_ndtr(z - half) - upper)), terms)
    return np.where(np.isnan(offsets), 0.0, terms)


def _correlated(X: Array, means: Array, covariances: Array, steps: Array) -> Array:
    """Each column's interval given the columns before it, whose rounding counts as noise.

    The exact probability of a box is dear. This product is close to it and also sums to one.
    """
    offsets, total = X - means[:, None], np.zeros((len(means), len(X)))
    covariances = covariances[:, None]
    for j, step in enumerate(steps):
        variance, seen = covariances[..., 0, 0], ~np.isnan(X[:, j])
        total += _normal(offsets[..., 0], variance, step)
        gain = covariances[..., 1:, 0] / (variance + step**2 / 12)[..., None]
        gain = gain if seen.all() else gain * seen[:, None]
        offsets = offsets[..., 1:] - gain * np.nan_to_num(offsets[..., :1])
        covariances = covariances[..., 1:, 1:] - gain[..., None] * covariances[..., :1, 1:]
    return total

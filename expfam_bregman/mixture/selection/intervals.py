"""Likelihoods on one footing: a density is integrated over the interval behind each value."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import log_ndtr, ndtr

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import share_out
from expfam_bregman.families.distinct import Distinct
from expfam_bregman.families.emission import Parameters, in_pieces
from expfam_bregman.families.natural import NaturalEmission
from expfam_bregman.mixture.model import Model, Part
from expfam_bregman.mixture.sweep import REPORTING_LIMIT

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)
_FEW = 256  # On so few rows, a table of the values costs more than it saves.
# From cells, their steps and their columns' parameters to a term for each component and cell.
Terms = Callable[[Array, Array, Parameters], Array]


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
    shares = log_probabilities(model, theta, steps, block) + np.log(theta[:, :1])
    densities = share_out(shares[None], np.ones(len(block)))[0]
    entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=0)
    return np.array([densities @ block.w, entropy @ block.w])


def _of_part(part: Part, block: Block, parameters: Parameters, steps: Array) -> Array:
    emission = part.emission
    if part.family.discrete or not steps.any():
        if emission.is_linear:
            coefficients, sizes = emission.coefficients(parameters)
            if emission.survey.is_sparse or sizes.max() <= REPORTING_LIMIT:
                return emission.features(block).scores(coefficients)[0] + emission.log_carrier(
                    block
                )
        return emission.log_density(block, emission.ready(parameters))[0]
    own, out = {name: a[0] for name, a in emission.report(parameters).items()}, []
    for piece in in_pieces(block, own):
        if "covariances" in own:
            out.append(_correlated(piece.X, own["means"], own["covariances"], steps))
        elif isinstance(emission, NaturalEmission):
            m = emission.family.multiplier(piece.extras)
            terms = partial(_by_quadrature, emission, 1.0 if m is None else m[:, None])
            out.append(_independent(terms, piece.X, steps, own, (steps > 0) & (m is None)))
        else:
            out.append(_independent(_normal_terms, piece.X, steps, own, steps > 0))
    return np.concatenate(out, axis=-1)


def _independent(terms: Terms, X: Array, steps: Array, own: Parameters, repeats: Array) -> Array:
    """The sums of each row's terms. Where a whole number ``repeats``, it is worked out once."""
    total = np.zeros((len(own["means"]), len(X)))
    if (at := repeats & (len(X) > _FEW) & ~(np.floor(X) < X).any(axis=0)).any():
        low = np.nan_to_num(np.fmin.reduce(X[:, at]))
        table = Distinct(X[:, at] - low)
        spread = {name: table.spread(a[:, None, at]) for name, a in own.items()}
        x = table.counts + table.spread(low)
        total += table.row_sums(terms(x[None], table.spread(steps[at]), spread)[:, 0])
    if (at := ~at).any():
        found = terms(X[:, at], steps[at], {name: a[:, None, at] for name, a in own.items()})
        total += np.where(np.isnan(X[:, at]), 0.0, found).sum(axis=-1)
    return total


def _by_quadrature(
    emission: NaturalEmission, m: Array | float, x: Array, steps: Array, parameters: Parameters
) -> Array:
    if not steps.any():
        return emission.log_terms(x, m, parameters)
    support = emission.family.support
    low, high = np.maximum(x - steps / 2, support.low), np.minimum(x + steps / 2, support.high)
    points = (low + high) / 2 + (high - low) / 2 * _NODES[:, None, None, None]
    terms = np.fmax(emission.log_terms(points, m, parameters), -1e300)
    peak = terms.max(axis=0)
    average = peak + np.log(np.tensordot(_NODE_WEIGHTS / 2, np.exp(terms - peak), 1))
    return np.where(steps > 0, np.minimum(average + np.log(high - low), 0.0), average)


def _normal_terms(x: Array, steps: Array, parameters: Parameters) -> Array:
    return _normal(x - parameters["means"], parameters["variances"], steps)


def _normal(offsets: Array, variances: Array, steps: Array) -> Array:
    """The log-probability of each interval, or the log-density where the step is zero."""
    spread = np.sqrt(variances)
    z, half = -np.abs(offsets) / spread, steps / 2 / spread
    terms = np.log(np.where(steps > 0, steps, 1.0) / spread) - (z * z + np.log(2 * np.pi)) / 2
    # Over a very short interval the difference would cancel, and the density is constant.
    if (wide := half > 1e-5).any():
        low, high = z - half, z + half
        masses = np.log(ndtr(high) - ndtr(low))
        if (far := high < -30).any():  # Where the probabilities underflow.
            upper = log_ndtr(high[far])
            masses[far] = upper + np.log(-np.expm1(log_ndtr(low[far]) - upper))
        terms = np.where(wide, masses, terms)
    return np.where(np.isnan(offsets), 0.0, terms)


def _correlated(X: Array, means: Array, covariances: Array, steps: Array) -> Array:
    """Each column's interval given the columns before it, whose rounding counts as noise.

    The exact probability of a box is dear. This product is close to it and also sums to one.
    """
    offsets = np.ascontiguousarray(X.T)[:, None] - means.T[..., None]
    total, covariances = np.zeros(offsets.shape[1:]), covariances.transpose(1, 2, 0)[..., None]
    for j, step in enumerate(steps):
        variance, gaps = covariances[0, 0], np.isnan(X[:, j])
        total += _normal(offsets[j], variance, step)
        gain = covariances[1:, 0] / (variance + step**2 / 12)
        if gaps.any():
            gain, offsets[j][:, gaps] = gain * ~gaps, 0.0
        offsets[j + 1 :] -= gain * offsets[j]
        covariances = covariances[1:, 1:] - gain[:, None] * covariances[0, 1:]
    return total

"""Sums of features for a Gibbs sweep, with gaps drawn where EM would take their expectation.

Most families simply leave a missing cell out. These two are conjugate only once it is filled in.
"""

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.families.emission import Parameters
from expfam_bregman.families.gaussian.full import FullEmission
from expfam_bregman.mixture.sweep import Plan, Rows


def drawn_sums(plan: Plan, rows: Rows, shares: Array, rng: np.random.Generator) -> Array:
    """(chains, components, features), for the counts ``shares`` (chains, components, rows)."""
    sums = []
    for i, (emission, block) in enumerate(zip(plan.model.emissions, rows.parts, strict=True)):
        parameters = plan.parameters[i]
        if plan.is_linear[i]:
            sums.append(rows.features(i).sums(shares))
        elif emission.is_linear or not emission.survey.has_gaps:
            sums.append(emission.moments(block, shares, parameters))
        elif isinstance(emission, FullEmission):
            sums.append(_gaussian(emission, block, shares, parameters, rng))
        else:
            sums.append(rows.features(i).sums(shares))
            sums[-1][..., 1:] += _multinomial(block, shares, parameters["means"], rng)
    return np.concatenate(sums, axis=-1)


def _multinomial(block: Block, shares: Array, means: Array, rng: np.random.Generator) -> Array:
    """The outcomes that went unseen while a Poisson process ran up each row's observed total."""
    gaps = np.isnan(block.dense)
    waited = rng.standard_gamma(shares * np.nansum(block.dense, axis=1))
    expected = means * ((waited / np.maximum(means @ ~gaps.T, 1e-300)) @ gaps)
    return rng.poisson(np.minimum(expected, 1e18))


def _gaussian(
    emission: FullEmission,
    block: Block,
    shares: Array,
    parameters: Parameters,
    rng: np.random.Generator,
) -> Array:
    X = block.dense
    d, partial = X.shape[1], np.isnan(X).any(axis=1)
    sums = emission.moments(block[~partial], shares[..., ~partial], parameters)
    own = shares[..., partial].reshape(len(parameters["centers"]), -1).astype(np.intp)
    component, row = np.divmod(np.arange(own.size).repeat(own.ravel()), max(own.shape[1], 1))
    z = X[partial][row] - parameters["centers"][component]
    gaps, whitening = np.isnan(z), parameters["whitening"]
    z[gaps] = 0.0
    # With precision P = WᵀW, the gaps solve P·z = Wᵀ·noise in their own coordinates.
    scale = np.linalg.norm(whitening, axis=1)
    whitening = (whitening / scale[:, None])[component]
    noise = rng.standard_normal(z.shape) - np.vecdot(whitening, (z * scale[component])[:, None])
    free = whitening * gaps[:, None]
    precision = free.mT @ free + ~gaps[:, None] * np.eye(d)
    z += np.linalg.solve(precision, free.mT @ noise[..., None])[..., 0] / scale[component]
    features = np.column_stack(
        [np.ones(len(z)), z, z[:, emission.upper[0]] * z[:, emission.upper[1]]]
    )
    members = sparse.csr_array((np.ones(len(z)), (component, range(len(z)))), (len(own), len(z)))
    return sums + (members @ features).reshape(sums.shape)

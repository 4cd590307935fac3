"""A hand-written PyMC mixture under nutpie, which has no build for Python 3.15.

``benchmarks.posterior`` runs this in another Python, with an .npz file that it reads and replaces.
"""

import sys

import numpy as np
import nutpie
import pymc as pm

from benchmarks.harness import best_time


def plain_model(x, weights, means, is_count, collapsed):
    """With ordered means that start at the given fit."""
    order, ordered = means.argsort(), pm.distributions.transforms.ordered
    options = {"shape": 3, "initval": means[order], "transform": ordered}
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(3, 2.0), initval=weights[order])
        if is_count:
            components = pm.Poisson.dist(pm.Gamma("means", 1, 1 / x.mean(), **options))
        else:
            means = pm.Normal("means", x.mean(), 5 * x.std(), **options)
            components = pm.Normal.dist(means, pm.HalfNormal("sigmas", x.std(), shape=3))
        if collapsed:
            values, counts = np.unique(x, return_counts=True)
            pm.Potential("y", counts @ pm.logp(pm.Mixture.dist(weights, components), values))
        else:
            pm.Mixture("y", weights, components, observed=x)
    return model


if __name__ == "__main__":
    compiled = nutpie.compile_pymc_model(plain_model(**np.load(sys.argv[1])))
    seconds, trace = best_time(
        lambda: nutpie.sample(compiled, chains=4, seed=0, progress_bar=False)
    )
    np.savez(sys.argv[1], seconds=seconds, **trace["posterior"].data_vars)

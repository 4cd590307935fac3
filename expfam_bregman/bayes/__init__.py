"""Bayesian baselines for a fitted ``Mixture``.

PyMC is imported only by what needs it: ``check_likelihood``, ``to_pymc`` and NUTS.
"""

lazy from expfam_bregman.bayes.comparison import compare
lazy from expfam_bregman.bayes.export import to_pymc
lazy from expfam_bregman.bayes.likelihood import check_likelihood
lazy from expfam_bregman.bayes.posterior import sample
lazy from expfam_bregman.bayes.predictive import PredictiveCheck, predictive_check
lazy from expfam_bregman.bayes.priors import Prior, default_priors
lazy from expfam_bregman.bayes.report import side_by_side

__all__ = [
    "PredictiveCheck",
    "Prior",
    "check_likelihood",
    "compare",
    "default_priors",
    "predictive_check",
    "sample",
    "side_by_side",
    "to_pymc",
]

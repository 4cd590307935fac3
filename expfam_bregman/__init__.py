"""Choose a noise model, get its Bregman divergence, fit mixtures, compare with Bayesian baselines.

Each public name is imported when first used.
"""

lazy from expfam_bregman import bayes, plots
lazy from expfam_bregman.convex.divergence import Divergence
lazy from expfam_bregman.convex.interval import Interval
lazy from expfam_bregman.convex.legendre import Legendre, Separable
lazy from expfam_bregman.factor.cocluster.estimator import BregmanCoclustering
lazy from expfam_bregman.factor.nmf.estimator import BregmanNMF
lazy from expfam_bregman.families.base import Family
lazy from expfam_bregman.families.bernoulli import Bernoulli
lazy from expfam_bregman.families.binomial import Binomial
lazy from expfam_bregman.families.categorical import Categorical
lazy from expfam_bregman.families.exponential import Exponential
lazy from expfam_bregman.families.gamma import Gamma
lazy from expfam_bregman.families.gaussian import Gaussian
lazy from expfam_bregman.families.inverse_gaussian import InverseGaussian
lazy from expfam_bregman.families.multinomial import Multinomial
lazy from expfam_bregman.families.negative_binomial import NegativeBinomial
lazy from expfam_bregman.families.poisson import Poisson
lazy from expfam_bregman.families.product import Product
lazy from expfam_bregman.families.registry import divergence, family
lazy from expfam_bregman.latent.boosting import BoostedClustering
lazy from expfam_bregman.latent.classes import ClassFeatures
lazy from expfam_bregman.latent.complete import minimum_bregman
lazy from expfam_bregman.latent.continuous import amis_continuous
lazy from expfam_bregman.latent.estimator import LatentBregman
lazy from expfam_bregman.latent.model import AdditiveModel
lazy from expfam_bregman.latent.solver import amis
lazy from expfam_bregman.latent.speech import (
    AllPoleMixture,
    power_spectra,
    read_wav,
    split_spectrum,
)
lazy from expfam_bregman.metric.itml import ITML
lazy from expfam_bregman.metric.kernel import LowRankKernel
lazy from expfam_bregman.metric.lift import matrix_divergence
lazy from expfam_bregman.mixture.estimator import Mixture
lazy from expfam_bregman.mixture.fitting import DegenerateFitWarning
lazy from expfam_bregman.mixture.gaussians import GaussianKMeans
lazy from expfam_bregman.mixture.kmeans import BregmanKMeans
lazy from expfam_bregman.mixture.selection.api import SelectionWarning, select
lazy from expfam_bregman.mixture.selection.bootstrap import bootstrap_lrt
lazy from expfam_bregman.mixture.selection.result import Selection
lazy from expfam_bregman.projection.api import Projection, project
lazy from expfam_bregman.storage.document import load, save

__version__ = "0.1.0"
__all__ = [
    "ITML",
    "AdditiveModel",
    "AllPoleMixture",
    "Bernoulli",
    "Binomial",
    "BoostedClustering",
    "BregmanCoclustering",
    "BregmanKMeans",
    "BregmanNMF",
    "Categorical",
    "ClassFeatures",
    "DegenerateFitWarning",
    "Divergence",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianKMeans",
    "Interval",
    "InverseGaussian",
    "LatentBregman",
    "Legendre",
    "LowRankKernel",
    "Mixture",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Product",
    "Projection",
    "Selection",
    "SelectionWarning",
    "Separable",
    "amis",
    "amis_continuous",
    "bayes",
    "bootstrap_lrt",
    "divergence",
    "family",
    "load",
    "matrix_divergence",
    "minimum_bregman",
    "plots",
    "power_spectra",
    "project",
    "read_wav",
    "save",
    "select",
    "split_spectrum",
]

from .comparison import compare as compare
from .export import to_pymc as to_pymc
from .likelihood import check_likelihood as check_likelihood
from .posterior import sample as sample
from .predictive import PredictiveCheck as PredictiveCheck
from .predictive import predictive_check as predictive_check
from .priors import Prior as Prior
from .priors import default_priors as default_priors

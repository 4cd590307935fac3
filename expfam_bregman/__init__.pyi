from .convex.divergence import Divergence as Divergence
from .convex.interval import Interval as Interval
from .convex.legendre import Legendre as Legendre
from .convex.legendre import Separable as Separable
from .factor.cocluster.estimator import BregmanCoclustering as BregmanCoclustering
from .factor.nmf.estimator import BregmanNMF as BregmanNMF
from .families.registry import divergence as divergence
from .metric.itml import ITML as ITML
from .metric.kernel import LowRankKernel as LowRankKernel
from .metric.lift import matrix_divergence as matrix_divergence
from .mixture.kmeans import BregmanKMeans as BregmanKMeans
from .projection.api import Projection as Projection
from .projection.api import project as project

__version__: str
from .latent.boosting import BoostedClustering as BoostedClustering
from .latent.classes import ClassFeatures as ClassFeatures
from .latent.complete import minimum_bregman as minimum_bregman
from .latent.continuous import amis_continuous as amis_continuous
from .latent.estimator import LatentBregman as LatentBregman
from .latent.model import AdditiveModel as AdditiveModel
from .latent.solver import amis as amis
from .latent.speech import AllPoleMixture as AllPoleMixture
from .latent.speech import power_spectra as power_spectra
from .latent.speech import read_wav as read_wav
from .latent.speech import split_spectrum as split_spectrum
from .storage.document import load as load
from .storage.document import save as save
